"""The gradient ops of arithmetic, activations, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .. import arrays
from ..arrays import (
    Integers,
    expand_like,
    mean_over,
    reshape_like,
    shape_of,
    total,
    unsqueeze,
)
from ..builder import Builder, Value
from ..registry import Unsupported, lowers
from .linear import swapped
from .reductions import axes_of, reduce_as
from .scans import cumsum


def unbroadcast(grad: Value, x: Value) -> Value:
    return reduce_as(x.graph, grad, x)


def masked(condition: Value, grad: Value) -> Value:
    return grad.graph.Where(condition, grad, 0)


# Each takes the forward op's operand or its result, whichever Paddle keeps, and the gradient.
_UNARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "abs": lambda g, x, dy: dy * g.Sign(x),
    "acos": lambda g, x, dy: -dy / g.Sqrt(1 - x * x),
    "asin": lambda g, x, dy: dy / g.Sqrt(1 - x * x),
    "atan": lambda g, x, dy: dy / (1 + x * x),
    "cos": lambda g, x, dy: -dy * g.Sin(x),
    "cosh": lambda g, x, dy: dy * g.Sinh(x),
    "erf": lambda g, x, dy: dy * g.Exp(-x * x) * (2 / math.sqrt(math.pi)),
    "exp": lambda g, y, dy: dy * y,
    "expm1": lambda g, y, dy: dy * (y + 1),
    "hardswish": lambda g, x, dy: g.Where(x < 3, masked(x > -3, dy * (x / 3 + 0.5)), dy),
    "log": lambda g, x, dy: dy / x,
    "log2": lambda g, x, dy: dy / (x * math.log(2)),
    "log10": lambda g, x, dy: dy / (x * math.log(10)),
    "logsigmoid": lambda g, x, dy: dy * g.Sigmoid(-x),
    "log1p": lambda g, x, dy: dy / (x + 1),
    "reciprocal": lambda g, y, dy: -dy * y * y,
    "relu": lambda g, y, dy: masked(y > 0, dy),
    "relu6": lambda g, y, dy: masked((y > 0) & (y < 6), dy),
    "rsqrt": lambda g, y, dy: dy * y * y * y * -0.5,
    "sigmoid": lambda g, y, dy: dy * y * (1 - y),
    "sin": lambda g, x, dy: dy * g.Cos(x),
    "sinh": lambda g, x, dy: dy * g.Cosh(x),
    "sqrt": lambda g, y, dy: dy / (y * 2),
    "square": lambda g, x, dy: dy * x * 2,
    "swish": lambda g, x, dy: dy * g.Sigmoid(x) * (1 + x * g.Sigmoid(-x)),
    "tan": lambda g, x, dy: dy / (g.Cos(x) * g.Cos(x)),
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
    return unbroadcast(masked(test, grad), x), unbroadcast(masked(~test, grad), y)


@lowers("pd_op.masked_fill_grad")
def masked_fill(graph: Builder, x: Value, mask: Value, value: Value, grad: Value) -> Value:
    """The gradient of `value` is left out, since Paddle's kernel does not give the true one."""
    return unbroadcast(masked(~mask, grad), x)


@lowers("pd_op.lerp_grad")
def lerp(
    graph: Builder, x: Value, y: Value, weight: Value, z: Value, grad: Value
) -> tuple[Value, Value]:
    return unbroadcast(grad * (1 - weight), x), unbroadcast(grad * weight, y)


@lowers("pd_op.floor_grad", "pd_op.ceil_grad", "pd_op.round_grad")
def rounding(graph: Builder, grad: Value) -> Value:
    return arrays.full_like(grad, 0)


@lowers("pd_op.clip_grad")
def clip(graph: Builder, x: Value, grad: Value, low: Value, high: Value) -> Value:
    low, high = (arrays.scalar(bound.to(x.dtype)) for bound in (low, high))
    return masked((x >= low) & (x <= high), grad)


