"""Recognise the ops that spell out a constant."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .core import Op

Array: TypeAlias = NDArray[np.generic]

LARGEST_CONSTANT = 1 << 14  # elements; a larger one is cheaper to make than to keep
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def frozen(value: object) -> Array:
    """A read-only copy of an array or a number, to be the `value` of a `constant`."""
    array = np.array(value)
    array.flags.writeable = False
    return array


def literal(op: Op) -> Array | None:
    """The array that an op spells out, or None."""
    if op.name == "constant":
        return op.attrs["value"] if op.results[0].tensor.dtype != "bfloat16" else None
    if op.name not in ("pd_op.full", "pd_op.full_int_array"):
        return None
    kind, value = op.results[0].tensor, op.attrs["value"]
    if op.name == "pd_op.full_int_array":
        return np.array(value, kind.dtype)
    if kind.size is None or kind.size > LARGEST_CONSTANT or not isinstance(value, int | float):
        return None
    shape = [n or 0 for n in kind.shape]
    # Out of range, NumPy and C++ convert a number differently.
    if kind.dtype in ("bool", "float64") or (
        kind.dtype == "float32" and not _FLOAT32_MAX < abs(value) < math.inf
    ):
        return np.full(shape, value, kind.dtype)
    if kind.dtype in ("int32", "int64") and abs(value) < 2**31:
        return np.full(shape, int(value), kind.dtype)
    return None


def integers(op: Op | None) -> list[int] | None:
    """The axes or sizes that an op spells out, or None."""
    array = None if op is None else literal(op)
    return None if array is None else [int(n) for n in array.ravel().tolist()]
