"""Paddle's functions whose static branch does not do what their eager one does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from ...bridge.kernels import run
from . import inplace
from .creation import dtype_named, to_tensor
from .indexing import get_item
from .scalars import Scalar, check, scalar
from .shapes import broadcast, dimension, shape_of
from .values import TENSORS, cast, dtype_of

# These get their arguments with Scalars still marked as such.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {paddle.assign: inplace.assign}


def replaces(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(replacement: Callable[..., Any]) -> Callable[..., Any]:
        REPLACEMENTS.update(dict.fromkeys(functions, replacement))
        return replacement

    return register


def plain(item: Any) -> Any:
    """Scalars as the tensors that Paddle's static wrappers take in place of numbers."""
    if isinstance(item, Scalar):
        return item.tensor
    return type(item)(map(plain, item)) if type(item) in (list, tuple) else item


@replaces(paddle.to_tensor)
def _to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Any:
    return to_tensor(data, dtype, stop_gradient)


@replaces(paddle.is_tensor)
def _is_tensor(x: Any) -> bool:
    return isinstance(x, TENSORS) and not isinstance(x, Scalar)


@replaces(paddle.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, *args: Any, **options: Any) -> Any:
    if isinstance(fill_value, Scalar):
        dtype = dtype or ("bool" if fill_value.kind is bool else paddle.get_default_dtype())
        fill_value = cast(fill_value.tensor, dtype_named(dtype))
    return paddle.full(plain(shape), fill_value, dtype, *args, **options)


@replaces(paddle.where)
def _where(condition: Any, x: Any = None, y: Any = None, name: Any = None, **aliases: Any) -> Any:
    choices = [aliases.get("input", x), aliases.get("other", y)]
    if any(choice is None for choice in choices):
        return paddle.where(condition, *choices)
    if dtype_of(condition) != "bool":
        raise ValueError(f"The `condition` must be a bool Tensor, not {condition.dtype}")
    choices = [to_tensor(c) if isinstance(c, Scalar) or np.isscalar(c) else c for c in choices]
    return run("where", *broadcast([condition, *choices]))


@replaces(paddle.view)
def _view(x: Any, *shape: Any, **named: Any) -> Any:
    named.pop("name", None)
    target = next(iter(named.values())) if named else shape[0] if len(shape) == 1 else shape
    if isinstance(target, int | Scalar):
        target = [target]
    if isinstance(target, list | tuple):
        return run("reshape", x, plain(list(target)))
    dtype = dtype_named(target)
    return x if dtype == dtype_of(x) else run("view_dtype", x, getattr(paddle, dtype))


@replaces(paddle.view_as)
def _view_as(x: Any, other: Any, name: Any = None) -> Any:
    return _view(x, shape_of(other))


@replaces(paddle.unfold)
def _unfold(x: Any, axis: int = 0, size: int = 1, step: int = 1, **named: Any) -> Any:
    return run("tensor_unfold", x, named.get("dimension", axis), size, step)


@replaces(paddle.as_strided)
def _as_strided(x: Any, shape: Any, stride: Any, offset: int = 0, name: Any = None) -> Any:
    return run("as_strided", x, shape, stride, offset)


@replaces(paddle.narrow)
def _narrow(input: Any, dim: int, start: Any, length: Any) -> Any:
    size, start = dimension(input, dim), scalar(start) if isinstance(start, TENSORS) else start
    start = start + (start < 0) * size
    outside = (start < 0) | (length < 0) | (start + length > size)
    check(outside, AssertionError(f"the range to keep does not lie within dimension {dim}"))
    return get_item(input, (*[slice(None)] * (dim % input.ndim), slice(start, start + length)))
