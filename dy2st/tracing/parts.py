"""Running a refused function in Python, with its callees and sublayers as programs.

A *part* is such a callee. One that is refused in turn runs the same way, and so on downwards. The
Python that runs is the user's own but for its calls, which ask `_Router` for their callees.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import itertools
import types
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import paddle

from ..bridge import layers
from ..errors import ConversionError, parts_of
from ..operators.python import calls
from ..operators.state import conversions
from ..operators.state.places import class_attribute
from ..operators.state.pytree import flatten_one_level, is_nest
from ..operators.state.registry import Function
from ..operators.state.trace import running
from ..transformers.call_routing import CallRouting
from ..user_code import is_library

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DEEPEST, _WIDEST = 4, 64  # how far arguments are searched for a tensor
_MOST_NAMED = 12


class Parts:
    """The parts of one static function. `convert` makes the static function of a part."""

    def __init__(self, convert: Callable[[types.FunctionType, Parts], Any]) -> None:
        self._convert = convert
        self._statics: dict[int, tuple[types.FunctionType, Any]] = {}  # by the id of the code
        self.programs: dict[str, None] = {}  # the names of the parts that have one
        self.refusals: dict[str, str] = {}  # the names of those that were refused, and why

    def run(self, function: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        token = _active.set(self)
        try:
            return self._resolve(function, in_python=True)(*args, **kwargs)
        finally:
            _active.reset(token)

    def note_refusal(self, name: str, error: Exception) -> None:
        reason = f"it raised {type(error).__name__} while it was traced"
        if isinstance(error, ConversionError):
            rule, _, sites, _ = parts_of(error)
            reason = f"{rule} ({sites[-1].location})" if sites else rule
        self.refusals.setdefault(name, reason)

    def summary(self, *, full: bool = False) -> list[str]:
        """Sentences that say which parts are programs, and why the others are not."""
        most = None if full else _MOST_NAMED
        names = [f"`{name}`" for name in itertools.islice(self.programs, most)]
        names += [f"and {more} more"] if (more := len(self.programs) - len(names)) else []
        return [
            f"Its parts that run as programs: {', '.join(names) or 'none'}.",
            *(
                f"`{name}` runs in Python too: {reason}."
                for name, reason in itertools.islice(self.refusals.items(), most)
            ),
        ]

    def warn(self, name: str, refusal: str) -> None:
        warnings.warn(
            "\n".join([f"`{name}` runs eagerly, because {refusal}", *self.summary()]), stacklevel=4
        )

    def _resolve(self, target: Any, *, in_python: bool = False) -> Any:
        """What to call for `target`. With `in_python`, it is not itself to be a program."""
        kind = type(target)
        if kind is types.FunctionType:
            return self._function(target, in_python)
        if kind is types.MethodType and type(target.__func__) is types.FunctionType:
            found = self._function(target.__func__, in_python)
            return target if found is target.__func__ else types.MethodType(found, target.__self__)
        if kind is functools.partial:
            found = self._resolve(target.func, in_python=in_python)
            return functools.partial(found, *target.args, **target.keywords)
        if type(call := class_attribute(kind, "__call__")) is not types.FunctionType:
            return target
        if hasattr(kind, calls.INLINED) or layers.is_marked_not_to_static(kind):
            return target
        if isinstance(target, paddle.nn.Layer) and hasattr(target, conversions.NOT_TO_STATIC):
            return target
        return self._resolve(types.MethodType(call, target), in_python=in_python)

    def _function(self, function: types.FunctionType, in_python: bool) -> Function:
        if function in layers.CALL_PATH:  # Hooks run in Python, around the program of `forward`.
            return _ROUTING.apply(function)
        module, reason = function.__globals__.get("__name__"), conversions.reason_to_skip(function)
        if reason == conversions.LIBRARY_CODE and str(module).startswith("paddle."):
            return functools.partial(_call_of_paddle, function)
        if reason or module in (paddle.nn.Layer.__module__, layers.NEST_MODULE):
            return function
        routed = _ROUTING.apply(function)
        # Behind a decorator's wrapper is the function that deserves the program.
        is_wrapper = hasattr(function, "__wrapped__") or module == "decorator"
        if in_python or is_wrapper or function.__code__.co_flags & _SUSPENDS or routed is function:
            return routed
        return functools.partial(self._call, function, function if is_library(module) else routed)

    def _call(
        self, function: types.FunctionType, plain: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        kinds = _array_kinds([*args, *kwargs.values()], _DEEPEST)
        if kinds != {
            paddle.Tensor
        }:  # A program that is passed an array returns tensors for arrays.
            return plain(*args, **kwargs)
        if (key := id(function.__code__)) not in self._statics:
            self._statics[key] = function, self._convert(function, self)
        first, static = self._statics[key]
        if first is not function:  # A closure that is made afresh would be traced afresh.
            return plain(*args, **kwargs)
        # A Layer with weights has its own programs. Any other object may be new on each call.
        if args and isinstance(args[0], paddle.nn.Layer) and layers.has_members(args[0]):
            return static.__get__(args[0])(*args[1:], **kwargs)
        return static(*args, **kwargs)


def _call_of_paddle(function: types.FunctionType, /, *args: object, **kwargs: object) -> object:
    """Follow a call into Paddle if it is given a user's function, as those of `no_grad` are."""
    is_followed = bool(args) and conversions.is_convertible(args[0])
    return (_ROUTING.apply(function) if is_followed else function)(*args, **kwargs)


def _array_kinds(values: Iterable[object], depth: int) -> set[type]:
    """Whether there are tensors, and whether there are NumPy arrays, in some arguments."""
    kinds: set[type] = set()
    for value in itertools.islice(values, _WIDEST):
        if isinstance(value, (paddle.Tensor, np.ndarray)):
            kinds.add(np.ndarray if isinstance(value, np.ndarray) else paddle.Tensor)
        elif depth and isinstance(value, (list, tuple, dict)):
            kinds |= _array_kinds(
                dict.values(value) if isinstance(value, dict) else value, depth - 1
            )
        elif depth and is_nest(value) and (pieces := flatten_one_level(value)):
            kinds |= _array_kinds(pieces[1], depth - 1)
    return kinds


_active = contextvars.ContextVar[Parts | None]("parts", default=None)


class _Router:
    def callee(self, target: object) -> object:
        """A closure or a generator may be called from a trace, or after the call has ended."""
        if running():
            return calls.callee(target)
        parts = _active.get()
        return target if parts is None else parts._resolve(target)


_ROUTING = CallRouting(_Router())
