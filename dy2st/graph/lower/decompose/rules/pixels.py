"""Ops that move pixels between space, time and channels."""

from __future__ import annotations

import functools

from .. import arrays
from ..arrays import arange, channels_first, reshape, shape_of, size, take
from ..builder import Builder, Value
from ..registry import lowers


@lowers("pd_op.unfold")
def unfold(
    graph: Builder,
    x: Value,
    *,
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    x = graph.Pad(x, paddings, None, [2, 3])
    for i in (1, 0):
        taps = graph.constant([[tap * dilations[i]] for tap in range(kernel_sizes[i])])
        last = size(x, i + 2) - dilations[i] * (kernel_sizes[i] - 1)
        x = take(x, taps + graph.Range(0, last, strides[i]), i + 2)
    x = arrays.transpose(x, [0, 1, 2, 4, 3, 5])
    return reshape(x, [size(x, 0), arrays.count(x, [1, 2, 3]), arrays.count(x, [4, 5])])


@lowers("pd_op.pixel_shuffle")
def pixel_shuffle(graph: Builder, x: Value, *, upscale_factor: int, data_format: str) -> Value:
    shuffle = functools.partial(graph.DepthToSpace, blocksize=upscale_factor, mode="CRD")
    return channels_first(x, data_format, shuffle)


@lowers("pd_op.pixel_unshuffle")
def pixel_unshuffle(graph: Builder, x: Value, *, downscale_factor: int, data_format: str) -> Value:
    def compute(x: Value, n: int = downscale_factor) -> Value:
        height, width = size(x, 2) / n, size(x, 3) / n
        y = arrays.transpose(
            reshape(x, [shape_of(x, 0, 2), height, n, width, n]), [0, 1, 3, 5, 2, 4]
        )
        return reshape(y, [size(x, 0), size(x, 1) * n * n, height, width])

    return channels_first(x, data_format, compute)


@lowers("pd_op.channel_shuffle")
def channel_shuffle(graph: Builder, x: Value, *, groups: int, data_format: str) -> Value:
    axis = 1 if data_format == "NCHW" else 3
    channel = arange(size(x, axis))
    return take(x, channel % groups * (size(x, axis) / groups) + channel / groups, axis)


@lowers("pd_op.temporal_shift")
def temporal_shift(
    graph: Builder, x: Value, *, seg_num: int, shift_ratio: float, data_format: str
) -> Value:
    def compute(x: Value) -> Value:
        clips = graph.Pad(reshape(x, [-1, seg_num, shape_of(x, 1)]), [1, 1], None, [1])
        channels = size(x, 1).to("float32")
        first, second = ((channels * (n * shift_ratio)).to("int64") for n in (1, 2))
        parts = [
            arrays.narrow(arrays.narrow(clips, 1, at, at + seg_num), 2, start, end)
            for at, start, end in (
                (0, first * 0, first),
                (2, first, second),
                (1, second, size(x, 1)),
            )
        ]
        return arrays.reshape_like(arrays.concat(parts, 2), x)

    return channels_first(x, data_format, compute)
