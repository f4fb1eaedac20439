"""A node of our own in eager mode's autograd graph.

It is a PyLayer rather than the node that `run_program` makes. That one costs as much, but ties a
scope and an interpreter to each pending call, and must know its inputs before the forward has run.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base.framework import EagerParamBase

from .pylayer_workaround import mender

_version = paddle.Tensor._inplace_version

# From the gradient of each result, or None, to that of each source, or None.
Pullback = Callable[[Sequence[Any]], list[Any]]


class _Call:
    """What one node holds. Nothing else may, for its death tells that the node is spent."""

    __slots__ = ("__weakref__", "mend", "pullback")
    mend: Callable[[], None]

    def __init__(self, pullback: Pullback) -> None:
        self.pullback = pullback


class ConvertedFunction(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, outcome: Callable[[Any], Any], sources: list[Any]) -> Any:
        context.set_materialize_grads(False)
        return outcome(context)

    @staticmethod
    def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
        context.call.mend()
        return (context.call.pullback(seeds),)


def attach(results: list[Any], sources: list[Any], pullback: Pullback) -> list[Any]:
    """Make `results` differentiable functions of `sources`."""
    call, contexts = _Call(pullback), []
    alive = weakref.ref(call)

    def outcome(context: Any) -> list[Any]:
        context.call = call
        contexts.append(context)
        return results

    def refuse_second_run(_: Any) -> None:
        # Paddle drops a PyLayer's context after one `backward`, and would then follow a null.
        if alive() is None:
            raise RuntimeError(
                "`backward()` has already gone through this call of a converted function, which "
                "`retain_graph=True` cannot keep. Add the losses up, or call `paddle.grad` first."
            )

    # One list, for `paddle.grad` rejects a gradient for a separate argument that it has no use for.
    attached: list[Any] = ConvertedFunction.apply(outcome, sources)
    attached[0]._register_grad_hook(refuse_second_run)
    call.mend = mender(attached[0], contexts[0], refuse_second_run)
    # A PyLayer runs the hooks of its results, but drops the gradients that they return.
    return list(map(_view, attached))


def hold(tensors: Sequence[Any]) -> list[Any]:
    """The tensors, or aliases with their present history.

    If a tensor itself were held, writing a result into it would close a cycle through the
    autograd graph, which no collector sees.
    """
    return [tensor if type(tensor) is EagerParamBase else _alias(tensor) for tensor in tensors]


def _alias(tensor: Any) -> Any:
    if tensor.stop_gradient:
        return tensor.detach()
    return tensor if tensor.is_leaf else _view(tensor)


def _view(tensor: Any) -> Any:
    """The same memory, behind an ordinary node."""
    return _C_ops.reshape(tensor, tensor.shape)


def versions(tensors: Sequence[Any]) -> list[int]:
    """How often each tensor has been written in place."""
    return list(map(_version, tensors))


def no_gradient(source: Any) -> Any:
    """What to pass back to a source that gets nothing. Some ops crash when they are sent None."""
    return None if source.is_leaf else paddle.zeros_like(source)
