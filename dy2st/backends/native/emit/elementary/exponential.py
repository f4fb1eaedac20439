"""The exponential, and the functions that are made of it.

All of them split their argument as x = n ln 2 + r, with n whole and |r| <= ln 2 / 2, so that
exp(x) = 2**n exp(r). A polynomial gives exp(r), and 2**n is written into an exponent field.
"""

from __future__ import annotations

import math

from dy2st.backends.native.emit.code import Register
from dy2st.backends.native.emit.elementary.floats import (
    DOUBLE,
    SINGLE,
    at_least,
    at_most,
    copysign,
    format_of,
    from_bits,
    magnitude,
    multiply_add,
    polynomial,
    to_bits,
)

LN2 = math.log(2)

# ln 2 as a sum. The first part has so few bits that its product with any exponent is exact.
LN2_PARTS = {
    SINGLE: (float.fromhex("0x1.62e4p-1"), 1.4286068203094173e-06),
    DOUBLE: (float.fromhex("0x1.62e42feep-1"), 1.9082149292705877e-10),
}

# (expm1(r) - r) / r**2 for |r| <= ln 2 / 2. expm1's error is 2**-26 and 2**-55.
_EXPM1 = {
    SINGLE: (0.49999997, 0.16666545, 0.041667122, 0.008366349, 0.0013887029),
    DOUBLE: (
        0.5000000000000004,
        0.166666666666666,
        0.041666666666583564,
        0.008333333333383106,
        0.001388888892982462,
        0.00019841269731708027,
        2.4801506993920643e-05,
        2.755739709325229e-06,
        2.7625458117950327e-07,
        2.505686383286998e-08,
    ),
}

# Beyond this, exp(-x) is lost in a sum with 1.
_SATURATED = 40.0


def exp(x: Register) -> Register:
    return _exp(at_most(x, _limit(x)))


def expm1(x: Register) -> Register:
    # The last finite results have a 2**n that overflows, so this computes half and doubles it.
    kind = format_of(x)
    n, r = _reduce(at_most(at_least(x, -_SATURATED), (kind.bias + 1.25) * LN2), kind.bias - 1)
    half_scale = _power_of_two(n)
    half = multiply_add(half_scale, _expm1_near_zero(r), half_scale - 0.5)
    return x.code.select(magnitude(x) < 2.0**-60, x, half + half)


def sigmoid(x: Register) -> Register:
    small = _exp(-magnitude(x))
    return x.code.select(x < 0, small, 1) / (1 + small)


def sinh(x: Register) -> Register:
    size = magnitude(x)
    less_one = moderate_expm1(at_most(size, _SATURATED))
    near = 0.5 * (less_one + less_one / (less_one + 1))
    return copysign(x.code.select(size < _SATURATED, near, _half_exp(size)), x)


def cosh(x: Register) -> Register:
    half = _half_exp(magnitude(x))
    return at_least(half + 0.25 / half, 1)


def tanh(x: Register) -> Register:
    less_one = moderate_expm1(at_most(2 * magnitude(x), _SATURATED))
    return copysign(less_one / (less_one + 2), x)


def moderate_expm1(x: Register) -> Register:
    """expm1 for |x| <= 80. The sign of a zero is lost."""
    n, r = _reduce(x, format_of(x).bias)
    scale = _power_of_two(n)
    return multiply_add(scale, _expm1_near_zero(r), scale - 1)


def short_exp(x: Register) -> Register:
    """exp of a float64 with |x| <= 700, to a little more than float32's precision."""
    rounder = DOUBLE.rounder + DOUBLE.bias
    shifted = multiply_add(x, 1 / LN2, rounder)
    r = multiply_add(shifted - rounder, -LN2, x)
    return polynomial(r, (1, 1, *_EXPM1[SINGLE])) * _power_of_two(to_bits(shifted))


def _limit(x: Register) -> float:
    """The magnitude at which the two factors of 2**n reach the ends of the exponent field."""
    return (2 * format_of(x).bias - 1) * LN2


def _half_exp(x: Register) -> Register:
    return _exp(at_most(x, _limit(x)), halvings=1)


def _exp(x: Register, halvings: int = 0) -> Register:
    """exp(x) / 2**halvings, for x <= `_limit(x)`.

    2**n is applied as two factors, so that a result overflows, or rounds to a subnormal, by itself.
    At the lower limit the first factor is zero. That spares the masked scores of a softmax an
    underflow, which costs Intel's processors a hundred cycles.
    """
    kind = format_of(x)
    n, r = _reduce(at_least(x, -_limit(x)), 2 * kind.bias - halvings)
    half = n >> 1
    return polynomial(r, (1, 1, *_EXPM1[kind])) * _power_of_two(half) * _power_of_two(n - half)


def _reduce(x: Register, bias: int) -> tuple[Register, Register]:
    """An integer whose low bits are n + bias, and r."""
    kind = format_of(x)
    shifted = multiply_add(x, 1 / LN2, kind.rounder + bias)
    n = shifted - (kind.rounder + bias)
    high, low = LN2_PARTS[kind]
    return to_bits(shifted), multiply_add(n, -low, multiply_add(n, -high, x))


def _power_of_two(biased_exponent: Register) -> Register:
    return from_bits(biased_exponent << format_of(biased_exponent).fraction_bits)


def _expm1_near_zero(r: Register) -> Register:
    return multiply_add(r * r, polynomial(r, _EXPM1[format_of(r)]), r)
