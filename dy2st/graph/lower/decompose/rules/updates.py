"""Writing by slices, indices and masks."""

from __future__ import annotations

import math

from .....ir import TensorType
from .. import arrays
from ..arrays import (
    Integers,
    arange,
    expand_like,
    flatten,
    put_along,
    put_slices,
    reshape,
    shape_of,
    size,
    sliced,
    unsqueeze,
    vector,
)
from ..builder import Builder, Value
from ..registry import Unsupported, lowers
from .creation import assign_value


def _fitted(values: Value, shape: Value) -> Value:
    """Broadcast to a shape, which may have fewer leading ones than `values`."""
    extra = range(values.rank - (shape.shape[0] or 0))
    return arrays.broadcast_to(arrays.squeeze(values, *extra), shape)


def _lined_up(values: Value, x: Value, decrease_axes: list[int], none_axes: list[int]) -> Value:
    """Give the rank of `x` to values for `x[...]`, which drops some axes and gains others."""
    if not values.rank:
        return unsqueeze(values, *range(x.rank))
    rank = x.rank - len(decrease_axes) + len(none_axes)
    values = arrays.squeeze(values, *range(values.rank - rank))
    values = unsqueeze(values, *range(rank - values.rank))
    gained = [axis - sum(dropped < axis for dropped in decrease_axes) for axis in none_axes]
    return unsqueeze(arrays.squeeze(values, *gained), *decrease_axes)


