"""The error function and its complement."""

from __future__ import annotations

from dy2st.backends.native.emit.code import Register
from dy2st.backends.native.emit.elementary import libm
from dy2st.backends.native.emit.elementary.exponential import moderate_expm1, short_exp
from dy2st.backends.native.emit.elementary.floats import (
    DOUBLE,
    at_most,
    copysign,
    format_of,
    magnitude,
    multiply_add,
    narrow,
    polynomial,
    widen,
)

# In float32, erf rounds to 1 from the first of these on, and erfc to 0 from the second.
_ERF_END, _ERFC_END = 4.0, 10.1

# log(erfc(x)) / x + 1 for 0 <= x <= 4. erf's error is 2**-24.8.
_LOG_ERFC = (
    -0.12837921,
    -0.63661647,
    -0.10281441,
    0.019321734,
    -0.00020575341,
    -0.001251712,
    0.000380986,
    -4.0705647e-05,
)

# erfc(x) exp(x**2) for 0 <= x <= 10.1, as a ratio. Its error is 2**-27.
_NUMERATOR = (
    1.000000005746339,
    1.2384354102221724,
    0.7316307050469857,
    0.22923162564542093,
    0.0327992759436564,
)
_DENOMINATOR = (
    1.0,
    2.3668151564593902,
    2.402286269046595,
    1.3254182516215087,
    0.40632887510324656,
    0.05813450427797431,
)


def erf(x: Register) -> Register:
    """-expm1(log(erfc(x))): one formula that is accurate both near 0 and near 1."""
    if format_of(x) is DOUBLE:
        return libm.call("erf", x)
    size = at_most(magnitude(x), _ERF_END)
    return copysign(moderate_expm1(multiply_add(size, polynomial(size, _LOG_ERFC), -size)), x)


def erfc(x: Register) -> Register:
    """exp(-x**2) times a ratio, in float64, where the square of a float32 is exact."""
    if format_of(x) is DOUBLE:
        return libm.call("erfc", x)
    size = widen(at_most(magnitude(x), _ERFC_END))
    ratio = polynomial(size, _NUMERATOR) / polynomial(size, _DENOMINATOR)
    tail = narrow(short_exp(-size * size) * ratio)
    return x.code.select(x < 0, 2 - tail, tail)
