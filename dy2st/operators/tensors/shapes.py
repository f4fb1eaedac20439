"""Shapes as converted code sees them: an `int` where known, a Scalar where not, never -1."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import paddle

from ..state.graph_value import Value
from .scalars import Integer, Scalar
from .values import TENSORS, constant, count, dims, emit, lift, retype


def _tensor(item: Any) -> Value:
    return lift(item) if isinstance(item, TENSORS) else item.value


def dimension(value: Value, axis: int) -> Integer:
    if (size := value.shape[axis]) >= 0:
        return size
    axis %= value.ndim
    staged = emit("slice", emit("shape64", value), [0], [axis], [axis + 1], [1], [0])
    return Scalar(staged, nonnegative=True)


def shape_of(item: Any) -> list[Integer]:
    """The shape of a tensor or an Array, as the `paddle.Size` that eager gives."""
    value, shape = _tensor(item), paddle.Size([])
    shape.extend(dimension(value, axis) for axis in range(value.ndim))
    return shape  # type: ignore[no-any-return]


def length_of(item: object) -> Integer:
    """`len` of a staged value."""
    if isinstance(item, Scalar):
        raise TypeError(f"object of type '{item.kind.__name__}' has no len()")
    value = _tensor(item)
    if value.ndim == 0:
        if isinstance(item, TENSORS):
            raise AssertionError("len() of a 0-D tensor is wrong")
        raise TypeError("len() of unsized object")
    return dimension(value, 0)


def size_of(value: Value) -> Integer:
    size = count(value)
    return Scalar(emit("numel", value), nonnegative=True) if size is None else size


def product(sizes: Sequence[Integer]) -> Integer:
    return functools.reduce(operator.mul, sizes) if sizes else 1


def reshaped(value: Value, shape: Sequence[Integer]) -> Value:
    """`reshape` to a list of ints and Scalars."""
    if not any(isinstance(n, Scalar) for n in shape) and dims(value) == tuple(shape):
        return value
    return emit("reshape", value, [n.tensor if isinstance(n, Scalar) else n for n in shape])


def broadcast(values: Sequence[Value]) -> list[Value]:
    """Expand values to their common shape, for the kernels that do not broadcast."""
    rank = max(value.ndim for value in values)
    shapes = [(1,) * (rank - value.ndim) + dims(value) for value in values]
    common: list[int | None] = []
    for sizes in zip(*shapes, strict=True):
        known = set(sizes) - {1, None}
        if len(known) > 1:
            raise ValueError(f"shapes {[value.shape for value in values]} do not broadcast")
        common.append(known.pop() if known else None if None in sizes else 1)
    shaping = [value for value in values if count(value) != 1]
    has_one_shape = len(shaping) == 1 and shaping[0].ndim == rank
    target = common if None not in common else _common_shape(shaping, rank)

    def expanded(value: Value) -> Value:
        if dims(value) == tuple(common) and (None not in common or has_one_shape):
            return value
        return retype(emit("expand", value, target), common)

    return [expanded(value) for value in values]


def _common_shape(values: Sequence[Value], rank: int) -> Value:
    common = None
    for value in values:
        padded = emit("unsqueeze", value, [0] * (rank - value.ndim)) if value.ndim < rank else value
        shape = emit("shape64", padded)
        if common is not None:
            shape = emit("where", emit("equal", common, constant(1)), shape, common)
        common = shape
    assert common is not None
    return common
