"""The primitives: all that a backend must implement to run every shared rule.

They have the meanings, operand order and attribute names of ONNX's opset 20, with NumPy's
broadcasting, except where a comment here says more. A negative axis counts from the end.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Signature(NamedTuple):
    """The type of each operand, and the default of each attribute.

    Operands of type `T` share a dtype. `int` is any integer dtype. The last type stands for all
    further operands, and trailing ones that are optional may be missing.
    """

    operands: tuple[str, ...]
    attrs: Mapping[str, object]


def _family(names: str, operands: str, **attrs: object) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), Signature(tuple(operands.split()), attrs))


PRIMITIVES: dict[str, Signature] = {
    # Integers wrap around. `Div` truncates them, and it and `Mod` fail on an integer 0.
    # `Max` and `Min` give NaN if either operand is NaN.
    **_family("Add Sub Mul Div Pow Max Min", "T T"),
    # It has the sign of the divisor, or with `fmod`, which floats need, that of the dividend.
    **_family("Mod", "T T", fmod=0),
    **_family("Neg Abs Floor Ceil Round Sqrt IsNaN", "T"),  # `Round` takes a half to the even side
    **_family("CopySign", "T T"),  # the magnitude of the first, with the sign bit of the second
    **_family("Equal Less LessOrEqual Greater GreaterOrEqual", "T T"),
    **_family("And Or Xor BitwiseAnd BitwiseOr BitwiseXor", "T T"),
    **_family("Not BitwiseNot", "T"),
    # These are arithmetic shifts. A count that is negative or too large shifts every bit out.
    **_family("ShiftLeft ShiftRight", "T T"),
    **_family("Where", "bool T T"),
    **_family("Cast", "T", to=None),  # `to` is the name of a dtype
    # The elementary functions, of floats.
    **_family("Exp Expm1 Log Log1p Log2 Log10 Erf Erfc Sigmoid", "T"),
    **_family("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh", "T"),
    **_family("Atan2", "T T"),  # (y, x)
    # Shapes and views. Axes are constants.
    **_family("Shape", "T", start=0, end=None),
    # (x, shape). Without `allowzero`, a 0 copies a dimension of `x`, unless `x` is empty.
    **_family("Reshape", "T int", allowzero=0),
    **_family("Squeeze Unsqueeze", "T int"),  # (x, axes)
    **_family("Transpose", "T", perm=None),
    **_family("Expand", "T int"),  # (x, shape), which are broadcast against each other
    **_family("Slice", "T int"),  # (x, starts, ends, axes, steps), with bounds clamped
    **_family("Concat", "T", axis=None),
    **_family("Range", "T"),  # (start, end, step)
    # (x, all leading then all trailing pads, [fill], [axes]). A negative pad crops.
    **_family("Pad", "T int T int"),
    # (x, indices). A negative index counts from the end, and one out of range raises `error`.
    # With None for `error`, the rule vouches that each index is in `range(size)`.
    **_family("Gather GatherElements", "T int", axis=0, error=IndexError),
    **_family("GatherND", "T int", error=IndexError),
    # (x, indices, values), applied in order. `reduction` may also be add, mul, max or min.
    **_family("ScatterElements", "T int T", axis=0, reduction="none", error=IndexError),
    **_family("ScatterND", "T int T", reduction="none", error=IndexError),
    # (x, values, starts, ends, axes, steps): `x`, with `values` where `Slice` would read. They
    # have the rank of `x`, and are broadcast to the slice. Along each axis in `indexed`, the slice
    # is the one element at its start, which must be in range.
    **_family("UpdateSlice", "T T int", indexed=()),
    **_family("NonZero", "T"),  # int64[rank, count]
    # (x, axes), with at least one axis. Integers are exact, a NaN spreads, and no elements give
    # the identity. On booleans, `ReduceMax` is `any` and `ReduceMin` is `all`.
    **_family("ReduceSum ReduceProd ReduceMax ReduceMin", "T int", keepdims=1),
    # The first of equals. `ArgMax` takes NaN and -inf for the lowest finite number, and `ArgMin`
    # takes NaN and inf for the highest.
    **_family("ArgMax ArgMin", "T", axis=0, keepdims=1),
    # The inclusive running result of `combine`, which may also be Mul, Max, Min or LogAddExp.
    **_family("Scan", "T", axis=0, combine="Add"),
    # (x, k as int64[1]) -> (values, indices), sorted. It is stable, and NaN is the largest.
    **_family("TopK", "T int", axis=-1, largest=1),
    **_family("MatMul", "T T"),  # NumPy's
    # No result. It raises `error(message)` unless every element is true. A backend whose programs
    # cannot raise may leave it out.
    **_family("Require", "bool", error=ValueError, message=""),
}
