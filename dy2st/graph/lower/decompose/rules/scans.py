"""Running totals, products and extremes."""

from __future__ import annotations

import functools

from .. import arrays
from ..arrays import axis_of
from ..builder import Builder, Value
from ..registry import lowers


@lowers("pd_op.cumsum")
def cumsum(
    graph: Builder, x: Value, axis: Value, *, flatten: bool, exclusive: bool, reverse: bool
) -> Value:
    x = arrays.flatten(x) if flatten or not x.rank else x
    return graph.CumSum(x, axis_of(x, axis), exclusive=int(exclusive), reverse=int(reverse))


@lowers("pd_op.cumprod")
def cumprod(graph: Builder, x: Value, *, dim: int) -> Value:
    return graph.Scan(x, axis=dim, combine="Mul") if x.rank else x


@lowers("pd_op.logcumsumexp")
def logcumsumexp(graph: Builder, x: Value, *, axis: int, flatten: bool) -> Value:
    x = arrays.flatten(x) if flatten or not x.rank else x
    return graph.Scan(x, axis=axis, combine="LogAddExp")


def _running_extreme(op: str, graph: Builder, x: Value, *, axis: int) -> tuple[Value, ...]:
    """The latest of equal elements wins, and a NaN beats every number."""
    x = x if x.rank else arrays.flatten(x)
    best = graph.Scan(x, axis=axis, combine=op)
    wins = graph.Equal(x, best) | graph.IsNaN(x) if x.is_float else graph.Equal(x, best)
    latest = graph.Where(wins, arrays.positions(x, axis), 0)
    return best, graph.Scan(latest, axis=axis, combine="Max")


lowers("pd_op.cummax")(functools.partial(_running_extreme, "Max"))
lowers("pd_op.cummin")(functools.partial(_running_extreme, "Min"))
