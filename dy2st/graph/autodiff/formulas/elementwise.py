"""The gradients of elementwise ops. `y` is the result, and `dy` its gradient."""

from __future__ import annotations

import math

from .notation import Tensor, ops, where, zeros_like
from .registry import define, gradient_of

define(
    {
        "add": lambda dy, y, a, b: (dy, dy),
        "add_n": lambda dy, y, xs: [dy] * len(xs),
        "subtract": lambda dy, y, a, b: (dy, -dy),
        "conj": lambda dy, y, x: ops.conj(dy),
        "scale": lambda dy, y, x, factor: ops.scale(dy, factor, 0.0, True),
    },
    takes_complex=True,
)

# Arithmetic
define(
    {
        "multiply": lambda dy, y, a, b: (dy * b, dy * a),
        "divide": lambda dy, y, a, b: (dy / b, -dy * (y / b)),
        "remainder": lambda dy, y, a, b: (dy, -dy * ops.floor(a / b)),
        "reciprocal": lambda dy, y, x: -dy * y * y,
        "square": lambda dy, y, x: dy * x * 2,
        "sqrt": lambda dy, y, x: dy * 0.5 / y,
        "rsqrt": lambda dy, y, x: dy * y * y * y * -0.5,
        "abs": lambda dy, y, x: dy * ops.sign(x),
        "ceil floor rint round sign trunc": lambda dy, y, x: zeros_like(x),
        "lerp": lambda dy, y, a, b, weight: (dy * (1 - weight), dy * weight),
    }
)

# Elementary functions
define(
    {
        "exp": lambda dy, y, x: dy * y,
        "expm1": lambda dy, y, x: dy * y + dy,
        "log": lambda dy, y, x: dy / x,
        "log1p": lambda dy, y, x: dy / (x + 1),
        "log2": lambda dy, y, x: dy / (x * math.log(2)),
        "log10": lambda dy, y, x: dy / (x * math.log(10)),
        "sin": lambda dy, y, x: dy * ops.cos(x),
        "cos": lambda dy, y, x: -dy * ops.sin(x),
        "tan": lambda dy, y, x: dy * (1 + y * y),
        "asin": lambda dy, y, x: dy * ops.rsqrt(1 - x * x),
        "acos": lambda dy, y, x: -dy * ops.rsqrt(1 - x * x),
        "atan": lambda dy, y, x: dy / (1 + x * x),
        "atan2": lambda dy, y, a, b: (dy * b / (a * a + b * b), -dy * a / (a * a + b * b)),
        "sinh": lambda dy, y, x: dy * ops.cosh(x),
        "cosh": lambda dy, y, x: dy * ops.sinh(x),
        "tanh": lambda dy, y, x: dy * (1 - y * y),
        "asinh": lambda dy, y, x: dy * ops.rsqrt(x * x + 1),
        "acosh": lambda dy, y, x: dy * ops.rsqrt(x * x - 1),
        "atanh": lambda dy, y, x: dy / (1 - x * x),
        "erf": lambda dy, y, x: dy * ops.exp(-x * x) * (2 / math.sqrt(math.pi)),
        "erfinv": lambda dy, y, x: dy * ops.exp(y * y) * (math.sqrt(math.pi) / 2),
        "lgamma gammaln": lambda dy, y, x: dy * ops.digamma(x),
        "digamma": lambda dy, y, x: dy * ops.polygamma(x, 1),
        "polygamma": lambda dy, y, x, *, n: dy * ops.polygamma(x, n + 1),
    }
)

# Selections
define(
    {
        "where": lambda dy, y, test, a, b: (None, where(test, dy), where(~test, dy)),
        "maximum": lambda dy, y, a, b: _to_winner(dy, a > b, a < b, a.equals(b)),
        "minimum": lambda dy, y, a, b: _to_winner(dy, a < b, a > b, a.equals(b)),
        "fmax": lambda dy, y, a, b: _to_either(dy, (a >= b) | ops.isnan(b)),
        "fmin": lambda dy, y, a, b: _to_either(dy, (a <= b) | ops.isnan(b)),
    }
)

