"""NumPy's constructors, given run-time sizes, run-time numbers or tensors.

An array that is made of Python values is a real one, unless an earlier attempt at the trace found
that its file goes on to put staged values in such arrays.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
import paddle
from numpy.typing import DTypeLike

from ... import tensors
from ...python import containers, iteration
from ...staging import new_arrays
from ...state.graph_value import Value
from ...state.registry import Function, Overrides
from ...tensors import Array, Integer, Real
from ...tensors.ndarray import fits_a_tensor, refuse
from ...tensors.scalars import as_dtype, check, kind_of, scalars_as_tensors
from ...tensors.values import cast, constant, copy, dtype_of, emit, retype
from .arguments import as_value, call_either, dtype_name

OVERRIDES = Overrides()


def _constructs(function: Function) -> Callable[[Function], Function]:
    def register(staged: Function) -> Function:
        def call(*args: object, **kwargs: object) -> object:
            made = call_either(function, staged, args, kwargs)
            if type(made) is np.ndarray and fits_a_tensor(made.dtype) and made.flags.owndata:
                is_new = all(made is not one for one in (*args, *kwargs.values()))
                if is_new and made.flags.c_contiguous:
                    return Array(copy(constant(made))) if new_arrays.are_staged_here() else made
            return made

        OVERRIDES.call(function)(call)
        return staged

    return register


def _sizes(shape: object) -> list[Integer]:
    is_sequence = isinstance(shape, list | tuple) or getattr(shape, "ndim", 0) > 0
    sizes = [*map(containers.as_index, iteration.iterate(shape) if is_sequence else [shape])]
    for size in sizes:
        if not (isinstance(size, tensors.Scalar) and size.nonnegative):
            check(size < 0, ValueError("negative dimensions are not allowed"))
    return [size if isinstance(size, tensors.Scalar) else operator.index(size) for size in sizes]


@_constructs(np.full)
def _full(shape: object, fill_value: object, dtype: DTypeLike | None = None) -> Array:
    sizes, value = _sizes(shape), as_value(fill_value, dtype)
    if not sizes:
        return Array(copy(value))
    zeros = paddle.zeros(scalars_as_tensors(sizes), dtype_of(value))
    filled = retype(zeros, [size if isinstance(size, int) else None for size in sizes])
    filled[...] = value
    return Array(filled)


@_constructs(np.full_like)
def _full_like(a: object, fill_value: object, dtype: DTypeLike | None = None) -> object:
    like = as_value(a)
    return _full(tensors.shape_of(like), fill_value, dtype_of(like) if dtype is None else dtype)


def _filled(number: int, shape: object, dtype: DTypeLike | None = None) -> object:
    return _full(shape, number, np.dtype(dtype))


def _filled_like(number: int, a: object, dtype: DTypeLike | None = None) -> object:
    return _full_like(a, number, dtype)


for _name, _fill in (("zeros", 0), ("ones", 1), ("empty", 0)):
    _constructs(getattr(np, _name))(functools.partial(_filled, _fill))
    _constructs(getattr(np, f"{_name}_like"))(functools.partial(_filled_like, _fill))


@_constructs(np.array)
def _array(object: object, dtype: DTypeLike | None = None) -> Array:
    return Array(copy(as_value(object, dtype)))


@_constructs(np.asarray)
def _asarray(a: object, dtype: DTypeLike | None = None) -> Array:
    if isinstance(a, Array) and not a.is_number and (dtype is None or a.dtype == dtype):
        return a
    return Array(copy(as_value(a, dtype)))


def _positions(count: Real) -> Value:
    positions: Value = paddle.arange(scalars_as_tensors(count), dtype="int64")
    return positions


def _number(item: Real) -> Real:
    """A tensor or an array may stand in for a number."""
    return tensors.scalar(tensors.held_value(item)) if tensors.is_staged(item) else item


@_constructs(np.arange)
def _arange(
    start: Real, stop: Real | None = None, step: Real = 1, dtype: DTypeLike | None = None
) -> Array:
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    if float not in map(kind_of, (start, stop, step)):
        count, kind = -((start - stop) // step), "int64"
    elif dtype is None or dtype_name(dtype) == "float64":
        count, kind = math.ceil(tensors.scalar((stop - start) / step)), "float64"
        step = (start + step) - start  # NumPy goes on as its first two items do.
    else:
        refuse(f"`np.arange` from floats to {dtype_name(dtype)}")
    items = cast(_positions(count * (count > 0)), kind) * as_dtype(step, kind)
    return Array(as_value(items + as_dtype(start, kind), dtype))


@_constructs(np.linspace)
def _linspace(
    start: Real,
    stop: Real,
    num: object = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    start, stop = (
        end.item() if isinstance(end, Array) and end.is_number and end.dtype == "float64" else end
        for end in (start, stop)
    )
    if any(
        isinstance(end, Array | np.generic) or tensors.is_tensor(end) or not kind_of(end)
        for end in (start, stop)
    ):
        refuse("`np.linspace` between anything but Python numbers")
    [count] = _sizes(num)
    steps, positions = count - endpoint, _positions(count)
    step = (stop - start) / (steps + (steps == 0))
    items = cast(positions, "float64") * as_dtype(step, "float64") + as_dtype(start, "float64")
    if endpoint:
        is_last = (positions == as_dtype(steps, "int64")) & (positions > 0)
        items = paddle.where(is_last, as_dtype(stop, "float64"), items)
    is_whole = dtype is not None and np.dtype(dtype).kind in "iu"
    return Array(as_value(emit("floor", items) if is_whole else items, dtype))


@_constructs(np.eye)
def _eye(N: object, M: object = None, k: Integer = 0, dtype: DTypeLike | None = None) -> Array:
    rows, columns = map(_positions, _sizes([N, N if M is None else M]))
    offsets = columns.unsqueeze(0) - rows.unsqueeze(1)
    return Array(as_value(offsets == as_dtype(_number(k), "int64"), np.dtype(dtype)))


@_constructs(np.identity)
def _identity(n: object, dtype: DTypeLike | None = None) -> object:
    return _eye(n, dtype=dtype)
