"""Paddle's functions that take a size only as a Python int, given one that is staged."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import paddle
import paddle.nn.functional as F

from ...bridge.ops import dtype_named, run
from ...errors import ConversionError
from .functions import scalars_as_tensors
from .indexing import set_item
from .scalars import Scalar, as_dtype, check
from .shape_inference import build
from .shapes import dimension, shape_of
from .values import cast, dtype_of, reshape

REPLACEMENTS: dict[Any, Callable[..., Any]] = {}


def _has_scalar(item: Any) -> bool:
    return any(isinstance(n, Scalar) for n in (item if isinstance(item, list | tuple) else [item]))


def given_scalars(function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Stand in for `function` where an argument holds a Scalar. NotImplemented declines."""

    def register(replacement: Callable[..., Any]) -> Callable[..., Any]:
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            if any(map(_has_scalar, (*args, *kwargs.values()))):
                if (result := replacement(*args, **kwargs)) is not NotImplemented:
                    return result
            return function(
                *scalars_as_tensors(args),
                **{key: scalars_as_tensors(arg) for key, arg in kwargs.items()},
            )

        REPLACEMENTS[function] = dispatch
        return replacement

    return register


@given_scalars(F.pad)
def _pad(
    x: Any,
    pad: Any,
    mode: str = "constant",
    value: Any = 0.0,
    data_format: Any = None,
    pad_from_left_axis: bool = True,
    name: Any = None,
) -> Any:
    is_spatial = mode != "constant" or len(pad) == 2 * (x.ndim - 2)
    if is_spatial or not _has_scalar(pad):
        return NotImplemented
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    if not (len(pairs) == x.ndim and pad_from_left_axis):
        pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    shape, inside = [], []
    for size, (before, after) in zip(shape_of(x), pairs, strict=True):
        check((before < 0) | (after < 0), ValueError("a padding must not be negative"))
        is_kept = not _has_scalar([before, after]) and before == after == 0
        shape.append(size if is_kept else before + size + after)
        inside.append(slice(None) if is_kept else slice(before, before + size))
    padded = paddle.full(scalars_as_tensors(shape), scalars_as_tensors(value), x.dtype)
    set_item(padded, tuple(inside), x)
    return padded


def _triangle(keeps: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def triangle(x: Any, diagonal: Any = 0, name: Any = None) -> Any:
        rows, columns = (paddle.arange(scalars_as_tensors(dimension(x, axis))) for axis in (-2, -1))
        zero = paddle.zeros([], x.dtype)
        return x.masked_fill(~keeps(columns - rows.unsqueeze(1), diagonal), zero)

    return triangle


given_scalars(paddle.triu)(_triangle(lambda offsets, diagonal: offsets >= diagonal))
given_scalars(paddle.tril)(_triangle(lambda offsets, diagonal: offsets <= diagonal))


def _whole_pool(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """A window can be staged only if it is the whole input, as in `max_pool1d(x, x.shape[2])`."""

    def pool(x: Any, kernel_size: Any, stride: Any = None, *more: Any, **options: Any) -> Any:
        if more or options or not _has_scalar(kernel_size):
            return NotImplemented
        axes = list(range(2, x.ndim))
        window = kernel_size if isinstance(kernel_size, list | tuple) else [kernel_size] * len(axes)
        error = ConversionError(
            "a pooling window whose size is not known until the graph runs must cover its input",
            "Give it as a Python int, or use adaptive pooling.",
        )
        for axis, size in zip(axes, window, strict=True):
            check(dimension(x, axis) != size, error)
        return reduce(x, axes, keepdim=True)

    return pool


for _rank in (1, 2, 3):
    given_scalars(getattr(F, f"max_pool{_rank}d"))(_whole_pool(paddle.max))
    given_scalars(getattr(F, f"avg_pool{_rank}d"))(_whole_pool(paddle.mean))


@given_scalars(F.layer_norm)
def _layer_norm(x: Any, normalized_shape: Any, *more: Any, **options: Any) -> Any:
    sizes = normalized_shape if isinstance(normalized_shape, list | tuple) else [normalized_shape]
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        check(dimension(x, axis) != size, ValueError("`normalized_shape` does not match the input"))
    return F.layer_norm(x, list(x.shape[x.ndim - len(sizes) :]), *more, **options)


@given_scalars(F.affine_grid)
def _affine_grid(theta: Any, out_shape: Any, align_corners: bool = True, name: Any = None) -> Any:
    return build(
        "affine_grid",
        functools.partial(run, "affine_grid"),
        [theta, scalars_as_tensors(list(out_shape)), align_corners],
    )


@given_scalars(paddle.repeat_interleave)
def _repeat_interleave(x: Any, repeats: Any, axis: Any = None, name: Any = None) -> Any:
    x, axis = (reshape(x, [-1]), 0) if axis is None else (x, axis % x.ndim)
    times = [1] * (axis + 1) + [scalars_as_tensors(repeats)] + [1] * (x.ndim - axis - 1)
    return paddle.tile(x.unsqueeze(axis + 1), times).flatten(axis, axis + 1)


@given_scalars(paddle.Tensor.repeat)
def _repeat(x: Any, *repeats: Any) -> Any:
    times = repeats[0] if isinstance(repeats[0], list | tuple) else repeats
    return paddle.tile(x, scalars_as_tensors(list(times)))


@given_scalars(paddle.scale)
def _scale(x: Any, scale: Any = 1.0, bias: Any = 0.0, bias_after_scale: bool = True) -> Any:
    return cast(x * scale + bias if bias_after_scale else (x + bias) * scale, dtype_of(x))


@given_scalars(paddle.linspace)
def _linspace(start: Any, stop: Any, num: Any, dtype: Any = None, name: Any = None) -> Any:
    dtype = dtype_named(dtype or paddle.get_default_dtype())
    ends = [as_dtype(n, dtype) if isinstance(n, Scalar) else n for n in (start, stop)]
    return paddle.linspace(*ends, scalars_as_tensors(num), dtype)
