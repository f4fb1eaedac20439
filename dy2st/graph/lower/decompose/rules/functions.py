"""Elementwise mathematical functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .....ir import TensorType
from ..arrays import full_like
from ..builder import Builder, Value
from ..registry import lowers
from .arithmetic import promoted, trunc

_Function = Callable[[Builder, Value], Value]


def _rounding(op: str) -> _Function:
    return lambda g, x: g.node(op, x)[0] if x.is_float else x


def _test(function: _Function, *, of_integers: bool) -> _Function:
    return lambda g, x: function(g, x) if x.is_float else full_like(x, of_integers, "bool")


# These compute in the dtype of their result, which is a float even for an integer.
_REAL = """Exp Expm1 Log Log1p Log2 Log10 Sqrt Reciprocal Erf Sin Cos Tan Asin Acos Atan Sinh Cosh
    Tanh Asinh Acosh Atanh""".split()
_EXACT: dict[str, _Function] = {
    "abs": lambda g, x: g.Abs(x),
    "sign": lambda g, x: g.Sign(x),
    "square": lambda g, x: x * x,
    "floor": _rounding("Floor"),
    "ceil": _rounding("Ceil"),
    "rint": _rounding("Round"),
    "trunc": trunc,
    "isnan": _test(lambda g, x: g.IsNaN(x), of_integers=False),
    "isinf": _test(lambda g, x: g.IsInf(x), of_integers=False),
    "isfinite": _test(lambda g, x: g.Abs(x) < math.inf, of_integers=True),
}


def as_real(x: Value, result: TensorType) -> Value:
    return x.to(result.dtype if result.is_inexact else "float64")


def _real(op: str, graph: Builder, x: Value, *, result: TensorType) -> Value:
    return graph.node(op, as_real(x, result))[0]


for _op in _REAL:
    lowers(f"pd_op.{_op.lower()}")(functools.partial(_real, _op))
for _name, _function in _EXACT.items():
    lowers(f"pd_op.{_name}")(_function)


@lowers("pd_op.rsqrt")
def rsqrt(graph: Builder, x: Value, *, result: TensorType) -> Value:
    return graph.Reciprocal(graph.Sqrt(as_real(x, result)))


@lowers("pd_op.round")
def round_(graph: Builder, x: Value, *, decimals: int = 0) -> Value:
    if not x.is_float:
        return x
    if decimals < 0:
        return graph.Round(x / 10.0**-decimals) * 10.0**-decimals
    return graph.Round(x * 10.0**decimals) / 10.0**decimals if decimals else graph.Round(x)


@lowers("pd_op.atan2")
def atan2(graph: Builder, y: Value, x: Value) -> Value:
    return graph.Atan2(*(one if one.is_float else one.to("float64") for one in promoted(y, x)))


@lowers("pd_op.logit")
def logit(graph: Builder, x: Value, *, eps: float) -> Value:
    x = graph.Clip(x, eps, 1 - eps) if eps else x
    return graph.Log(x / (1 - x))


@lowers("pd_op.angle")
def angle(graph: Builder, x: Value) -> Value:
    return graph.Where(graph.IsNaN(x), x, (x < 0).to(x.dtype) * math.pi)
