"""The three kinds of `grad_clip`, with the kernels that eager mode runs for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import paddle
from paddle.nn import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue

from ....errors import ConversionError
from ...python import attributes
from ...state.graph_value import Value
from ...tensors.values import cast, constant, dtype_of, emit
from .gradients import Gradient


def clipper(clip: object, gradients: Sequence[Gradient]) -> Callable[[Gradient], Value]:
    """The function that gives the clipped value of each of a group's `gradients`."""
    option = functools.partial(attributes.load, clip)
    if type(clip) is ClipGradByValue:
        return lambda gradient: paddle.clip(gradient.buffer, option("min"), option("max"))
    if type(clip) is ClipGradByNorm:
        return lambda gradient: emit("clip_by_norm", gradient.buffer, option("clip_norm"))
    if type(clip) is not ClipGradByGlobalNorm:
        raise ConversionError(
            f"`{type(clip).__name__}` cannot clip gradients inside a graph",
            "Change each `.grad` before the step, or take the step outside the converted function.",
        )
    norm = _global_norm([gradient.buffer for gradient in gradients])
    limit = constant([option("clip_norm")], dtype_of(norm))
    factor = limit / paddle.maximum(norm, limit)
    if option("auto_skip_clip"):  # It differs only if the norm is NaN.
        factor = paddle.where(norm > limit, factor, paddle.ones_like(factor))

    def scale(gradient: Gradient) -> Value:
        scaled = emit("multiply", gradient.buffer, cast(factor, dtype_of(gradient.buffer)))
        if not gradient.buffer.ndim:
            return scaled.reshape([])
        gradient.write(scaled)  # Eager scales `.grad` itself.
        return scaled

    return scale


def _global_norm(gradients: Sequence[Value]) -> Value:
    """The squares are summed for each dtype first."""
    dtypes = sorted(set(map(dtype_of, gradients)))
    sums = [
        paddle.stack([emit("squared_l2_norm", g) for g in gradients if dtype_of(g) == dtype]).sum()
        for dtype in dtypes
    ]
    return emit("sqrt", paddle.stack([cast(one, dtypes[-1]) for one in sums]).sum())
