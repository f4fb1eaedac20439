"""The gradients of softmax, normalisation, dropout and losses."""

from __future__ import annotations

from collections.abc import Sequence

from .notation import (
    Integers,
    NoFormula,
    Tensor,
    along,
    axis_of,
    count,
    integers,
    mean,
    ops,
    over,
    positions,
    reshape,
    reshape_like,
    results,
    size,
    total,
    unbroadcast,
    unsqueeze,
    where,
)
from .registry import define, gradient_of

define(
    {
        "softmax": lambda dy, y, x, *, axis: y * (dy - total(dy * y, [axis], keepdim=True)),
        "log_softmax": lambda dy, y, x, *, axis: dy - ops.exp(y) * total(dy, [axis], keepdim=True),
        "label_smooth": lambda dy, y, label, prior, *, epsilon: dy * (1 - epsilon),
    }
)


@gradient_of("dropout")
def dropout(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    seed: Tensor | None,
    p: Tensor,
    *,
    side: Tensor,
    is_test: bool,
    mode: str,
) -> Tensor:
    kept = (1 - reshape(p, [])).to(dy.dtype)
    if mode != "upscale_in_train":
        return dy * (kept if is_test else side)
    return dy if is_test else over(dy * side, kept)


@gradient_of("prelu")
def prelu(
    dy: Tensor, y: Tensor, x: Tensor, slope: Tensor, *, data_format: str, mode: str
) -> tuple[Tensor, Tensor]:
    if mode == "element":
        raise NoFormula
    spread = reshape(slope, [] if mode == "all" else [count(slope, range(slope.rank))])
    if mode == "channel":
        spread = along(spread, 1 if data_format[1] == "C" else -1, x.rank)
    if None in spread.shape:
        raise NoFormula
    dslope = unbroadcast(where(x <= 0, dy * x), spread)
    return where(x > 0, dy, dy * spread), reshape_like(dslope, slope)


@gradient_of("pool2d_grad")
def max_pool_gradient(
    seed: Tensor,
    dx: Tensor,
    x: Tensor,
    y: Tensor,
    dy: Tensor,
    window: Integers,
    *,
    pooling_type: str,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    data_format: str,
    padding_algorithm: str,
) -> tuple[None, None, Tensor]:
    """Paddle's kernel sends each gradient to where the maximum was, so this reads it from there."""
    form = pooling_type, data_format, padding_algorithm, len(paddings)
    if form != ("max", "NCHW", "EXPLICIT", 2):
        raise NoFormula
    options = integers(window), strides, paddings, global_pooling, adaptive, ceil_mode
    [places] = results("max_pool2d_with_index", x, *options, output=1)
    chosen = ops.take_along_axis(ops.flatten(seed, 2, 3), ops.flatten(places, 2, 3), 2)
    return None, None, reshape_like(chosen, dy)


# Normalisation


def _standardize(
    dunit: Tensor, x: Tensor, axes: Sequence[int], epsilon: float
) -> tuple[Tensor, Tensor]:
    """`x` with mean 0 and variance 1 over `axes`, and the gradient of `x` given that of this."""
    centred = x - mean(x, axes)
    inverse = ops.rsqrt(mean(centred * centred, axes) + epsilon)
    unit = centred * inverse
    return unit, (dunit - mean(dunit, axes) - unit * mean(dunit * unit, axes)) * inverse


def _scaled(dy: Tensor, scale: Tensor | None, channel: int) -> Tensor:
    return dy * along(scale, channel, dy.rank) if scale else dy


def _affine(dy: Tensor, unit: Tensor, channel: int) -> tuple[Tensor, Tensor]:
    """The gradients of a scale and a bias with one element for each channel."""
    others = [axis for axis in range(dy.rank) if axis != channel]
    return total(dy * unit, others), total(dy, others)


def _channel(x: Tensor, data_format: str) -> int:
    return x.rank - 1 if data_format.endswith("C") else 1


