"""Reductions and norms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from .....ir import TensorType
from .. import arrays
from ..arrays import Integers, count, flatten, integers, mean_over, reduce, total
from ..builder import Builder, Value
from ..registry import lowers
from .arithmetic import isclose


def axes_of(x: Value, axis: Integers, reduce_all: bool = False) -> Sequence[int]:
    """The axes that a reduction runs over. To Paddle, an empty list means all of them."""
    axes = integers(x.graph, axis)
    return range(x.rank) if reduce_all or not axes or not x.rank else axes


@lowers("pd_op.sum")
def sum_(graph: Builder, x: Value, axis: Integers, *, keepdim: bool, result: TensorType) -> Value:
    return total(x.to(result.dtype), axes_of(x, axis), keepdim)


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
    return reduce("ReduceProd", x, axes_of(x, axis, reduce_all), keepdim)


def _extreme(
    op: str, graph: Builder, x: Value, given: Integers = (), *, axis: Integers = (), keepdim: bool
) -> Value:
    axes = axes_of(x, given or axis)
    graph.require(count(x, axes) > 0, "an empty dimension has no largest or smallest")
    return reduce(op, x, axes, keepdim)


lowers("pd_op.max", "pd_op.amax")(functools.partial(_extreme, "ReduceMax"))
lowers("pd_op.min", "pd_op.amin")(functools.partial(_extreme, "ReduceMin"))


def _logical(op: str, x: Value, axis: Sequence[int], keepdim: bool) -> Value:
    x, axes = x.to("bool"), axes_of(x, axis)
    if all(x.shape[one] == 1 for one in axes):
        return x if keepdim else arrays.squeeze(x, *axes)
    return reduce(op, x, axes, keepdim)


@lowers("pd_op.any")
def any_(graph: Builder, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False) -> Value:
    return _logical("ReduceMax", x, axis, keepdim)


@lowers("pd_op.all")
def all_(graph: Builder, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False) -> Value:
    return _logical("ReduceMin", x, axis, keepdim)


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
    peak = reduce("ReduceMaxNum", x, axes, True)
    peak = graph.Where(graph.IsInf(peak), 0, peak)
    y = graph.Log(total(graph.Exp(x - peak), axes, True)) + peak
    return y if keepdim else arrays.squeeze(y, *axes)


def norm_over(x: Value, order: float, axes: Sequence[int], keepdim: bool = False) -> Value:
    graph = x.graph
    if order == 0:
        return total(x.to("bool").to(x.dtype), axes, keepdim)
    if math.isinf(order):
        return reduce("ReduceMax" if order > 0 else "ReduceMin", graph.Abs(x), axes, keepdim)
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
    return graph.SumLike(total(x, range(x.rank - target.rank)), target)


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
