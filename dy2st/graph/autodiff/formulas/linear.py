"""The gradients of matrix products and of linear algebra."""

from __future__ import annotations

from .notation import (
    NoFormula,
    Tensor,
    count,
    ops,
    reshape,
    reshape_like,
    size,
    unbroadcast,
    unsqueeze,
    zeros_like,
)
from .registry import define, gradient_of

define(
    {
        "dot": lambda dy, y, a, b: (unsqueeze(dy, -1) * b, unsqueeze(dy, -1) * a),
        "inverse": lambda dy, y, x: -_product(y, _product(dy, y, right=True), left=True),
        "det": lambda dy, y, x: unsqueeze(dy * y, -2, -1) * _transposed(ops.inverse(x)),
    }
)


def _product(a: Tensor, b: Tensor, *, left: bool = False, right: bool = False) -> Tensor:
    """`a @ b`, with the left or the right factor transposed."""
    return ops.matmul(a, b, left, right)


def _transposed(x: Tensor) -> Tensor:
    return ops.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


@gradient_of("matmul", "bmm", "mv")
def matmul(
    dz: Tensor,
    z: Tensor,
    x: Tensor,
    y: Tensor,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
) -> tuple[Tensor, Tensor]:
    # A vector stands for a matrix of one row on the left, and of one column on the right.
    transpose_x, transpose_y = transpose_x and x.rank > 1, transpose_y and y.rank > 1
    a, b = unsqueeze(x, 0) if x.rank == 1 else x, unsqueeze(y, 1) if y.rank == 1 else y
    dz = unsqueeze(dz, *(axis for axis, one in ((-2, x), (-1, y)) if one.rank == 1))
    if transpose_x:
        da = _product(b, dz, left=transpose_y, right=True)
    else:
        da = _product(dz, b, right=not transpose_y)
    if x.rank > 2 and y.rank == 2 and not transpose_x:  # One product also sums over the batch.
        rows = count(x, range(x.rank - 1))
        a, dz = reshape(a, [rows, size(x, -1)]), reshape(dz, [rows, size(z, -1)])
    if transpose_y:
        db = _product(dz, a, left=True, right=transpose_x)
    else:
        db = _product(a, dz, left=not transpose_x)
    return _to_factor(da, x, y, -2), _to_factor(db, y, x, -1)


def _to_factor(gradient: Tensor, x: Tensor, other: Tensor, added: int) -> Tensor:
    """Drop the axis that a vector was given, and sum over the batch axes that `x` lacked."""
    gradient = ops.squeeze(gradient, [added]) if x.rank == 1 else gradient
    return unbroadcast(gradient, x, [(*other.shape[:-2], 1, 1)] if x.rank > 2 else [])


@gradient_of("linear_v2")
def linear(
    dy: Tensor, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool
) -> tuple[Tensor, ...]:
    return *matmul(dy, y, x, weight, transpose_y=transpose_weight), unbroadcast(dy, bias)


@gradient_of("addmm", "baddbmm")
def addmm(
    dy: Tensor, y: Tensor, base: Tensor, a: Tensor, b: Tensor, *, alpha: float, beta: float
) -> tuple[Tensor, ...]:
    return unbroadcast(dy * beta, base), *matmul(dy * alpha, y, a, b)


@gradient_of("einsum")
def einsum(dy: Tensor, y: Tensor, xs: list[Tensor], *, equation: str) -> list[Tensor]:
    """An operand and the result change places in the equation."""
    left, _, output = equation.partition("->")
    labels = left.split(",")
    if "." in equation or any(len(set(own)) < len(own) or not own for own in labels):
        raise NoFormula
    gradients = []
    for position, (x, own) in enumerate(zip(xs, labels, strict=True)):
        others = [i for i in range(len(xs)) if i != position]
        sources = [output, *(labels[i] for i in others)]
        kept = "".join(label for label in own if label in "".join(sources))
        if output:
            factors = [dy, *(xs[i] for i in others)]
            gradient = ops.einsum(factors, f"{','.join(sources)}->{kept}")
        else:
            gradient = dy * ops.einsum([xs[others[0]]], f"{sources[1]}->{kept}") if others else dy
        gradient = unsqueeze(gradient, *(i for i, label in enumerate(own) if label not in kept))
        if None in x.shape or gradient.shape != x.shape:
            gradient = unbroadcast(gradient + zeros_like(x), x)
        gradients.append(gradient)
    return gradients


@gradient_of("solve")
def solve(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if b.rank == 1 and a.rank == 2:
        db = ops.solve(_transposed(a), dy)
        return -unsqueeze(db, 1) * y, reshape_like(db, b)
    if b.rank != a.rank:
        raise NoFormula
    db = ops.solve(_transposed(a), dy)
    return _to_factor(-_product(db, y, right=True), a, b, -1), _to_factor(db, b, a, -1)