@lowers("pd_op.set_value_with_tensor")
def set_slice(
    graph: Builder,
    x: Value,
    values: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> Value:
    values = values.to(x.dtype)
    if not axes:
        return _fitted(values, shape_of(x))
    values = _lined_up(values, x, decrease_axes, none_axes)
    starts, ends, steps = (vector(graph, one) for one in (starts, ends, steps))
    return graph.UpdateSlice(x, values, starts, ends, axes, steps, indexed=decrease_axes)


@lowers("pd_op.set_value")
def set_slice_to_constant(
    graph: Builder,
    x: Value,
    *bounds: Integers,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
    shape: list[int],
    values: list[float],
) -> Value:
    kind = TensorType(x.dtype, tuple(shape) if len(values) != 1 else ())
    constant = assign_value(graph, values=values, result=kind)
    return set_slice(
        graph, x, constant, *bounds, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


@lowers("pd_op.index_put")
def index_put(
    graph: Builder, x: Value, indices: list[Value], values: Value, *, accumulate: bool
) -> Value:
    values, mask = values.to(x.dtype), indices[0]
    if len(indices) == 1 and mask.dtype == "bool" and set(values.shape) <= {1}:
        mask, values = unsqueeze(mask, *range(mask.rank, x.rank)), arrays.scalar(values)
        return graph.Where(mask, x + values if accumulate else values, x)
    index = _points(indices)
    shape = vector(graph, [shape_of(index, 0, -1), shape_of(x, index.shape[-1] or 0)])
    reduction = "add" if accumulate else "none"
    return graph.ScatterND(x, index, _fitted(values, shape), reduction=reduction)


def _points(indices: list[Value]) -> Value:
    """Masks and indices for the leading axes, as one tensor with a position in each row."""
    columns = []
    for index in indices:
        is_mask = index.dtype == "bool"
        columns += arrays.unstack(index.graph.NonZero(index), 0) if is_mask else [index.to("int64")]
    return arrays.stack(arrays.broadcast(columns), -1)


@lowers("pd_op.scatter_nd_add")
def scatter_nd_add(graph: Builder, x: Value, index: Value, values: Value) -> Value:
    if index.shape[-1] is None:
        raise Unsupported("with an index whose depth is known only at run time")
    return graph.ScatterND(x, index, values, reduction="add")


@lowers("pd_op.scatter")
def scatter(graph: Builder, x: Value, index: Value, values: Value, *, overwrite: bool) -> Value:
    index = flatten(index)
    values = unsqueeze(values, 0) if values.rank < x.rank else values
    values = arrays.narrow(values, 0, 0, size(index, 0))
    if overwrite:
        return put_slices(x, index, values, 0)
    return put_slices(put_slices(x, index, arrays.full_like(values, 0), 0), index, values, 0, "add")


@lowers("pd_op.index_add")
def index_add(graph: Builder, x: Value, index: Value, values: Value, *, axis: int) -> Value:
    return put_slices(x, index, values, axis, "add", ValueError)


@lowers("pd_op.put_along_axis")
def put_along_axis(
    graph: Builder,
    x: Value,
    index: Value,
    values: Value,
    *,
    axis: int,
    reduce: str,
    include_self: bool,
) -> Value:
    values = sliced(values.to(x.dtype), range(x.rank), [0] * x.rank, shape_of(index))
    if reduce == "assign":
        return put_along(x, index, values, axis)
    reduction = {"multiply": "mul", "amax": "max", "amin": "min", "mean": "add"}.get(reduce, reduce)
    if not include_self:
        neutral = arrays.full_like(values, reduction == "mul")
        x = put_along(x, index, neutral if reduction in ("add", "mul") else values, axis)
    if reduction in ("max", "min") and x.is_float:  # Paddle passes over a NaN among the values.
        values = graph.Where(
            graph.IsNaN(values), math.inf if reduction == "min" else -math.inf, values
        )
    y = put_along(x, index, values, axis, reduction)
    if reduce != "mean":
        return y
    counts = arrays.full_like(x, include_self)
    return y / graph.Max(put_along(counts, index, arrays.full_like(values, 1), axis, "add"), 1)


@lowers("pd_op.fill_diagonal")
def fill_diagonal(graph: Builder, x: Value, *, value: float, offset: int, wrap: bool) -> Value:
    if x.rank != 2:
        raise Unsupported("on more than two dimensions")
    row, column = arrays.positions(x, 0), arrays.positions(x, 1)
    row = row % (size(x, 1) + 1) if wrap else row
    return graph.Where(graph.Equal(row + offset, column) & (row < size(x, 1)), value, x)


@lowers("pd_op.fill_diagonal_tensor")
def put_diagonal(
    graph: Builder, x: Value, values: Value, *, offset: int, dim1: int, dim2: int
) -> Value:
    order = [dim1 % x.rank, dim2 % x.rank]
    order += [axis for axis in range(x.rank) if axis not in order]
    index = arrays.diagonal_positions(arrays.transpose(x, order[2:] + order[:2]), offset)
    x = arrays.transpose(x, order)
    values = reshape(values.to(x.dtype), [shape_of(x, 2), size(index[0], 0)])
    y = graph.ScatterND(x, arrays.stack(index, 1), arrays.move_axis(values, -1, 0))
    return arrays.transpose(y, map(order.index, range(x.rank)))


@lowers("pd_op.segment_pool")
def segment_pool(graph: Builder, x: Value, segments: Value, *, pooltype: str) -> Value:
    length = arrays.reduce("ReduceMax", vector(graph, [segments, -1]), [0]) + 1
    return pooled(x, segments, length, pooltype)


def pooled(x: Value, groups: Value, length: Value, how: str) -> Value:
    """Reduce the rows of each of `length` groups. One without rows gives zeros."""
    zeros = arrays.full(x.graph, [length, shape_of(x, 1)], 0, x.dtype)
    index = expand_like(arrays.along(groups, 0, x.rank), x)
    reduce = {"SUM": "add", "MEAN": "mean", "MAX": "amax", "MIN": "amin"}[how]
    return put_along_axis(x.graph, zeros, index, x, axis=0, reduce=reduce, include_self=False)


@lowers("pd_op.unpool", "pd_op.unpool3d")
def unpool(
    graph: Builder, x: Value, index: Value, given_size: Integers = (), *, output_size: Integers = ()
) -> Value:
    leading, spatial = shape_of(x, 0, 2), range(2, x.rank)
    sides = arrays.narrow(vector(graph, given_size or output_size), 0, -len(spatial))
    first, *others = arrays.unstack(sides, 0)
    canvas = arrays.full(graph, [leading, math.prod(others, start=first)], 0, x.dtype)
    index, x = (reshape(one, [leading, arrays.count(x, spatial)]) for one in (index, x))
    return reshape(put_along(canvas, index, x, 2), [leading, sides])


@lowers("pd_op.overlap_add")
def overlap_add(graph: Builder, x: Value, *, hop_length: int, axis: int) -> Value:
    frames = x if axis == 0 else arrays.transpose(x, [-1, -2, *range(x.rank - 2)])
    index = unsqueeze(arange(size(frames, 0)) * hop_length, 1) + arange(size(frames, 1))
    length = (size(frames, 0) - 1) * hop_length + size(frames, 1)
    signal = arrays.full(graph, [length, shape_of(frames, 2)], 0, x.dtype)
    return arrays.move_axis(scatter_nd_add(graph, signal, unsqueeze(index, -1), frames), 0, axis)
