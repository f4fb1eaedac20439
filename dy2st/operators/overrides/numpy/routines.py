"""NumPy's functions that join, reshape and search arrays, as label assignment uses them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import paddle

from ....ir.dtypes import is_exact
from ...python import comprehensions
from ...python.calls import callee
from ...state.registry import Function, Overrides
from ...tensors import Array, Scalar
from ...tensors.ndarray import as_operands, refuse
from ...tensors.shapes import broadcast
from ...tensors.values import cast, dtype_of, emit
from .arguments import as_value, as_values, call_either

OVERRIDES = Overrides()


def _routine(function: Function) -> Callable[[Function], Function]:
    def register(staged: Function) -> Function:
        OVERRIDES.call(function)(
            lambda *args, **kwargs: call_either(function, staged, args, kwargs)
        )
        return staged

    return register


def _as_array(item: object) -> Array:
    return item if isinstance(item, Array) else Array(as_value(item))


@_routine(np.stack)
def _stack(arrays: object, axis: int = 0) -> Array:
    return Array(callee(paddle.stack)(as_values(arrays), axis))


@_routine(np.concatenate)
def _concatenate(arrays: object, /, axis: int | None = 0) -> Array:
    if axis is None:
        arrays = comprehensions.each(arrays, lambda one: _as_array(one).ravel())
    return Array(callee(paddle.concat)(as_values(arrays), axis or 0))


_routine(np.hstack)(lambda tup: Array(callee(paddle.hstack)(as_values(tup))))
_routine(np.vstack)(lambda tup: Array(callee(paddle.vstack)(as_values(tup))))
_routine(np.squeeze)(lambda a, axis=None: _as_array(a).squeeze(axis))
_routine(np.transpose)(lambda a, axes=(): _as_array(a).transpose(axes or ()))
_routine(np.nonzero)(lambda a: _as_array(a).nonzero())
_routine(np.flatnonzero)(lambda a: _as_array(a).ravel().nonzero()[0])


@_routine(np.expand_dims)
def _expand_dims(a: object, axis: int) -> Array:
    if not isinstance(axis, int):
        refuse("`np.expand_dims` at several axes")
    return Array(paddle.unsqueeze(as_value(a), axis))


@_routine(np.broadcast_arrays)
def _broadcast_arrays(*args: object) -> tuple[Array, ...]:
    return tuple(Array(one, is_snapshot=True) for one in broadcast([*map(as_value, args)]))


@_routine(np.where)
def _where(condition: object, /, *choices: object) -> object:
    if not choices:
        return _as_array(condition).nonzero()
    x, y = (one if isinstance(one, int | float | Scalar) else _as_array(one) for one in choices)
    return Array(emit("where", *broadcast([cast(as_value(condition), "bool"), *as_operands(x, y)])))


@_routine(np.unique)
def _unique(ar: object) -> Array:
    if not is_exact(dtype_of(value := as_value(ar))):
        refuse("`np.unique` of floats")  # The kernel has no order for NaN.
    return Array(cast(paddle.unique(cast(value, "int64").flatten()), dtype_of(value)))
