"""Running totals, products and extremes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from .. import arrays
from ..arrays import axis_of, narrow, size
from ..builder import Builder, Value
from ..registry import lowers


def _scan(xs: Sequence[Value], axis: int, combine: Callable[..., Sequence[Value]]) -> list[Value]:
    """Apply an associative `combine(*earlier, *later)` along an axis, in log2(length) steps."""
    graph, length = xs[0].graph, size(xs[0], axis)

    def double(trip: Value, span: Value, *ys: Value) -> list[Value]:
        tails = combine(
            *(narrow(y, axis, 0, -span) for y in ys), *(narrow(y, axis, span) for y in ys)
        )
        heads = [narrow(y, axis, 0, span) for y in ys]
        return [span * 2, *(arrays.concat(pair, axis) for pair in zip(heads, tails, strict=True))]

    return graph.loop(double, [graph.constant(1), *xs], test=lambda span, *_: span < length)[1:]


@lowers("pd_op.cumsum")
def cumsum(
    graph: Builder, x: Value, axis: Value, *, flatten: bool, exclusive: bool, reverse: bool
) -> Value:
    x = arrays.flatten(x) if flatten or not x.rank else x
    return graph.CumSum(x, axis_of(x, axis), exclusive=int(exclusive), reverse=int(reverse))


@lowers("pd_op.cumprod")
def cumprod(graph: Builder, x: Value, *, dim: int) -> Value:
    return _scan([x], dim, lambda a, b: [a * b])[0] if x.rank else x


@lowers("pd_op.logcumsumexp")
def logcumsumexp(graph: Builder, x: Value, *, axis: int, flatten: bool) -> Value:
    def add(a: Value, b: Value) -> list[Value]:
        gap = graph.Where(graph.Equal(a, b), 0, graph.Abs(a - b))
        return [graph.Max(a, b) + graph.Log(1 + graph.Exp(-gap))]

    return _scan([arrays.flatten(x) if flatten or not x.rank else x], axis, add)[0]


def _running_extreme(op: str, graph: Builder, x: Value, *, axis: int) -> tuple[Value, ...]:
    """The latest of equal elements wins, and a NaN beats every number."""

    def better(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        wins = graph.node(op, b, a)[0]
        wins = wins | graph.IsNaN(b) if x.is_float else wins
        return [graph.Where(wins, b, a), graph.Where(wins, j, i)]

    x = x if x.rank else arrays.flatten(x)
    return tuple(_scan([x, arrays.expand_like(arrays.positions(x, axis), x)], axis, better))


lowers("pd_op.cummax")(functools.partial(_running_extreme, "GreaterOrEqual"))
lowers("pd_op.cummin")(functools.partial(_running_extreme, "LessOrEqual"))
