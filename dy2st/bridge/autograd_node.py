"""A node of our own in eager mode's autograd graph.

Paddle's means to that end, a PyLayer, ends the process when a second `backward()` reaches it. So
the node is made of ordinary ops on *tokens*, tensors of one element or none. Their hooks swap the
real gradients in and out:

    source -> outlet --+           +-- inlet -> result
                       +--> hub -->+
    source -> outlet --+           +-- inlet -> result

Backwards, each inlet keeps its result's gradient, the hub computes those of the sources, and each
outlet passes one on. A hub with one result is its own inlet. A result is one more view, so that the
hooks which the user puts on it run before the inlet's.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import NoReturn

import paddle
from paddle import Tensor, _C_ops
from paddle.base import core
from paddle.base.framework import EagerParamBase

from ..concurrency import interrupts
from .buffers import has_other_devices
from .recorder import without_auto_cast

_version = paddle.Tensor._inplace_version
_HAS_OTHER_DEVICES = has_other_devices()
_TOKENS: dict[tuple[paddle.dtype, str], tuple[Tensor, Tensor]] = {}

# From the gradient of each result, or None, to that of each source, or its `no_gradient`. The flag
# is `create_graph`.
Pullback = Callable[[Sequence[Tensor | None], bool], Sequence[Tensor]]
_Register = Callable[[Tensor, Callable[[Tensor], "Tensor | None"]], object]


def attach(
    results: list[Tensor], sources: list[list[Tensor]], pullback: Pullback, *, is_first: bool
) -> list[Tensor]:
    """Make `results` differentiable functions of `sources`, which all need gradients.

    A source is a tensor, or the concatenation of several, which is cheaper for small ones. It
    needs a gradient if one of them does. The first node of a program takes more care over Ctrl-C
    than later ones can afford.
    """
    results = list(map(_allocated, results))
    empty, token = _tokens(results[0])
    node = _Node(pullback, token, len(results))
    hook = _shielded_hook if is_first else Tensor._register_grad_hook
    with without_auto_cast():
        outlets = []
        for position, parts in enumerate(sources):
            outlet = join(parts)
            empty._share_underline_tensor_to(outlet)
            hook(outlet, functools.partial(_deliver, node.gradients, position))
            outlets.append(outlet)
        hub = _C_ops.concat(outlets, 0)
        hook(hub, node.run)
        inlets = [hub] if len(results) == 1 else node.inlets(hub, results, hook)
        for result, inlet in zip(results, inlets, strict=True):
            result._share_underline_tensor_to(inlet)
        return list(map(_view, inlets))


def _shielded_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> None:
    """Register a hook behind one that takes any signal which came while the engine ran."""
    tensor._register_grad_hook(interrupts.shield())
    tensor._register_grad_hook(hook)


class _Node:
    """The state that one node's hooks share. Only they hold it.

    The engine tells a hook nothing of the pass that runs it. The frame below the hook's does: it is
    that of `backward` or `paddle.grad`, with their arguments.
    """

    __slots__ = ("_count", "_pullback", "_seeds", "_token", "gradients")

    def __init__(self, pullback: Pullback, token: Tensor, count: int) -> None:
        self._pullback: Pullback | None = pullback
        self._token, self._count = token, count
        # Each comes with its pass, since one that failed may have left some here.
        self._seeds: dict[tuple[FrameType, int], Tensor] = {}
        self.gradients: dict[int, Tensor] = {}

    def inlets(self, hub: Tensor, results: list[Tensor], hook: _Register) -> list[Tensor]:
        """An inlet has its result's dtype, since the engine casts each gradient that arrives."""
        found = []
        for position, (_, token) in enumerate(map(_tokens, results)):
            token._share_underline_tensor_to(hub)
            found.append(_view(hub))
            hook(found[-1], functools.partial(self._keep, position, token))
        return found

    def _keep(self, position: int, token: Tensor, seed: Tensor) -> Tensor:
        self._seeds[sys._getframe(1), position] = seed
        return token

    def run(self, seed: Tensor) -> Tensor:
        caller, seeds = sys._getframe(1), [seed]
        if self._count > 1:
            seeds = [self._seeds.get((caller, position)) for position in range(self._count)]
            self._seeds.clear()
        assert self._pullback, "the engine refuses a graph that was not retained"
        arguments = caller.f_locals
        try:
            gradients = self._pullback(seeds, bool(arguments.get("create_graph")))
        except (KeyboardInterrupt, SystemExit) as interrupt:
            interrupts.raise_in(caller, interrupt)  # The engine makes an OSError of any exception.
            raise
        self.gradients.update(enumerate(gradients))
        if "create_graph" in arguments:  # `paddle.grad` runs a copy of a part of the graph.
            core.eager._add_backward_final_hook(self.gradients.clear)
        elif not arguments.get("retain_graph", True):
            self._pullback = None
        return self._token


def _deliver(gradients: dict[int, Tensor], position: int, token: Tensor) -> Tensor | None:
    gradient = gradients.pop(position)
    if isinstance(gradient, _Absent):
        token.get_tensor()._set_dims(gradient.shape)
        token._clear_data()
        return None
    return gradient


def join(parts: list[Tensor]) -> Tensor:
    """The concatenation of some tensors, or a view of one."""
    return _C_ops.concat(parts, 0) if len(parts) > 1 else _view(parts[0])


class _Absent:
    """No gradient. It reaches a leaf as a tensor of the right shape that has no memory."""

    def __init__(self, shape: list[int]) -> None:
        self.shape = shape


def no_gradient(source: Tensor, create_graph: bool) -> Tensor:
    """What to pass back to a source that gets nothing.

    Most ops cannot do without a gradient, and nor can an outlet that records its backward step.
    """
    is_last = source.is_leaf and not create_graph
    return _Absent(source.shape) if is_last else paddle.zeros_like(source)


def _tokens(like: Tensor) -> tuple[Tensor, Tensor]:
    """An empty token, and one for a hook to return, since the engine would ignore an empty one."""
    key = like.dtype, like._place_str if _HAS_OTHER_DEVICES else "cpu"
    if key not in _TOKENS:
        empty, zero = (paddle.to_tensor(data, like.dtype, like.place) for data in ([], [0.0]))
        _TOKENS[key] = empty, zero
    return _TOKENS[key]


def _allocated(tensor: Tensor) -> Tensor:
    """An empty tensor may have no allocation, without which it has no views."""
    if tensor._is_dense_tensor_hold_allocation():
        return tensor
    return paddle.zeros(tensor.shape, tensor.dtype)


def _view(tensor: Tensor) -> Tensor:
    """A view with a grad node of its own. Unlike a reshape's, that has gradients of every order."""
    return _C_ops.unsqueeze(tensor, ())


def forbid_watching(result: Tensor, refuse: Callable[[], NoReturn]) -> None:
    """Call `refuse` on any attempt to see or change the gradient of a result of `attach`."""

    def refuse_method(*args: object, **kwargs: object) -> NoReturn:
        refuse()

    def refuse_if_asked_for(gradient: Tensor) -> None:
        asked = sys._getframe(1).f_locals.get("inputs", ())
        if any(tensor.retain_grads is refuse_method for tensor in asked):
            refuse()

    result._register_grad_hook(refuse_if_asked_for)
    result.register_hook = result.retain_grads = refuse_method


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


def versions(tensors: Sequence[Tensor]) -> list[int]:
    """How often each tensor has been written in place."""
    return list(map(_version, tensors))