# Activations
define(
    {
        "sigmoid": lambda dy, y, x: dy * y * (1 - y),
        "logsigmoid": lambda dy, y, x: dy * ops.sigmoid(-x),
        "relu": lambda dy, y, x: where(y > 0, dy),
        "relu6": lambda dy, y, x: where((y > 0) & (y < 6), dy),
        "leaky_relu": lambda dy, y, x, *, negative_slope: where(x < 0, dy * negative_slope, dy),
        "thresholded_relu": lambda dy, y, x, *, threshold: where(x > threshold, dy),
        "elu": lambda dy, y, x, *, alpha: where(x > 0, dy, dy * (y + alpha)),
        "celu": lambda dy, y, x, *, alpha: where(x > 0, dy, dy * (y / alpha + 1)),
        "selu": lambda dy, y, x, *, scale, alpha: dy * where(y <= 0, y + scale * alpha, scale),
        "hardtanh": lambda dy, y, x, *, t_min, t_max: where((x > t_min) & (x < t_max), dy),
        "hardsigmoid": lambda dy, y, x, *, slope: where((y > 0) & (y < 1), dy * slope),
        "hardswish": lambda dy, y, x: where(x < 3, where(x > -3, dy * (x / 3 + 0.5)), dy),
        "hardshrink": lambda dy, y, x, *, threshold: where(ops.abs(x) >= threshold, dy),
        "softshrink": lambda dy, y, x, *, threshold: where(ops.abs(x) > threshold, dy),
        "softsign": lambda dy, y, x: dy / ops.square(1 + ops.abs(x)),
        "tanh_shrink": lambda dy, y, x: dy * ops.square(ops.tanh(x)),
    }
)


def _to_winner(dy: Tensor, first: Tensor, second: Tensor, tie: Tensor) -> tuple[Tensor, Tensor]:
    half = where(tie, dy * 0.5)
    return where(first, dy, half), where(second, dy, half)


def _to_either(dy: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
    return where(first, dy), where(~first, dy)


@gradient_of("pow")
def power(dz: Tensor, z: Tensor, x: Tensor, *, y: float) -> Tensor:
    """Whole powers end in a constant, so that no derivative of one is `0 * inf` at zero."""
    if y in (0, 1):
        return dz if y else zeros_like(x)
    return dz * y * (x if y == 2 else ops.pow(x, y - 1))


@gradient_of("elementwise_pow")
def elementwise_power(dy: Tensor, y: Tensor, base: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
    """The masks keep `0 * inf` out where the base is zero."""
    base, power = base.to(y.dtype), power.to(y.dtype)
    is_zero = base.equals(0)
    lowered = power - 1 + (is_zero & power.equals(0))
    return dy * power * base**lowered, dy * y * ops.log(base + (is_zero & (power >= 0)))


@gradient_of("clip")
def clip(dy: Tensor, y: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return where(y.equals(x), dy)


@gradient_of("masked_fill")
def masked_fill(
    dy: Tensor, y: Tensor, x: Tensor, mask: Tensor, value: Tensor
) -> tuple[Tensor, None, Tensor]:
    """The gradient of the value is zero in eager mode."""
    return ops.masked_fill(dy, mask, dy.number(0)), None, zeros_like(value)


@gradient_of("logit")
def logit(dy: Tensor, y: Tensor, x: Tensor, *, eps: float) -> Tensor:
    is_inside = (x >= eps) & (x <= 1 - eps)
    return where(is_inside, dy / where(is_inside, x * (1 - x), 1), 0 if eps else math.nan)


@gradient_of("silu", "swish")
def silu(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    gate = ops.sigmoid(x)
    return dy * gate * (1 + x * (1 - gate))


@gradient_of("softplus")
def softplus(dy: Tensor, y: Tensor, x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, dy, dy * ops.sigmoid(x * beta))


@gradient_of("mish")
def mish(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    gate = ops.tanh(ops.softplus(x, 1.0, 20.0))
    return dy * (gate + x * (1 - gate * gate) * ops.sigmoid(x))


@gradient_of("stanh")
def stanh(dy: Tensor, y: Tensor, x: Tensor, *, scale_a: float, scale_b: float) -> Tensor:
    return dy * (scale_a * scale_b) * (1 - ops.square(ops.tanh(x * scale_a)))


@gradient_of("gelu")
def gelu(dy: Tensor, y: Tensor, x: Tensor, *, approximate: bool) -> Tensor:
    if not approximate:
        density = ops.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return dy * ((ops.erf(x * math.sqrt(0.5)) + 1) * 0.5 + x * density)
    scale, cubic = math.sqrt(2 / math.pi), 0.044715 * x * x
    tanh = ops.tanh(scale * x * (1 + cubic))
    return dy * (1 + tanh + x * (1 - tanh * tanh) * scale * (1 + 3 * cubic)) * 0.5
