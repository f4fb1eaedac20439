"""Ops that read shapes, or rearrange elements without computing."""

from __future__ import annotations

from .....ir import TensorType
from .. import arrays
from ..arrays import Integers, arange, axis_of, count, integers, shape_of, size, take, vector
from ..builder import Builder, Value
from ..registry import lowers


@lowers("pd_op.shape", "pd_op.shape64")
def shape(graph: Builder, x: Value) -> Value:
    return shape_of(x)


@lowers("pd_op.numel")
def numel(graph: Builder, x: Value) -> Value:
    return count(x)


@lowers("pd_op.is_empty")
def is_empty(graph: Builder, x: Value) -> Value:
    return graph.Equal(count(x), 0)


@lowers("pd_op.reshape")
def reshape(graph: Builder, x: Value, shape: Integers, *, result: TensorType) -> Value:
    if None not in result.shape and None not in x.shape:
        return arrays.reshape(x, [n or 0 for n in result.shape])
    target = vector(graph, shape)
    if target.constant is not None and target.constant.all():
        return arrays.reshape(x, target)
    return graph.Reshape(x, target, rank=len(result.shape))


@lowers("pd_op.view_shape")
def view_shape(graph: Builder, x: Value, *, dims: list[int], result: TensorType) -> Value:
    return reshape(graph, x, dims, result=result)


@lowers("pd_op.flatten")
def flatten(graph: Builder, x: Value, *, start_axis: int, stop_axis: int) -> Value:
    if not x.rank:
        return arrays.flatten(x)
    start, end = start_axis % x.rank, stop_axis % x.rank + 1
    return arrays.reshape(x, [shape_of(x, 0, start), count(x, range(start, end)), shape_of(x, end)])


@lowers("pd_op.squeeze")
def squeeze(graph: Builder, x: Value, axis: Integers, *, result: TensorType) -> Value:
    axes = sorted({axis_of(x, one) for one in integers(graph, axis)}) or range(x.rank)
    ones = [one for one in axes if x.rank and x.shape[one] == 1]
    if x.rank - len(ones) != len(result.shape):  # Paddle takes an unknown dimension for a 1.
        ones = [one for one in axes if x.shape[one] in (1, None)]
    return arrays.squeeze(x, *ones)


@lowers("pd_op.unsqueeze")
def unsqueeze(graph: Builder, x: Value, axis: Integers) -> Value:
    is_new = [False] * x.rank
    for one in integers(graph, axis):  # Each axis counts those inserted before it.
        is_new.insert(one % (len(is_new) + 1), True)
    return arrays.unsqueeze(x, *(i for i, new in enumerate(is_new) if new))


@lowers("pd_op.transpose")
def transpose(graph: Builder, x: Value, *, perm: list[int]) -> Value:
    return arrays.transpose(x, perm)


@lowers("pd_op.concat")
def concat(graph: Builder, xs: list[Value], axis: Value, *, result: TensorType) -> Value:
    parts = [x.to(result.dtype) for x in [x for x in xs if 0 not in x.shape] or xs]
    return arrays.concat(parts, axis_of(parts[0], axis))


@lowers("pd_op.stack")
def stack(graph: Builder, xs: list[Value], *, axis: int) -> Value:
    return arrays.stack(xs, axis)


@lowers("pd_op.unbind", "pd_op.unstack")
def unbind(graph: Builder, x: Value, *, axis: int, num: int = 0) -> list[Value]:
    return [take(x, i, axis) for i in range(num)] or arrays.unstack(x, axis)


@lowers("pd_op.split")
def split(graph: Builder, x: Value, sections: Integers, axis: Value) -> list[Value]:
    along, lengths = axis_of(x, axis), vector(graph, sections)
    parts = lengths.shape[0] or 0
    given = sum((take(lengths, i) for i in range(parts)), graph.constant(1))
    lengths = graph.Where(lengths < 0, size(x, along) - given, lengths)
    return graph.node("Split", x, lengths, outputs=parts, axis=along, rank=x.rank)


