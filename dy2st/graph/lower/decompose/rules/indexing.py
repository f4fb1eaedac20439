"""Reading by slices, indices and masks."""

from __future__ import annotations

from .. import arrays
from ..arrays import Integers, axis_of, flatten, not_negative, sliced, take, unsqueeze, vector
from ..builder import Builder, Value
from ..registry import Unsupported, lowers


@lowers("pd_op.slice")
def slice_(
    graph: Builder,
    x: Value,
    starts: Integers,
    ends: Integers,
    *,
    axes: list[int],
    decrease_axis: list[int],
) -> Value:
    """An axis that is dropped is gathered, which is faster and fails when out of range."""
    starts, ends = vector(graph, starts), vector(graph, ends)
    kept = [i for i, axis in enumerate(axes) if axis not in decrease_axis]
    if decrease_axis:
        x = sliced(x, [axes[i] for i in kept], take(starts, kept), take(ends, kept))
    else:
        x = sliced(x, axes, starts, ends)
    for axis in sorted(decrease_axis, reverse=True):
        x = take(x, take(starts, axes.index(axis)), axis)
    return x


@lowers("pd_op.strided_slice")
def strided_slice(
    graph: Builder, x: Value, starts: Integers, ends: Integers, steps: Integers, *, axes: list[int]
) -> Value:
    return sliced(x, axes, starts, ends, steps)


@lowers("pd_op.crop")
def crop(graph: Builder, x: Value, shape: Integers, offsets: Integers) -> Value:
    starts, lengths = vector(graph, offsets), vector(graph, shape)
    ends = graph.Where(lengths < 0, arrays.shape_of(x), starts + lengths)
    graph.require((starts >= 0) & (ends <= arrays.shape_of(x)), "`crop` reaches beyond its tensor")
    return sliced(x, range(x.rank), starts, ends)


@lowers("pd_op.gather")
def gather(graph: Builder, x: Value, index: Value, axis: Value) -> Value:
    return take(x, flatten(index) if index.rank == 2 else index, axis_of(x, axis))


@lowers("pd_op.index_select")
def index_select(graph: Builder, x: Value, index: Value, *, axis: int) -> Value:
    return take(x, flatten(index), axis, ValueError)


@lowers("pd_op.gather_nd")
def gather_nd(graph: Builder, x: Value, index: Value) -> Value:
    if index.shape[-1] == 1:
        return take(x, arrays.squeeze(index, -1), error=ValueError)
    if index.shape[-1] is None:
        raise Unsupported("with an index whose depth is known only at run time")
    return graph.GatherND(x, index.to("int64"), error=ValueError)


@lowers("pd_op.take_along_axis")
def take_along_axis(graph: Builder, x: Value, index: Value, *, axis: int) -> Value:
    return graph.GatherElements(x, index, axis=axis)


@lowers("pd_op.index_sample")
def index_sample(graph: Builder, x: Value, index: Value) -> Value:
    return graph.GatherElements(x, not_negative(index), axis=1, error=ValueError)


@lowers("pd_op.embedding")
def embedding(graph: Builder, index: Value, table: Value, *, padding_idx: int) -> Value:
    rows = take(table, not_negative(index), error=ValueError)
    if padding_idx < 0:
        return rows
    return graph.Where(unsqueeze(graph.Equal(index, padding_idx), -1), 0, rows)


@lowers("pd_op.shard_index")
def shard_index(
    graph: Builder, x: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int
) -> Value:
    graph.require((x >= 0) & (x < index_num), "an index is outside all the shards")
    length = -(-index_num // nshards)
    return graph.Where(graph.Equal(x / length, shard_id), x % length, ignore_value)


@lowers("pd_op.masked_select")
def masked_select(graph: Builder, x: Value, mask: Value) -> Value:
    x, mask = arrays.broadcast([x, mask])
    return take(flatten(x), arrays.nonzero(flatten(mask)))


@lowers("pd_op.nonzero")
def nonzero(graph: Builder, x: Value) -> Value:
    if not x.rank:
        return arrays.full(graph, [x.to("bool").to("int64"), 0], 0, "int64")
    return arrays.transpose(graph.NonZero(x.to("bool")), [1, 0])


@lowers("pd_op.multiplex")
def multiplex(graph: Builder, xs: list[Value], index: Value) -> Value:
    rows = arrays.positions(index, 0)
    pairs = arrays.concat([not_negative(index).to("int64"), rows], 1)
    return graph.GatherND(arrays.stack(xs, 0), pairs, error=ValueError)


@lowers("pd_op.frame")
def frame(graph: Builder, x: Value, *, frame_length: int, hop_length: int, axis: int) -> Value:
    starts = graph.Range(0, arrays.size(x, axis) - frame_length + 1, hop_length)
    index = unsqueeze(starts, 1) + arrays.arange(graph.constant(frame_length))
    return take(x, arrays.transpose(index, [1, 0]) if axis else index, axis)
