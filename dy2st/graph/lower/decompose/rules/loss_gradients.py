"""The gradient ops of loss functions."""

from __future__ import annotations

from .. import arrays
from ..builder import Builder, Value
from ..registry import Unsupported, lowers
from .gradients import masked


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
        grad = masked(~graph.Equal(label, ignore_index), grad)
        label = graph.Equal(label.to("int64"), arrays.positions(softmax, axis)).to(grad.dtype)
    return grad * (softmax - label) if use_softmax else masked(label > 0, -grad * label / softmax)


@lowers("pd_op.nll_loss_grad")
def nll_loss(
    graph: Builder,
    x: Value,
    label: Value,
    weight: Value | None,
    mass: Value,
    grad: Value,
    *,
    ignore_index: int,
    reduction: str,
) -> Value:
    counted = ~graph.Equal(label, ignore_index)
    grad = grad / arrays.scalar(mass) if reduction == "mean" else grad
    grad = grad * arrays.take(weight, graph.Where(counted, label, 0)) if weight else grad
    is_picked = graph.Equal(arrays.unsqueeze(label, 1), arrays.positions(x, 1))
    return masked(is_picked, arrays.unsqueeze(masked(counted, -grad), 1))


@lowers("pd_op.bce_loss_grad")
def bce_loss(graph: Builder, x: Value, label: Value, grad: Value) -> Value:
    return grad * (x - label) / graph.Max((1 - x) * x, 1e-12)


@lowers("pd_op.huber_loss_grad")
def huber_loss(graph: Builder, residual: Value, grad: Value, *, delta: float) -> tuple[Value, ...]:
    slope = grad * graph.Clip(residual, -delta, delta)
    return -slope, slope


@lowers("pd_op.sigmoid_cross_entropy_with_logits_grad")
def bce_with_logits(
    graph: Builder,
    x: Value,
    label: Value,
    pos_weight: Value | None,
    grad: Value,
    *,
    normalize: bool,
    ignore_index: int,
) -> Value:
    if pos_weight or normalize:
        raise Unsupported("with `pos_weight` or `normalize`")
    return masked(~graph.Equal(label, ignore_index), grad * (graph.Sigmoid(x) - label))
