"""The sine, the cosine and the tangent.

Each splits its argument as |x| = n pi/2 + r, with n whole and |r| <= pi/4, and picks the sine or
the cosine of r by the quadrant n. Arguments beyond a million are left to the C library.
"""

from __future__ import annotations

import math

from dy2st.backends.native.emit.code import Register
from dy2st.backends.native.emit.elementary import libm
from dy2st.backends.native.emit.elementary.floats import (
    DOUBLE,
    SINGLE,
    format_of,
    magnitude,
    multiply_add,
    narrow,
    negate_if_odd,
    polynomial,
    to_bits,
    widen,
)

# pi/2 as a sum, long enough for the r that cancels most. All parts but the last have 33 bits, so
# that their products with an n of 20 bits are exact.
_HALF_PI_PARTS = {
    SINGLE: ("0x1.921fb544p+0", "0x1.0b4611a626331p-34"),
    DOUBLE: ("0x1.921fb544p+0", "0x1.0b4611a6p-34", "0x1.3198a2ep-69", "0x1.b839a252049c0p-104"),
}
_LARGEST_REDUCED = 2.0**20

# (sin(r) / r - 1) / r**2 in r**2, for |r| <= pi/4. The sine's error is 2**-28 and 2**-57.
_SIN = {
    SINGLE: (-0.16666655, 0.008332158, -0.0001951496),
    DOUBLE: (
        -0.1666666666666663,
        0.008333333333322063,
        -0.00019841269829542918,
        2.7557313604621856e-06,
        -2.5050745051610365e-08,
        1.5896068270225352e-10,
    ),
}

# (cos(r) - 1) / r**2 in r**2, for |r| <= pi/4. The cosine's error is 2**-33 and 2**-64.
_COS = {
    SINGLE: (-0.5, 0.04166662, -0.0013886677, 2.4383146e-05),
    DOUBLE: (
        -0.5,
        0.04166666666666647,
        -0.0013888888888861865,
        2.480158728402439e-05,
        -2.755731309892218e-07,
        2.0875579774324995e-09,
        -1.1353163897554291e-11,
    ),
}


def sin(x: Register) -> Register:
    return _or_libm("sin", x, _make_odd(_sine(*_reduce(x)), x))


def cos(x: Register) -> Register:
    n, r = _reduce(x)
    return _or_libm("cos", x, _sine(n + 1, r))


def tan(x: Register) -> Register:
    n, r = _reduce(x)
    return _or_libm("tan", x, _make_odd(_sine(n, r) / _sine(n + 1, r), x))


def _reduce(x: Register) -> tuple[Register, Register]:
    """An integer whose low bits are n's, and r. Both formats compute them in float64."""
    kind, r = format_of(x), widen(magnitude(x))
    shifted = multiply_add(r, 2 / math.pi, DOUBLE.rounder)
    n = shifted - DOUBLE.rounder
    for part in _HALF_PI_PARTS[kind]:
        r = multiply_add(n, -float.fromhex(part), r)
    return to_bits(shifted).convert("trunc", kind.integer), narrow(r, kind)


def _sine(n: Register, r: Register) -> Register:
    """sin(n pi/2 + r)."""
    kind, square = format_of(r), r * r
    sine = multiply_add(r * square, polynomial(square, _SIN[kind]), r)
    cosine = polynomial(square, (1, *_COS[kind]))
    return negate_if_odd(r.code.select((n & 1).equals(0), sine, cosine), n >> 1)


def _make_odd(of_magnitude: Register, x: Register) -> Register:
    """An odd function's value at `x`, from its value at |x|."""
    return negate_if_odd(of_magnitude, to_bits(x) >> format_of(x).integer.width - 1)


def _or_libm(name: str, x: Register, result: Register) -> Register:
    return libm.call_where(magnitude(x) > _LARGEST_REDUCED, name, x, otherwise=result)
