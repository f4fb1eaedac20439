"""Loss functions."""

from __future__ import annotations

from ..arrays import mean_over, not_negative, scalar, size, squeeze, take, total, unsqueeze
from ..builder import Builder, Value
from ..registry import lowers


def picked(
    x: Value, label: Value, axis: int, ignore_index: int, error: type[Exception] = IndexError
) -> Value:
    """Each label's element of `x`, or 0 where it is ignored."""
    graph, ignored = x.graph, x.graph.Equal(label, ignore_index)
    index = not_negative(graph.Where(ignored, 0, label), error)
    return graph.Where(ignored, 0, graph.GatherElements(x, index, axis=axis, error=error))


@lowers("pd_op.cross_entropy_with_softmax")
def cross_entropy(
    graph: Builder,
    x: Value,
    label: Value,
    *,
    soft_label: bool,
    use_softmax: bool,
    ignore_index: int,
    axis: int,
) -> tuple[Value, Value]:
    logs = graph.LogSoftmax(x, axis=axis) if use_softmax else graph.Log(x)
    logs = graph.Max(logs, -64) if use_softmax else logs  # as Paddle's CPU kernel clips them
    found = (
        total(logs * label, [axis], True) if soft_label else picked(logs, label, axis, ignore_index)
    )
    return graph.Softmax(x, axis=axis) if use_softmax else x, -found


@lowers("pd_op.nll_loss")
def nll_loss(
    graph: Builder,
    x: Value,
    label: Value,
    weight: Value | None,
    *,
    ignore_index: int,
    reduction: str,
) -> tuple[Value, Value]:
    counted = ~graph.Equal(label, ignore_index)
    weights = counted.to(x.dtype)
    if weight:
        weights = weights * take(weight, graph.Where(counted, label, 0), error=ValueError)
    losses = -squeeze(picked(x, unsqueeze(label, 1), 1, ignore_index, ValueError), 1) * weights
    mass = total(weights)
    if reduction == "mean":
        return total(losses) / graph.Where(graph.Equal(mass, 0), 1, mass), mass
    return total(losses) if reduction == "sum" else losses, mass


@lowers("pd_op.bce_loss")
def bce_loss(graph: Builder, x: Value, label: Value) -> Value:
    graph.require((x >= 0) & (x <= 1), "a probability is not between 0 and 1")
    return (label - 1) * graph.Max(graph.Log(1 - x), -100) - label * graph.Max(graph.Log(x), -100)


@lowers("pd_op.sigmoid_cross_entropy_with_logits")
def bce_with_logits(
    graph: Builder,
    x: Value,
    label: Value,
    pos_weight: Value | None,
    *,
    normalize: bool,
    ignore_index: int,
) -> Value:
    softplus = graph.Log1p(graph.Exp(-graph.Abs(x))) + graph.Max(-x, 0)
    softplus = softplus * pos_weight if pos_weight else softplus
    counted = ~graph.Equal(label, ignore_index)
    losses = graph.Where(counted, (1 - label) * x + softplus, 0)
    return losses / graph.Max(total(counted.to(x.dtype)), 1e-5) if normalize else losses


@lowers("pd_op.huber_loss")
def huber_loss(graph: Builder, x: Value, label: Value, *, delta: float) -> tuple[Value, Value]:
    residual = label - x
    error = graph.Abs(residual)
    return graph.Where(error <= delta, error * error / 2, delta * (error - delta / 2)), residual


@lowers("pd_op.kldiv_loss")
def kldiv_loss(
    graph: Builder, x: Value, label: Value, *, reduction: str, log_target: bool
) -> Value:
    if log_target:
        losses = graph.Exp(label) * (label - x)
    else:
        losses = graph.Where(label <= 0, 0, label * (graph.Log(label) - x))
    if reduction == "mean":
        return mean_over(losses, range(x.rank))
    if reduction == "batchmean":
        return total(losses) / size(x, 0).to(x.dtype)
    return total(losses) if reduction == "sum" else losses


@lowers("pd_op.log_loss")
def log_loss(graph: Builder, x: Value, label: Value, *, epsilon: float) -> Value:
    return (label - 1) * graph.Log(1 - x + epsilon) - label * graph.Log(x + epsilon)


@lowers("pd_op.label_smooth")
def label_smooth(graph: Builder, label: Value, prior: Value | None, *, epsilon: float) -> Value:
    return (1 - epsilon) * label + epsilon * (prior or 1 / scalar(size(label, -1)).to(label.dtype))