@gradient_of("layer_norm")
def layer_norm(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> tuple[Tensor | None, ...]:
    outer, inner = range(begin_norm_axis), range(begin_norm_axis, x.rank)
    dunit = dy * reshape(scale, [size(x, axis) for axis in inner]) if scale else dy
    unit, dx = _standardize(dunit, x, inner, epsilon)
    dscale = scale and reshape_like(total(dy * unit, outer), scale)
    return dx, dscale, bias and reshape_like(total(dy, outer), bias)


@gradient_of("batch_norm")
def batch_norm(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    is_test: bool,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Tensor | None, ...]:
    # In this mode eager's kernel takes the running statistics that the call has just updated.
    if is_test and trainable_statistics and not use_global_stats:
        raise NoFormula
    channel = _channel(x, data_format)
    axes = [axis for axis in range(x.rank) if axis != channel]
    if is_fixed := use_global_stats or is_test:
        centred = x - along(running_mean, channel, x.rank)
        variance = along(running_variance, channel, x.rank)
    else:
        centred = x - mean(x, axes)
        variance = mean(centred * centred, axes)
    # A channel has one factor, so the sums for the scale and the bias serve the input too.
    inverse = ops.rsqrt(variance + epsilon)
    factor = inverse * along(scale, channel, x.rank) if scale else inverse
    dscale, dbias = total(dy * centred, axes, keepdim=True) * inverse, total(dy, axes, keepdim=True)
    if not is_fixed:
        elements = count(x, axes)
        if all(x.shape[axis] in (1, None) for axis in axes):
            # Paddle passes on a batch with one value in each channel as it is.
            dbias, factor = dbias * (elements > 1), factor * (elements > 1) + (elements <= 1)
        dy = dy - dbias / elements - centred * (dscale * inverse / elements)
    return dy * factor, None, None, *(reshape_like(one, running_mean) for one in (dscale, dbias))


@gradient_of("instance_norm")
def instance_norm(
    dy: Tensor, y: Tensor, x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float
) -> tuple[Tensor, ...]:
    if x.rank < 3:
        raise NoFormula
    unit, dx = _standardize(_scaled(dy, scale, 1), x, range(2, x.rank), epsilon)
    return dx, *_affine(dy, unit, 1)


@gradient_of("group_norm")
def group_norm(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float,
    groups: int,
    data_format: str,
) -> tuple[Tensor, ...]:
    channel, lengths = _channel(x, data_format), [size(x, axis) for axis in range(x.rank)]
    # With no scale, eager's kernel leaves the mean of `dy` in the gradient.
    if scale is None or not isinstance(channels := lengths[channel], int):
        raise NoFormula
    lengths[channel : channel + 1] = groups, channels // groups
    axes = [axis for axis in range(1, len(lengths)) if axis != channel]
    dunit, grouped = reshape(_scaled(dy, scale, channel), lengths), reshape(x, lengths)
    unit, dx = (reshape_like(one, x) for one in _standardize(dunit, grouped, axes, epsilon))
    return dx, *_affine(dy, unit, channel)


# Losses. As in eager mode, a label has no gradient.


@gradient_of("cross_entropy_with_softmax", output=1)
def cross_entropy(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    label: Tensor,
    *,
    soft_label: bool,
    use_softmax: bool,
    ignore_index: int,
    axis: int,
) -> Tensor:
    if not soft_label:
        label = unsqueeze(label, axis) if label.rank < x.rank else label
        dy = where(~label.equals(ignore_index), dy)
        label = label.equals(positions(x, axis)).to(x.dtype)
    if use_softmax:
        return dy * (ops.softmax(x, axis_of(x, axis)) - label)
    return -dy * label / where(label > 0, x, 1)


@gradient_of("nll_loss")
def nll_loss(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    label: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    label = unsqueeze(label, 1)
    chosen = (label.equals(positions(x, 1)) & ~label.equals(ignore_index)).to(x.dtype)
    weights = _scaled(chosen, weight, 1)
    if reduction == "mean":
        dy = over(dy, total(weights, range(x.rank)))
    return -(unsqueeze(dy, 1) if reduction == "none" else dy) * weights


@gradient_of("bce_loss")
def bce_loss(dy: Tensor, y: Tensor, x: Tensor, label: Tensor) -> Tensor:
    spread = (1 - x) * x
    return dy * (x - label) / where(spread > 1e-12, spread, 1e-12)


@gradient_of("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    label: Tensor,
    weight: Tensor | None,
    *,
    normalize: bool,
    ignore_index: int,
) -> Tensor:
    if normalize:
        raise NoFormula
    slope = 1 - label - weight * ops.sigmoid(-x) if weight else ops.sigmoid(x) - label
    return where(~label.equals(ignore_index), dy * slope)


@gradient_of("kldiv_loss")
def kldiv_loss(
    dy: Tensor, y: Tensor, x: Tensor, label: Tensor, *, reduction: str, log_target: bool
) -> Tensor:
    if reduction != "none" or label.shape != x.shape:
        raise NoFormula  # `kl_div` reduces by itself.
    return -dy * ops.exp(label) if log_target else where(label > 0, -dy * label)


@gradient_of("huber_loss")
def huber_loss(
    dy: Tensor, y: Tensor, x: Tensor, label: Tensor, *, delta: float
) -> tuple[Tensor, Tensor]:
    gap = x - label
    dx = dy * where(ops.abs(gap) <= delta, gap, ops.sign(gap) * delta)
    return dx, -dx
