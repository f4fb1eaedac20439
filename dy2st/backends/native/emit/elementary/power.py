"""C's `pow`."""

from __future__ import annotations

import math

from dy2st.backends.native.emit.code import F32, I32, Register
from dy2st.backends.native.emit.elementary import libm
from dy2st.backends.native.emit.elementary.exponential import short_exp
from dy2st.backends.native.emit.elementary.floats import (
    DOUBLE,
    at_least,
    at_most,
    format_of,
    magnitude,
    narrow,
    negate_if_odd,
    to_bits,
    widen,
)
from dy2st.backends.native.emit.elementary.logarithm import wide_log

# From here on, every float32 is even.
_ALL_EVEN = 2.0**24
# exp of this overflows float32, and exp of its negative rounds to zero.
_OUT_OF_RANGE = 128.0


def power(x: Register, y: Register) -> Register:
    """x**y as exp(y log |x|), with enough extra bits that a result which fits is exact."""
    if format_of(x) is DOUBLE:
        return libm.call("pow", x, y)
    select, base = x.code.select, magnitude(x)
    exponent = at_least(at_most(widen(y) * wide_log(base), _OUT_OF_RANGE), -_OUT_OF_RANGE)
    size = select(y.equals(0) | base.equals(1), 1, narrow(short_exp(exponent)))

    # Converting a NaN or a huge number to an integer would give poison.
    count = at_most(magnitude(y), _ALL_EVEN)
    whole = select(count < _ALL_EVEN, count, _ALL_EVEN).convert("fptosi", I32)
    is_whole = whole.convert("sitofp", F32).equals(count)
    signed = negate_if_odd(size, whole & to_bits(x) >> 31)
    return select(is_whole, signed, select((x < 0) & (x > -math.inf), math.nan, size))
