"""The dtypes of tensors. A graph spells one as NumPy does, and has "bfloat16" as well."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Kind(enum.Enum):
    BOOL = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()


class _Layout(NamedTuple):
    kind: Kind | None
    itemsize: int


_LAYOUTS = {
    "bool": _Layout(Kind.BOOL, 1),
    **{f"int{8 * size}": _Layout(Kind.INTEGER, size) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": _Layout(Kind.INTEGER, size) for size in (1, 2, 4, 8)},
    **{f"float{8 * size}": _Layout(Kind.FLOAT, size) for size in (2, 4, 8)},
    **{f"complex{8 * size}": _Layout(Kind.COMPLEX, size) for size in (8, 16)},
    "bfloat16": _Layout(Kind.FLOAT, 2),
    "float8_e4m3fn": _Layout(Kind.FLOAT, 1),
    "float8_e5m2": _Layout(Kind.FLOAT, 1),
}
# Paddle infers no dtype for some workspaces, and NumPy has dtypes that no tensor can.
_OTHER = _Layout(None, 1)

# The dtype that holds each kind of Python number.
NUMBER_DTYPES: dict[type, str] = {bool: "bool", int: "int64", float: "float64"}


def kind(dtype: str) -> Kind | None:
    return _LAYOUTS.get(dtype, _OTHER).kind


def itemsize(dtype: str) -> int:
    """The bytes in one element."""
    return _LAYOUTS.get(dtype, _OTHER).itemsize


def is_integer(dtype: str) -> bool:
    return kind(dtype) is Kind.INTEGER


def is_float(dtype: str) -> bool:
    return kind(dtype) is Kind.FLOAT


def is_complex(dtype: str) -> bool:
    return kind(dtype) is Kind.COMPLEX


def is_exact(dtype: str) -> bool:
    """True for bool and the integers."""
    return kind(dtype) in (Kind.BOOL, Kind.INTEGER)


def is_inexact(dtype: str) -> bool:
    """True for the real and complex floats, which can have gradients."""
    return kind(dtype) in (Kind.FLOAT, Kind.COMPLEX)


def numpy_dtype(dtype: str) -> str:
    """The dtype of the array that `Tensor.numpy` gives, in which bfloat16 is raw bits."""
    return "uint16" if dtype == "bfloat16" else dtype
