"""Ops that count elements, or find the distinct ones."""

from __future__ import annotations

import math

from .. import arrays
from ..arrays import arange, axis_of, flatten, narrow, put_along, scalar, size, take, total
from ..builder import Builder, Value
from ..registry import Unsupported, lowers
from .reductions import any_
from .sorting import argsort


def _runs(x: Value, axis: int) -> tuple[Value, Value, Value]:
    """For the runs of equal slices: where each starts, the run of each slice, and their lengths."""
    graph, index = x.graph, arange(size(x, axis))
    differs = ~graph.Equal(x, take(x, index - 1, axis))
    if x.rank > 1:
        differs = any_(graph, differs, axis=[i for i in range(x.rank) if i != axis])
    is_first = differs | graph.Equal(index, 0)
    starts = arrays.nonzero(is_first)
    ends = narrow(arrays.vector(graph, [starts, size(x, axis)]), 0, 1)
    return starts, graph.CumSum(is_first.to("int64"), 0) - 1, ends - starts


@lowers("pd_op.unique_consecutive")
def unique_consecutive(graph: Builder, x: Value, *, axis: list[int]) -> tuple[Value, ...]:
    x, along = (x, axis_of(x, axis[0])) if axis else (flatten(x), 0)
    starts, inverse, counts = _runs(x, along)
    return take(x, starts, along), inverse, counts


@lowers("pd_op.unique")
def unique(graph: Builder, x: Value, *, axis: list[int]) -> tuple[Value, ...]:
    if axis and x.rank > 1:
        raise Unsupported("along an axis")
    ordered, order = argsort(graph, flatten(x), axis=0, descending=False)
    starts, inverse, counts = _runs(ordered, 0)
    return take(ordered, starts), take(order, starts), put_along(order, order, inverse, 0), counts


@lowers("pd_op.mode")
def mode(graph: Builder, x: Value, *, axis: int, keepdim: bool) -> tuple[Value, ...]:
    """The smallest of the most frequent values, and its last position."""
    if not x.rank:
        return x, graph.constant(0)
    ordered, order = argsort(graph, x, axis=axis, descending=False)
    index = arrays.positions(x, axis)
    is_repeat = graph.Equal(ordered, take(ordered, arange(size(x, axis)) - 1, axis))
    start = graph.Scan(graph.Where(is_repeat, 0, index), axis=axis, combine="Max")
    best = graph.ArgMax(index - start, axis=axis)
    found = [graph.GatherElements(one, best, axis=axis) for one in (ordered, order)]
    return tuple(y if keepdim else arrays.squeeze(y, axis) for y in found)


@lowers("pd_op.bincount")
def bincount(graph: Builder, x: Value, weights: Value | None, minlength: Value) -> Value:
    largest = arrays.reduce("ReduceMax", arrays.vector(graph, [x, -1]), [0])
    weights = weights or arrays.full_like(x, 1, "int64")
    bins = arrays.full(graph, [graph.Max(largest + 1, minlength.to("int64"))], 0, weights.dtype)
    return put_along(bins, arrays.not_negative(x), weights, 0, "add")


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
    dtype = x.dtype if x.is_float else "float64"
    low, high = (graph.constant(bound).to(x.dtype).to(dtype) for bound in (min, max))
    x = flatten(x.to(dtype))
    if min == max:
        low, high = (scalar(arrays.reduce(op, x, [0])) for op in ("ReduceMin", "ReduceMax"))
        graph.require(graph.Abs(x) < math.inf, "the range of a histogram is not finite")
        margin = graph.Equal(low, high).to(x.dtype)
        low, high = low - margin, high + margin
    amounts = ((x >= low) & (x <= high)).to("float64")
    amounts = amounts * flatten(weights).to("float64") if weights else amounts
    index = graph.Clip(((x - low) * bins / (high - low)).to("int64"), 0, bins - 1)
    counts = put_along(arrays.full(graph, [bins], 0, "float64"), index, amounts, 0, "add")
    return counts / total(counts) * bins / (high - low).to("float64") if density else counts
