"""The wrapper that `in_python` returns, and the op that a traced call of it becomes."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, overload

import numpy as np
import paddle

from ...bridge.recorder import without_auto_cast
from ...concurrency.turns import call_back
from ...errors import ConversionError, Site, user_location
from ...ir import TensorType
from .. import tensors
from ..capture.environment import captured
from ..state.places import class_attribute
from ..state.registry import Function
from ..state.trace import Retrace, current, running
from .arguments import ArgumentPacker, Copies
from .returns import Returns
from .runs import recorded, replayed
from .sharing import Shared

_Wrapped = Callable[..., Any]


@overload
def in_python(function: Function, *, returns: object = None) -> _Wrapped: ...
@overload
def in_python(*, returns: object = None) -> Callable[[Function], _Wrapped]: ...
def in_python(function: Function | None = None, *, returns: object = None) -> _Wrapped:
    """Have a program call `function` as plain Python, each time that it reaches the call.

    Args:
        function: It is given real tensors, and no gradient passes through it. Without one, the
            result is a decorator.
        returns: What it returns, as a nest of `InputSpec`s, whose sizes may be None, and of the
            types `int`, `float` and `bool`. With None, the call gives None.
    """
    expected = Returns(returns)
    if function is None:
        return functools.partial(in_python, returns=returns)
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(in_python(function.__func__, returns=returns))
    if not callable(function):
        raise TypeError(f"in_python takes a function, not {function!r:.80}")

    @functools.wraps(function, updated=())
    def in_plain_python(*args: object, **kwargs: object) -> object:
        if running():
            return _stage(function, expected, args, kwargs, captured().has(in_plain_python))
        results = replayed(_name_of(function))
        return expected.build(
            _call(function, expected, args, kwargs) if results is None else results
        )

    return in_plain_python


_WRAPPER = in_python(print).__code__


def staged_call(target: object) -> Function | None:
    """What converted code calls for `in_python` or its wrapper: they need no watching."""
    function = target.__func__ if type(target) is types.MethodType else target
    if type(function) is functools.partial:
        function = function.func
    elif type(function) is not types.FunctionType:
        function = class_attribute(type(function), "__call__")
    is_wrapper = type(function) is types.FunctionType and function.__code__ is _WRAPPER
    return target if is_wrapper or function is in_python else None  # type: ignore[return-value]


def _call(
    function: Function, expected: Returns, args: tuple[object, ...], kwargs: dict[str, object]
) -> list[Any]:
    with without_auto_cast():
        return expected.check(call_back(function, *args, **kwargs), _name_of(function))


def _stage(
    function: Function,
    expected: Returns,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    is_older: bool,
) -> object:
    trace, packer, location = current(), ArgumentPacker(), user_location()
    build_function = packer.constant(function) if is_older else packer.builder(function)
    build_arguments = packer.builder((args, kwargs))
    if packer.needs_retrace or not captured().hints.calls_python:
        captured().hints.calls_python = True
        raise Retrace
    trace.side_table(Shared).add(location, packer.shared)
    kinds, has_gradients = expected.types, paddle.is_grad_enabled()

    def action(values: list[paddle.Tensor]) -> list[paddle.Tensor]:
        copies = Copies(values)
        plain, (args, kwargs) = build_function(copies), build_arguments(copies)
        with paddle.set_grad_enabled(has_gradients):
            results = recorded(_name_of(plain), lambda: _call(plain, expected, args, kwargs))
        if changed := copies.changed():
            raise ConversionError(
                f"`{_name_of(plain)}` changed {changed} of the program's, of which "
                "`in_python` gave it a copy",
                "Return the new value, or keep it in an object that is older than the call.",
                [Site(location)],
            )
        return list(map(_as_tensor, results, kinds))

    results = trace.recorder.add("python", [tuple(packer.vars)], kinds, action=action)
    values = zip(expected.leaves, map(tensors.value_of, results), strict=True)
    return expected.build(
        value if isinstance(leaf, TensorType) else tensors.Scalar(value) for leaf, value in values
    )


def _as_tensor(value: object, kind: TensorType) -> paddle.Tensor:
    is_tensor = isinstance(value, paddle.Tensor)
    return value if is_tensor else paddle.to_tensor(np.array(value, kind.dtype))


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
