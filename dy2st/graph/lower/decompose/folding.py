"""Compute nodes over constants, so that rules can read the axes and shapes that PIR passes in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_LARGEST = 1024  # elements; beyond it, a node is smaller in the file than its result


def _slice(x: Array, starts: Array, ends: Array, axes: Array, steps: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(axes):
        index[axis] = slice(starts[i], ends[i], None if steps is None else steps[i])
    return x[tuple(index)]


def _divide(x: Array, y: Array) -> Array | None:
    if x.dtype.kind not in "iu":
        return x / y
    return (x - np.fmod(x, y)) // y if y.all() else None


_NUMPY: dict[str, Callable[..., Array | None]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x.astype(to),
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Div": _divide,
    "Equal": np.equal,
    "Gather": lambda x, index, axis, error: np.take(x, index, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Range": lambda *bounds: np.arange(*bounds) if _is_short_range(*bounds) else None,
    "Reshape": lambda x, shape, allowzero: x.reshape(shape),
    "Slice": _slice,
    "Squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "Sub": np.subtract,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}


def _is_short_range(start: Array, end: Array, step: Array) -> bool:
    return bool(start.dtype == np.int64 and step and (end - start) // step <= _LARGEST)


def fold(op: str, inputs: Sequence[Array | None], attrs: Mapping[str, object]) -> Array | None:
    """The result of a node, or None if it is better left to the runtime."""
    if op not in _NUMPY or any(x is not None and x.size > _LARGEST for x in inputs):
        return None
    try:
        with np.errstate(all="ignore"):
            result = _NUMPY[op](*inputs, **attrs)
    except (IndexError, ValueError):
        return None  # It must fail only if its branch is taken.
    return None if result is None or np.size(result) > _LARGEST else np.asarray(result)
