"""Elementwise mathematical functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ...ir import TensorType
from ..arrays import full_like
from ..builder import Builder, Value
from ..registry import lowers
from .arithmetic import is_negative, promoted, trunc

_Function = Callable[[Builder, Value], Value]


def log1p(g: Builder, x: Value) -> Value:
    # Dividing by the x that `1 + x` really holds cancels its rounding.
    held = (x + 1) - 1
    corrected = g.Where(g.IsInf(x), g.Log(x), g.Log(x + 1) * (x / held))
    return g.Where(g.Equal(held, 0), x, corrected)


def expm1(g: Builder, x: Value) -> Value:
    return g.Where(g.Abs(x) < 1, g.Tanh(x / 2) * (g.Exp(x) + 1), g.Exp(x) - 1)


def cos(g: Builder, x: Value) -> Value:
    if x.dtype != "float64":
        return g.Cos(x)
    # ONNX Runtime 1.23, the last for Python 3.10, has only the sine in double precision.
    sine = g.Sin(x / 2)
    return 1 - sine * sine * 2


def atan(g: Builder, x: Value) -> Value:
    rough = g.Atan(x)
    if x.dtype != "float64":
        return rough
    # The kernel is single precision. One step of Newton's method supplies the other digits.
    sine, cosine, x = g.Sin(rough), cos(g, rough), g.Clip(x, -1e100, 1e100)
    return rough - (sine - x * cosine) / (cosine + x * sine)


def _asinh(g: Builder, x: Value) -> Value:
    size = g.Abs(x)
    return g.Sign(x) * log1p(g, size + size / (1 / size + g.Sqrt(1 + 1 / (size * size))))


def _lgamma(g: Builder, x: Value) -> Value:
    """Stirling's series, 8 steps up, and the reflection formula below one half."""
    x = x.to("float64")
    z = g.Where(x < 0.5, 1 - x, x)
    steps, w = math.prod([z + i for i in range(1, 8)], start=z), z + 8
    inverse = 1 / (w * w)
    series = (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / w
    right = (w - 0.5) * g.Log(w) - w + math.log(2 * math.pi) / 2 + series - g.Log(steps)
    left = g.Log(math.pi / g.Abs(g.Sin(math.pi * (x - g.Round(x))))) - right
    return g.Where(g.IsInf(x), math.inf, g.Where(x < 0.5, left, right))


def _digamma(g: Builder, x: Value) -> Value:
    """The derivative of `_lgamma`."""
    x = x.to("float64")
    z = g.Where(x < 0.5, 1 - x, x)
    steps, w = sum((1 / (z + i) for i in range(1, 8)), 1 / z), z + 8
    inverse = 1 / (w * w)
    series = inverse * (1 / 12 - inverse * (1 / 120 - inverse * (1 / 252 - inverse / 240)))
    right, turn = g.Log(w) - 0.5 / w - series - steps, math.pi * (x - g.Round(x))
    return g.Where(x < 0.5, right - math.pi * cos(g, turn) / g.Sin(turn), right)


def _erfinv(g: Builder, x: Value) -> Value:
    """Winitzki's approximation, then Newton's method."""
    log = g.Log(1 - x * x)
    middle = 2 / (math.pi * 0.147) + log / 2
    y = g.Sign(x) * g.Sqrt(g.Max(g.Sqrt(middle * middle - log / 0.147) - middle, 0))
    for _ in range(2):
        y = y - (g.Erf(y) - x) * g.Exp(y * y) * (math.sqrt(math.pi) / 2)
    return g.Where(g.Abs(x) >= 1, x * math.inf, y)


def _native(op: str, in_float64: _Function | None = None) -> _Function:
    """An operator, with a formula for the float64 that ONNX Runtime lacks it in."""
    return lambda g, x: (
        in_float64(g, x) if in_float64 and x.dtype == "float64" else g.node(op, x)[0]
    )


def _rounding(op: str) -> _Function:
    return lambda g, x: g.node(op, x)[0] if x.is_float else x


def _test(function: _Function, *, of_integers: bool) -> _Function:
    return lambda g, x: function(g, x) if x.is_float else full_like(x, of_integers, "bool")


# These compute in the dtype of their result, which is a float even for an integer.
_REAL: dict[str, _Function] = {
    "exp": _native("Exp"),
    "expm1": expm1,
    "log": _native("Log"),
    "log2": lambda g, x: g.Log(x.to("float64")) / math.log(2),
    "log10": lambda g, x: g.Log(x.to("float64")) / math.log(10),
    "log1p": log1p,
    "sqrt": _native("Sqrt"),
    "rsqrt": lambda g, x: g.Reciprocal(g.Sqrt(x)),
    "reciprocal": _native("Reciprocal"),
    "sin": _native("Sin"),
    "cos": cos,
    "tan": _native("Tan", lambda g, x: g.Sin(x) / cos(g, x)),
    "asin": _native("Asin", lambda g, x: atan(g, x / g.Sqrt((1 - x) * (1 + x)))),
    "acos": _native("Acos", lambda g, x: 2 * atan(g, g.Sqrt((1 - x) / (1 + x)))),
    "atan": atan,
    "sinh": _native("Sinh", lambda g, x: (expm1(g, x) - expm1(g, -x)) / 2),
    "cosh": _native("Cosh", lambda g, x: (g.Exp(x) + g.Exp(-x)) / 2),
    "tanh": _native("Tanh"),
    "asinh": _native("Asinh", _asinh),
    "acosh": _native("Acosh", lambda g, x: g.Log(x + g.Sqrt(x - 1) * g.Sqrt(x + 1))),
    "atanh": _native("Atanh", lambda g, x: (log1p(g, x) - log1p(g, -x)) / 2),
    "erf": _native("Erf"),
    "erfinv": _erfinv,
    "lgamma": _lgamma,
    "gammaln": _lgamma,
    "digamma": _digamma,
}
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


def _real(function: _Function, graph: Builder, x: Value, *, result: TensorType) -> Value:
    return function(graph, x.to(result.dtype if result.is_inexact else "float64"))


for _name, _function in _REAL.items():
    lowers(f"pd_op.{_name}", elementwise=True)(functools.partial(_real, _function))
for _name, _function in _EXACT.items():
    lowers(f"pd_op.{_name}", elementwise=True)(_function)


@lowers("pd_op.round", elementwise=True)
def round_(graph: Builder, x: Value, *, decimals: int = 0) -> Value:
    if not x.is_float:
        return x
    if decimals < 0:
        return graph.Round(x / 10.0**-decimals) * 10.0**-decimals
    return graph.Round(x * 10.0**decimals) / 10.0**decimals if decimals else graph.Round(x)


@lowers("pd_op.atan2", elementwise=True)
def atan2(graph: Builder, y: Value, x: Value) -> Value:
    y, x = (one if one.is_float else one.to("float64") for one in promoted(y, x))
    rise, run = graph.Abs(y), graph.Abs(x)
    slope = graph.Where(graph.Equal(rise, run), (rise > 0).to(x.dtype), rise / run)
    angle = atan(graph, slope)
    angle = graph.Where(is_negative(x), math.pi - angle, angle)
    return graph.Where(is_negative(y), -angle, angle)


@lowers("pd_op.logit", elementwise=True)
def logit(graph: Builder, x: Value, *, eps: float) -> Value:
    x = graph.Clip(x, eps, 1 - eps) if eps else x
    return graph.Log(x / (1 - x))


@lowers("pd_op.angle", elementwise=True)
def angle(graph: Builder, x: Value) -> Value:
    return graph.Where(graph.IsNaN(x), x, (x < 0).to(x.dtype) * math.pi)
