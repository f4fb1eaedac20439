"""The ops that `paddle.grad` leaves in a graph, for the common forward ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .. import arrays
from ..arrays import (
    Integers,
    axis_of,
    expand_like,
    mean_over,
    put_along,
    put_slices,
    reshape_like,
    shape_of,
    size,
    sliced,
    total,
    unsqueeze,
)
from ..builder import Builder, Value
from ..registry import lowers
from .linear import swapped
from .reductions import axes_of, reduce_as
from .scans import cumsum
from .updates import scatter_nd_add, set_slice


def unbroadcast(grad: Value, x: Value) -> Value:
    return reduce_as(x.graph, grad, x)


def _where(condition: Value, grad: Value) -> Value:
    return grad.graph.Where(condition, grad, 0)


# Each takes the forward op's operand or its result, whichever Paddle keeps, and the gradient.
_UNARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "abs": lambda g, x, dy: dy * g.Sign(x),
    "cos": lambda g, x, dy: -dy * g.Sin(x),
    "erf": lambda g, x, dy: dy * g.Exp(-x * x) * (2 / math.sqrt(math.pi)),
    "exp": lambda g, y, dy: dy * y,
    "log": lambda g, x, dy: dy / x,
    "log1p": lambda g, x, dy: dy / (x + 1),
    "reciprocal": lambda g, y, dy: -dy * y * y,
    "relu": lambda g, y, dy: _where(y > 0, dy),
    "rsqrt": lambda g, y, dy: dy * y * y * y * -0.5,
    "sigmoid": lambda g, y, dy: dy * y * (1 - y),
    "sin": lambda g, x, dy: dy * g.Cos(x),
    "sqrt": lambda g, y, dy: dy / (y * 2),
    "square": lambda g, x, dy: dy * x * 2,
    "tanh": lambda g, y, dy: dy * (1 - y * y),
}
_BINARY: dict[str, Callable[[Value, Value, Value], tuple[Value, Value]]] = {
    "add": lambda x, y, dz: (dz, dz),
    "subtract": lambda x, y, dz: (dz, -dz),
    "multiply": lambda x, y, dz: (dz * y, dz * x),
    "maximum": lambda x, y, dz: _shared(x > y, x < y, dz),
    "minimum": lambda x, y, dz: _shared(x < y, x > y, dz),
    "elementwise_pow": lambda x, y, dz: (
        dz * y * x.graph.Pow(x, y - 1),
        dz * x.graph.Pow(x, y) * x.graph.Log(x),
    ),
}


def _shared(first: Value, second: Value, grad: Value) -> tuple[Value, Value]:
    """The gradient goes to whichever operand won, and a tie splits it."""
    share = (first.to(grad.dtype) - second.to(grad.dtype) + 1) / 2
    return grad * share, grad * (1 - share)


def _binary(
    function: Callable[..., tuple[Value, Value]], graph: Builder, x: Value, y: Value, grad: Value
) -> tuple[Value, Value]:
    dx, dy = function(x.to(grad.dtype), y.to(grad.dtype), grad)
    return unbroadcast(dx, x), unbroadcast(dy, y)


for _name, _unary in _UNARY.items():
    lowers(f"pd_op.{_name}_grad")(_unary)
for _name, _function in _BINARY.items():
    lowers(f"pd_op.{_name}_grad")(functools.partial(_binary, _function))


@lowers("pd_op.divide_grad")
def divide(graph: Builder, x: Value, y: Value, z: Value, grad: Value) -> tuple[Value, Value]:
    return unbroadcast(grad / y, x), unbroadcast(-grad * z / y, y)


@lowers("pd_op.pow_grad")
def power(graph: Builder, x: Value, grad: Value, *, y: float) -> Value:
    return grad * y * graph.Pow(x, graph.constant(y - 1 if y else 0, x.dtype))


@lowers("pd_op.where_grad")
def where(graph: Builder, test: Value, x: Value, y: Value, grad: Value) -> tuple[Value, Value]:
    return unbroadcast(_where(test, grad), x), unbroadcast(_where(~test, grad), y)


@lowers("pd_op.clip_grad")
def clip(graph: Builder, x: Value, grad: Value, low: Value, high: Value) -> Value:
    low, high = (arrays.scalar(bound.to(x.dtype)) for bound in (low, high))
    return _where((x >= low) & (x <= high), grad)


@lowers("pd_op.leaky_relu_grad")
def leaky_relu(graph: Builder, x: Value, grad: Value, *, negative_slope: float) -> Value:
    return graph.Where(x < 0, grad * negative_slope, grad)


@lowers("pd_op.silu_grad")
def silu(graph: Builder, x: Value, y: Value, grad: Value) -> Value:
    return grad * graph.Sigmoid(x) * (1 + x - y)


@lowers("pd_op.softplus_grad")
def softplus(graph: Builder, x: Value, grad: Value, *, beta: float, threshold: float) -> Value:
    return graph.Where(x * beta > threshold, grad, grad * graph.Sigmoid(x * beta))


@lowers("pd_op.gelu_grad")
def gelu(graph: Builder, x: Value, grad: Value, *, approximate: bool) -> Value:
    if not approximate:
        density = graph.Exp(x * x / -2) / math.sqrt(2 * math.pi)
        return grad * ((graph.Erf(x / math.sqrt(2)) + 1) / 2 + x * density)
    scale, cubic = math.sqrt(2 / math.pi), 0.044715 * x * x
    tanh = graph.Tanh(scale * x * (1 + cubic))
    return grad * (1 + tanh + x * (1 - tanh * tanh) * scale * (1 + 3 * cubic)) / 2


@lowers("pd_op.softmax_grad")
def softmax(graph: Builder, y: Value, grad: Value, *, axis: int) -> Value:
    return y * (grad - total(grad * y, [axis], True))


@lowers("pd_op.log_softmax_grad")
def log_softmax(graph: Builder, y: Value, grad: Value, *, axis: int) -> Value:
    return grad - graph.Exp(y) * total(grad, [axis], True)


@lowers("pd_op.layer_norm_grad")
def layer_norm(
    graph: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    grad: Value,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> tuple[Value, ...]:
    outer, inner = range(begin_norm_axis), range(begin_norm_axis, x.rank)
    inverse = unsqueeze(1 / graph.Sqrt(variance + epsilon), *inner)
    unit = (x - unsqueeze(mean, *inner)) * inverse
    dunit = grad * arrays.reshape(scale, shape_of(x, begin_norm_axis)) if scale else grad
    dx = dunit - mean_over(dunit, inner, True) - unit * mean_over(dunit * unit, inner, True)
    return dx * inverse, *(arrays.flatten(total(one, outer)) for one in (grad * unit, grad))


@lowers("pd_op.matmul_grad")
def matmul(
    graph: Builder, x: Value, y: Value, grad: Value, *, transpose_x: bool, transpose_y: bool
) -> tuple[Value, Value]:
    left = unsqueeze(x, 0) if x.rank == 1 else swapped(x) if transpose_x else x
    right = unsqueeze(y, 1) if y.rank == 1 else swapped(y) if transpose_y else y
    grad = unsqueeze(grad, *[axis for axis, one in ((-2, x), (-1, y)) if one.rank == 1])
    dx, dy = unbroadcast(grad @ swapped(right), left), unbroadcast(swapped(left) @ grad, right)
    dx, dy = swapped(dx) if transpose_x else dx, swapped(dy) if transpose_y else dy
    return reshape_like(dx, x), reshape_like(dy, y)


@lowers("pd_op.linear_v2_grad")
def linear(
    graph: Builder, x: Value, weight: Value, bias: Value, grad: Value, *, transpose_weight: bool
) -> tuple[Value, ...]:
    product = matmul(graph, x, weight, grad, transpose_x=False, transpose_y=transpose_weight)
    return *product, unbroadcast(grad, bias)


@lowers("pd_op.dot_grad")
def dot(graph: Builder, x: Value, y: Value, grad: Value) -> tuple[Value, Value]:
    return unsqueeze(grad, -1) * y, unsqueeze(grad, -1) * x


@lowers("pd_op.sum_grad")
def sum_(graph: Builder, x: Value, grad: Value, axis: Integers, *, keepdim: bool) -> Value:
    return expand_like(grad if keepdim else unsqueeze(grad, *axes_of(x, axis)), x)


@lowers("pd_op.mean_grad")
def mean(graph: Builder, x: Value, grad: Value, axis: Integers, *, keepdim: bool) -> Value:
    share = grad / arrays.count(x, axes_of(x, axis)).to(grad.dtype)
    return sum_(graph, x, share, axis, keepdim=keepdim)


@lowers("pd_op.max_grad", "pd_op.min_grad")
def extreme(
    graph: Builder, x: Value, y: Value, grad: Value, axis: Integers, *, keepdim: bool
) -> Value:
    y, grad = (sum_(graph, x, one, axis, keepdim=keepdim) for one in (y, grad))
    won = graph.Equal(x, y).to(x.dtype)
    return grad * won / total(won, axes_of(x, axis), True)


@lowers("pd_op.cumsum_grad")
def cumsum_(
    graph: Builder,
    x: Value,
    grad: Value,
    axis: Value,
    *,
    flatten: bool,
    exclusive: bool,
    reverse: bool,
) -> Value:
    summed = cumsum(graph, grad, axis, flatten=flatten, exclusive=exclusive, reverse=not reverse)
    return reshape_like(summed, x)


@lowers(*(f"pd_op.{name}_grad" for name in ("reshape", "flatten", "squeeze", "unsqueeze")))
def reshape(graph: Builder, x: Value, grad: Value, *axes: Value) -> Value:
    return reshape_like(grad, x)


@lowers("pd_op.expand_grad")
def expand(graph: Builder, x: Value, grad: Value, shape: Integers) -> Value:
    return unbroadcast(grad, x)


@lowers("pd_op.transpose_grad")
def transpose(graph: Builder, grad: Value, *, perm: list[int]) -> Value:
    return arrays.transpose(grad, sorted(range(grad.rank), key=lambda i: perm[i] % grad.rank))


@lowers("pd_op.concat_grad")
def concat(graph: Builder, xs: list[Value], grad: Value, axis: Value) -> list[Value]:
    along = axis_of(grad, axis)
    lengths = arrays.vector(graph, [size(x, along) for x in xs])
    return graph.node("Split", grad, lengths, outputs=len(xs), axis=along)


@lowers("pd_op.stack_grad")
def stack(graph: Builder, xs: list[Value], grad: Value, *, axis: int) -> list[Value]:
    return [arrays.take(grad, i, axis) for i in range(len(xs))]


@lowers("pd_op.slice_grad", "pd_op.strided_slice_grad")
def slice_(
    graph: Builder,
    x: Value,
    grad: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers = (),
    *,
    axes: list[int],
) -> Value:
    zeros, steps = arrays.full_like(x, 0), steps or [1] * len(axes)
    grad = reshape_like(grad, sliced(x, axes, starts, ends, steps))
    return set_slice(
        graph, zeros, grad, starts, ends, steps, axes=axes, decrease_axes=[], none_axes=[]
    )


@lowers("pd_op.gather_grad")
def gather(graph: Builder, x: Value, index: Value, grad: Value, axis: Value) -> Value:
    along = axis_of(x, axis)
    grad = grad if index.rank else unsqueeze(grad, along)
    return put_slices(arrays.full_like(x, 0), index, grad, along, "add")


@lowers("pd_op.gather_nd_grad")
def gather_nd(graph: Builder, x: Value, index: Value, grad: Value) -> Value:
    return scatter_nd_add(graph, arrays.full_like(x, 0), index, grad)


@lowers("pd_op.take_along_axis_grad")
def take_along_axis(graph: Builder, x: Value, index: Value, grad: Value, *, axis: int) -> Value:
    return put_along(arrays.full_like(x, 0), index, grad, axis, "add")


@lowers("pd_op.embedding_grad")
def embedding(
    graph: Builder, index: Value, table: Value, grad: Value, *, padding_idx: int
) -> Value:
    grad = _where(unsqueeze(~graph.Equal(index, padding_idx), -1), grad)
    return gather_nd(graph, table, unsqueeze(index, -1), grad)


@lowers("pd_op.dropout_grad")
def dropout(
    graph: Builder, mask: Value, grad: Value, p: Value, *, is_test: bool, mode: str
) -> Value:
    keep = 1 - arrays.scalar(p.to(grad.dtype))
    if mode == "upscale_in_train":
        return grad if is_test else _where(mask.to("bool"), grad / keep)
    return grad * keep if is_test else _where(mask.to("bool"), grad)


@lowers("pd_op.cross_entropy_with_softmax_grad")
def cross_entropy(
    graph: Builder,
    label: Value,
    softmax: Value,
    grad: Value,
    *,
    soft_label: bool,
    use_softmax: bool,
    ignore_index: int,
    axis: int,
) -> Value:
    if not soft_label:
        grad = _where(~graph.Equal(label, ignore_index), grad)
        label = graph.Equal(label.to("int64"), arrays.positions(softmax, axis)).to(grad.dtype)
    return grad * (softmax - label) if use_softmax else _where(label > 0, -grad * label / softmax)
