"""The elementary functions, as instructions written inline.

Each takes float32 or float64 registers of one type, with any number of lanes. Its result is within
4 ulp of the true value, with C's NaNs, infinities and signed zeros, whether or not the processor
fuses multiply-adds. A lane's result never depends on the other lanes.

A function may open new basic blocks, and may branch on its operand: no lane may be poison.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from dy2st.backends.native.emit.code import Register
from dy2st.backends.native.emit.elementary import (
    error_function,
    exponential,
    libm,
    logarithm,
    power,
    trigonometric,
)

_LEFT_TO_LIBM = ("asin", "acos", "atan", "atan2", "asinh", "acosh", "fmod")

FUNCTIONS: dict[str, Callable[..., Register]] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "sigmoid": exponential.sigmoid,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "atanh": logarithm.atanh,
    "pow": power.power,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    **{name: partial(libm.call, name) for name in _LEFT_TO_LIBM},
}
