"""The array operations that rules are written in. Each emits nothing where nothing changes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from ....ir import dtypes
from .builder import Builder, Value
from .registry import Unsupported

# PIR passes a list of integers as one tensor, or as a vector of tensors of one element.
Integers: TypeAlias = Value | Sequence[Value | int]

END = 2**63 - 1


def vector(graph: Builder, items: Integers) -> Value:
    """The integers, end to end, as one int64 vector."""
    parts = [
        flatten(item.to("int64")) if isinstance(item, Value) else graph.constant([item], "int64")
        for item in ([items] if isinstance(items, Value) else items)
    ]
    return concat(parts, 0) if parts else graph.constant([], "int64")


def integers(graph: Builder, items: Integers, what: str = "axis") -> list[int]:
    """Integers that must be known beforehand."""
    constant = vector(graph, items).constant
    if constant is None:
        raise Unsupported(f"with `{what}` known only at run time")
    return [int(n) for n in constant]


def axis_of(x: Value, axis: Value | int) -> int:
    """An axis of `x`, counted from the front."""
    return integers(x.graph, [axis])[0] % max(x.rank, 1)


def number(x: Value) -> float | None:
    """What a constant of one element holds."""
    return None if x.constant is None or x.constant.size != 1 else x.constant.item()


def size(x: Value, axis: int) -> Value:
    """One dimension, as an int64 scalar."""
    if (length := x.shape[axis]) is not None:
        return x.graph.constant(length, "int64")
    return x.graph.Gather(x.graph.Shape(x), axis)


def shape_of(x: Value, start: int = 0, end: int | None = None) -> Value:
    if None not in x.shape[start:end]:
        return x.graph.constant([n or 0 for n in x.shape[start:end]], "int64")
    return x.graph.Shape(x, start=start, end=x.rank if end is None else end)


def count(x: Value, axes: Iterable[int] | None = None) -> Value:
    """How many elements the axes span, as an int64 scalar."""
    sizes = [size(x, axis) for axis in (range(x.rank) if axes is None else axes)]
    return math.prod(sizes[1:], start=sizes[0]) if sizes else x.graph.constant(1, "int64")


def reshape(x: Value, shape: Integers) -> Value:
    """Reshape as NumPy does, where a 0 is a length. In Paddle it would copy a dimension."""
    target = vector(x.graph, shape)
    if target.constant is not None and tuple(target.constant) == x.shape:
        return x
    # ONNX Runtime fuses only the plain form, and ONNX forbids the other beside a -1.
    plain = target.constant is not None and 0 not in target.constant
    return x.graph.Reshape(x, target, allowzero=int(not plain), rank=target.shape[0])


def reshape_like(x: Value, other: Value) -> Value:
    y = reshape(x, shape_of(other))
    return y if y is x else known_as(y, other.shape)


def known_as(x: Value, shape: Sequence[int | None]) -> Value:
    """Note the dimensions of `x` that inference has missed."""
    return x.graph.refine(x, shape)


def flatten(x: Value) -> Value:
    return x if x.rank == 1 else reshape(x, [-1])


def scalar(x: Value) -> Value:
    return reshape(x, [])


def unsqueeze(x: Value, *axes: int) -> Value:
    return x.graph.Unsqueeze(x, axes) if axes else x


def squeeze(x: Value, *axes: int) -> Value:
    return x.graph.Squeeze(x, axes) if axes else x


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of that rank."""
    return unsqueeze(x, *range(1, rank - axis % rank))


def transpose(x: Value, perm: Iterable[int]) -> Value:
    perm = [axis % x.rank for axis in perm]
    return x if perm == sorted(perm) else x.graph.Transpose(x, perm=perm)


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(destination % x.rank, perm.pop(source))
    return transpose(x, perm)


