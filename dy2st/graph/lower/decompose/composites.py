"""The composites: ops with a formula in primitives, which a backend may prefer to take whole.

Most are operators of ONNX, with its operands and attributes. The rest name a step that ONNX has to
write in a way of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from . import arrays, einsum
from .arrays import along, integers, narrow, positions, reduce, size, take, total
from .builder import COMPOSITES, Builder, Composite, Value
from .folding import Array
from .registry import Unsupported

_Formula = TypeVar("_Formula", bound=Callable[..., Value | list[Value]])

LOWEST_LOGIT = -64  # Paddle's CPU kernels take no logit to be further below the largest than this.


def composite(op: str, operands: str = "T") -> Callable[[_Formula], _Formula]:
    def register(formula: _Formula) -> _Formula:
        COMPOSITES[op] = Composite(tuple(operands.split()), formula)
        return formula

    return register


composite("Einsum")(einsum.contract)


@composite("Sign")
def sign(graph: Builder, x: Value) -> Value:
    unit = (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
    return graph.Where(graph.IsNaN(x), x, unit) if x.is_float else unit


@composite("IsInf")
def is_inf(graph: Builder, x: Value) -> Value:
    return graph.Equal(graph.Abs(x), math.inf)


@composite("AddZero")
def add_zero(graph: Builder, x: Value) -> Value:
    """Turn -0.0 into 0.0, as Paddle's `scale` does when it adds a bias of 0."""
    return x + 0 if x.is_float else x


@composite("Reciprocal")
def reciprocal(graph: Builder, x: Value) -> Value:
    return 1 / x


@composite("Clip")
def clip(graph: Builder, x: Value, low: Value, high: Value) -> Value:
    return graph.Where(x < low, low, graph.Where(x > high, high, x))


@composite("Relu")
def relu(graph: Builder, x: Value) -> Value:
    return graph.Where(x > 0, x, 0)


@composite("LeakyRelu")
def leaky_relu(graph: Builder, x: Value, *, alpha: float) -> Value:
    return graph.Where(x < 0, x * alpha, x)


@composite("PRelu")
def prelu(graph: Builder, x: Value, slope: Value) -> Value:
    return graph.Where(x < 0, x * slope, x)


@composite("Elu")
def elu(graph: Builder, x: Value, *, alpha: float) -> Value:
    return graph.Where(x > 0, x, alpha * graph.Expm1(x))


@composite("HardSigmoid")
def hard_sigmoid(graph: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return graph.Clip(x * alpha + beta, 0, 1)


@composite("Softplus")
def softplus(graph: Builder, x: Value) -> Value:
    return graph.Max(x, 0) + graph.Log1p(graph.Exp(-graph.Abs(x)))


@composite("Gelu")
def gelu(graph: Builder, x: Value, *, approximate: str) -> Value:
    """The usual `1 + erf` and `1 + tanh` would cancel in the left tail."""
    if approximate == "tanh":
        return x * graph.Sigmoid(x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi))
    return x * (graph.Erfc(x * -math.sqrt(0.5)) * 0.5)


def _shifted_logits(x: Value, axis: int) -> Value:
    return x.graph.Max(x - reduce("ReduceMax", x, [axis], True), LOWEST_LOGIT)


@composite("Softmax")
def softmax(graph: Builder, x: Value, *, axis: int) -> Value:
    powers = graph.Exp(_shifted_logits(x, axis))
    return powers * (1 / total(powers, [axis], True))


@composite("LogSoftmax")
def log_softmax(graph: Builder, x: Value, *, axis: int) -> Value:
    shifted = _shifted_logits(x, axis)
    return shifted - graph.Log(total(graph.Exp(shifted), [axis], True))


@composite("LayerNormalization")
def layer_normalization(
    graph: Builder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
) -> Value:
    mean, variance = arrays.moments(x, range(axis, x.rank))
    y = (x - mean) * (1 / graph.Sqrt(variance + epsilon))
    y = y * scale if scale else y
    return y + bias if bias else y


@composite("BatchNormalization")
def batch_normalization(graph: Builder, x: Value, *channels: Value, epsilon: float) -> Value:
    scale, bias, mean, variance = (along(one, 1, x.rank) for one in channels)
    return (x - mean) * (scale / graph.Sqrt(variance + epsilon)) + bias


