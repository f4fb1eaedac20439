"""What Paddle's Python wrappers of ops see of a graph value, and what they hand to the ops.

A wrapper gets -1 for an unknown dimension, since many test for that. But many others do arithmetic
on it, so that -1 is an `Unknown`, which remembers the run-time size that it stands for and turns
into it when it reaches an op.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import paddle

from ...errors import ConversionError
from ..state.graph_value import Value
from ..state.registry import REGISTRY, Function
from .scalars import Real, Scalar, python_operator
from .shape_inference import build
from .shapes import dimension
from .values import lift


class Unknown(int):
    """An expression of dimensions, which as an `int` takes each unknown one for -1.

    `staged()` emits the ops that compute its true value.
    """

    staged: Callable[[], Real]

    def __new__(cls, number: int, staged: Callable[[], Real]) -> Unknown:
        self = super().__new__(cls, number)
        self.staged = staged
        return self

    def __float__(self) -> NoReturn:
        raise ConversionError(
            "this Paddle function needs the size of a dimension that is not known until it runs",
            "Give that dimension a fixed size.",
        )

    __int__ = __float__

    def __neg__(self) -> int:
        return self * -1

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __reduce__(self) -> tuple[object, ...]:
        return Unknown, (self.real, self.staged)


def _compute(name: str, left: object, right: object) -> object:
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        return NotImplemented
    operator = python_operator(name)

    def staged() -> Any:
        return operator(staged_size(left), staged_size(right))

    if name in ("truediv", "pow") or isinstance(left, float) or isinstance(right, float):
        return staged()
    return Unknown(operator(left.real, right.real or int(name in ("floordiv", "mod"))), staged)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Unknown, f"__{_name}__", lambda a, b, name=_name: _compute(name, a, b))
    setattr(Unknown, f"__r{_name}__", lambda a, b, name=_name: _compute(name, b, a))


def staged_size(number: object) -> object:
    """Replace an `Unknown` by its run-time value. Anything else stays as it is."""
    return number.staged() if isinstance(number, Unknown) else number


def marked_shape(value: Value, shape: list[int]) -> list[int]:
    """Replace each -1 in the shape that Paddle gives a value by an `Unknown`."""
    for axis, size in enumerate(shape):
        if size < 0:
            shape[axis] = Unknown(size, functools.partial(dimension, value, axis))
    return shape


def operand(item: object) -> object:
    """Prepare an argument of an op, with a graph value for each staged thing in it."""
    if isinstance(item, list | tuple):
        if not any(isinstance(part, Unknown | Value | paddle.Tensor) for part in item):
            return item
        return [operand(part) for part in item]
    item = staged_size(item)
    return item.tensor if isinstance(item, Scalar) else lift(item)


# An op that wants a list of ints and gets a tensor reads it as a sequence, and ends the process
# if that raises. So while an op reads its arguments, every tensor is a sequence of itself.
op_is_reading = contextvars.ContextVar("op_is_reading", default=False)


# Some of Paddle's functions are the op itself, and take its first operands by these keywords too.
# Overrides and shape inference look for them by position.
_LEADING_OPERANDS = ({"x", "input"}, {"y", "other"})


def make_op(name: str, op: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """Make an op that Paddle's Python asks for, through its override if it has one."""
    if kwargs.pop("out", None) is not None:
        raise ConversionError(f"`{name}` cannot take `out` here", "Use the result of the call.")
    for position, names in enumerate(_LEADING_OPERANDS):
        if len(args) == position and (given := kwargs.keys() & names):
            args += (kwargs.pop(given.pop()),)
    operands = [operand(arg) for arg in args]
    options = {key: operand(arg) for key, arg in kwargs.items()}
    rule = REGISTRY.rule_for(name) or build
    return rule(name, as_op(op, **options), operands)


def as_op(op: Function, **options: object) -> Function:
    """Wrap one of Paddle's op builders, so that `op_is_reading` is set while it runs."""

    def call(*operands: object) -> object:
        token = op_is_reading.set(True)
        try:
            return op(*operands, **options)
        finally:
            op_is_reading.reset(token)

    return call
