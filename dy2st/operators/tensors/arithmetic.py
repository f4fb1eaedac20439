"""A tensor's operators, with the promotion that eager mode does in C++."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ...ir.dtypes import is_complex, is_exact
from ..state.graph_value import Value
from .ndarray import Array
from .scalars import BITWISE, Scalar, apply, as_dtype
from .shape_inference import build
from .values import TENSORS, cast, constant, dtype_of, emit, lift, reshape

_NUMBERS = (Scalar, int, float, complex, np.generic)
_HALVES = ("float16", "bfloat16")


def tensor_operator(name: str, left: Any, right: Any) -> object:
    """Apply an operator, named as in `add` or `lt`, to operands of which one is a tensor."""
    if left is None or right is None:
        return name == "ne" if name in ("eq", "ne") else NotImplemented
    if _is_number(right) and name != "matmul":
        return _with_number(name, lift(left), right, reflected=False)
    if _is_number(left) and name != "matmul":
        return _with_number(name, lift(right), left, reflected=True)
    if not all(isinstance(item, (*TENSORS, Array, np.ndarray)) for item in (left, right)):
        return NotImplemented
    left, right = _tensor(left), _tensor(right)
    if name == "matmul":
        return build("matmul", functools.partial(emit, "matmul"), [left, right, False, False])
    if name == "floordiv" and is_exact(dtype_of(left)) == is_exact(dtype_of(right)):
        if 0 in (left.ndim, right.ndim):  # Here alone, a 0-d operand widens the other.
            widest = dtype_of(max(left, right, key=lambda value: value.element_size()))
            left, right = cast(left, widest), cast(right, widest)
    return apply(name, left, right)


def _is_number(item: object) -> bool:
    return isinstance(item, _NUMBERS) or (isinstance(item, Array) and item.is_number)


def _tensor(item: Any) -> Value:
    if isinstance(item, np.ndarray):
        return constant(item)
    return item.value if isinstance(item, Array) else lift(item)


def _python_kind(number: object) -> type | None:
    """The Python type by which a number promotes a tensor. None if it takes the tensor's dtype."""
    if isinstance(number, Scalar):
        return number.kind
    if isinstance(number, Array):
        return float if number.dtype == np.float64 else None
    if isinstance(number, np.integer):
        return None
    return next((kind for kind in (bool, int, float, complex) if isinstance(number, kind)), None)


def promoted(name: str, dtype: str, number: object) -> str:
    """The dtype in which a tensor meets a number."""
    kind = _python_kind(number)
    if name in BITWISE:
        return dtype
    if kind is complex and not is_complex(dtype):
        return "complex128" if dtype == "float64" else "complex64"
    if is_exact(dtype) and (kind is float or name == "truediv"):
        return "float32"
    return "int64" if dtype == "bool" and kind is int else dtype


def _with_number(name: str, tensor: Value, number: Any, *, reflected: bool) -> Value:
    dtype = promoted(name, dtype_of(tensor), number)
    tensor = cast(tensor, dtype)
    if type(number) in (int, float):
        if name == "pow" and not reflected:
            return emit("pow", tensor, number)
        if terms := _linear(name, number, reflected, dtype):
            return emit("scale", tensor, *terms, True)
        if name in ("add", "sub", "mul"):
            number = float(number)  # Eager mode passes it on as a double.
    other = cast(number.value, dtype) if isinstance(number, Array) else as_dtype(number, dtype)
    if name == "floordiv" and tensor.ndim <= 1:  # A `[1]` may be a `[]` on some paths.
        other = reshape(other, [1])  # Eager's result has shape [1] too.
    pair = (other, tensor) if reflected else (tensor, other)
    if dtype in _HALVES and name in ("add", "sub", "mul", "truediv"):
        # A CPU has these for a number, and lacks them for two tensors. The rounding is the same.
        return cast(apply(name, *(cast(one, "float32") for one in pair)), dtype)
    return apply(name, *pair)


def _linear(name: str, number: float, reflected: bool, dtype: str) -> tuple[float, float] | None:
    """The factor and bias of one `scale` op, unless its float32 attributes would lose digits."""
    if (
        name == "truediv"
        and not reflected
        and abs(number) < 1e38
        and abs(math.frexp(number)[0]) == 0.5
    ):
        terms = (1 / number, 0.0)  # Only a power of two has an exact inverse.
    elif name == "sub":
        terms = (-1.0, number) if reflected else (1.0, -number)
    elif name in ("add", "mul"):
        terms = (1.0, number) if name == "add" else (number, 0.0)
    else:
        return None
    if not all(math.isfinite(term) and abs(term) < 1e38 for term in terms):
        return None
    if dtype in ("float32", *_HALVES) or all(float(np.float32(t)) == t for t in terms):
        return float(terms[0]), float(terms[1])
    return None
