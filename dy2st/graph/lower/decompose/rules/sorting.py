"""Sorting and searching. NaN sorts after every number, as it does in Paddle."""

from __future__ import annotations

import functools
import math

from .. import arrays
from ..arrays import (
    axis_of,
    flatten,
    size,
    take,
    total,
    unsqueeze,
)
from ..builder import Builder, Value
from ..registry import lowers
from .reductions import any_, axes_of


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
    k = arrays.vector(x.graph, [k])
    values, index = x.graph.node("TopK", x, k, outputs=2, axis=axis, largest=int(largest))
    return values, index


@lowers("pd_op.topk")
def topk(graph: Builder, x: Value, k: Value, *, axis: int, largest: bool) -> tuple[Value, Value]:
    graph.require(k >= 0, "the `k` of `topk` is negative", RuntimeError)
    x, k = x if x.rank else flatten(x), arrays.scalar(k.to("int64"))
    if x.shape[axis]:
        return _ordered(x, k, axis, largest)
    # Paddle gives `k` elements even of an empty axis: NaNs, at position 0.
    axis, missing = axis % x.rank, graph.Where(graph.Equal(size(x, axis), 0), k, 0)
    shape = [arrays.shape_of(x, 0, axis), k, arrays.shape_of(x, axis + 1)]
    values, index = _ordered(x, k - missing, axis, largest)
    values, index = _extended(values, missing, axis), _extended(index, missing, axis, 0)
    return arrays.reshape(values, shape), arrays.reshape(index, shape)


def _extended(x: Value, count: Value | int, axis: int, fill: float = math.nan) -> Value:
    pads = arrays.vector(x.graph, [0, count])
    return x.graph.Pad(x, pads, x.graph.constant(fill).to(x.dtype), [axis], rank=x.rank)


@lowers("pd_op.argsort")
def argsort(graph: Builder, x: Value, *, axis: int, descending: bool) -> tuple[Value, Value]:
    if 0 in x.shape:
        return x, x.to("int64")
    x = x if x.rank else flatten(x)
    return _ordered(x, size(x, axis), axis, descending)


@lowers("pd_op.kthvalue")
def kthvalue(graph: Builder, x: Value, *, k: int, axis: int, keepdim: bool) -> tuple[Value, ...]:
    ordered = _ordered(x if x.rank else flatten(x), graph.constant(k), axis, largest=False)
    return tuple(take(one, [k - 1] if keepdim else k - 1, axis) for one in ordered)


@lowers("pd_op.searchsorted")
def searchsorted(graph: Builder, edges: Value, x: Value, *, right: bool) -> Value:
    if edges.dtype != x.dtype:
        edges, x = edges.to("float64"), x.to("float64")
    found = graph.SearchSorted(edges, x, right=right)
    # Paddle puts whatever is not finite last, even -inf.
    return graph.Where(graph.Abs(x) < math.inf, found, size(edges, -1)) if x.is_float else found


@lowers("pd_op.nanmedian")
def nanmedian(graph: Builder, x: Value, *, axis: list[int], keepdim: bool, mode: str) -> Value:
    axes = sorted(one % x.rank for one in axes_of(x, axis))
    others = [i for i in range(x.rank) if i not in axes]
    rows = arrays.transpose(x if x.is_float or mode == "min" else x.to("float64"), others + axes)
    rows = arrays.reshape(rows, [arrays.shape_of(rows, 0, len(others)), arrays.count(x, axes)])
    ordered = argsort(graph, rows, axis=-1, descending=False)[0]
    ordered = ordered if rows.shape[-1] else _extended(ordered, 1, -1)  # the median of nothing
    n = total(graph.Equal(rows, rows).to("int64"), [-1], True)
    low, high = (graph.GatherElements(ordered, i / 2, axis=-1) for i in (n - 1, n))
    middle = arrays.squeeze((low + high) / 2 if mode == "avg" else low, -1)
    return unsqueeze(middle, *axes) if keepdim else middle


@lowers("pd_op.median")
def median(graph: Builder, x: Value, *, axis: list[int], keepdim: bool, mode: str) -> Value:
    middle = nanmedian(graph, x, axis=axis, keepdim=keepdim, mode=mode)
    if not x.is_float:
        return middle
    return graph.Where(any_(graph, graph.IsNaN(x), axis=axis, keepdim=keepdim), math.nan, middle)
