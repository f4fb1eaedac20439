"""Paddle's layers that simulate quantisation, and the attributes in which they keep their state."""

from __future__ import annotations

from paddle.nn.quant import quant_layers
from paddle.quantization.quanters import abs_max

ABS_MAX = quant_layers.FakeQuantAbsMax
CHANNEL_WISE = quant_layers.FakeQuantChannelWiseAbsMax
MOVING_AVERAGE = quant_layers.FakeQuantMovingAverageAbsMax
MOVING_AVERAGE_QUANTER = abs_max.FakeQuanterWithAbsMaxObserverLayer
OUTPUT_SCALE = quant_layers.MovingAverageAbsMaxScale

SCALE, RATE, AXIS = "_scale", "_moving_rate", "_quant_axis"
BITS, QUANTER_BITS = "_quant_bits", "_bit_length"
AVERAGE = "_accum", "_state"  # a weighted sum, and the sum of its weights
REDUCTION = "_reduce_type"  # of the scale, across processes
