"""Simulated quantisation, as the `QuantizeLinear` and `DequantizeLinear` that runtimes fuse.

Paddle's *scale* is the largest magnitude, which becomes `levels`. ONNX's is the *step* between two
levels. A weight that the model stores is quantised here, with Paddle's rounding, and kept in
8 bits. It is unsigned, around 128, since on x86 without VNNI the runtime's products with signed
weights saturate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...graph.lower.decompose import Unsupported, Value
from ...graph.lower.decompose.arrays import along, flatten, reduce, scalar
from ...ir.constants import Array
from ..builder import Builder
from ..registry import lowers

_INT8_LEVELS, _MIDDLE = 127, 128
_TINY = float(np.finfo("float32").tiny)  # A step must not be 0.


class _Grid(NamedTuple):
    """The numbers that an op rounds to."""

    graph: Builder
    scale: Value  # a scalar, or a vector along `axis`
    axis: int | None
    levels: float
    is_symmetric: bool  # Paddle's `round_type` 1: no level is below `-levels`, and ties round away.

    def spread(self, per_channel: Value, x: Value) -> Value:
        return per_channel if self.axis is None else along(per_channel, self.axis, x.rank)

    def fits_int8(self, x: Value) -> bool:
        return self.levels <= _INT8_LEVELS and x.dtype == "float32"

    @property
    def step(self) -> Value:
        if (scale := self.scale.constant) is not None:  # however many channels there are
            return self.graph.constant(np.maximum(scale / self.levels, _TINY), self.scale.dtype)
        return self.graph.Max(self.scale / self.levels, _TINY)

    def convert(self, op: str, x: Value) -> Value:
        graph, step = self.graph, self.step
        middle = np.array([_MIDDLE], "uint8") if x.dtype == "uint8" else np.zeros(1, "int8")
        if None in step.shape:
            zero = graph.ConstantOfShape(graph.Shape(step), value=middle)
        else:
            zero = graph.constant(np.full([n or 0 for n in step.shape], middle[0]))
        return graph.node(op, x, step, zero, axis=self.axis)[0]

    def quantized(self, x: Value, *, may_exceed: bool = True) -> Value:
        """The level of each element: in 8 bits if they hold it, and else in the dtype of `x`."""
        graph, lowest = self.graph, -self.levels - (not self.is_symmetric)
        weight, scale = graph.weights.get(x), self.scale.constant
        if self.fits_int8(x) and weight is not None and scale is not None:
            return _stored(graph, x, self._rounded(weight, scale, lowest))
        if may_exceed and (lowest != -_INT8_LEVELS - 1 or not self.fits_int8(x)):
            low, high = (self.spread(self.step * n, x) for n in (lowest, self.levels))
            x = graph.Min(graph.Max(x, low), high) if low.rank else graph.Clip(x, low, high)
        if self.fits_int8(x):
            return self.convert("QuantizeLinear", x)
        return graph.Round(x / self.spread(self.step, x))

    def dequantized(self, levels: Value) -> Value:
        if not levels.is_float:
            return self.convert("DequantizeLinear", levels)
        return levels * self.spread(self.step, levels)

    def _rounded(self, weight: Array, scale: Array, lowest: float) -> Array:
        scale = scale.reshape([-1 if axis == self.axis else 1 for axis in range(weight.ndim)])
        exact = np.multiply(self.levels * (1 / np.maximum(scale, 1e-30)), weight).astype("float64")
        whole = np.trunc(exact + np.copysign(0.5, exact)) if self.is_symmetric else np.rint(exact)
        rounded: Array = whole.clip(lowest, self.levels)
        return rounded


def _stored(graph: Builder, weight: Value, levels: Array) -> Value:
    return graph.store_as(weight, np.add(levels, _MIDDLE).astype("uint8"))


def _grid(graph: Builder, scale: Value, axis: int | None, levels: float, round_type: int) -> _Grid:
    """Runtimes fuse only a constant step, so a stored scale is read now."""
    axis = None if axis == -1 else axis
    if (stored := graph.weights.get(scale)) is not None:
        scale = graph.constant(stored.reshape(() if axis is None else -1))
    scale = scalar(scale) if axis is None else flatten(scale)
    return _Grid(graph, scale, axis, levels, is_symmetric=round_type == 1)


def _largest(graph: Builder, x: Value, axis: int | None) -> Value:
    others = tuple(one for one in range(x.rank) if one != axis)
    if (weight := graph.weights.get(x)) is not None:
        return graph.constant(np.abs(weight).max(others))
    return reduce("ReduceMaxNum", graph.Abs(x), others)


@lowers(
    "pd_op.fake_quantize_dequantize_abs_max", "pd_op.fake_channel_wise_quantize_dequantize_abs_max"
)
def by_largest(
    graph: Builder, x: Value, *, bit_length: int, round_type: int, quant_axis: int | None = None
) -> tuple[Value, Value]:
    scale = _largest(graph, x, quant_axis)
    grid = _grid(graph, scale, quant_axis, 2 ** (bit_length - 1) - 1, round_type)
    return grid.dequantized(grid.quantized(x, may_exceed=False)), scale


@lowers("pd_op.fake_quantize_dequantize_moving_average_abs_max")
def by_moving_average(
    graph: Builder,
    x: Value,
    scale: Value,
    total: Value | None,
    weight: Value | None,
    *,
    moving_rate: float,
    bit_length: int,
    is_test: bool,
    round_type: int,
) -> tuple[Value | None, ...]:
    if total and weight and not is_test:
        total, weight = total * moving_rate + _largest(graph, x, None), weight * moving_rate + 1
        scale = total / weight
    grid = _grid(graph, scale, None, 2 ** (bit_length - 1) - 1, round_type)
    return grid.dequantized(grid.quantized(x)), scale, weight, total


@lowers("pd_op.quantize_linear")
def quantize(
    graph: Builder,
    x: Value,
    scale: Value,
    *unread: Value | None,
    quant_axis: int,
    qmax: int,
    round_type: int,
    is_test: bool,
    only_observer: bool,
) -> Value:
    """Paddle gives the levels as floats, and its kernels never read the zero point."""
    if not is_test or qmax & (qmax + 1):
        raise Unsupported("in training, or to 8-bit floats")
    if only_observer:
        return x
    levels = _grid(graph, scale, quant_axis, qmax, round_type).quantized(x)
    floats = levels.to(x.dtype) - _MIDDLE if levels.dtype == "uint8" else levels.to(x.dtype)
    graph.levels[floats] = levels
    return floats


@lowers("pd_op.dequantize_linear")
def dequantize(
    graph: Builder,
    x: Value,
    scale: Value,
    *unread: Value | None,
    quant_axis: int,
    qmax: int,
    only_observer: bool,
) -> Value:
    return x if only_observer else _dequantized(graph, x, scale, quant_axis, qmax)


@lowers("pd_op.fake_dequantize_max_abs")
def dequantize_whole(graph: Builder, x: Value, scale: Value, *, max_range: float) -> Value:
    return _dequantized(graph, x, scale, -1, max_range)


@lowers("pd_op.fake_channel_wise_dequantize_max_abs")
def dequantize_channels(
    graph: Builder, x: Value, scales: list[Value], *, quant_bits: list[int], quant_axis: int
) -> Value:
    if len(scales) > 1:
        raise Unsupported("with two scales")
    return _dequantized(graph, x, scales[0], quant_axis, 2 ** (quant_bits[0] - 1) - 1)


def _dequantized(graph: Builder, x: Value, scale: Value, axis: int, levels: float) -> Value:
    """ONNX's operator takes integers, so it suits an `x` that is known to hold nothing else."""
    grid, weight = _grid(graph, scale, axis, levels, 0), graph.weights.get(x)
    if weight is not None and grid.fits_int8(x):
        whole = np.rint(weight).clip(-_MIDDLE, _INT8_LEVELS)
        if np.array_equal(whole, weight):
            return grid.dequantized(_stored(graph, x, whole))
    return grid.dequantized(graph.levels.get(x) or x.to(scale.dtype))
