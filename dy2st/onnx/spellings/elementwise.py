"""Elementwise ops. ONNX Runtime has many of them in single precision only."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ...graph.lower.decompose import Value
from ...graph.lower.decompose.builder import COMPOSITES
from ..builder import Builder, spells
from ..idioms import hidden_zero
from ..schemas import element_type


@spells("Cast")
def cast(graph: Builder, x: Value, *, to: str) -> Value:
    y = graph.verbatim("Cast", x, to=element_type(to))
    if not x.is_float and x.dtype != "int64":
        graph.widened.add(y)
    return y


def _divide(op: str, graph: Builder, x: Value, y: Value, **attrs: int) -> Value:
    """A division by a constant 0 must fail only if it is reached."""
    if not y.is_float and y.constant is not None and not y.constant.all():
        y = y + hidden_zero(graph).to(y.dtype)
    return graph.verbatim(op, x, y, **attrs)


for _op in ("Div", "Mod"):
    spells(_op)(functools.partial(_divide, _op))


@spells("AddZero")
def add_zero(graph: Builder, x: Value) -> Value:
    """The sign of a zero is not worth a node, which would also stop the runtime's fusions."""
    return x


def _sign_bit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0) if x.is_float else x < 0


@spells("CopySign")
def copy_sign(graph: Builder, x: Value, y: Value) -> Value:
    return graph.Abs(x) * (1 - 2 * _sign_bit(y).to(x.dtype))


def _shifted(graph: Builder, x: Value, count: Value, direction: str) -> Value:
    """ONNX shifts only unsigned integers, and only by less than their width."""
    bits, steps = x.to("uint64"), graph.Clip(count.to("int64"), 0, 63).to("uint64")
    shifted = graph.BitShift(bits, steps, direction=direction).to("int64")
    return shifted * ((count >= 0) & (count < 64)).to("int64")


@spells("ShiftLeft")
def shift_left(graph: Builder, x: Value, count: Value) -> Value:
    return _shifted(graph, x.to("int64"), count, "LEFT").to(x.dtype)


@spells("ShiftRight")
def shift_right(graph: Builder, x: Value, count: Value) -> Value:
    """A negative number is shifted as its complement."""
    wide = x.to("int64")
    shifted = _shifted(graph, graph.Max(wide, -1 - wide), count, "RIGHT")
    return graph.Where(wide < 0, -1 - shifted, shifted).to(x.dtype)


@spells("Sigmoid")
def sigmoid(graph: Builder, x: Value) -> Value:
    """The runtime's own is off by up to 1e-7 however small it is, so it is 0 from -18 down."""
    wide = x if x.dtype == "float64" else x.to("float32")
    return graph.Reciprocal(1 + graph.Exp(-wide)).to(x.dtype)


@spells("Log1p")
def log1p(g: Builder, x: Value) -> Value:
    # Dividing by the x that `1 + x` really holds cancels its rounding.
    held = (x + 1) - 1
    corrected = g.Where(g.IsInf(x), g.Log(x), g.Log(x + 1) * (x / held))
    return g.Where(g.Equal(held, 0), x, corrected)


@spells("Expm1")
def expm1(g: Builder, x: Value) -> Value:
    return g.Where(g.Abs(x) < 1, g.Tanh(x / 2) * (g.Exp(x) + 1), g.Exp(x) - 1)


def _logarithm(base: int, graph: Builder, x: Value) -> Value:
    return (graph.Log(x.to("float64")) / math.log(base)).to(x.dtype)


for _base in (2, 10):
    spells(f"Log{_base}")(functools.partial(_logarithm, _base))


@spells("Erfc")
def erfc(graph: Builder, x: Value) -> Value:
    return 1 - graph.Erf(x)


@spells("Atan2")
def atan2(graph: Builder, y: Value, x: Value) -> Value:
    rise, run = graph.Abs(y), graph.Abs(x)
    angle = graph.Atan(graph.Where(graph.Equal(rise, run), (rise > 0).to(x.dtype), rise / run))
    angle = graph.Where(_sign_bit(x), math.pi - angle, angle)
    return graph.Where(_sign_bit(y), -angle, angle)


@spells("Relu")
def relu(graph: Builder, x: Value) -> Value | None:
    # ONNX Runtime fails to load a float64 `Relu` that a `Clip` follows.
    return None if x.dtype in ("float16", "float32") else graph.Max(x, 0)


def _cos(g: Builder, x: Value) -> Value:
    # ONNX Runtime 1.23, the last for Python 3.10, has only the sine in double precision.
    sine = g.Sin(x / 2)
    return 1 - sine * sine * 2


def _atan(g: Builder, x: Value) -> Value:
    # The kernel is single precision. One step of Newton's method supplies the other digits.
    rough = g.verbatim("Atan", x)
    sine, cosine, x = g.Sin(rough), g.Cos(rough), g.Clip(x, -1e100, 1e100)
    return rough - (sine - x * cosine) / (cosine + x * sine)


def _asinh(g: Builder, x: Value) -> Value:
    size = g.Abs(x)
    return g.Sign(x) * g.Log1p(size + size / (1 / size + g.Sqrt(1 + 1 / (size * size))))


_IN_FLOAT64: dict[str, Callable[..., Value | list[Value]]] = {
    "Cos": _cos,
    "Tan": lambda g, x: g.Sin(x) / g.Cos(x),
    "Asin": lambda g, x: g.Atan(x / g.Sqrt((1 - x) * (1 + x))),
    "Acos": lambda g, x: 2 * g.Atan(g.Sqrt((1 - x) / (1 + x))),
    "Atan": _atan,
    "Sinh": lambda g, x: (g.Expm1(x) - g.Expm1(-x)) / 2,
    "Cosh": lambda g, x: (g.Exp(x) + g.Exp(-x)) / 2,
    "Asinh": _asinh,
    "Acosh": lambda g, x: g.Log(x + g.Sqrt(x - 1) * g.Sqrt(x + 1)),
    "Atanh": lambda g, x: (g.Log1p(x) - g.Log1p(-x)) / 2,
    **{op: COMPOSITES[op].formula for op in "Elu HardSigmoid LeakyRelu PRelu Softplus".split()},
}


def _in_float64(
    op: str, graph: Builder, x: Value, *others: Value, **attrs: float
) -> Value | list[Value] | None:
    return _IN_FLOAT64[op](graph, x, *others, **attrs) if x.dtype == "float64" else None


for _op in _IN_FLOAT64:
    spells(_op)(functools.partial(_in_float64, _op))
