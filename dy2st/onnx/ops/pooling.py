"""Pooling. One node does it where ONNX pads and divides as Paddle does, which is nearly always."""

from __future__ import annotations

import math

import numpy as np

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import Integers, arange, channels_first, integers, take
from ...graph.lower.decompose.builder import Attrs
from ...graph.lower.decompose.windows import adaptive_argmax, adaptive_pool
from ..builder import Builder, builder_of
from ..registry import lowers
from ..windows import Windows

_LOWEST = float(np.finfo("float32").min)  # Paddle's maximum of nothing, in any dtype


@lowers("pd_op.pool2d", "pd_op.pool3d")
def pool(
    graph: Builder,
    x: Value,
    given_size: Integers = (),
    *,
    kernel_size: Integers = (),
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    attrs: Attrs,
) -> Value:
    taps = integers(graph, given_size or kernel_size, "kernel_size")

    def compute(x: Value) -> Value:
        if adaptive or global_pooling:
            lengths = [1] * len(taps) if global_pooling else taps
            return _adaptive(x, lengths, "Max" if pooling_type == "max" else "Average")
        windows = Windows(x, taps, attrs)
        return _maxima(windows) if pooling_type == "max" else _means(windows, exclusive)

    return channels_first(x, data_format, compute)


@lowers("pd_op.lp_pool2d")
def lp_pool(
    graph: Builder,
    x: Value,
    *,
    kernel_size: list[int],
    data_format: str,
    norm_type: float,
    attrs: Attrs,
) -> Value:
    def compute(x: Value) -> Value:
        windows = Windows(x, kernel_size, attrs)
        if norm_type == math.inf:
            return _maxima(windows)
        # `LpPool` would drop the signs.
        return graph.Pow(_sums(windows, graph.Pow(x, norm_type)), 1 / norm_type)

    return channels_first(x, data_format, compute)


@lowers("pd_op.max_pool2d_with_index", "pd_op.max_pool3d_with_index")
def max_pool_with_index(
    graph: Builder, x: Value, *, kernel_size: list[int], adaptive: bool, attrs: Attrs
) -> tuple[Value, Value]:
    """An index counts within one channel, and is -1 for a window that is all padding."""
    if adaptive:
        return _adaptive(x, kernel_size, "Max"), adaptive_argmax(x, 2, kernel_size)
    windows = Windows(x, kernel_size, {**attrs, "padding_algorithm": "EXPLICIT"})
    padding, area = _padding(windows), arrays.count(x, range(2, x.rank))
    image = x if padding else windows.padded(x, _LOWEST)
    y, index = graph.node("MaxPool", image, outputs=2, rank=None, **_how(windows), **padding or {})
    index = index % arrays.count(image, range(2, x.rank))  # ONNX counts across channels too.
    if padding:
        return y, index
    places = windows.padded(arrays.reshape(arange(area), windows.lengths), -1)
    return y, take(arrays.flatten(places), index)


def _adaptive(x: Value, lengths: list[int], kind: str) -> Value:
    graph, spatial = x.graph, list(zip(x.shape[2:], lengths, strict=True))
    if set(lengths) == {1} and x.dtype != "float64":
        return graph.node(f"Global{kind}Pool", x)[0]
    if all(n and n % length == 0 for n, length in spatial) and x.dtype != "float64":
        window = [(n or 0) // length for n, length in spatial]
        return graph.node(f"{kind}Pool", x, kernel_shape=window, strides=window)[0]
    return adaptive_pool(x, 2, lengths, is_max=kind == "Max")


def _how(windows: Windows) -> Attrs:
    return {
        "kernel_shape": integers(windows.image.graph, windows.spans),
        "strides": windows.strides,
    }


def _padding(windows: Windows) -> Attrs | None:
    """ONNX has no window that is all padding."""
    padding, taps = windows.attribute(), _how(windows)["kernel_shape"]
    is_wide = padding and "pads" in padding and np.greater_equal(padding["pads"], taps * 2).any()
    return None if is_wide else padding


def _maxima(windows: Windows) -> Value:
    x, padding = windows.image, _padding(windows)
    image = x if padding else windows.padded(x, _LOWEST)
    if padding and _is_padded(x):  # Older runtimes take such zeros for the pooling's own padding.
        image = x.graph.Max(x, _LOWEST)
    return x.graph.MaxPool(image, **_how(windows), **padding or {})


def _is_padded(x: Value) -> bool:
    """True for the result of a `Pad`, even past nodes that a runtime may move out of the way."""
    for node in reversed(builder_of(x).scope.nodes):
        if x in node.outputs:
            if node.op not in ("Cast", "Squeeze", "Transpose") or not node.inputs[0]:
                return node.op == "Pad"
            x = node.inputs[0]
    return False


def _sums(windows: Windows, x: Value) -> Value:
    how = _how(windows)
    return x.graph.AveragePool(windows.padded(x, 0), **how) * math.prod(how["kernel_shape"])


def _means(windows: Windows, exclusive: bool) -> Value:
    """Where Paddle counts the padding, it counts no more after the image than there is before."""
    x, padding = windows.image, _padding(windows)
    graph, rank, pads = x.graph, x.rank - 2, windows.pads.constant
    if padding and (exclusive or (pads is not None and not pads[:rank].any())):
        return graph.AveragePool(x, count_include_pad=0, **_how(windows), **padding)
    if padding and pads is not None and (pads[rank:] == pads[:rank]).all():
        return graph.AveragePool(x, count_include_pad=1, **_how(windows), **padding)
    divisors = graph.constant(1)
    for axis, stride in enumerate(windows.strides):
        length, before, taps, count = (
            take(one, axis)
            for one in (windows.lengths, windows.before, windows.spans, windows.counts)
        )
        starts, margin = arange(count) * stride - before, before * (not exclusive)
        counted = graph.Min(starts + taps, length + margin) - graph.Max(starts, -margin)
        divisors = divisors * arrays.along(counted, axis, rank)
    return _sums(windows, x) / divisors.to(x.dtype)
