"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from .....ir import TensorType
from ..arrays import along, number, scalar
from ..builder import Builder, Value
from ..registry import Unsupported, lowers


def promoted(x: Value, y: Value) -> tuple[Value, Value]:
    if x.dtype == y.dtype:
        return x, y
    floats = [one.dtype for one in (x, y) if one.is_float]
    dtype = max(floats) if floats else np.promote_types(x.dtype, y.dtype).name
    return x.to(dtype), y.to(dtype)


def _is_opposite(rest: Value, y: Value) -> Value:
    """True where a truncating division leaves a remainder with the other sign than its divisor."""
    return ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


def _floor_divide(g: Builder, x: Value, y: Value) -> Value:
    quotient = x / y
    if not x.is_float:
        return quotient - _is_opposite(x - quotient * y, y).to(x.dtype)
    rest = g.Mod(x, y, fmod=1)
    whole = g.Round((x - rest) / y) - _is_opposite(rest, y).to(x.dtype)
    return g.Where(g.Equal(y, 0), quotient, g.CopySign(whole, quotient))


def _remainder(g: Builder, x: Value, y: Value) -> Value:
    if not x.is_float:
        return x % y
    rest = g.Mod(x, y, fmod=1)
    return g.Where(_is_opposite(rest, y), rest + y, rest)


def trunc(g: Builder, x: Value) -> Value:
    return g.Where(x < 0, g.Ceil(x), g.Floor(x)) if x.is_float else x


def _elementwise_power(g: Builder, x: Value, y: Value) -> Value:
    return g.Pow(x, y) if x.is_float else g.Where(g.Equal(x, 0) & (y < 0), 0, g.Pow(x, y))


def repeated(multiply: Callable[[Value, Value], Value], x: Value, n: int) -> Value:
    """The product of `n` copies of `x`, by squaring. There must be at least one."""
    power = x
    for bit in f"{n:b}"[1:]:
        power = multiply(power, power)
        power = multiply(power, x) if bit == "1" else power
    return power


def _ignoring_nan(op: str) -> Callable[[Builder, Value, Value], Value]:
    def extreme(g: Builder, x: Value, y: Value) -> Value:
        both = g.node(op, x, y)[0]
        return g.Where(g.IsNaN(x), y, g.Where(g.IsNaN(y), x, both)) if x.is_float else both

    return extreme


def _bitwise(op: str) -> Callable[..., Value]:
    return lambda g, *xs: g.node(op if xs[0].dtype == "bool" else f"Bitwise{op}", *xs)[0]


_BINARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "add": lambda g, x, y: x + y,
    "subtract": lambda g, x, y: x - y,
    "multiply": lambda g, x, y: x * y,
    "floor_divide": _floor_divide,
    "trunc_divide": lambda g, x, y: trunc(g, x / y),
    "remainder": _remainder,
    "elementwise_pow": _elementwise_power,
    "maximum": lambda g, x, y: g.Max(x, y),
    "minimum": lambda g, x, y: g.Min(x, y),
    "fmax": _ignoring_nan("Max"),
    "fmin": _ignoring_nan("Min"),
    "heaviside": lambda g, x, y: g.Where(g.Equal(x, 0), y, (x > 0).to(x.dtype)),
    "copysign": lambda g, x, y: (
        g.CopySign(x, y) if x.is_float else g.Where(y < 0, -g.Abs(x), g.Abs(x))
    ),
    "equal": lambda g, x, y: g.Equal(x, y),
    "not_equal": lambda g, x, y: ~g.Equal(x, y),
    "less_than": lambda g, x, y: x < y,
    "less_equal": lambda g, x, y: x <= y,
    "greater_than": lambda g, x, y: x > y,
    "greater_equal": lambda g, x, y: x >= y,
    "logical_and": lambda g, x, y: x.to("bool") & y.to("bool"),
    "logical_or": lambda g, x, y: x.to("bool") | y.to("bool"),
    "logical_xor": lambda g, x, y: x.to("bool") ^ y.to("bool"),
    "bitwise_and": _bitwise("And"),
    "bitwise_or": _bitwise("Or"),
    "bitwise_xor": _bitwise("Xor"),
    "bitwise_left_shift": lambda g, x, y: g.ShiftLeft(x, y),
}


def _binary(
    function: Callable[[Builder, Value, Value], Value], graph: Builder, x: Value, y: Value
) -> Value:
    return function(graph, *promoted(x, y))


for _name, _function in _BINARY.items():
    lowers(f"pd_op.{_name}")(functools.partial(_binary, _function))
lowers("pd_op.bitwise_not")(_bitwise("Not"))


