"""Paddle's functions whose static branch does not do what their eager one does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from . import inplace
from .creation import dtype_named, to_tensor
from .scalars import Scalar, kind_of
from .values import TENSORS, cast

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


@replaces(paddle.arange)
def _arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, **more: Any) -> Any:
    bounds = [0, start, step] if end is None else [start, end, step]
    if dtype is None and any(isinstance(bound, TENSORS) for bound in bounds):
        dtype = paddle.get_default_dtype() if float in map(kind_of, bounds) else "int64"
    return paddle.arange(*plain(bounds), dtype=dtype, **more)


@replaces(paddle.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, *args: Any, **options: Any) -> Any:
    if isinstance(fill_value, Scalar):
        dtype = dtype or ("bool" if fill_value.kind is bool else paddle.get_default_dtype())
        fill_value = cast(fill_value.tensor, dtype_named(dtype))
    return paddle.full(plain(shape), fill_value, dtype, *args, **options)
