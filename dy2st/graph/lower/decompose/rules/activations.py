"""Activation functions."""

from __future__ import annotations

from .. import arrays
from ..arrays import Integers, along, flatten, reduce, reshape, scalar, shape_of, size, split_evenly
from ..builder import Builder, Value
from ..registry import Unsupported, lowers


@lowers("pd_op.relu")
def relu(graph: Builder, x: Value) -> Value:
    return graph.Relu(x)


@lowers("pd_op.relu6")
def relu6(graph: Builder, x: Value) -> Value:
    return graph.Clip(x, 0, 6)


@lowers("pd_op.hardtanh")
def hardtanh(graph: Builder, x: Value, *, t_min: float, t_max: float) -> Value:
    return graph.Clip(x, t_min, t_max)


@lowers("pd_op.leaky_relu")
def leaky_relu(graph: Builder, x: Value, *, negative_slope: float) -> Value:
    return graph.LeakyRelu(x, alpha=negative_slope)


@lowers("pd_op.prelu")
def prelu(graph: Builder, x: Value, slope: Value, *, data_format: str, mode: str) -> Value:
    if mode == "all":
        slope = scalar(slope)
    elif mode == "channel":
        slope = along(flatten(slope), 1 if data_format[1] == "C" else -1, x.rank)
    return graph.PRelu(x, slope)


@lowers("pd_op.thresholded_relu")
def thresholded_relu(graph: Builder, x: Value, *, threshold: float, value: float) -> Value:
    return graph.Where(x <= threshold, value, x)


@lowers("pd_op.elu")
def elu(graph: Builder, x: Value, *, alpha: float) -> Value:
    return graph.Elu(x, alpha=alpha)


@lowers("pd_op.celu")
def celu(graph: Builder, x: Value, *, alpha: float) -> Value:
    return graph.Where(x > 0, x, alpha * graph.Expm1(x / alpha))


@lowers("pd_op.selu")
def selu(graph: Builder, x: Value, *, scale: float, alpha: float) -> Value:
    return scale * elu(graph, x, alpha=alpha)


@lowers("pd_op.gelu")
def gelu(graph: Builder, x: Value, *, approximate: bool) -> Value:
    return graph.Gelu(x, approximate="tanh" if approximate else "none")


@lowers("pd_op.sigmoid")
def sigmoid(graph: Builder, x: Value) -> Value:
    return graph.Sigmoid(x if x.is_float else x.to("float32"))


@lowers("pd_op.logsigmoid")
def logsigmoid(graph: Builder, x: Value) -> Value:
    return graph.Min(x, 0) - graph.Log1p(graph.Exp(-graph.Abs(x)))


@lowers("pd_op.hardsigmoid")
def hardsigmoid(graph: Builder, x: Value, *, slope: float, offset: float) -> Value:
    return graph.HardSigmoid(x, alpha=slope, beta=offset)


@lowers("pd_op.hardswish")
def hardswish(graph: Builder, x: Value) -> Value:
    return x * hardsigmoid(graph, x, slope=1 / 6, offset=0.5)


@lowers("pd_op.silu", "pd_op.swish")
def silu(graph: Builder, x: Value) -> Value:
    return x * graph.Sigmoid(x)


@lowers("pd_op.swiglu")
def swiglu(graph: Builder, x: Value, y: Value | None) -> Value:
    if y is None:
        x, y = split_evenly(x, 2, -1)
    return silu(graph, x) * y


@lowers("pd_op.softplus")
def softplus(graph: Builder, x: Value, *, beta: float, threshold: float) -> Value:
    scaled = x * beta
    smooth = graph.Softplus(scaled)
    return graph.Where(scaled > threshold, x, smooth / beta)


@lowers("pd_op.mish")
def mish(graph: Builder, x: Value) -> Value:
    return x * graph.Tanh(softplus(graph, x, beta=1, threshold=20))


@lowers("pd_op.softsign")
def softsign(graph: Builder, x: Value) -> Value:
    return x / (1 + graph.Abs(x))


@lowers("pd_op.softshrink")
def softshrink(graph: Builder, x: Value, *, threshold: float) -> Value:
    return x - graph.Clip(x, -threshold, threshold)


@lowers("pd_op.hardshrink")
def hardshrink(graph: Builder, x: Value, *, threshold: float) -> Value:
    return x * (graph.Abs(x) >= threshold).to(x.dtype)


@lowers("pd_op.tanh_shrink")
def tanh_shrink(graph: Builder, x: Value) -> Value:
    return x - graph.Tanh(x)


@lowers("pd_op.stanh")
def stanh(graph: Builder, x: Value, *, scale_a: float, scale_b: float) -> Value:
    return scale_b * graph.Tanh(scale_a * x)


@lowers("pd_op.softmax")
def softmax(graph: Builder, x: Value, *, axis: int) -> Value:
    return graph.Softmax(x if x.rank else flatten(x), axis=axis)


@lowers("pd_op.log_softmax")
def log_softmax(graph: Builder, x: Value, *, axis: int) -> Value:
    return graph.LogSoftmax(x if x.rank else flatten(x), axis=axis)


@lowers("pd_op.maxout")
def maxout(graph: Builder, x: Value, *, groups: int, axis: int) -> Value:
    axis %= x.rank
    shape: Integers = [shape_of(x, 0, axis), size(x, axis) / groups, groups, shape_of(x, axis + 1)]
    return reduce("ReduceMaxNum", reshape(x, shape), [axis + 1])


@lowers("pd_op.dropout")
def dropout(
    graph: Builder, x: Value, seed: Value | None, p: Value, *, is_test: bool, mode: str
) -> tuple[Value, Value]:
    if not is_test:
        raise Unsupported("in training")  # Each backend draws in its own way.
    y = x if mode == "upscale_in_train" else x * (1 - scalar(p.to("float32"))).to(x.dtype)
    return y, arrays.full_like(x, 1, "uint8")
