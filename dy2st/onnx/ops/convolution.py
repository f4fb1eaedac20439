"""Convolutions."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ...graph.lower.decompose.arrays import Integers, channels_first, shape_of, vector
from ...graph.lower.decompose.builder import Attrs
from ..builder import Builder
from ..registry import lowers
from ..windows import Windows


@lowers("pd_op.conv2d", "pd_op.conv3d", "pd_op.depthwise_conv2d")
def conv(
    graph: Builder, x: Value, weight: Value, *, groups: int, data_format: str, attrs: Attrs
) -> Value:
    def compute(x: Value) -> Value:
        windows = Windows(x, shape_of(weight, 2), attrs)
        how = {"strides": windows.strides, "dilations": windows.dilations, "group": groups}
        if padding := windows.attribute():
            return graph.Conv(x, weight, **how, **padding)
        return graph.Conv(windows.padded(x, 0), weight, **how)

    return channels_first(x, data_format, compute)


@lowers("pd_op.conv2d_transpose", "pd_op.conv3d_transpose", "pd_op.depthwise_conv2d_transpose")
def conv_transpose(
    graph: Builder,
    x: Value,
    weight: Value,
    given_size: Integers = (),
    *,
    output_size: Integers = (),
    output_padding: list[int],
    groups: int,
    data_format: str,
    attrs: Attrs,
) -> Value:
    spatial, wanted = x.rank - 2, vector(graph, given_size or output_size)

    def compute(x: Value) -> Value:
        windows = Windows(x, shape_of(weight, 2), attrs)
        before, after = windows.before, windows.after
        how = {"strides": windows.strides, "dilations": windows.dilations, "group": groups}
        least = (windows.lengths - 1) * windows.strides + windows.spans - before - after
        extra = (
            wanted - least if wanted.shape[0] else vector(graph, output_padding or [0] * spatial)
        )
        pads, known = vector(graph, [before, after]).constant, extra.constant
        if pads is not None and known is not None:
            return graph.ConvTranspose(
                x, weight, pads=pads.tolist(), output_padding=known.tolist(), **how
            )
        most = [max(pair) - 1 for pair in zip(windows.strides, windows.dilations, strict=True)]
        whole = graph.ConvTranspose(x, weight, output_padding=most, **how)
        return graph.Slice(whole, before, before + least + extra, range(2, x.rank), rank=x.rank)

    return channels_first(x, data_format, compute)


@lowers("pd_op.fold")
def fold(
    graph: Builder,
    x: Value,
    *,
    output_sizes: list[int],
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    attrs = {"strides": strides, "pads": paddings, "dilations": dilations}
    return graph.Col2Im(x, output_sizes, kernel_sizes, **attrs)
