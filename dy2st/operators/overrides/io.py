"""`print`, log messages and writes to files, which are put off until the program runs."""

from __future__ import annotations

import builtins
import functools
import io
import logging
import sys
import types
import warnings
from typing import Any

from paddle.static import InputSpec

from ...errors import is_users
from .. import in_python, tensors
from ..capture.environment import captured
from ..python import outside_effects, unconverted_calls
from ..state.registry import Function, Overrides
from ..state.staged_effects import defer
from ..state.staged_strings import StagedString
from ..state.trace import current

OVERRIDES = Overrides()
OVERRIDES.family(in_python.staged_call)


@OVERRIDES.call(InputSpec)
def _input_spec(shape: Any, *args: Any, **kwargs: Any) -> InputSpec:
    """For `in_python`'s `returns`. A size that is not known until the graph runs may be any."""
    if isinstance(shape, (list, tuple)):
        shape = [None if isinstance(size, tensors.Scalar) else size for size in shape]
    return InputSpec(shape, *args, **kwargs)


@OVERRIDES.call(print)
def _print(*args: Any, file: Any = None, **kwargs: Any) -> None:
    trace = current()
    if file is None and trace.has_redirected_stdout:
        file = sys.stdout
    if file is None or captured().has(file):
        defer(lambda *args, **kwargs: builtins.print(*args, **kwargs), *args, file=file, **kwargs)
    else:
        unconverted_calls.call_of(print)(*args, file=file, **kwargs)


@OVERRIDES.family
def _file_method(target: Any) -> Function | None:
    is_method = isinstance(target, (types.BuiltinMethodType, types.MethodType))
    if is_method and target.__name__ in ("write", "writelines", "flush"):
        if isinstance(target.__self__, io.IOBase) and captured().has(target.__self__):
            return functools.partial(defer, target)
    return None


def _reporting(function: Function) -> Function:
    """Wrap a logging function, so that a message which a tensor shapes or decides is deferred."""

    def report(*args: object, **kwargs: object) -> None:
        is_staged = any(type(one) is StagedString or tensors.is_staged(one) for one in args)
        if is_staged or outside_effects.must_be_deferred():
            later = function
            if kwargs.get("exc_info", function.__name__ == "exception") is True:
                later = functools.partial(function, exc_info=sys.exc_info())
                kwargs.pop("exc_info", None)
            defer(later, *args, **kwargs)
        else:
            captured().drafts.show(args)
            function(*args, **kwargs)

    return report


_LOGGING = "debug info warn warning error exception critical fatal log".split()
for _target in {
    vars(owner)[name]
    for owner in (logging, logging.Logger, logging.LoggerAdapter)
    for name in vars(owner).keys() & _LOGGING
}:
    OVERRIDES.call(_target)(_reporting(_target))


@OVERRIDES.family
def _warn(target: Any) -> Function | None:
    if target is not warnings.warn:
        return None
    return _reporting(target) if is_users(sys._getframe(2)) else target
