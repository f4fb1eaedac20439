"""Inverses, determinants and factors of batches of matrices, as loops over their columns."""

from __future__ import annotations

from ...graph.lower.decompose import Unsupported, Value, arrays
from ...graph.lower.decompose.arrays import arange, concat, narrow, size, squeeze, take, unsqueeze
from ...graph.lower.decompose.rules import linear
from ...graph.lower.decompose.rules.linear import swapped
from ..builder import Builder, builder_of
from ..idioms import fail
from ..registry import lowers


def _eliminate(a: Value, b: Value) -> tuple[Value, Value]:
    """Gauss-Jordan with row pivoting: the solution of `a @ x = b`, and the signed pivots."""
    graph, n = builder_of(a), size(a, -1)
    rows = unsqueeze(arange(n), 1)

    def clear_column(k: Value, both: Value, pivots: Value) -> list[Value]:
        candidates = graph.Where(rows < k, -1, graph.Abs(narrow(both, -1, k, k + 1)))
        best, is_own = graph.ArgMax(candidates, axis=-2), graph.Equal(rows, k)
        order = graph.Where(is_own, best, graph.Where(graph.Equal(rows, best), k, rows))
        both = graph.GatherElements(both, arrays.expand_like(order, both), axis=-2)
        column = narrow(both, -1, k, k + 1)
        pivot = narrow(column, -2, k, k + 1)
        row = narrow(both, -2, k, k + 1) / graph.Where(graph.Equal(pivot, 0), 1, pivot)
        signed = squeeze(graph.Where(graph.Equal(best, k), pivot, -pivot), -1)
        return [graph.Where(is_own, row, both - column * row), concat([pivots, signed], -1)]

    no_pivots = arrays.full(graph, [arrays.shape_of(a, 0, -2), 0], 0, a.dtype)
    both, pivots = graph.loop(clear_column, [concat([a, b], -1), no_pivots], trips=n)
    return narrow(both, -1, n), pivots


def _solved(a: Value, b: Value) -> Value:
    graph = builder_of(a)
    a = arrays.expand(a, [arrays.shape_of(b, 0, -2), 1, 1])
    x, pivots = _eliminate(a, arrays.expand(b, [arrays.shape_of(a, 0, -2), 1, 1]))
    zeros = arrays.total(graph.Equal(pivots, 0).to("int64"))
    return x * fail(graph, zeros, "ValueError: the matrix is singular").to(x.dtype)


@lowers("pd_op.inverse")
def inverse(graph: Builder, a: Value) -> Value:
    return _solved(a, linear.identity_like(a))


@lowers("pd_op.solve")
def solve(graph: Builder, a: Value, b: Value) -> Value:
    is_vector = b.rank == 1 or b.shape == a.shape[:-1]
    if is_vector and b.rank > 1 and None in b.shape:
        raise Unsupported("with a right side that may be one matrix or a batch of vectors")
    return squeeze(_solved(a, unsqueeze(b, -1)), -1) if is_vector else _solved(a, b)


@lowers("pd_op.triangular_solve")
def triangular_solve(
    graph: Builder, a: Value, b: Value, *, upper: bool, transpose: bool, unitriangular: bool
) -> Value:
    a = graph.Trilu(a, unitriangular * (1 if upper else -1), upper=int(upper))
    a = a + linear.identity_like(a) if unitriangular else a
    return _solved(swapped(a) if transpose else a, b)


@lowers("pd_op.cholesky_solve")
def cholesky_solve(graph: Builder, b: Value, factor: Value, *, upper: bool) -> Value:
    lower = graph.Trilu(swapped(factor) if upper else factor, 0, upper=0)
    return _solved(swapped(lower), _solved(lower, b))


@lowers("pd_op.det")
def det(graph: Builder, a: Value) -> Value:
    return arrays.reduce("ReduceProd", _eliminate(a, narrow(a, -1, 0, 0))[1], [-1])


@lowers("pd_op.slogdet")
def slogdet(graph: Builder, a: Value) -> Value:
    pivots = _eliminate(a, narrow(a, -1, 0, 0))[1]
    sign = arrays.reduce("ReduceProd", graph.Sign(pivots), [-1])
    return arrays.stack([sign, arrays.total(graph.Log(graph.Abs(pivots)), [-1])], 0)


@lowers("pd_op.matrix_power")
def matrix_power(graph: Builder, a: Value, *, n: int) -> Value:
    return linear.matrix_power(graph, inverse(graph, a) if n < 0 else a, n=abs(n))


@lowers("pd_op.cholesky")
def cholesky(graph: Builder, a: Value, *, upper: bool) -> Value:
    rows = unsqueeze(arange(size(a, -1)), 1)

    def add_column(k: Value, rest: Value, lower: Value) -> list[Value]:
        pivot = take(take(rest, unsqueeze(k, 0), -1), unsqueeze(k, 0), -2)
        is_positive = fail(graph, (~(pivot > 0)).to("int64"), "ValueError: not positive definite")
        column = graph.Where((rows >= k) & is_positive, narrow(rest, -1, k, k + 1), 0)
        column = column / graph.Sqrt(pivot)
        return [rest - column * swapped(column), concat([lower, column], -1)]

    start = [swapped(a) if upper else a, narrow(a, -1, 0, 0)]
    lower = graph.loop(add_column, start, trips=size(a, -1))[1]
    return swapped(lower) if upper else lower
