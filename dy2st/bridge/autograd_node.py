"""A node of our own in eager mode's autograd graph.

It is a PyLayer rather than the node that `run_program` makes. That one costs as much, but ties a
scope and an interpreter to each pending call, and must know its inputs before the forward has run.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

import paddle
from paddle import Tensor, _C_ops
from paddle.autograd import PyLayerContext
from paddle.base.framework import EagerParamBase

from .pylayer_workaround import repair_hook

_version = paddle.Tensor._inplace_version

# From the gradient of each result, or None, to that of each source, or None.
Pullback = Callable[[Sequence[Tensor]], list[Tensor]]


class _Call:
    """The state of one node. Only the node holds it, so it dies when backward has run."""

    __slots__ = ("__weakref__", "pullback", "repair")
    repair: Callable[[], None]

    def __init__(self, pullback: Pullback) -> None:
        self.pullback = pullback


class ConvertedFunction(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: PyLayerContext,
        outcome: Callable[[PyLayerContext], list[Tensor]],
        sources: list[Tensor],
    ) -> list[Tensor]:
        context.set_materialize_grads(False)
        return outcome(context)

    @staticmethod
    def backward(context: PyLayerContext, *seeds: Tensor) -> tuple[list[Tensor]]:
        context.call.repair()
        return (context.call.pullback(seeds),)


def attach(results: list[Tensor], sources: list[Tensor], pullback: Pullback) -> list[Tensor]:
    """Make `results` differentiable functions of `sources`."""
    call, contexts = _Call(pullback), []
    alive = weakref.ref(call)

    def outcome(context: PyLayerContext) -> list[Tensor]:
        context.call = call
        contexts.append(context)
        return results

    def refuse_second_run(_: object) -> None:
        # Paddle drops a PyLayer's context after one `backward`, and would then follow a null.
        if alive() is None:
            raise RuntimeError(
                "`backward()` has already gone through this call of a converted function, which "
                "`retain_graph=True` cannot keep. Add the losses up, or call `paddle.grad` first."
            )

    # One list, for `paddle.grad` rejects a gradient for a separate argument that it has no use for.
    attached: list[Tensor] = ConvertedFunction.apply(outcome, sources)
    attached[0]._register_grad_hook(refuse_second_run)
    call.repair = repair_hook(attached[0], contexts[0], refuse_second_run)
    # A PyLayer runs the hooks of its results, but drops the gradients that they return.
    return list(map(_view, attached))


def hold(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return what to keep of each tensor for backward: itself, or an alias with its history.

    If a tensor itself were held, writing a result into it would close a cycle through the
    autograd graph, which no collector sees.
    """
    return [tensor if type(tensor) is EagerParamBase else _alias(tensor) for tensor in tensors]


def _alias(tensor: Tensor) -> Tensor:
    if tensor.stop_gradient:
        return tensor.detach()
    return tensor if tensor.is_leaf else _view(tensor)


def _view(tensor: Tensor) -> Tensor:
    """Return a view of a tensor whose grad node is an ordinary one, and not a PyLayer's."""
    return _C_ops.reshape(tensor, tensor.shape)


def versions(tensors: Sequence[Tensor]) -> list[int]:
    """How often each tensor has been written in place."""
    return list(map(_version, tensors))


def no_gradient(source: Tensor) -> Tensor | None:
    """What to pass back to a source that gets nothing. Some ops crash when they are sent None."""
    return None if source.is_leaf else paddle.zeros_like(source)
