"""Two switches on what Paddle's C++ reports, as integers that are cheap to set in each call."""

from __future__ import annotations

import ctypes

from paddle.base import libpaddle


def _switch(symbol: str) -> ctypes.c_int:
    try:
        return ctypes.c_int.in_dll(ctypes.CDLL(libpaddle.__file__), symbol)
    except (OSError, ValueError):
        return ctypes.c_int()  # This build hides it. Only messages are the worse for that.


# The executor announces itself in the log, and warns once for each block that an exception leaves,
# even the user's own `raise`.
THRESHOLD = _switch("_ZN3fLI17FLAGS_minloglevelE")
ERRORS_ONLY = 2

# In a brief error, the call stack of an `if` or `while` replaces that of the op that failed in it.
ERROR_DETAIL = _switch("_ZN12paddle_flags22FLAGS_call_stack_levelE")
BRIEF, FULL = 1, 2
