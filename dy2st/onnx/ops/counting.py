"""Searching and counting, by formulas that do more work than Paddle's kernels."""

from __future__ import annotations

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import flatten, put_along, scalar, total, unsqueeze
from ...graph.lower.decompose.rules.sorting import argsort
from ..builder import Builder
from ..registry import lowers


@lowers("pd_op.searchsorted")
def searchsorted(graph: Builder, edges: Value, x: Value, *, right: bool) -> Value:
    """Counts the edges before each value."""
    edges, x = unsqueeze(edges, -2) if edges.rank > 1 else edges, unsqueeze(x, -1)
    if edges.dtype != x.dtype:
        edges, x = edges.to("float64"), x.to("float64")
    return total((~(edges > x if right else edges >= x)).to("int64"), [-1])


@lowers("pd_op.unique")
def unique(graph: Builder, x: Value, *, axis: list[int]) -> tuple[Value, ...]:
    x = x if axis else flatten(x)
    attrs = {"axis": axis[0]} if x.rank > 1 else {}
    return tuple(graph.node("Unique", x, outputs=4, rank=x.rank, **attrs))


@lowers("pd_op.histogram")
def histogram(
    graph: Builder,
    x: Value,
    weights: Value | None,
    *,
    bins: int,
    min: float,
    max: float,
    density: bool,
) -> Value:
    x = flatten(x if x.is_float else x.to("float64"))
    low, high = graph.constant(min, x.dtype), graph.constant(max, x.dtype)
    if min == max:
        low, high = (scalar(arrays.reduce(op, x, [0])) for op in ("ReduceMin", "ReduceMax"))
        margin = graph.Equal(low, high).to(x.dtype)
        low, high = low - margin, high + margin
    amounts = ((x >= low) & (x <= high)).to("float64")
    amounts = amounts * flatten(weights).to("float64") if weights else amounts
    index = graph.Clip(((x - low) * bins / (high - low)).to("int64"), 0, bins - 1)
    counts = put_along(arrays.full(graph, [bins], 0, "float64"), index, amounts, 0, "add")
    return counts / total(counts) * bins / (high - low).to("float64") if density else counts


@lowers("pd_op.mode")
def mode(graph: Builder, x: Value, *, axis: int, keepdim: bool) -> tuple[Value, ...]:
    """The smallest of the most frequent values, and its last position."""
    ordered, index = argsort(graph, arrays.move_axis(x, axis, -1), axis=-1, descending=False)
    is_same = graph.Equal(unsqueeze(ordered, -1), unsqueeze(ordered, -2))
    best = graph.ArgMax(total(graph.Trilu(is_same.to("int32"), upper=0), [-1]), axis=-1)
    found = [graph.GatherElements(one, best, axis=-1) for one in (ordered, index)]
    return tuple(arrays.move_axis(y, -1, axis) if keepdim else arrays.squeeze(y, -1) for y in found)
