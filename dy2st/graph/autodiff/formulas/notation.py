"""What formulas are written in: `ops.cos(x) * dy` emits two ops.

A formula asks for the shapes of forward tensors alone. The forward pass notes those, so a tensor
whose elements no formula reads is not saved.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import paddle

from ....bridge import ops as kernels
from ....ir import Shape, TensorType, Var
from ....ir.constants import literal
from ..cotangents import Algebra

# From the dtype that gives way to every other, to the one that gives way to none.
_PROMOTION = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
_PROMOTION += ["complex64", "complex128"]


class NoFormula(Exception):
    """Raised for an op, or a form of one, that is left to Paddle's rule."""


def _operator(name: str, *, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def emit(self: Tensor, other: Operand) -> Tensor:
        if not isinstance(other, Tensor):
            other = self.number(other)
        dtype = max(self.dtype, other.dtype, key=_PROMOTION.index)
        operands = (other, self) if reflected else (self, other)
        result: Tensor = getattr(ops, name)(*(operand.to(dtype) for operand in operands))
        return result

    return emit


@dataclass(frozen=True, eq=False, slots=True)
class Tensor:
    """A variable with operators. They broadcast, and a mask or an integer acts as a float."""

    var: Var
    algebra: Algebra = field(repr=False)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__ = _operator("elementwise_pow")
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    equals = _operator("equal")

    def __neg__(self) -> Tensor:
        return self * -1

    def __invert__(self) -> Tensor:
        return ops.logical_not(self)

    @property
    def dtype(self) -> str:
        return self.var.tensor.dtype

    @property
    def shape(self) -> Shape:
        return self.var.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def to(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else ops.cast(self, getattr(paddle, dtype))

    def number(self, value: float) -> Tensor:
        """A constant of this tensor's dtype. Paddle's own would pass through a float32."""
        exact = np.array(value, "float32" if self.dtype == "bfloat16" else self.dtype)
        return Tensor(self.algebra.build.constant(exact), self.algebra).to(self.dtype)

    def known_as(self, shape: Iterable[int | None]) -> Tensor:
        """Give a new result the shape that Paddle's inference has missed."""
        self.var.type = TensorType(self.dtype, tuple(shape))
        return self


Operand: TypeAlias = Tensor | float
Integers: TypeAlias = Tensor | Sequence[Tensor | int]  # PIR has both forms of a list of integers


class _Ops:
    """Each of Paddle's ops, as a function of its operands and then its attributes."""

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return lambda *arguments: results(name, *arguments)[0]


ops = _Ops()


def results(name: str, *arguments: object, output: int = 0) -> list[Tensor]:
    """Emit one of Paddle's ops, and return the tensors of one output."""
    algebra = next(x.algebra for x in paddle.utils.flatten(arguments) if isinstance(x, Tensor))
    recorder = algebra.build.recorder

    def value(argument: object) -> object:
        if isinstance(argument, list | tuple):
            return [value(item) for item in argument]
        return recorder.value(argument.var) if isinstance(argument, Tensor) else argument

    try:
        made: Any = kernels.run(name, *map(value, arguments))
    except ValueError as error:  # Paddle's inference rejects some unknown dimensions.
        raise NoFormula from error
    chosen = made[output] if isinstance(made, tuple) else made
    return [Tensor(recorder.var(one), algebra) for one in paddle.utils.flatten(chosen)]


# Axes and sizes


def integers(given: Integers) -> list[int]:
    """The values of an operand that a formula must know beforehand."""
    if not isinstance(given, Tensor):
        return [n for item in given for n in ([item] if isinstance(item, int) else integers(item))]
    source = given.algebra.residuals.literals.get(given.var)
    if source is None or (array := literal(source)) is None:
        raise NoFormula
    return [int(n) for n in array.ravel()]


def axes_of(x: Tensor, given: Integers) -> list[int]:
    """Axes of `x`, counted from the front and in order. No axes means all."""
    return sorted({axis % x.rank for axis in integers(given) or range(x.rank)}) if x.rank else []


def axis_of(x: Tensor, given: Tensor | int) -> int:
    return integers([given])[0] % max(x.rank, 1)


def sizes(x: Tensor) -> Tensor | list[int | None]:
    """The shape of a forward tensor, as an operand."""
    shape = x.algebra.residuals.shape(x.var)
    return Tensor(shape, x.algebra) if isinstance(shape, Var) else shape


def size(x: Tensor, axis: int) -> Tensor | int:
    if (known := x.shape[axis]) is not None:
        return known
    axis %= x.rank
    return ops.slice(sizes(x), [0], [axis], [axis + 1], [1], [0])


def count(x: Tensor, axes: Iterable[int]) -> Tensor | int:
    """How many elements some axes of a forward tensor span."""
    lengths = [size(x, axis) for axis in axes]
    return math.prod(lengths[1:], start=lengths[0]) if lengths else 1


# Building blocks. Each emits nothing where nothing changes.


def zeros_like(x: Tensor) -> Tensor:
    return Tensor(x.algebra.zeros(x.var), x.algebra)


def filled(x: Tensor, value: float) -> Tensor:
    """A constant with the type of any tensor, forward or backward."""
    zeros = Tensor(x.algebra.build.call(paddle.zeros_like, x.var), x.algebra)
    return zeros + value if value else zeros


def where(test: Tensor, x: Tensor, otherwise: Operand = 0) -> Tensor:
    """Select between tensors of one shape. Unlike a product with a mask, this lets no NaN in."""
    return ops.where(test, x, otherwise if isinstance(otherwise, Tensor) else filled(x, otherwise))


def over(x: Tensor, divisor: Tensor) -> Tensor:
    """A quotient that is zero where the divisor is."""
    return x / where(~divisor.equals(0), divisor, math.inf)


def total(x: Tensor, axes: Iterable[int], *, keepdim: bool = False) -> Tensor:
    axes = list(axes)
    return ops.sum(x, axes, getattr(paddle, x.dtype), keepdim) if axes and x.rank else x


def mean(x: Tensor, axes: Iterable[int]) -> Tensor:
    """The mean over some axes, which stay."""
    axes = list(axes)
    return ops.mean(x, axes, True) if axes else x


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    """Insert axes, which count in the result."""
    rank = x.rank + len(axes)
    return ops.unsqueeze(x, sorted(axis % rank for axis in axes)) if axes else x


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor of that rank."""
    return unsqueeze(vector, *range(1, rank - axis % rank))


def positions(x: Tensor, axis: int) -> Tensor:
    """The index of each element of a forward tensor along an axis, shaped to broadcast to it."""
    build, length = x.algebra.build, size(x, axis)
    steps = build.call(paddle.arange, 0, length if isinstance(length, int) else length.var, 1)
    return along(Tensor(steps, x.algebra).known_as([x.shape[axis]]), axis, x.rank)


def reshape(x: Tensor, lengths: Sequence[Tensor | int]) -> Tensor:
    shape = tuple(n if isinstance(n, int) else None for n in lengths)
    if None not in shape and shape == x.shape:
        return x
    is_implied = shape.count(None) == 1 and 0 not in shape
    return ops.reshape(x, [n or -1 for n in shape] if is_implied else lengths).known_as(shape)


def reshape_like(x: Tensor, other: Tensor) -> Tensor:
    if other.shape.count(None) > 1:
        return ops.reshape(x, sizes(other)).known_as(other.shape)
    return reshape(x, [size(other, axis) for axis in range(other.rank)])


def expand_like(x: Tensor, other: Tensor) -> Tensor:
    if None not in x.shape and x.shape == other.shape:
        return x
    return ops.expand(x, sizes(other)).known_as(other.shape)


def unbroadcast(gradient: Tensor, x: Tensor, partners: Iterable[Shape] | None = None) -> Tensor:
    """Sum a gradient over the axes along which `x` was broadcast.

    `partners` has the shapes that `x` was broadcast against. An unknown dimension that meets only
    ones there cannot have been stretched. Any other is looked at when the program runs.
    """
    shapes = [gradient.shape] if partners is None else list(partners)
    for axis in range(-x.rank, 0):
        if x.shape[axis] is None and any(len(s) >= -axis and s[axis] != 1 for s in shapes):
            return ops.reduce_as(gradient, Tensor(x.algebra.empty(x.var), x.algebra))
    gradient = total(gradient, range(gradient.rank - x.rank))
    stretched = [axis for axis, n in enumerate(x.shape) if n == 1 != gradient.shape[axis]]
    return total(gradient, stretched, keepdim=True)
