"""Gradient clipping, with the kernels that eager mode runs for it.

A gradient that is None on the path taken holds zeros, which add nothing to a norm.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.nn import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue

from ....errors import ConversionError
from ... import tensors
from ...python import attributes
from ...staging import cond
from ...state.graph_value import Value
from ...state.registry import Overrides
from ...state.staged_effects import raise_if
from ...tensors.values import cast, constant, dtype_of, emit
from .gradients import Gradient, required_gradient

OVERRIDES = Overrides()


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


@OVERRIDES.call(paddle.nn.utils.clip_grad_norm_)
def _clip_grad_norm(
    parameters: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Value:
    """Paddle's own lists the gradients that exist, which a tensor may decide."""
    if norm_type not in (0, 1, 2, math.inf):
        raise ValueError(f"norm_type must be 0, 1, 2 or inf, not {norm_type}")
    listed = [parameters] if tensors.is_tensor(parameters) else parameters
    if not isinstance(listed, Sequence | paddle.nn.ParameterList):
        raise ConversionError("`clip_grad_norm_` would use up this iterator", "Give it a list.")
    gradients = [one for one in map(required_gradient, listed) if one.exists is not False]
    if not gradients:
        return constant(0.0, paddle.get_default_dtype())

    def size(x: Value) -> Value:
        found = x.abs().max() if norm_type == math.inf else paddle.linalg.norm(x, float(norm_type))
        return cast(found, dtype_of(x))

    with paddle.no_grad():
        norm = size(paddle.stack([size(gradient.buffer) for gradient in gradients]))
        if error_if_nonfinite:
            raise_if(~paddle.isfinite(norm), RuntimeError("the gradients' norm is non-finite"))
        factor = paddle.clip(max_norm / (norm + 1e-6), max=1.0)

        def scale(gradient: Gradient) -> None:
            gradient.write(gradient.buffer * factor)

        for gradient in gradients:
            cond.select(gradient.exists, functools.partial(scale, gradient), lambda: None)
    return norm