@composite("ReduceMean", "T int")
def reduce_mean(graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value:
    length = arrays.count(x, integers(graph, axes))
    return graph.ReduceSum(x, axes, keepdims=keepdims) / length.to(x.dtype)


@composite("ReduceL1", "T int")
def reduce_l1(graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value:
    return graph.ReduceSum(graph.Abs(x), axes, keepdims=keepdims)


@composite("ReduceL2", "T int")
def reduce_l2(graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value:
    return graph.Sqrt(graph.ReduceSum(x * x, axes, keepdims=keepdims))


@composite("ReduceMaxNum", "T int")
def reduce_max_num(graph: Builder, x: Value, axes: Value, *, keepdims: int) -> Value:
    """`ReduceMax`, for a caller who does not mind whether a NaN is passed over."""
    return graph.ReduceMax(x, axes, keepdims=keepdims)


@composite("SumLike")
def sum_like(graph: Builder, x: Value, target: Value) -> Value:
    """Sum over the axes along which `target`, of the same rank, is broadcast to `x`."""
    x = total(x, [i for i, n in enumerate(target.shape) if n == 1 != x.shape[i]], True)
    for axis in (i for i, n in enumerate(target.shape) if n is None):
        # The axis splits into [1, n] or into [n, 1], and only the first part is summed.
        have, want = size(x, axis), size(target, axis)
        copies = graph.Where(graph.Equal(have, want), 1, have)
        if arrays.number(copies) != 1:
            outer, inner = arrays.shape_of(x, 0, axis), arrays.shape_of(x, axis + 1)
            x = total(arrays.reshape(x, [outer, copies, want, inner]), [axis])
    return x


@composite("CumSum", "T int")
def cumsum(graph: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    dim = arrays.axis_of(x, axis)
    x = arrays.flip(x, dim) if reverse else x
    if exclusive:
        x = narrow(graph.Pad(x, [1, 0], None, [dim]), dim, 0, size(x, dim))
    y = graph.Scan(x, axis=dim, combine="Add")
    return arrays.flip(y, dim) if reverse else y


@composite("ConstantOfShape", "int")
def constant_of_shape(graph: Builder, shape: Value, *, value: Array) -> Value:
    return graph.Expand(graph.constant(value.reshape(())), shape)


@composite("Split", "T int")
def split(graph: Builder, x: Value, lengths: Value, *, axis: int) -> list[Value]:
    parts, start = [], graph.constant(0, "int64")
    for length in arrays.unstack(lengths, 0):
        graph.require(length >= 0, "a section of `split` has a negative length")
        parts.append(narrow(x, axis, start, start + length))
        start = start + length
    graph.require(graph.Equal(start, size(x, axis)), "the sections do not add up to the dimension")
    return parts


@composite("Tile", "T int")
def tile(graph: Builder, x: Value, repeats: Value) -> Value:
    times = arrays.unstack(repeats, 0)
    spaced = arrays.unsqueeze(x, *range(0, 2 * x.rank, 2))
    copies = arrays.expand(spaced, [n for one in times for n in (one, 1)])
    return arrays.reshape(copies, [one * size(x, axis) for axis, one in enumerate(times)])


@composite("Trilu", "T int")
def trilu(graph: Builder, x: Value, diagonal: Value, *, upper: int) -> Value:
    offsets = positions(x, -1) - positions(x, -2)
    return graph.Where(offsets >= diagonal if upper else offsets <= diagonal, x, 0)


@composite("PadFromEdges", "T int")
def pad_from_edges(graph: Builder, x: Value, pads: Value, axes: Value, *, mode: str) -> Value:
    """`Pad` in ONNX's modes "edge", "reflect" and "wrap"."""
    widths, dims = arrays.unstack(pads, 0), integers(graph, axes)
    for axis, before, after in zip(dims, widths, widths[len(dims) :], strict=False):
        if arrays.number(before) == arrays.number(after) == 0:
            continue
        length = size(x, axis)
        index = arrays.arange(before + length + after) - before
        if mode == "reflect":
            graph.require(graph.Max(before, after) < length, "a reflection exceeds the tensor")
            index = length - 1 - graph.Abs(length - 1 - graph.Abs(index))
        else:
            index = index % length if mode == "wrap" else graph.Clip(index, 0, length - 1)
        x = take(x, index, axis, ValueError)
    return x


@composite("DepthToSpace")
def depth_to_space(graph: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    assert mode == "CRD"
    batch, channels, height, width = (size(x, axis) for axis in range(4))
    channels = channels / blocksize**2
    blocks = arrays.reshape(x, [batch, channels, blocksize, blocksize, height, width])
    pixels = arrays.transpose(blocks, [0, 1, 4, 2, 5, 3])
    return arrays.reshape(pixels, [batch, channels, height * blocksize, width * blocksize])


@composite("SearchSorted")
def search_sorted(graph: Builder, edges: Value, x: Value, *, right: bool) -> Value:
    """A binary search along the last axis of `edges`, with its steps written out."""
    length = edges.shape[-1]
    if length is None:
        raise Unsupported("along a dimension known only at run time")
    first, remaining = (arrays.full_like(x, n, "int64") for n in (0, length))
    for _ in range(length.bit_length()):
        first, remaining = bisect(edges, x, first, remaining, right=right)
    return first


def bisect(edges: Value, x: Value, first: Value, remaining: Value, *, right: bool) -> list[Value]:
    """One step of that search: which half holds `x`, of the `remaining` edges from `first` on."""
    graph = x.graph
    half = graph.ShiftRight(remaining, 1)
    middle = graph.Min(first + half, size(edges, -1) - 1)
    if edges.rank == 1:
        edge = take(edges, middle, error=None)
    else:
        edge = graph.GatherElements(edges, middle, axis=-1, error=None)
    is_beyond = (remaining > 0) & (~(x < edge) if right else edge < x)
    following = graph.Where(is_beyond, middle + 1, first)
    return [following, graph.Where(is_beyond, remaining - half - 1, half)]


@composite("NotNegative")
def not_negative(graph: Builder, index: Value, *, error: type[Exception]) -> Value:
    """An index for a kernel that rejects a negative one, where a primitive would wrap it."""
    graph.require(index >= 0, "an index is negative", error)
    return index


@composite("ScatterSlices", "T int T")
def scatter_slices(
    graph: Builder, x: Value, index: Value, values: Value, *, axis: int, **attrs: object
) -> Value:
    """Write the slices of `values` along an axis where a vector of indices says, in order."""
    if axis % x.rank == 0:
        return graph.ScatterND(x, arrays.unsqueeze(index, 1), values, **attrs)
    index = arrays.expand_like(along(index, axis, x.rank), values)
    return graph.ScatterElements(x, index, values, axis=axis, **attrs)