@lowers("pd_op.split_with_num")
def split_with_num(graph: Builder, x: Value, axis: Value, *, num: int) -> list[Value]:
    return arrays.split_evenly(x, num, axis_of(x, axis))


@lowers("pd_op.expand")
def expand(graph: Builder, x: Value, shape: Integers) -> Value:
    target = vector(graph, shape)
    own = vector(graph, [*[-1] * ((target.shape[0] or 0) - x.rank), shape_of(x)])
    return arrays.broadcast_to(x, graph.Where(graph.Equal(target, -1), own, target))


@lowers("pd_op.expand_as")
def expand_as(graph: Builder, x: Value, y: Value | None, *, target_shape: list[int]) -> Value:
    return arrays.broadcast_to(x, shape_of(y) if y else target_shape)


@lowers("pd_op.broadcast_tensors")
def broadcast_tensors(graph: Builder, xs: list[Value]) -> list[Value]:
    return arrays.broadcast(xs)


@lowers("pd_op.tile")
def tile(graph: Builder, x: Value, repeats: Integers, *, result: TensorType) -> Value:
    rank, times = len(result.shape), vector(graph, repeats)
    times = vector(graph, [*[1] * (rank - (times.shape[0] or 0)), times])
    return graph.Tile(arrays.unsqueeze(x, *range(rank - x.rank)), times) if rank else x


@lowers("pd_op.flip")
def flip(graph: Builder, x: Value, *, axis: list[int]) -> Value:
    for one in axis if x.rank else []:
        x = arrays.flip(x, one)
    return x


@lowers("pd_op.roll")
def roll(graph: Builder, x: Value, shifts: Integers, *, axis: list[int]) -> Value:
    y = x if axis else arrays.flatten(x)
    for i, one in enumerate(axis or [0]):
        cut = -take(vector(graph, shifts), i) % graph.Max(size(y, one), 1)
        y = arrays.concat([arrays.narrow(y, one, cut), arrays.narrow(y, one, 0, cut)], one)
    return y if axis else arrays.reshape_like(y, x)


@lowers("pd_op.repeat_interleave")
def repeat_interleave(graph: Builder, x: Value, *, repeats: int, axis: int) -> Value:
    return take(x, arange(size(x, axis) * repeats) / max(repeats, 1), axis, error=None)


@lowers("pd_op.repeat_interleave_with_tensor_index")
def repeat_each(graph: Builder, x: Value, repeats: Value, *, axis: int) -> Value:
    graph.require(graph.Equal(count(repeats), size(x, axis)), "`repeats` has the wrong length")
    graph.require(repeats >= 0, "one of `repeats` is negative")
    return take(x, arrays.owners(arrays.flatten(repeats)), axis)


@lowers("pd_op.tril")
def tril(graph: Builder, x: Value, *, diagonal: int) -> Value:
    return graph.Trilu(x, diagonal, upper=0)


@lowers("pd_op.triu")
def triu(graph: Builder, x: Value, *, diagonal: int) -> Value:
    return graph.Trilu(x, diagonal, upper=1)


@lowers("pd_op.pad")
def pad(graph: Builder, x: Value, value: Value, *, paddings: list[int]) -> Value:
    graph.require(vector(graph, paddings) >= 0, "a width of `pad` is negative")
    return graph.Pad(x, paddings[::2] + paddings[1::2], arrays.scalar(value.to(x.dtype)))


@lowers("pd_op.pad3d")
def pad3d(
    graph: Builder, x: Value, paddings: Integers, *, mode: str, pad_value: float, data_format: str
) -> Value:
    pads = take(vector(graph, paddings), [4, 2, 0, 5, 3, 1])
    axes = [2, 3, 4] if data_format == "NCDHW" else [1, 2, 3]
    if mode == "constant":
        return graph.Pad(x, pads, pad_value, axes, rank=x.rank)
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return graph.PadFromEdges(x, pads, axes, mode=mode)
