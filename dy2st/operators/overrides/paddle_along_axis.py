"""`take_along_axis` and `put_along_axis`, on tensors that have unknown dimensions.

Paddle's wrappers compare sizes to decide what to broadcast and what to reject, and would take an
unknown one for -1. Here the graph compares them. `scatter_add`, `scatter_reduce`, `quantile` and
others call these wrappers, so they are patched as well as overridden.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import paddle

from ...bridge.patches import Patch, routed
from ..state.graph_value import Value
from ..state.registry import Overrides
from ..tensors.creation import to_tensor
from ..tensors.scalars import Integer, Scalar, as_dtype, check, is_tensor, scalars_as_tensors
from ..tensors.shapes import shape_of
from ..tensors.values import cast, dims, dtype_of, emit, lift, retype

OVERRIDES = Overrides()

_TAKE, _PUT = paddle.take_along_axis, paddle.put_along_axis


@OVERRIDES.paddle_function(_TAKE)
def _take(*args: Any, **kwargs: Any) -> object:
    names = {"input": "arr", "dim": "axis"}
    return _take_along_axis(*args, **{names.get(key, key): one for key, one in kwargs.items()})


def _take_along_axis(
    arr: Value, indices: Value, axis: int, broadcast: bool = True, *, out: None = None
) -> object:
    arr, indices = lift(arr), lift(indices)
    if not _needs_staging(axis, arr, indices):
        return _TAKE(arr, indices, axis, broadcast, out=out)
    axis %= arr.ndim
    sizes, wanted = shape_of(arr), shape_of(indices)
    if broadcast:
        for n in _other_axes(arr, axis):
            sizes[n] = wanted[n] = _broadcast_size(sizes[n], wanted[n])
        arr, indices = _expanded(arr, sizes), _expanded(indices, wanted)
    else:
        _check_fit(wanted, sizes, _other_axes(arr, axis), "arr")
    return emit("take_along_axis", arr, indices, axis)


@OVERRIDES.paddle_function(_PUT)
def _put_along_axis(
    arr: Value,
    indices: Value,
    values: object,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> object:
    arr, indices = lift(arr), lift(indices)
    if isinstance(values, Scalar):
        values = as_dtype(values, dtype_of(arr))
        values = values if broadcast else _expanded(values, shape_of(indices))
    updates = lift(values) if is_tensor(values) else None
    compared = [] if broadcast or updates is None else [updates]
    if not _needs_staging(axis, arr, indices, *compared):
        return _PUT(arr, indices, values, axis, reduce, include_self, broadcast)
    if dtype_of(indices) not in ("int32", "int64"):
        raise TypeError(f"`indices` must be int32 or int64, not {dtype_of(indices)}")
    axis %= arr.ndim
    sizes, wanted = shape_of(arr), shape_of(indices)
    _check_fit(wanted, sizes, _other_axes(arr, axis), "arr")
    if broadcast:
        # Eager broadcasts `indices` only if it is no longer than `arr` along the axis.
        is_short = wanted[axis] <= sizes[axis]
        for n in _other_axes(arr, axis):
            wanted[n] += is_short * (sizes[n] - wanted[n])
        indices = _expanded(indices, wanted)
        updates = _expanded(to_tensor(values) if updates is None else updates, wanted)
    elif updates is None:
        updates = _expanded(cast(to_tensor(values), dtype_of(arr)), wanted)
    else:
        _check_fit(wanted, shape_of(updates), range(arr.ndim), "values")
    return emit("put_along_axis", arr, indices, updates, axis, reduce, include_self)


def _patches() -> list[Patch]:
    return [
        routed(paddle, "take_along_axis", _take),
        routed(paddle, "put_along_axis", _put_along_axis),
        routed(paddle.tensor.manipulation, "put_along_axis", _put_along_axis),
    ]


OVERRIDES.patches(_patches)


def _needs_staging(axis: int, *tensors: Value) -> bool:
    """False if Paddle's wrapper will do: all sizes are known, or it rejects the call by rank."""
    rank = tensors[0].ndim
    is_valid = -rank <= axis < rank and all(tensor.ndim == rank for tensor in tensors)
    return is_valid and any(None in dims(tensor) for tensor in tensors)


def _other_axes(tensor: Value, axis: int) -> list[int]:
    return [n for n in range(tensor.ndim) if n != axis]


def _check_fit(
    indices: Sequence[Integer], sizes: Sequence[Integer], axes: Sequence[int], name: str
) -> None:
    """Raise if `indices` is the larger on one of `axes`, where the kernel would overrun memory."""
    is_larger = functools.reduce(operator.or_, (indices[n] > sizes[n] for n in axes), False)
    check(is_larger, RuntimeError(f"Size does not match: `indices` is larger than `{name}`"))


def _broadcast_size(first: Integer, second: Integer) -> Integer:
    """The size that two broadcast to. If there is none, expanding to this one fails."""
    if isinstance(first, int):
        return second if first == 1 else first
    if isinstance(second, int):
        return first if second == 1 else second
    return first + (first == 1) * (second - 1)


def _expanded(tensor: Value, shape: Sequence[Integer]) -> Value:
    known = [size if isinstance(size, int) else None for size in shape]
    return retype(paddle.broadcast_to(tensor, scalars_as_tensors(list(shape))), known)
