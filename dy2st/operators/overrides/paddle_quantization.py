"""The layers that simulate quantisation in training, of both of Paddle's APIs.

Their static branches build ops of Paddle's old IR, and their eager ones fill tensors that have no
memory yet. The layers around them are converted as they are.
"""

from __future__ import annotations

import functools

import paddle
from paddle.nn import Layer

from ...bridge import quantization as names
from ...errors import ConversionError
from ..python.attributes import load, store
from ..state.graph_value import Value
from ..state.registry import Overrides
from ..state.trace import current
from ..tensors import inplace
from ..tensors.values import copy, detach, emit, lift

OVERRIDES = Overrides()

_AWAY_FROM_ZERO = 1  # how the kernels are told to round a tie


@OVERRIDES.call(names.ABS_MAX.forward)
def _by_largest(layer: Layer, input: Value) -> Value:
    bits = load(layer, names.BITS)
    result, scale = emit("fake_quantize_dequantize_abs_max", lift(input), bits, _AWAY_FROM_ZERO)
    _update(layer, names.SCALE, scale, result, if_positive=True)
    return result


@OVERRIDES.call(names.CHANNEL_WISE.forward)
def _by_largest_of_each_channel(layer: Layer, input: Value) -> Value:
    options = load(layer, names.BITS), _AWAY_FROM_ZERO, load(layer, names.AXIS)
    result, scales = emit("fake_channel_wise_quantize_dequantize_abs_max", lift(input), *options)
    _update(layer, names.SCALE, scales, result)
    return result


def _by_moving_average(bits: str, layer: Layer, input: Value) -> Value:
    is_training = load(layer, "training")
    average = [_read(layer, name) if is_training else None for name in names.AVERAGE]
    options = load(layer, names.RATE), load(layer, bits), not is_training, _AWAY_FROM_ZERO
    result, scale, weight, total = emit(
        "fake_quantize_dequantize_moving_average_abs_max",
        *(lift(input), _read(layer, names.SCALE), *average, *options),
    )
    if is_training:
        _update(layer, names.SCALE, scale, result)
        for name, new in zip(names.AVERAGE, (total, weight), strict=True):
            _update(layer, name, new, result, if_positive=True)
    return result


OVERRIDES.call(names.MOVING_AVERAGE.forward)(functools.partial(_by_moving_average, names.BITS))
OVERRIDES.call(names.MOVING_AVERAGE_QUANTER.forward)(
    functools.partial(_by_moving_average, names.QUANTER_BITS)
)


@OVERRIDES.call(names.OUTPUT_SCALE.forward)
def _observe(layer: Layer, input: Value) -> Value:
    result = copy(lift(input))
    if load(layer, "training"):
        total, weight = (_read(layer, name) * load(layer, names.RATE) for name in names.AVERAGE)
        total, weight = total + detach(result).abs().max(), weight + 1
        for name, new in zip(
            (*names.AVERAGE, names.SCALE), (total, weight, total / weight), strict=True
        ):
            _update(layer, name, new, result)
    return result


def _read(layer: Layer, name: str) -> Value:
    return detach(lift(load(layer, name)))


def _update(
    layer: Layer, name: str, new: Value, result: Value, *, if_positive: bool = False
) -> None:
    """Store a statistic. Where eager asks if there is one by its truth, it must be positive."""
    if not isinstance(layer, names.MOVING_AVERAGE_QUANTER) and load(layer, names.REDUCTION):
        raise ConversionError(
            "a quantiser with `reduce_type` shares its scale between processes, outside any graph",
            "Leave `reduce_type` out, and reduce the scales between steps.",
        )
    if (statistic := lift(load(layer, name))) is None:
        return
    old, new = detach(statistic), detach(new)
    with paddle.no_grad():
        inplace.store(statistic, paddle.where(old > 0, new, old) if if_positive else new)
    if paddle.is_grad_enabled() and not result.stop_gradient and not current().in_staged_block:
        store(statistic, "stop_gradient", False)  # As in eager, where it gets no gradient either.
