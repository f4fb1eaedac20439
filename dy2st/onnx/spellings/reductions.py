"""Reductions, scans and sorts. ONNX Runtime rounds large integers in them, and overlooks NaN."""

from __future__ import annotations

import functools
import math
import sys

import numpy as np

from ...graph.lower.decompose import Value, arrays, composites
from ...graph.lower.decompose.arrays import integers, narrow
from ..builder import Builder, spells
from ..idioms import top

_FEW_EDGES = 16  # Comparing a value with all of these is quicker than a binary search.


@spells("ReduceSum")
def reduce_sum(graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value | None:
    """The runtime adds integers as doubles, so each half of their bits is added apart."""
    if x.is_float or x in graph.widened:
        return None
    if x.dtype != "int64":  # The sum must wrap around, not saturate.
        return graph.ReduceSum(x.to("int64"), axes, keepdims=keepdims).to(x.dtype)
    low = x % 2**32
    halves = (x - low) / 2**32, low
    high, low = (graph.verbatim("ReduceSum", half, axes, keepdims=keepdims) for half in halves)
    return high * 2**32 + low


@spells("ReduceProd")
def reduce_prod(graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value | None:
    """The runtime would multiply integers as doubles."""
    if x.is_float:
        return None
    for axis in integers(graph, axes):
        if 0 < (x.shape[axis] or 0) <= 8:
            x = arrays.unsqueeze(functools.reduce(graph.Mul, arrays.unstack(x, axis)), axis)
        else:
            products = graph.Scan(graph.Pad(x, [1, 0], 1, [axis]), axis=axis, combine="Mul")
            x = arrays.take(products, [-1], axis)
    return x if keepdims else graph.Squeeze(x, axes)


def _extreme(op: str, graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value:
    if x.dtype == "bool":
        decisive = x if op == "ReduceMax" else ~x
        found = graph.ReduceSum(decisive.to("float32"), axes, keepdims=keepdims) > 0
        return found if op == "ReduceMax" else ~found
    found = graph.verbatim(op, x, axes, keepdims=keepdims)
    if not x.is_float:
        return found
    return graph.Where(graph.IsNaN(graph.ReduceL1(x, axes, keepdims=keepdims)), math.nan, found)


for _op in ("ReduceMax", "ReduceMin"):
    spells(_op)(functools.partial(_extreme, _op))


def _arg_extreme(op: str, graph: Builder, x: Value, **attrs: int) -> Value | None:
    """Where the runtime puts a NaN depends on its release, and on the length."""
    if not x.is_float:
        return None
    most = float(np.finfo("float32" if x.dtype == "bfloat16" else x.dtype).max)
    key = graph.Where(x > -most, x, -most) if op == "ArgMax" else graph.Where(x < most, x, most)
    return graph.verbatim(op, key, **attrs)


for _op in ("ArgMax", "ArgMin"):
    spells(_op)(functools.partial(_arg_extreme, _op))


@spells("ReduceMaxNum")
def reduce_max_num(graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value:
    return graph.verbatim("ReduceMax", x, axes, keepdims=keepdims)


@spells("ReduceMean")
def reduce_mean(graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value | None:
    """The mean of no elements must be NaN."""
    if all(x.shape[axis] for axis in integers(graph, axes)):
        return None
    wide = x if x.dtype == "float32" else x.to("float64")
    return composites.reduce_mean(graph, wide, axes, keepdims=keepdims).to(x.dtype)


@spells("SumLike")
def sum_like(graph: Builder, x: Value, target: Value) -> Value:
    if None not in target.shape:
        return composites.sum_like(graph, x, target)
    axes = arrays.nonzero(graph.Equal(arrays.shape_of(target), 1))
    return graph.verbatim("ReduceSum", x, axes, keepdims=1, noop_with_empty_axes=1)


def _clipped_logits(graph: Builder, x: Value, axis: int, least: Value | None = None) -> Value:
    peak = arrays.reduce("ReduceMaxNum", x, [axis], True)
    return graph.Max(x - (graph.Max(peak, least) if least else peak), composites.LOWEST_LOGIT)


@spells("Softmax")
def softmax(graph: Builder, x: Value, *, axis: int) -> Value:
    """A row that is all -inf is uniform if it fills Paddle's AVX registers, and else NaN."""
    least = None
    if x.dtype == "float32" and all(n == 1 for n in x.shape[axis:][1:]):
        length = arrays.size(x, axis)
        fills = graph.Equal(length / 8 * 8, length)
        least = graph.Where(fills, graph.constant(np.finfo("float32").min), -math.inf)
    return graph.verbatim("Softmax", _clipped_logits(graph, x, axis, least), axis=axis)


@spells("LogSoftmax")
def log_softmax(graph: Builder, x: Value, *, axis: int) -> Value:
    return graph.verbatim("LogSoftmax", _clipped_logits(graph, x, axis), axis=axis)


@spells("LayerNormalization")
def layer_normalization(
    graph: Builder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
) -> Value:
    scale = scale or arrays.full(graph, arrays.shape_of(x, axis), 1, x.dtype)
    return graph.verbatim("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)


def _combined(graph: Builder, combine: str, a: Value, b: Value) -> Value:
    if combine != "LogAddExp":
        return graph.node(combine, a, b)[0]
    gap = graph.Where(graph.Equal(a, b), 0, graph.Abs(a - b))
    return graph.Max(a, b) + graph.Log(1 + graph.Exp(-gap))


@spells("Scan")
def scan(graph: Builder, x: Value, *, axis: int, combine: str) -> Value:
    """Each of log2(length) steps doubles the span that every element has taken in."""
    if combine == "Add":
        return graph.CumSum(x, axis)

    def double(trip: Value, span: Value, y: Value) -> list[Value]:
        tail = _combined(graph, combine, narrow(y, axis, 0, -span), narrow(y, axis, span))
        return [span * 2, arrays.concat([narrow(y, axis, 0, span), tail], axis)]

    length = arrays.size(x, axis)
    return graph.loop(double, [graph.constant(1), x], test=lambda span, _: span < length)[1]


@spells("TopK")
def top_k(graph: Builder, x: Value, k: Value, *, axis: int, largest: int) -> list[Value]:
    key = x
    if x.is_float:  # The runtime does not order NaN, so infinity stands for it, and steps aside.
        key = graph.Where(graph.IsNaN(x), math.inf, graph.Min(x.to("float64"), sys.float_info.max))
    index = top(graph, key, k, axis, largest=bool(largest))[1]
    return [graph.GatherElements(x, index, axis=axis), index]


@spells("SearchSorted")
def search_sorted(graph: Builder, edges: Value, x: Value, *, right: bool) -> Value:
    length = arrays.size(edges, -1)
    if (edges.shape[-1] or math.inf) <= _FEW_EDGES:
        edges = arrays.unsqueeze(edges, -2) if edges.rank > 1 else edges
        x = arrays.unsqueeze(x, -1)
        return arrays.total((edges <= x if right else edges < x).to("int64"), [-1])

    def halve(trip: Value, most: Value, first: Value, remaining: Value) -> list[Value]:
        return [most / 2, *composites.bisect(edges, x, first, remaining, right=right)]

    start = [length, arrays.full_like(x, 0, "int64"), arrays.expand_like(length, x)]
    return graph.loop(halve, start, test=lambda most, *_: most > 0)[1]
