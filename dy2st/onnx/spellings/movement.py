"""Ops that move elements: reshapes, pads and scatters."""

from __future__ import annotations

from collections.abc import Collection

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import arange, count, reshape, shape_of, size, take, vector
from ..builder import Builder, spells


@spells("Require")
def require(graph: Builder, condition: Value, *, message: str) -> list[Value]:
    """Write nothing. A node without results would be pruned, and kernels make their own checks."""
    return []


@spells("NotNegative")
def not_negative(graph: Builder, index: Value) -> Value:
    index = index.to("int64")
    return graph.Where(index < 0, arrays.END, index)


@spells("Range")
def range_(graph: Builder, start: Value, end: Value, step: Value) -> Value | None:
    """Paddle counts the steps in their own precision, and the runtime in double."""
    if not start.is_float:
        return None
    length = graph.Max(graph.Ceil((end - start) / step), 0)
    longer = graph.verbatim("Range", start, start + step * (length + 1), step)
    return arrays.narrow(longer, 0, 0, length)


@spells("Reshape")
def reshape_(graph: Builder, x: Value, target: Value, *, allowzero: int) -> Value | None:
    """In ONNX, a 0 copies a dimension even of an empty tensor."""
    rank, known = target.shape[0] or 0, target.constant
    if allowzero or (known is not None and (known.all() or 0 not in x.shape)):
        return None
    own = vector(graph, [shape_of(x, 0, min(rank, x.rank)), *[0] * (rank - x.rank)])
    target = graph.Where(graph.Equal(target, 0) & (count(x) > 0), own, target)
    return graph.Reshape(x, target, allowzero=1, rank=rank)


@spells("PadFromEdges")
def pad_from_edges(graph: Builder, x: Value, pads: Value, axes: Value, *, mode: str) -> Value:
    return graph.verbatim("Pad", x, pads, None, axes, mode=mode)


@spells("ScatterElements")
def scatter_elements(
    graph: Builder, x: Value, index: Value, values: Value, *, axis: int, reduction: str
) -> Value | None:
    if reduction == "none" or not x.dtype.endswith("float16"):
        return None
    wide = x.to("float32"), index, values.to("float32")
    return graph.ScatterElements(*wide, axis=axis, reduction=reduction).to(x.dtype)


@spells("ScatterSlices")
def scatter_slices(
    graph: Builder, x: Value, index: Value, values: Value, *, axis: int, reduction: str
) -> Value:
    """Unlike `ScatterND`, `ScatterElements` is safe for an index that repeats."""
    index = arrays.expand_like(arrays.along(index, axis, x.rank), values)
    return graph.ScatterElements(x, index, values, axis=axis, reduction=reduction)


@spells("ScatterND")
def scatter_nd(graph: Builder, x: Value, index: Value, values: Value, *, reduction: str) -> Value:
    """The runtime would reduce from several threads at once, so the leading axes are made one."""
    index, depth = index.to("int64"), index.shape[-1] or 0
    if reduction == "none":
        return graph.verbatim("ScatterND", x, index, values)
    rows = reshape(arange(count(x, range(depth))), shape_of(x, 0, depth))
    rows = arrays.flatten(graph.GatherND(rows, index))
    slices = reshape(x, [count(x, range(depth)), shape_of(x, depth)])
    values = reshape(values, [size(rows, 0), shape_of(x, depth)])
    return arrays.reshape_like(arrays.put_slices(slices, rows, values, 0, reduction), x)


@spells("UpdateSlice")
def update_slice(
    graph: Builder,
    x: Value,
    values: Value,
    starts: Value,
    ends: Value,
    axes: Value,
    steps: Value,
    *,
    indexed: Collection[int],
) -> Value:
    """Scatter to a grid of the positions that the slice covers."""
    chosen = {}
    for i, axis in enumerate(arrays.integers(graph, axes)):
        start, end, step = (take(one, [i]) for one in (starts, ends, steps))
        everything = arange(size(x, axis))
        if axis in indexed:
            chosen[axis] = take(everything, start)
        else:
            chosen[axis] = arrays.sliced(everything, [0], start, end, step)
    lengths = [size(chosen[i], 0) if i in chosen else size(x, i) for i in range(x.rank)]
    depth = max(chosen) + 1
    grids = [
        arrays.expand(arrays.along(chosen.get(i) or arange(size(x, i)), i, depth), lengths[:depth])
        for i in range(depth)
    ]
    return graph.ScatterND(x, arrays.stack(grids, -1), arrays.expand(values, lengths))
