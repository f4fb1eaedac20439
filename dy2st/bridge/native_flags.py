"""Flags of Paddle's C++, as variables that are cheap to read and set in each call."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Mapping
from typing import TypeVar

import paddle
from paddle.base import libpaddle

_C = TypeVar("_C", ctypes.c_int, ctypes.c_bool)


def _switch(kind: type[_C], symbol: str) -> _C:
    try:
        return kind.in_dll(ctypes.CDLL(libpaddle.__file__), symbol)
    except (OSError, ValueError):
        return kind()  # This build hides it, and we do without.


# The executor announces itself in the log, and warns once for each block that an exception leaves,
# even the user's own `raise`.
THRESHOLD = _switch(ctypes.c_int, "_ZN3fLI17FLAGS_minloglevelE")
ERRORS_ONLY = 2

# In a brief error, the call stack of an `if` or `while` replaces that of the op that failed in it.
ERROR_DETAIL = _switch(ctypes.c_int, "_ZN12paddle_flags22FLAGS_call_stack_levelE")
BRIEF, FULL = 1, 2

CHECKS_NAN = _switch(ctypes.c_bool, "_ZN12paddle_flags19FLAGS_check_nan_infE")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Keep all but errors out of Paddle's log."""
    level, THRESHOLD.value = THRESHOLD.value, ERRORS_ONLY
    try:
        yield
    finally:
        if level != ERRORS_ONLY:  # Or it was another thread that set it, and may have put it back.
            THRESHOLD.value = level


@contextlib.contextmanager
def flags_set(flags: Mapping[str, object]) -> Iterator[None]:
    """Set some of Paddle's flags for a while. One that changes meanwhile is left so."""
    before = {name: old for name, old in paddle.get_flags([*flags]).items() if old != flags[name]}
    paddle.set_flags({name: flags[name] for name in before})
    try:
        yield
    finally:
        now = paddle.get_flags([*flags])
        paddle.set_flags({name: old for name, old in before.items() if now[name] == flags[name]})
