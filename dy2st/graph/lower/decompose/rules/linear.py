"""Matrix products, and the linear algebra that ONNX can express."""

from __future__ import annotations

import functools

from .. import arrays
from ..arrays import move_axis, reshape, shape_of, size, take, total, unsqueeze
from ..builder import Builder, Value
from ..registry import Unsupported, lowers
from .arithmetic import promoted, repeated


def swapped(x: Value) -> Value:
    return move_axis(x, -1, -2) if x.rank > 1 else x


def identity_like(a: Value) -> Value:
    index = arrays.arange(size(a, -1))
    return arrays.expand_like(a.graph.Equal(unsqueeze(index, 1), index).to(a.dtype), a)


@lowers("pd_op.matmul", "pd_op.bmm", "pd_op.mv")
def matmul(
    graph: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False
) -> Value:
    x, y = promoted(x, y)
    return (swapped(x) if transpose_x else x) @ (swapped(y) if transpose_y else y)


@lowers("pd_op.linear_v2")
def linear(
    graph: Builder, x: Value, weight: Value, bias: Value, *, transpose_weight: bool
) -> Value:
    return matmul(graph, x, weight, transpose_y=transpose_weight) + bias


@lowers("pd_op.addmm", "pd_op.baddbmm")
def addmm(graph: Builder, base: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Value:
    product = x @ y if alpha == 1 else x @ y * alpha
    if beta == 0:  # As in BLAS, not even a NaN in `base` counts.
        return product
    return product + (base if beta == 1 else base * beta)


@lowers("pd_op.dot")
def dot(graph: Builder, x: Value, y: Value) -> Value:
    is_alike = graph.Equal(shape_of(x), shape_of(y))
    graph.require(is_alike, "the operands of `dot` differ in shape", RuntimeError)
    return total(x * y, [-1])


@lowers("pd_op.multi_dot")
def multi_dot(graph: Builder, xs: list[Value]) -> Value:
    return functools.reduce(graph.MatMul, xs)


@lowers("pd_op.matrix_power")
def matrix_power(graph: Builder, x: Value, *, n: int) -> Value:
    if n < 0:
        raise Unsupported("with a negative power")
    if n == 0:
        return identity_like(x)
    graph.require(graph.Equal(size(x, -2), size(x, -1)), "`matrix_power` needs square matrices")
    return repeated(graph.MatMul, x, n)


@lowers("pd_op.einsum")
def einsum(graph: Builder, xs: list[Value], *, equation: str) -> Value:
    return graph.Einsum(*xs, equation=equation)


@lowers("pd_op.bilinear")
def bilinear(graph: Builder, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    product = graph.Einsum(x, weight, y, equation="bi,oij,bj->bo")
    return product + bias if bias else product


@lowers("pd_op.cross")
def cross(graph: Builder, x: Value, y: Value, *, axis: int) -> Value:
    """Without an `axis`, it takes the first of length 3, which only a run may tell."""
    axes = [axis] if axis < x.rank else [at for at, n in enumerate(x.shape) if n in (3, None)]
    product, fits = x, graph.constant(False)
    for at in reversed(axes):
        is_three = graph.Equal(size(x, at), 3)
        if x.shape[at] == 3:
            product, fits = _crossed(x, y, at, graph.constant([1, 2, 0])), is_three
        else:
            ahead = (arrays.arange(size(x, at)) + 1) % graph.Max(size(x, at), 1)
            product = graph.Where(is_three, _crossed(x, y, at, ahead), product)
            fits = fits | is_three
    graph.require(fits, "`cross` needs an axis of length 3")
    return product


def _crossed(x: Value, y: Value, axis: int, ahead: Value) -> Value:
    behind = take(ahead, ahead)
    forward = take(x, ahead, axis) * take(y, behind, axis)
    return forward - take(x, behind, axis) * take(y, ahead, axis)


@lowers("pd_op.kron")
def kron(graph: Builder, x: Value, y: Value) -> Value:
    rank = max(x.rank, y.rank)
    x, y = (unsqueeze(one, *range(rank - one.rank)) for one in (x, y))
    product = unsqueeze(x, *range(1, 2 * rank, 2)) * unsqueeze(y, *range(0, 2 * rank, 2))
    return reshape(product, shape_of(x) * shape_of(y))


@lowers("pd_op.diagonal")
def diagonal(graph: Builder, x: Value, *, offset: int, axis1: int, axis2: int) -> Value:
    return arrays.diagonal(x, axis1, axis2, offset)


@lowers("pd_op.trace")
def trace(graph: Builder, x: Value, *, offset: int, axis1: int, axis2: int) -> Value:
    return total(diagonal(graph, x, offset=offset, axis1=axis1, axis2=axis2), [-1])


def _on_diagonal(x: Value, offset: int, fill: float) -> Value:
    graph = x.graph
    x = graph.Pad(x, [max(offset, 0), max(-offset, 0)], None, [-1])
    index = arrays.arange(size(x, -1))
    return graph.Where(graph.Equal(unsqueeze(index, 1) + offset, index), unsqueeze(x, -2), fill)


@lowers("pd_op.diag")
def diag(graph: Builder, x: Value, *, offset: int, padding_value: float) -> Value:
    if x.rank == 2:
        return diagonal(graph, x, offset=offset, axis1=0, axis2=1)
    return _on_diagonal(arrays.flatten(x), offset, padding_value)


@lowers("pd_op.diag_embed")
def diag_embed(graph: Builder, x: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    rank = x.rank + 1
    placed, others = {dim1 % rank: rank - 2, dim2 % rank: rank - 1}, iter(range(rank))
    perm = [placed[i] if i in placed else next(others) for i in range(rank)]
    return arrays.transpose(_on_diagonal(x, offset, 0), perm)
