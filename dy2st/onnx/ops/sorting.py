"""Sorting, searching and counting. NaN sorts after every number, as it does in Paddle."""

from __future__ import annotations

import functools
import math

from .. import arrays
from ..arrays import arange, axis_of, flatten, narrow, scalar, size, take, top, total, unsqueeze
from ..builder import Builder, Value
from ..registry import lowers
from .reductions import any_, axes_of
from .updates import put_along


def _arg_extreme(
    op: str, graph: Builder, x: Value, axis: Value, *, keepdims: bool, flatten: bool
) -> Value:
    if flatten or not x.rank:
        index = graph.node(op, arrays.flatten(x), keepdims=0)[0]
        return unsqueeze(index, *range(x.rank * keepdims))
    return graph.node(op, x, axis=axis_of(x, axis), keepdims=int(keepdims))[0]


lowers("pd_op.argmax")(functools.partial(_arg_extreme, "ArgMax"))
lowers("pd_op.argmin")(functools.partial(_arg_extreme, "ArgMin"))


def _ordered(x: Value, k: Value, axis: int, largest: bool) -> tuple[Value, Value]:
    graph, key = x.graph, x
    if x.is_float:  # TopK does not order NaN, so infinity stands for it, and steps aside.
        wide = x.to("float64")
        key = graph.Where(graph.IsNaN(x), math.inf, graph.Min(wide, 1.7976931348623157e308))
    index = top(key, k, axis, largest=largest)[1]
    return graph.GatherElements(x, index, axis=axis), index


@lowers("pd_op.topk")
def topk(graph: Builder, x: Value, k: Value, *, axis: int, largest: bool) -> tuple[Value, Value]:
    return _ordered(x if x.rank else flatten(x), k, axis, largest)


@lowers("pd_op.argsort")
def argsort(graph: Builder, x: Value, *, axis: int, descending: bool) -> tuple[Value, Value]:
    if 0 in x.shape:
        return x, x.to("int64")
    x = x if x.rank else flatten(x)
    return _ordered(x, size(x, axis), axis, descending)


@lowers("pd_op.kthvalue")
def kthvalue(graph: Builder, x: Value, *, k: int, axis: int, keepdim: bool) -> tuple[Value, ...]:
    ordered = topk(graph, x, graph.constant(k), axis=axis, largest=False)
    return tuple(take(one, [k - 1] if keepdim else k - 1, axis) for one in ordered)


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


@lowers("pd_op.unique_consecutive")
def unique_consecutive(graph: Builder, x: Value, *, axis: list[int]) -> tuple[Value, ...]:
    x, along = (x, axis_of(x, axis[0])) if axis else (flatten(x), 0)
    index = arange(size(x, along))
    differs = ~graph.Equal(x, take(x, index - 1, along))
    if x.rank > 1:
        differs = any_(graph, differs, axis=[i for i in range(x.rank) if i != along])
    is_first = differs | graph.Equal(index, 0)
    starts = arrays.nonzero(is_first)
    ends = narrow(arrays.vector(graph, [starts, size(x, along)]), 0, 1)
    return take(x, starts, along), graph.CumSum(is_first.to("int64"), 0) - 1, ends - starts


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


@lowers("pd_op.nanmedian")
def nanmedian(graph: Builder, x: Value, *, axis: list[int], keepdim: bool, mode: str) -> Value:
    axes = sorted(one % x.rank for one in axes_of(x, axis))
    others = [i for i in range(x.rank) if i not in axes]
    rows = arrays.transpose(x if x.is_float else x.to("float64"), others + axes)
    rows = arrays.reshape(rows, [arrays.shape_of(rows, 0, len(others)), arrays.count(x, axes)])
    ordered = argsort(graph, rows, axis=-1, descending=False)[0]
    n = total((~graph.IsNaN(rows)).to("int64"), [-1], True)
    low, high = (graph.GatherElements(ordered, i / 2, axis=-1) for i in (n - 1, n))
    middle = arrays.squeeze((low + high) / 2 if mode == "avg" else low, -1)
    return unsqueeze(middle, *axes) if keepdim else middle


@lowers("pd_op.median")
def median(graph: Builder, x: Value, *, axis: list[int], keepdim: bool, mode: str) -> Value:
    middle = nanmedian(graph, x, axis=axis, keepdim=keepdim, mode=mode)
    if not x.is_float:
        return middle
    return graph.Where(any_(graph, graph.IsNaN(x), axis=axis, keepdim=keepdim), math.nan, middle)
