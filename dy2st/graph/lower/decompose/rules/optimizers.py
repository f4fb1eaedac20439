"""Optimizers' updates. Each gives the new parameter, and then its new accumulators."""

from __future__ import annotations

from ..arrays import scalar
from ..builder import Builder, Value
from ..registry import Unsupported, lowers


def _plain(*extras: Value | None) -> None:
    if any(extras):
        raise Unsupported("with master weights, or with `skip_update`")


@lowers("pd_op.sgd")
def sgd(graph: Builder, weight: Value, rate: Value, grad: Value, master: Value | None) -> Value:
    _plain(master)
    return weight - scalar(rate) * grad


@lowers("pd_op.momentum")
def momentum(
    graph: Builder,
    weight: Value,
    grad: Value,
    velocity: Value,
    rate: Value,
    master: Value | None,
    *,
    mu: float,
    use_nesterov: bool,
    regularization_method: str,
    regularization_coeff: float,
) -> tuple[Value, ...]:
    """The CPU kernel ignores `rescale_grad`."""
    _plain(master)
    if regularization_method == "l2_decay":
        grad = weight * regularization_coeff + grad
    velocity = velocity * mu + grad
    return weight - scalar(rate) * (grad + velocity * mu if use_nesterov else velocity), velocity


@lowers("pd_op.adam", "pd_op.adamw")
def adam(
    graph: Builder,
    weight: Value,
    grad: Value,
    rate: Value,
    mean: Value,
    square: Value,
    peak: Value | None,
    power1: Value,
    power2: Value,
    master: Value | None,
    skip: Value | None,
    *numbers: Value,
    with_decay: bool = False,
    coeff: float = 0.0,
    lr_ratio: float = 1.0,
) -> tuple[Value | None, ...]:
    _plain(master, skip)
    beta1, beta2, epsilon, rate = (scalar(one).to(weight.dtype) for one in (*numbers, rate))
    if with_decay:
        weight = weight - rate * lr_ratio * coeff * weight
    mean = beta1 * mean + (1 - beta1) * grad
    square = beta2 * square + (1 - beta2) * grad * grad
    peak = peak and graph.Max(peak, square)
    correction = graph.Sqrt(1 - scalar(power2))
    step = rate * correction / (1 - scalar(power1))
    weight = weight - step * (mean / (graph.Sqrt(peak or square) + epsilon * correction))
    return weight, mean, square, peak, power1 * beta1, power2 * beta2


@lowers("pd_op.rmsprop")
def rmsprop(
    graph: Builder,
    weight: Value,
    square: Value,
    grad: Value,
    moment: Value,
    rate: Value,
    mean: Value | None,
    master: Value | None,
    *,
    epsilon: float,
    decay: float,
    momentum: float,
    centered: bool,
) -> tuple[Value | None, ...]:
    _plain(master)
    variance = square = square * decay + grad * (1 - decay) * grad
    if centered and mean:
        mean = mean * decay + grad * (1 - decay)
        variance = square - mean * mean
    moment = moment * momentum + scalar(rate) * grad / graph.Sqrt(variance + epsilon)
    return weight - moment, moment, square, mean


@lowers("pd_op.adagrad")
def adagrad(
    graph: Builder,
    weight: Value,
    grad: Value,
    total: Value,
    rate: Value,
    master: Value | None,
    *,
    epsilon: float,
) -> tuple[Value, ...]:
    _plain(master)
    total = total + grad * grad
    return weight - scalar(rate) * grad / (graph.Sqrt(total) + epsilon), total
