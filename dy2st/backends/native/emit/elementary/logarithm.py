"""The logarithm, and the functions that are made of it.

All of them split their argument as x = 2**n m, with sqrt(1/2) <= m < sqrt(2). Then
log(m) = 2 atanh(s) for s = (m - 1) / (m + 1), which is a short series in s**2.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2st.backends.native.emit.code import I32, Register
from dy2st.backends.native.emit.elementary import libm
from dy2st.backends.native.emit.elementary.exponential import LN2, LN2_PARTS
from dy2st.backends.native.emit.elementary.floats import (
    DOUBLE,
    SINGLE,
    copysign,
    format_of,
    from_bits,
    magnitude,
    multiply_add,
    narrow,
    polynomial,
    to_bits,
    widen,
)

# (2 atanh(s) / s - 2) / s**2 in s**2, for |s| <= 3 - 2 sqrt(2). log's error is 2**-30 and 2**-59.
_LOG = {
    SINGLE: (0.66666776, 0.3997753, 0.29872277),
    DOUBLE: (
        0.6666666666666735,
        0.39999999999412816,
        0.2857142874288327,
        0.22222198514314825,
        0.18183567782241675,
        0.1531395242937963,
        0.1479702452971284,
    ),
}
# The same, with an error of 2**-37.
_WIDE_LOG = (0.6666666564452516, 0.40000335554283584, 0.2853727726495078, 0.2358288052630045)


def log(x: Register) -> Register:
    n, m = _split(x)
    return _with_special_cases(x, _add_octaves(n, _log_near_one(m, _LOG[format_of(x)])))


def log2(x: Register) -> Register:
    n, m = _split(x)
    return _with_special_cases(x, multiply_add(_log_near_one(m, _LOG[format_of(x)]), 1 / LN2, n))


def log10(x: Register) -> Register:
    # It takes extra bits to give a power of ten a whole logarithm.
    if format_of(x) is DOUBLE:
        return libm.call("log10", x)
    return narrow(wide_log(x) * math.log10(math.e))


def log1p(x: Register) -> Register:
    total = 1 + x
    lost = x - (total - 1)
    n, m = _split_normal(total)
    result = _add_octaves(n, _log_near_one(m, _LOG[format_of(x)]) + lost / total)
    return x.code.select(x.equals(0), x, _with_special_cases(total, result))


def atanh(x: Register) -> Register:
    size = magnitude(x)
    return copysign(0.5 * log1p(2 * size / (1 - size)), x)


def wide_log(x: Register) -> Register:
    """log of a float32, as a float64 with 37 good bits."""
    n, m = _split(x)
    n = _with_special_cases(x, n)
    return multiply_add(widen(n), LN2, _log_near_one(widen(m), _WIDE_LOG))


def _split(x: Register) -> tuple[Register, Register]:
    """n and m, both as floats. They are finite whatever `x` is."""
    kind, select = format_of(x), x.code.select
    is_subnormal = x < 2.0 ** (1 - kind.bias)
    n, m = _split_normal(select(is_subnormal, x * 2.0**kind.fraction_bits, x))
    return select(is_subnormal, n - kind.fraction_bits, n), m


def _split_normal(x: Register) -> tuple[Register, Register]:
    kind, bits = format_of(x), to_bits(x)
    n = bits - to_bits(x.code.typed(math.sqrt(0.5), x.type)) >> kind.fraction_bits
    m = from_bits(bits - (n << kind.fraction_bits))
    # Before AVX-512, x86 converts vectors of 32-bit integers only.
    return n.convert("trunc", I32).convert("sitofp", kind.element), m


def _log_near_one(m: Register, coefficients: Sequence[float]) -> Register:
    # 2s = f - sf, so that the exact f leads, and the rounding of s only touches a correction.
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return multiply_add(s, multiply_add(square, polynomial(square, coefficients), -f), f)


def _add_octaves(n: Register, rest: Register) -> Register:
    """n ln 2 + rest."""
    high, low = LN2_PARTS[format_of(n)]
    return multiply_add(n, high, multiply_add(n, low, rest))


def _with_special_cases(x: Register, result: Register) -> Register:
    """`result` where `x` is positive and finite, and the logarithm of `x` elsewhere."""
    select = x.code.select
    result = select(x < math.inf, result, x)
    return select(x.equals(0), -math.inf, select(x < 0, math.nan, result))
