"""Simulated quantisation."""

import functools
import itertools

import numpy as np
import paddle
from paddle import _C_ops, _legacy_C_ops

from .cases import row as any_row
from .cases import using
from .samples import SINGLE

row = functools.partial(any_row, dtypes=SINGLE)
CUBE, ZEROS = (2, 3, 4), np.zeros([2, 3], "float32")
# The bits, and how a tie is rounded.
GRIDS = [(8, 1), (8, 0), (4, 1), (12, 1)]


def by_largest(x):
    return [_C_ops.fake_quantize_dequantize_abs_max(x, *grid) for grid in GRIDS]


def by_channel(x):
    quantize = _C_ops.fake_channel_wise_quantize_dequantize_abs_max
    return [quantize(x, *grid, axis) for grid in GRIDS for axis in (0, 1)]


def by_moving_average(x, scale, total, weight):
    quantize = _C_ops.fake_quantize_dequantize_moving_average_abs_max
    tested = [quantize(x, scale, None, None, 0.9, bits, True, how)[0] for bits, how in GRIDS]
    return tested, quantize(x, scale, total, weight, 0.9, 8, False, 1)


def linear(op, x, scale, axis, bits):
    how = axis, bits, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 0, True, False
    if paddle.in_dynamic_mode():  # It has only the old form, which takes attributes by name.
        pairs = zip(("quant_axis", "bit_length", "qmin", "qmax"), how, strict=False)
        return getattr(_legacy_C_ops, op)(x, scale, scale * 0, *itertools.chain(*pairs))
    return getattr(_C_ops, op)(x, scale, scale * 0, scale, scale, *how)[0]


def there_and_back(axis):
    def round_trip(x, scale):
        levels = {n: linear("quantize_linear", x, scale, axis, n) for n in (4, 8, 12)}
        back = [linear("dequantize_linear", y, scale, axis, n) for n, y in levels.items()]
        return [*levels.values(), *back, linear("dequantize_linear", x, scale, axis, 8)]

    return round_trip


ROWS = [
    row("fake_quantize_dequantize_abs_max", by_largest, [CUBE], [ZEROS]),
    row("fake_channel_wise_quantize_dequantize_abs_max", by_channel, [CUBE], [ZEROS]),
    row(
        "fake_quantize_dequantize_moving_average_abs_max", by_moving_average, [CUBE, [1], [2], [3]]
    ),
    row("quantize_linear", there_and_back(-1), [CUBE, [1.5]]),
    row("fake_dequantize_max_abs", using(_C_ops.fake_dequantize_max_abs, 127), [CUBE, [1.5]]),
    row(
        "fake_channel_wise_dequantize_max_abs",
        lambda x, scale: _C_ops.fake_channel_wise_dequantize_max_abs(x, [scale], [8], 1, 1),
        [CUBE, [1, 2, 0.5]],
    ),
    row("dequantize_linear", there_and_back(1), [CUBE, [1, 2, 0.5]]),
]