def channels_first(x: Value, data_format: str, compute: Callable[[Value], Value]) -> Value:
    """Apply a function of NCHW tensors to one in either layout."""
    if data_format.endswith("C") and x.rank > 2:
        return move_axis(compute(move_axis(x, -1, 1)), 1, -1)
    return compute(x)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else parts[0].graph.Concat(*parts, axis=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def take(
    x: Value,
    index: Value | int | Sequence[int],
    axis: int = 0,
    error: type[Exception] | None = IndexError,
) -> Value:
    return x.graph.Gather(x, index, axis=axis, error=error)


def unstack(x: Value, axis: int) -> list[Value]:
    length = x.shape[axis]
    if length is None:
        raise Unsupported("along a dimension known only at run time")
    return [take(x, i, axis) for i in range(length)]


def sliced(
    x: Value, axes: Sequence[int], starts: Integers, ends: Integers, steps: Integers | None = None
) -> Value:
    if not axes:
        return x
    graph = x.graph
    steps = vector(graph, steps or [1] * len(axes))
    y = graph.Slice(x, vector(graph, starts), vector(graph, ends), axes, steps, rank=x.rank)
    cut = {axis % x.rank for axis in axes}
    return known_as(y, [None if i in cut else n for i, n in enumerate(x.shape)])


def narrow(x: Value, axis: int, start: Value | int, end: Value | int = END, step: int = 1) -> Value:
    return sliced(x, [axis], [start], [end], [step])


def split_evenly(x: Value, parts: int, axis: int) -> list[Value]:
    lengths = vector(x.graph, [size(x, axis) / parts] * parts)
    return x.graph.node("Split", x, lengths, outputs=parts, axis=axis, rank=x.rank)


def flip(x: Value, axis: int) -> Value:
    return narrow(x, axis, -1, -END, -1)


def expand(x: Value, shape: Integers) -> Value:
    """Broadcast `x` and `shape` against each other."""
    target = vector(x.graph, shape)
    if target.constant is not None and tuple(target.constant) == x.shape:
        return x
    return x.graph.Expand(x, target)


def broadcast_to(x: Value, shape: Integers) -> Value:
    """Broadcast `x` to exactly `shape`, or fail. `expand` would widen a 1 in `shape`."""
    target = vector(x.graph, shape)
    y = expand(x, target)
    x.graph.require(x.graph.Equal(shape_of(y), target), "a tensor does not fit the target shape")
    return y


def expand_like(x: Value, other: Value) -> Value:
    return expand(x, shape_of(other))


def broadcast(values: Sequence[Value]) -> list[Value]:
    widest = values[0]
    for x in values[1:]:
        widest = expand_like(widest, x)
    return [widest, *(expand_like(x, widest) for x in values[1:])]


def full(graph: Builder, shape: Integers, fill: float, dtype: str) -> Value:
    target, item = vector(graph, shape), graph.constant([fill], dtype).constant
    assert item is not None
    if target.constant is not None and math.prod(target.constant.tolist()) <= 64:
        return graph.constant(np.full(target.constant, item[0]))
    return graph.ConstantOfShape(target, value=item)


def full_like(x: Value, fill: float, dtype: str | None = None) -> Value:
    return known_as(full(x.graph, shape_of(x), fill, dtype or x.dtype), x.shape)


def arange(end: Value) -> Value:
    return end.graph.Range(0, end, 1)


def diagonal(x: Value, axis1: int, axis2: int, offset: int = 0) -> Value:
    """The two axes are dropped, and their diagonal becomes the last axis."""
    others = [i for i in range(x.rank) if i not in (axis1 % x.rank, axis2 % x.rank)]
    x = transpose(x, [*others, axis1, axis2])
    rows, columns = diagonal_positions(x, offset)
    flat = reshape(x, [shape_of(x, 0, -2), count(x, [-2, -1])])
    return take(flat, rows * size(x, -1) + columns, -1, error=None)


def diagonal_positions(x: Value, offset: int) -> tuple[Value, Value]:
    """The row and the column of each element on a diagonal of the last two axes."""
    down, right = max(-offset, 0), max(offset, 0)
    steps = arange(x.graph.Min(size(x, -2) - down, size(x, -1) - right))
    return steps + down, steps + right


def positions(x: Value, axis: int) -> Value:
    """The index of each element along an axis, shaped to broadcast against `x`."""
    return along(arange(size(x, axis)), axis, x.rank)


def lowest(dtype: str) -> float:
    if dtypes.is_float(dtype):
        return -math.inf
    return 0 if dtype == "bool" else int(np.iinfo(dtype).min)


def reduce(op: str, x: Value, axes: Iterable[int], keepdim: bool = False) -> Value:
    """`ReduceSum` or one of its kind. No axes means no reduction."""
    axes = sorted({axis % x.rank for axis in axes}) if x.rank else []
    return x.graph.node(op, x, axes, keepdims=int(keepdim))[0] if axes else x


def total(x: Value, axes: Iterable[int] | None = None, keepdim: bool = False) -> Value:
    return reduce("ReduceSum", x, range(x.rank) if axes is None else axes, keepdim)


def mean_over(x: Value, axes: Iterable[int], keepdim: bool = False) -> Value:
    return reduce("ReduceMean", x if x.is_float else x.to("float64"), axes, keepdim)


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = mean_over(x, axes, True)
    deviation = x - mean
    return mean, mean_over(deviation * deviation, axes, True)


def nonzero(mask: Value) -> Value:
    """The positions where a vector is true."""
    return squeeze(mask.graph.NonZero(mask), 0)


def put_along(x: Value, index: Value, values: Value, axis: int, reduction: str = "none") -> Value:
    return x.graph.ScatterElements(x, index, values.to(x.dtype), axis=axis, reduction=reduction)


def put_slices(
    x: Value,
    index: Value,
    values: Value,
    axis: int,
    reduction: str = "none",
    error: type[Exception] = IndexError,
) -> Value:
    """Write whole slices along an axis. Of those whose index repeats, the last is written last."""
    index, values = flatten(index), values.to(x.dtype)
    return x.graph.ScatterSlices(x, index, values, axis=axis, reduction=reduction, error=error)


def not_negative(index: Value, error: type[Exception] = ValueError) -> Value:
    """An index for an op that fails on a negative one, where a primitive counts from the end."""
    return index.graph.NotNegative(index, error=error)


def owners(lengths: Value) -> Value:
    """For runs of these lengths laid end to end, the run that each position falls in."""
    graph, lengths = lengths.graph, lengths.to("int64")
    marks = full(graph, [total(lengths) + 1], 0, "int64")
    ends = graph.CumSum(lengths, 0)
    marks = graph.ScatterElements(marks, ends, full_like(ends, 1), reduction="add")
    return narrow(graph.CumSum(marks, 0), 0, 0, -1)
