"""The gradients of reductions, norms and running totals."""

from __future__ import annotations

import math

from .notation import (
    Integers,
    NoFormula,
    Tensor,
    axes_of,
    axis_of,
    count,
    expand_like,
    ops,
    over,
    reshape_like,
    total,
    unbroadcast,
    unsqueeze,
    where,
)
from .registry import define, gradient_of

define(
    {
        "mean_all": lambda dy, y, x: expand_like(dy / count(x, range(x.rank)), x),
        "reduce_as": lambda dy, y, x, target: expand_like(dy, x),
        "squared_l2_norm": lambda dy, y, x: reshape_like(x * dy * 2, x),
    }
)


def _aligned(x: Tensor, axes: list[int], reduced: Tensor) -> Tensor:
    """Give back to the result of a reduction, or to its gradient, the axes that it lost."""
    return unsqueeze(reduced, *axes) if 0 < reduced.rank < x.rank else reduced


@gradient_of("sum", takes_complex=True)
def sum_(dy: Tensor, y: Tensor, x: Tensor, axis: Integers) -> Tensor:
    return expand_like(_aligned(x, axes_of(x, axis), dy), x)


@gradient_of("nansum")
def nansum(dy: Tensor, y: Tensor, x: Tensor, *, axis: Integers) -> Tensor:
    return where(~ops.isnan(x), sum_(dy, y, x, axis))


@gradient_of("mean", takes_complex=True)
def mean(dy: Tensor, y: Tensor, x: Tensor, axis: Integers) -> Tensor:
    return sum_(dy / count(x, axes_of(x, axis)), y, x, axis)


@gradient_of("prod")
def prod(dy: Tensor, y: Tensor, x: Tensor, axis: Integers, *, reduce_all: bool) -> Tensor:
    return _aligned(x, axes_of(x, () if reduce_all else axis), dy * y) / x


@gradient_of("max", "min", "amax", "amin")
def extreme(
    dy: Tensor, y: Tensor, x: Tensor, given: Integers = (), *, axis: Integers = ()
) -> Tensor:
    """Equal extremes share the gradient."""
    axes = axes_of(x, given or axis)
    won = x.equals(_aligned(x, axes, y))
    winners = total(won.to(x.dtype), axes, keepdim=True)  # None at all, if the result is NaN.
    return where(won, won * over(_aligned(x, axes, dy), winners))


@gradient_of("logsumexp")
def logsumexp(dy: Tensor, y: Tensor, x: Tensor, *, axis: Integers, reduce_all: bool) -> Tensor:
    axes = axes_of(x, () if reduce_all else axis)
    return _aligned(x, axes, dy) * ops.exp(x - _aligned(x, axes, y))


def _norm(dy: Tensor, y: Tensor, x: Tensor, order: float, axes: list[int]) -> Tensor:
    """A norm of zero has no gradient."""
    if order < 1:
        raise NoFormula
    dy, y = _aligned(x, axes, dy), _aligned(x, axes, y)
    if order == 2:
        return x * over(dy, y)
    signed = dy * ops.sign(x)
    if order == math.inf:
        return where(ops.abs(x).equals(y), signed)
    return signed if order == 1 else signed * ops.pow(over(ops.abs(x), y), order - 1)


@gradient_of("p_norm")
def p_norm(dy: Tensor, y: Tensor, x: Tensor, *, porder: float, axis: int, asvector: bool) -> Tensor:
    return _norm(dy, y, x, porder, axes_of(x, [] if asvector else [axis]))


@gradient_of("frobenius_norm")
def frobenius_norm(dy: Tensor, y: Tensor, x: Tensor, axis: Integers, *, reduce_all: bool) -> Tensor:
    return _norm(dy, y, x, 2, axes_of(x, () if reduce_all else axis))


@gradient_of("dist")
def dist(dy: Tensor, y: Tensor, a: Tensor, b: Tensor, *, p: float) -> tuple[Tensor, Tensor]:
    gap = a - b
    gradient = _norm(dy, y, gap, p, axes_of(gap, ()))
    return unbroadcast(gradient, a, [b.shape]), unbroadcast(-gradient, b, [a.shape])


@gradient_of("cumsum")
def cumsum(
    dy: Tensor, y: Tensor, x: Tensor, axis: Tensor, *, flatten: bool, exclusive: bool, reverse: bool
) -> Tensor:
    if not x.rank:
        return reshape_like(dy, x)
    summed = ops.cumsum(dy, axis_of(dy, axis), False, exclusive, not reverse)
    return reshape_like(summed, x) if flatten else summed
