"""Reductions and norms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ...ir import TensorType
from .. import arrays
from ..arrays import Integers, count, flatten, integers, reduce, total
from ..builder import Builder, Value
from ..registry import lowers
from .arithmetic import isclose
from .scans import cumprod


def axes_of(x: Value, axis: Integers, reduce_all: bool = False) -> Sequence[int]:
    """No axes means all of them."""
    axes = integers(x.graph, axis)
    return range(x.rank) if reduce_all or not axes or not x.rank else axes


def extreme(op: str, x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    """`ReduceMax` or `ReduceMin`, but NaN wherever there is one, which they may pass over."""
    found = reduce(op, x, axes, keepdim)
    if not x.is_float or not axes:
        return found
    return x.graph.Where(x.graph.IsNaN(reduce("ReduceL1", x, axes, keepdim)), math.nan, found)


def mean_over(x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    if x.is_float and all(x.shape[axis] for axis in axes):
        return reduce("ReduceMean", x, axes, keepdim)
    x = x if x.dtype == "float32" else x.to("float64")
    return total(x, axes, keepdim) / count(x, axes).to(x.dtype)  # NaN for no elements


@lowers("pd_op.sum")
def sum_(graph: Builder, x: Value, axis: Integers, *, keepdim: bool, result: TensorType) -> Value:
    axes = axes_of(x, axis)
    if x.dtype != "int64" or result.is_inexact:
        return total(x.to(result.dtype), axes, keepdim)
    # The runtime adds integers as doubles, so each half of their bits is added apart.
    low = x % 2**32
    return total((x - low) / 2**32, axes, keepdim) * 2**32 + total(low, axes, keepdim)


@lowers("pd_op.nansum")
def nansum(
    graph: Builder, x: Value, *, axis: list[int], keepdim: bool, result: TensorType
) -> Value:
    x = graph.Where(graph.IsNaN(x), 0, x) if x.is_float else x
    return sum_(graph, x, axis, keepdim=keepdim, result=result)


@lowers("pd_op.mean")
def mean(graph: Builder, x: Value, axis: Integers, *, keepdim: bool) -> Value:
    return mean_over(x, axes_of(x, axis), keepdim)


@lowers("pd_op.mean_all")
def mean_all(graph: Builder, x: Value) -> Value:
    return mean_over(x, range(x.rank))


@lowers("pd_op.prod")
def prod(graph: Builder, x: Value, axis: Integers, *, keepdim: bool, reduce_all: bool) -> Value:
    axes = axes_of(x, axis, reduce_all)
    if x.is_float:
        return reduce("ReduceProd", x, axes, keepdim)
    for one in axes:  # The runtime would multiply integers as doubles.
        if 0 < (x.shape[one] or 0) <= 8:
            x = arrays.unsqueeze(functools.reduce(graph.Mul, arrays.unstack(x, one)), one)
        else:
            x = arrays.take(cumprod(graph, graph.Pad(x, [1, 0], 1, [one]), dim=one), [-1], one)
    return x if keepdim else arrays.squeeze(x, *axes)


def _extreme(
    op: str, graph: Builder, x: Value, given: Integers = (), *, axis: Integers = (), keepdim: bool
) -> Value:
    return extreme(op, x, axes_of(x, given or axis), keepdim)


lowers("pd_op.max", "pd_op.amax")(functools.partial(_extreme, "ReduceMax"))
lowers("pd_op.min", "pd_op.amin")(functools.partial(_extreme, "ReduceMin"))


@lowers("pd_op.any")
def any_(graph: Builder, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False) -> Value:
    x, axes = x.to("bool"), axes_of(x, axis)
    if all(x.shape[one] == 1 for one in axes):
        return x if keepdim else arrays.squeeze(x, *axes)
    return total(x.to("float32"), axes, keepdim) > 0


@lowers("pd_op.all")
def all_(graph: Builder, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False) -> Value:
    return ~any_(graph, ~x.to("bool"), axis=axis, keepdim=keepdim)


@lowers("pd_op.equal_all")
def equal_all(graph: Builder, x: Value, y: Value) -> Value:
    if x.rank != y.rank:
        return graph.constant(False)
    same_shape = all_(graph, graph.Equal(arrays.shape_of(x), arrays.shape_of(y)))
    shared = graph.Min(count(x), count(y))
    x, y = (arrays.narrow(flatten(one), 0, 0, shared) for one in (x, y))
    return same_shape & all_(graph, graph.Equal(x, y))


@lowers("pd_op.allclose")
def allclose(
    graph: Builder, x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool
) -> Value:
    return all_(graph, isclose(graph, x, y, rtol, atol, equal_nan=equal_nan))


@lowers("pd_op.logsumexp")
def logsumexp(
    graph: Builder, x: Value, *, axis: list[int], keepdim: bool, reduce_all: bool
) -> Value:
    axes = axes_of(x, axis, reduce_all)
    peak = reduce("ReduceMax", x, axes, True)
    peak = graph.Where(graph.IsInf(peak), 0, peak)
    y = graph.Log(total(graph.Exp(x - peak), axes, True)) + peak
    return y if keepdim else arrays.squeeze(y, *axes)


def norm_over(x: Value, order: float, axes: Sequence[int], keepdim: bool = False) -> Value:
    graph = x.graph
    if order == 0:
        return total(x.to("bool").to(x.dtype), axes, keepdim)
    if math.isinf(order):
        return extreme("ReduceMax" if order > 0 else "ReduceMin", graph.Abs(x), axes, keepdim)
    if order in (1, 2) and axes:
        return reduce(f"ReduceL{order:.0f}", x, axes, keepdim)
    powers = graph.Pow(graph.Abs(x), graph.constant(order, x.dtype))
    return graph.Pow(total(powers, axes, keepdim), graph.constant(1 / order, x.dtype))


@lowers("pd_op.p_norm")
def p_norm(
    graph: Builder, x: Value, *, porder: float, axis: int, keepdim: bool, asvector: bool
) -> Value:
    return norm_over(x, porder, axes_of(x, [axis], asvector), keepdim)


@lowers("pd_op.frobenius_norm")
def frobenius_norm(
    graph: Builder, x: Value, axis: Integers, *, keep_dim: bool, reduce_all: bool
) -> Value:
    return norm_over(x, 2, axes_of(x, axis, reduce_all), keep_dim)


@lowers("pd_op.dist")
def dist(graph: Builder, x: Value, y: Value, *, p: float) -> Value:
    return norm_over(x - y, p, range(max(x.rank, y.rank)))


@lowers("pd_op.reduce_as")
def reduce_as(graph: Builder, x: Value, target: Value) -> Value:
    """Sum over the axes that `target` would be broadcast along."""
    x = total(x, range(x.rank - target.rank))
    if None not in target.shape:
        return total(x, [i for i, n in enumerate(target.shape) if n == 1 != x.shape[i]], True)
    axes = arrays.nonzero(graph.Equal(arrays.shape_of(target), 1))
    return graph.ReduceSum(x, axes, keepdims=1, noop_with_empty_axes=1)


@lowers("pd_op.squared_l2_norm")
def squared_l2_norm(graph: Builder, x: Value) -> Value:
    return total(x * x)


@lowers("pd_op.renorm")
def renorm(graph: Builder, x: Value, *, p: float, axis: int, max_norm: float) -> Value:
    norm = norm_over(x, p, [i for i in range(x.rank) if i != axis % x.rank], True)
    return graph.Where(norm > max_norm, x * (max_norm / norm), x)


@lowers("pd_op.clip_by_norm")
def clip_by_norm(graph: Builder, x: Value, *, max_norm: float) -> Value:
    return x * graph.Min(max_norm / norm_over(x, 2, range(x.rank)), 1)