@lowers("pd_op.logical_not")
def logical_not(graph: Builder, x: Value) -> Value:
    return ~x.to("bool")


@lowers("pd_op.divide")
def divide(graph: Builder, x: Value, y: Value, *, result: TensorType) -> Value:
    return x.to(result.dtype) / y.to(result.dtype)


@lowers("pd_op.bitwise_right_shift")
def bitwise_right_shift(graph: Builder, x: Value, y: Value, *, is_arithmetic: bool) -> Value:
    x, y = promoted(x, y)
    shifted = graph.ShiftRight(x, y)
    if is_arithmetic or x.dtype == "uint8":
        return shifted
    kept = graph.Where(y < 0, 0, graph.ShiftRight(np.iinfo(x.dtype).max, graph.Max(y, 1) - 1))
    return graph.Where(graph.Equal(y, 0), x, graph.BitwiseAnd(shifted, kept))


@lowers("pd_op.cast")
def cast(graph: Builder, x: Value, *, result: TensorType) -> Value:
    return x.to(result.dtype)


@lowers("pd_op.assign", "pd_op.share_data", "pd_op.conj", "detach")
def assign(graph: Builder, x: Value) -> Value:
    return x


@lowers("pd_op.assign_out")
def assign_out(graph: Builder, x: Value, overwritten: Value) -> Value:
    return x


@lowers("pd_op.scale")
def scale(graph: Builder, x: Value, factor: Value, *, bias: float, bias_after_scale: bool) -> Value:
    def shifted(y: Value) -> Value:
        return y + graph.constant(bias).to(y.dtype) if bias else graph.AddZero(y)

    def scaled(y: Value) -> Value:
        return y if number(factor) == 1 else y * scalar(factor.to(y.dtype))

    return shifted(scaled(x)) if bias_after_scale else scaled(shifted(x))


@lowers("pd_op.increment")
def increment(graph: Builder, x: Value, *, value: float) -> Value:
    return x + value


@lowers("pd_op.add_n")
def add_n(graph: Builder, xs: list[Value]) -> Value:
    return sum(xs[1:], xs[0])


@lowers("pd_op.pow")
def power(graph: Builder, x: Value, *, y: float) -> Value:
    if y in (1, 2, 3) or (not x.is_float and y >= 1 and y % 1 == 0):  # exact, for integers
        return repeated(operator.mul, x, int(y))
    return graph.Pow(x if x.is_float else x.to("float64"), y)


@lowers("pd_op.clip")
def clip(graph: Builder, x: Value, low: Value, high: Value) -> Value:
    if not x.is_float:  # Paddle passes the limits of an integer dtype as floats, rounded outwards.
        limits = np.iinfo(x.dtype)
        low, high = (
            graph.constant(int(min(max(known, limits.min), limits.max)))
            if (known := number(bound)) is not None
            else bound
            for bound in (low, high)
        )
    low, high = scalar(low.to(x.dtype)), scalar(high.to(x.dtype))
    graph.require(low <= high, "the `min` of `clip` is above its `max`")
    return graph.Clip(x, low, high)


@lowers("pd_op.lerp")
def lerp(graph: Builder, x: Value, y: Value, weight: Value) -> Value:
    return x + weight * (y - x)


@lowers("pd_op.where")
def where(graph: Builder, condition: Value, x: Value, y: Value) -> Value:
    return graph.Where(condition, *promoted(x, y))


@lowers("pd_op.masked_fill")
def masked_fill(graph: Builder, x: Value, mask: Value, value: Value) -> Value:
    return graph.Where(mask, value.to(x.dtype), x)


@lowers("pd_op.isclose")
def isclose(
    graph: Builder, x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool
) -> Value:
    x, y, rtol, atol = (one.to("float64") for one in (x, y, scalar(rtol), scalar(atol)))
    close = graph.Equal(x, y) | (graph.Abs(x - y) <= atol + rtol * graph.Abs(y))
    return close | (graph.IsNaN(x) & graph.IsNaN(y)) if equal_nan else close


@lowers("pd_op.fake_dequantize_max_abs")
def dequantize(graph: Builder, x: Value, scale: Value, *, max_range: float) -> Value:
    return x * scalar(scale) / max_range


@lowers("pd_op.fake_channel_wise_dequantize_max_abs")
def dequantize_channels(
    graph: Builder, x: Value, scales: list[Value], *, quant_bits: list[int], quant_axis: int
) -> Value:
    if len(scales) > 1:
        raise Unsupported("with two scales")
    levels: int = 2 ** (quant_bits[0] - 1) - 1
    return x * along(scales[0], quant_axis, x.rank) / levels
