"""The two floating-point formats, and the small steps that all the functions are made of.

Every table of coefficients in this package starts at the constant term, and is a minimax fit:
Remez's exchange, in 45 digits on 500 Chebyshev points, weighted so as to minimise the relative
error of the function that the polynomial serves. The comment above a table gives what was fitted,
on which interval, and that error before the coefficients were rounded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

from dy2st.backends.native.emit.code import F32, F64, I32, I64, Operand, Register


@dataclass(frozen=True, eq=False)
class Format:
    element: ir.Type
    integer: ir.IntType
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """A sum with this is rounded to a whole number, whose low bits are the sum's low bits.

        Unlike `llvm.roundeven`, an addition is one instruction on every processor.
        """
        return 1.5 * 2.0**self.fraction_bits


SINGLE = Format(F32, I32, fraction_bits=23, bias=127)
DOUBLE = Format(F64, I64, fraction_bits=52, bias=1023)


def format_of(x: Register) -> Format:
    """The format of a float, or of the float whose bits an integer holds."""
    return SINGLE if x.element in (F32, I32) else DOUBLE


def widen(x: Register) -> Register:
    return x.convert("fpext", F64)


def narrow(x: Register, to: Format = SINGLE) -> Register:
    return x.convert("fptrunc", to.element)


def to_bits(x: Register) -> Register:
    return x.convert("bitcast", format_of(x).integer)


def from_bits(bits: Register) -> Register:
    return bits.convert("bitcast", format_of(bits).element)


def magnitude(x: Register) -> Register:
    return x.code.intrinsic("fabs", x)


def copysign(x: Register, sign: Register) -> Register:
    return x.code.intrinsic("copysign", x, sign)


def negate_if_odd(x: Register, count: Register) -> Register:
    """`x` times (-1)**count, for an integer `count` as wide as `x`."""
    return from_bits(to_bits(x) ^ count << count.element.width - 1)


def at_most(x: Register, limit: float) -> Register:
    """The lesser of the two. A NaN stays a NaN."""
    return x.code.select(x > limit, limit, x)


def at_least(x: Register, limit: float) -> Register:
    """The greater of the two. A NaN stays a NaN."""
    return x.code.select(x < limit, limit, x)


def multiply_add(a: Register, b: Operand, c: Operand) -> Register:
    """`a * b + c`, rounded once or twice, whichever is quicker on the processor."""
    return a.code.intrinsic("fmuladd", a, b, c)


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """The polynomial's value at `x`, by Horner's rule."""
    total = x.code.typed(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total
