"""Fourier transforms to a given length, where that or the signal's own is known only at run time.

Paddle's functions compare the two in Python, to pad or crop, and its kernels take a fixed length.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import paddle

from ..state.graph_value import Value
from ..state.registry import Overrides
from ..tensors.indexing import get_item
from ..tensors.scalars import Integer, Scalar, check, scalars_as_tensors
from ..tensors.shapes import dimension, shape_of
from ..tensors.values import dims, retype

OVERRIDES = Overrides()

# Each transform to real numbers, and the complex one that does the same to a whole spectrum.
_OF_HALF_SPECTRA = {"irfft": paddle.fft.ifftn, "hfft": paddle.fft.fftn}
_ALIASES = {"input": "x", "dim": "axes", "axis": "axes", "n": "s"}


def _transform(family: str, suffix: str, *args: object, **kwargs: object) -> object:
    function = getattr(paddle.fft, family + suffix)
    named = dict(zip(("x", "s", "axes", "norm", "name"), args, strict=False))
    named |= {_ALIASES.get(key, key): value for key, value in kwargs.items()}
    x, sizes, axes = named.get("x"), named.get("s"), named.get("axes")
    if not suffix and sizes is not None:
        sizes, axes = [sizes], None if axes is None else [axes]
    if not isinstance(x, Value) or not isinstance(sizes, Sequence) or named.get("out") is not None:
        return function(*args, **kwargs)
    axes = range(-2 if suffix == "2" else -len(sizes), 0) if axes is None else axes
    if not isinstance(axes, Sequence) or not _needs_staging(x, sizes, axes):
        return function(*args, **kwargs)
    return _staged(
        family, x, sizes, [axis % x.ndim for axis in axes], named.get("norm", "backward")
    )


def _needs_staging(x: Value, sizes: Sequence[object], axes: Sequence[int]) -> bool:
    """Arguments that do not fit are left for Paddle to reject."""
    fit = len(sizes) == len(axes) and all(-x.ndim <= axis < x.ndim for axis in axes)
    return (
        fit
        and all(type(n) is int or (isinstance(n, Scalar) and n.kind is int) for n in sizes)
        and any(
            isinstance(n, Scalar) or dims(x)[axis] is None
            for n, axis in zip(sizes, axes, strict=True)
        )
    )


def _staged(
    family: str, x: Value, sizes: Sequence[Integer], axes: list[int], norm: object
) -> object:
    *others, last = axes
    length, whole = sizes[-1], _OF_HALF_SPECTRA.get(family)
    for axis, size in zip(axes, sizes, strict=True):
        check(size <= 0, ValueError("the length of a Fourier transform must be positive"))
        x = _resized(x, axis, size // 2 + 1 if whole and axis == last else size)
    transform: Callable[..., Value] = getattr(paddle.fft, f"{family}n")
    if whole is None:
        return transform(x, None, axes, norm)
    x = whole(x, None, others, norm) if others else x
    if not isinstance(length, Scalar):
        return transform(x, [length], [last], norm)
    mirrored = _between(x, last, 1, (length + 1) // 2).flip(last).conj()
    return whole(paddle.concat([x, mirrored], last), None, [last], norm).real()


def _resized(x: Value, axis: int, length: Integer) -> Value:
    """Crop an axis, or pad it with zeros."""
    shape, missing = list(shape_of(x)), length - dimension(x, axis)
    shape[axis] = missing * (missing > 0)
    zeros = paddle.zeros(scalars_as_tensors(shape), x.dtype)
    y, known = _between(paddle.concat([x, zeros], axis), axis, 0, length), list(dims(x))
    known[axis] = None if isinstance(length, Scalar) else length
    retype(y, known)
    return y


def _between(x: Value, axis: int, start: Integer, end: Integer) -> Value:
    return get_item(x, (*[slice(None)] * axis, slice(start, end)))


for _family in ("fft", "ifft", "rfft", "ihfft", *_OF_HALF_SPECTRA):
    for _suffix in ("", "2", "n"):
        OVERRIDES.paddle_function(getattr(paddle.fft, _family + _suffix))(
            functools.partial(_transform, _family, _suffix)
        )
