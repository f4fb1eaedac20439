"""Special functions, by formulas that lose digits in their tails."""

from __future__ import annotations

import math

from ...graph.lower.decompose import Value
from ..builder import Builder
from ..registry import lowers


@lowers("pd_op.lgamma", "pd_op.gammaln")
def lgamma(g: Builder, x: Value) -> Value:
    """Stirling's series, 8 steps up, and the reflection formula below one half."""
    x = x.to("float64")
    z = g.Where(x < 0.5, 1 - x, x)
    steps, w = math.prod([z + i for i in range(1, 8)], start=z), z + 8
    inverse = 1 / (w * w)
    series = (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / w
    right = (w - 0.5) * g.Log(w) - w + math.log(2 * math.pi) / 2 + series - g.Log(steps)
    left = g.Log(math.pi / g.Abs(g.Sin(math.pi * (x - g.Round(x))))) - right
    return g.Where(g.IsInf(x), math.inf, g.Where(x < 0.5, left, right))


@lowers("pd_op.digamma")
def digamma(g: Builder, x: Value) -> Value:
    """The derivative of `lgamma`."""
    x = x.to("float64")
    z = g.Where(x < 0.5, 1 - x, x)
    steps, w = sum((1 / (z + i) for i in range(1, 8)), 1 / z), z + 8
    inverse = 1 / (w * w)
    series = inverse * (1 / 12 - inverse * (1 / 120 - inverse * (1 / 252 - inverse / 240)))
    right, angle = g.Log(w) - 0.5 / w - series - steps, math.pi * (x - g.Round(x))
    return g.Where(x < 0.5, right - math.pi * g.Cos(angle) / g.Sin(angle), right)


@lowers("pd_op.erfinv")
def erfinv(g: Builder, x: Value) -> Value:
    """Winitzki's approximation, then Newton's method."""
    log = g.Log(1 - x * x)
    middle = 2 / (math.pi * 0.147) + log / 2
    y = g.Sign(x) * g.Sqrt(g.Max(g.Sqrt(middle * middle - log / 0.147) - middle, 0))
    for _ in range(2):
        y = y - (g.Erf(y) - x) * g.Exp(y * y) * (math.sqrt(math.pi) / 2)
    return g.Where(g.Abs(x) >= 1, x * math.inf, y)
