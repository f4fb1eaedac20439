"""Normalisation layers. Statistics have nodes of their own, which are pruned when unused."""

from __future__ import annotations

from .. import arrays
from ..arrays import along, channels_first, flatten, moments, reshape, reshape_like, shape_of, size
from ..builder import Builder, Value
from ..registry import lowers


def _affine(x: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    x = x * along(scale.to(x.dtype), axis, x.rank) if scale else x
    return x + along(bias.to(x.dtype), axis, x.rank) if bias else x


def _standardized(x: Value, start: int, epsilon: float, *weights: Value | None) -> Value:
    """Normalise over the axes from `start` on, with an optional flat scale and bias."""
    shape, given = shape_of(x, start), (*weights, None, None)
    scale, bias = (one and reshape(one.to(x.dtype), shape) for one in given[:2])
    return x.graph.LayerNormalization(x, scale, bias, axis=start, epsilon=epsilon)


@lowers("pd_op.layer_norm")
def layer_norm(
    graph: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> tuple[Value, ...]:
    axes = range(begin_norm_axis, x.rank)
    statistics = (arrays.squeeze(one, *axes) for one in moments(x, axes))
    return _standardized(x, begin_norm_axis, epsilon, scale, bias), *statistics


@lowers("pd_op.batch_norm")
def batch_norm(
    graph: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Value, ...]:
    channel = x.rank - 1 if data_format.endswith("C") else 1
    axes = [axis for axis in range(x.rank) if axis != channel]
    running = used = mean, variance
    if uses_batch := not use_global_stats and (trainable_statistics or not is_test):
        batch = moments(x.to(mean.dtype), axes)
        used = flatten(batch[0]), flatten(batch[1])
        mean, variance = (running[i] * momentum + used[i] * (1 - momentum) for i in range(2))
    weights = scale or arrays.full_like(mean, 1), bias or arrays.full_like(mean, 0)
    operands = [one.to(x.dtype) for one in (*weights, *used)]
    y = channels_first(
        x, data_format, lambda x: graph.BatchNormalization(x, *operands, epsilon=epsilon)
    )
    if uses_batch and all(x.shape[axis] in (1, None) for axis in axes):
        # Paddle passes on a batch with one value in each channel, and learns nothing from it.
        is_skipped = graph.Equal(arrays.count(x, axes), 1)
        pairs = zip((x, *running), (y, mean, variance), strict=True)
        y, mean, variance = (graph.Where(is_skipped, old, new) for old, new in pairs)
    inverse_deviation = 1 / graph.Sqrt(used[1] + epsilon)
    return y, mean, variance, used[0], inverse_deviation, graph.constant([], "uint8")


@lowers("pd_op.instance_norm")
def instance_norm(
    graph: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float
) -> tuple[Value, ...]:
    mean, variance = (flatten(one) for one in moments(x, range(2, x.rank)))
    y = _affine(_standardized(x, 2, epsilon), scale, bias, 1)
    return y, mean, 1 / graph.Sqrt(variance + epsilon)


@lowers("pd_op.group_norm")
def group_norm(
    graph: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    groups: int,
    data_format: str,
) -> tuple[Value, ...]:
    last = data_format.endswith("C")
    x = arrays.move_axis(x, -1, 1) if last else x
    grouped = reshape(x, [size(x, 0), groups, arrays.count(x, range(1, x.rank)) / groups])
    y = _affine(reshape_like(_standardized(grouped, 2, epsilon), x), scale, bias, 1)
    statistics = (arrays.squeeze(one, 2) for one in moments(grouped, [2]))
    return arrays.move_axis(y, 1, -1) if last else y, *statistics


@lowers("pd_op.spectral_norm")
def spectral_norm(
    graph: Builder, weight: Value, u: Value, v: Value, *, dim: int, power_iters: int, eps: float
) -> Value:
    def unit(x: Value) -> Value:
        return x / (arrays.reduce("ReduceL2", x, [0]) + eps)

    matrix = reshape(arrays.move_axis(weight, dim, 0), [size(weight, dim), -1])
    for _ in range(power_iters):
        v = unit(u @ matrix)
        u = unit(matrix @ v)
    return weight / arrays.total(u * (matrix @ v))
