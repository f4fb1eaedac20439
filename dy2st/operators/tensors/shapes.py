"""Shapes as converted code sees them: an `int` where known, a Scalar where not, never -1."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import paddle

from ...bridge.kernels import run
from .scalars import Scalar
from .values import TENSORS, count, dims, lift


def _tensor(item: Any) -> Any:
    return lift(item) if isinstance(item, TENSORS) else item.value


def dimension(value: Any, axis: int) -> Any:
    if (size := value.shape[axis]) >= 0:
        return size
    axis %= value.ndim
    size = run("slice", run("shape64", value), [0], [axis], [axis + 1], [1], [0])
    return Scalar(size, nonnegative=True)


def shape_of(item: Any) -> list[Any]:
    """The shape of a tensor or an Array, in eager's kind of list."""
    value, shape = _tensor(item), paddle.Size([])
    shape.extend(dimension(value, axis) for axis in range(value.ndim))
    return shape  # type: ignore[no-any-return]


def length_of(item: Any) -> Any:
    """`len` of a staged value."""
    if isinstance(item, Scalar):
        raise TypeError(f"object of type '{item.kind.__name__}' has no len()")
    value = _tensor(item)
    if value.ndim == 0:
        if isinstance(item, TENSORS):
            raise AssertionError("len() of a 0-D tensor is wrong")
        raise TypeError("len() of unsized object")
    return dimension(value, 0)


def size_of(value: Any) -> Any:
    size = count(value)
    return Scalar(run("numel", value), nonnegative=True) if size is None else size


def product(sizes: Sequence[Any]) -> Any:
    return functools.reduce(operator.mul, sizes) if sizes else 1


def reshaped(value: Any, shape: Sequence[Any]) -> Any:
    """`reshape` to a list of ints and Scalars."""
    if not any(isinstance(n, Scalar) for n in shape) and dims(value) == tuple(shape):
        return value
    return run("reshape", value, [n.tensor if isinstance(n, Scalar) else n for n in shape])
