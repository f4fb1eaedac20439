"""Convolutions and pooling."""

from __future__ import annotations

from ...graph.lower.decompose import Unsupported, Value, arrays
from ...graph.lower.decompose.arrays import (
    Integers,
    channels_first,
    integers,
)
from ...graph.lower.decompose.builder import Attrs
from ...graph.lower.decompose.windows import adaptive_pool, pads_of
from ..builder import Builder
from ..registry import lowers


def _padding(paddings: list[int], spatial: int, algorithm: str) -> Attrs:
    if algorithm == "SAME":
        return {"auto_pad": "SAME_UPPER"}
    return {"pads": pads_of(paddings, spatial, algorithm)}


@lowers("pd_op.conv2d", "pd_op.conv3d", "pd_op.depthwise_conv2d")
def conv(
    graph: Builder,
    x: Value,
    weight: Value,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Value:
    attrs = _padding(paddings, x.rank - 2, padding_algorithm)
    if padding_algorithm != "SAME":  # Paddle ignores the dilation there.
        attrs["dilations"] = dilations
    return channels_first(
        x, data_format, lambda x: graph.Conv(x, weight, strides=strides, group=groups, **attrs)
    )


@lowers("pd_op.conv2d_transpose", "pd_op.conv3d_transpose", "pd_op.depthwise_conv2d_transpose")
def conv_transpose(
    graph: Builder,
    x: Value,
    weight: Value,
    given_size: Integers = (),
    *,
    output_size: Integers = (),
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Value:
    if padding_algorithm == "SAME":
        raise Unsupported('with `padding="SAME"`')
    spatial, wanted = x.rank - 2, arrays.vector(graph, given_size or output_size)
    attrs = {"strides": strides, "dilations": dilations, "group": groups}
    pads = pads_of(paddings, spatial, padding_algorithm)

    def compute(x: Value) -> Value:
        if not wanted.shape[0]:
            extra = output_padding or [0] * spatial
            return graph.ConvTranspose(x, weight, pads=pads, output_padding=extra, **attrs)
        y = graph.ConvTranspose(
            x, weight, pads=pads, output_padding=[n - 1 for n in strides], **attrs
        )
        return graph.Slice(y, [0] * spatial, wanted, range(2, x.rank), rank=x.rank)

    return channels_first(x, data_format, compute)


def _adaptive_pool(x: Value, lengths: list[int], kind: str) -> Value:
    graph, spatial = x.graph, list(zip(x.shape[2:], lengths, strict=True))
    if set(lengths) == {1} and x.dtype != "float64":
        return graph.node(f"Global{kind}Pool", x)[0]
    if all(n and n % length == 0 for n, length in spatial) and x.dtype != "float64":
        window = [(n or 0) // length for n, length in spatial]
        return graph.node(f"{kind}Pool", x, kernel_shape=window, strides=window)[0]
    return adaptive_pool(x, 2, lengths, is_max=kind == "Max")


@lowers("pd_op.pool2d", "pd_op.pool3d")
def pool(
    graph: Builder,
    x: Value,
    given_size: Integers = (),
    *,
    kernel_size: Integers = (),
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
) -> Value:
    kind = "Max" if pooling_type == "max" else "Average"
    window = integers(graph, given_size or kernel_size, "kernel_size")
    if adaptive or global_pooling:
        lengths = [1] * len(window) if global_pooling else window
        return channels_first(x, data_format, lambda x: _adaptive_pool(x, lengths, kind))
    attrs = _padding(paddings, len(window), padding_algorithm)
    attrs.update(kernel_shape=window, strides=strides, ceil_mode=int(ceil_mode))
    if kind == "Average":
        attrs["count_include_pad"] = int(not exclusive)
    return channels_first(x, data_format, lambda x: graph.node(f"{kind}Pool", x, **attrs)[0])


@lowers("pd_op.lp_pool2d")
def lp_pool(
    graph: Builder,
    x: Value,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    data_format: str,
    padding_algorithm: str,
    norm_type: float,
) -> Value:
    if norm_type % 2:
        raise Unsupported("with a `norm_type` that is not even")  # ONNX drops the signs.
    attrs = _padding(paddings, 2, padding_algorithm)
    attrs.update(kernel_shape=kernel_size, strides=strides, ceil_mode=int(ceil_mode))
    return channels_first(x, data_format, lambda x: graph.LpPool(x, p=int(norm_type), **attrs))


@lowers("pd_op.max_pool2d_with_index", "pd_op.max_pool3d_with_index")
def max_pool_with_index(
    graph: Builder,
    x: Value,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    adaptive: bool,
    ceil_mode: bool,
) -> tuple[Value, ...]:
    if adaptive:
        return (_adaptive_pool(x, kernel_size, "Max"),)
    attrs = {"kernel_shape": kernel_size, "strides": strides, "pads": pads_of(paddings, x.rank - 2)}
    y, index = graph.node("MaxPool", x, outputs=2, rank=None, ceil_mode=int(ceil_mode), **attrs)
    return y, index % arrays.count(x, range(2, x.rank))  # ONNX counts across channels too.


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