@lowers("pd_op.leaky_relu_grad")
def leaky_relu(graph: Builder, x: Value, grad: Value, *, negative_slope: float) -> Value:
    return graph.Where(x < 0, grad * negative_slope, grad)


@lowers("pd_op.elu_grad")
def elu(graph: Builder, x: Value, y: Value, grad: Value, *, alpha: float) -> Value:
    return graph.Where(x > 0, grad, grad * (y + alpha))


@lowers("pd_op.hardsigmoid_grad")
def hardsigmoid(graph: Builder, y: Value, grad: Value, *, slope: float) -> Value:
    return masked((y > 0) & (y < 1), grad * slope)


@lowers("pd_op.hardtanh_grad")
def hardtanh(graph: Builder, x: Value, grad: Value, *, t_min: float, t_max: float) -> Value:
    return masked((x > t_min) & (x < t_max), grad)


@lowers("pd_op.silu_grad")
def silu(graph: Builder, x: Value, y: Value, grad: Value) -> Value:
    return _UNARY["swish"](graph, x, grad)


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


@lowers("pd_op.matmul_grad", "pd_op.bmm_grad", "pd_op.mv_grad")
def matmul(
    graph: Builder,
    x: Value,
    y: Value,
    grad: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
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
    product = matmul(graph, x, weight, grad, transpose_y=transpose_weight)
    return *product, unbroadcast(grad, bias)


@lowers("pd_op.addmm_grad")
def addmm(
    graph: Builder, base: Value, x: Value, y: Value, grad: Value, *, alpha: float, beta: float
) -> tuple[Value, ...]:
    return unbroadcast(grad * beta, base), *matmul(graph, x, y, grad * alpha)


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


@lowers("pd_op.mean_all_grad")
def mean_all(graph: Builder, x: Value, grad: Value) -> Value:
    return mean(graph, x, grad, (), keepdim=True)


@lowers(*(f"pd_op.{name}_grad" for name in ("max", "min", "amax", "amin")))
def extreme(
    graph: Builder,
    x: Value,
    y: Value,
    grad: Value,
    given: Integers = (),
    *,
    axis: Integers = (),
    keepdim: bool,
) -> Value:
    """Equal extremes share the gradient."""
    y, grad = (sum_(graph, x, one, given or axis, keepdim=keepdim) for one in (y, grad))
    won = graph.Equal(x, y).to(x.dtype)
    return grad * won / total(won, axes_of(x, given or axis), True)


@lowers("pd_op.logsumexp_grad")
def logsumexp(
    graph: Builder,
    x: Value,
    y: Value,
    grad: Value,
    *,
    axis: list[int],
    keepdim: bool,
    reduce_all: bool,
) -> Value:
    axes = axes_of(x, axis, reduce_all)
    y, grad = (sum_(graph, x, one, axes, keepdim=keepdim) for one in (y, grad))
    return grad * graph.Exp(x - y)


@lowers("pd_op.p_norm_grad")
def p_norm(
    graph: Builder,
    x: Value,
    y: Value,
    grad: Value,
    *,
    porder: float,
    axis: int,
    keepdim: bool,
    asvector: bool,
) -> Value:
    if porder not in (1, 2):
        raise Unsupported("with a `p` other than 1 and 2")
    axes = axes_of(x, [axis], asvector)
    y, grad = (sum_(graph, x, one, axes, keepdim=keepdim) for one in (y, grad))
    return grad * graph.Sign(x) if porder == 1 else masked(~graph.Equal(y, 0), grad * (x / y))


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


@lowers("pd_op.dropout_grad")
def dropout(
    graph: Builder, mask: Value, grad: Value, p: Value, *, is_test: bool, mode: str
) -> Value:
    keep = 1 - arrays.scalar(p.to(grad.dtype))
    if mode == "upscale_in_train":
        return grad if is_test else masked(mask.to("bool"), grad / keep)
    return grad * keep if is_test else masked(mask.to("bool"), grad)
