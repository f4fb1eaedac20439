"""Run a graph on any backend, as one step of eager mode's autograd."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from ..bridge import autograd_node
from ..bridge.recorder import without_auto_cast
from ..graph.autodiff import gradient_graph, split_gradients
from ..graph.autodiff.activity import active_variables
from ..graph.simplify.pipeline import optimize
from ..ir import Graph
from .base import Backend, Executable, Fallback


def compile_graph(
    graph: Graph, backend: Backend, overwritten: Sequence[int] = (), state: Sequence[int] = ()
) -> TrainingExecutable:
    """Compile a graph whose results have gradients.

    `overwritten` has the positions of the inputs that the caller writes to after each call. `state`
    has those of the captured ones, which may bring the autograd history of an earlier step.
    """
    with without_auto_cast():
        return TrainingExecutable(graph, backend, overwritten, state)


class _Call(NamedTuple):
    """What one call leaves for its backward pass."""

    inputs: list[Tensor]
    versions: list[int]
    saved: list[Tensor]
    reached: list[int]  # the positions of the inputs that have a gradient
    # The shape and dtype of each seed, if there are several, so that one may be missing.
    seed_types: list[tuple[list[int], paddle.dtype]]


class TrainingExecutable:
    """A forward program whose results have gradients, and a backward one, built on first use."""

    def __init__(
        self, graph: Graph, backend: Backend, overwritten: Sequence[int], state: Sequence[int]
    ) -> None:
        optimize(graph, backend.tuning, training=True)
        self._graph, self._backend, self._overwritten = graph, backend, overwritten
        self._split = split_gradients(graph.copy(), backend.tuning)
        self._state = frozenset(state if len(self._split.seeded) > 1 else ())
        self._dependents = functools.cache(functools.partial(_dependents, graph))
        self._forward = backend.compile(self._split.forward)
        self._higher_orders: dict[tuple[int, ...], TrainingExecutable] = {}

    @property
    def program(self) -> paddle.static.Program | None:
        return self._forward.program

    @property
    def left_to_paddle(self) -> Sequence[Fallback]:
        """The fallbacks of both passes. Reading this compiles the backward one."""
        backward = self._backward.left_to_paddle if self._split.targets else ()
        return [*self._forward.left_to_paddle, *backward]

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        split, count = self._split, len(self._graph.body.results)
        outputs = self._forward(inputs)
        results, saved = outputs[:count], outputs[count + split.flag_count :]
        # An input that this path did not use stays out of the autograd graph, as in eager mode.
        reached = self._reached(outputs[count : count + split.flag_count])
        if not reached:
            return results
        held = autograd_node.hold(inputs)
        for position in self._overwritten:
            held[position] = inputs[position].clone()
        seeded = [results[position] for position in split.seeded]
        seed_types = [(result.shape, result.dtype) for result in seeded if len(seeded) > 1]
        call = _Call(held, autograd_node.versions(held), saved, reached, seed_types)
        for members, sources in self._nodes(inputs, reached):
            pullback = functools.partial(self._pull_back, call._replace(reached=sources), members)
            own = [results[position] for position in members]
            attached = autograd_node.attach(
                own, [inputs[position] for position in sources], pullback
            )
            for position, result in zip(members, attached, strict=True):
                results[position] = result
        return results

    def _nodes(self, inputs: list[Tensor], reached: list[int]) -> list[tuple[list[int], list[int]]]:
        """The results and the inputs of each node that a call adds to the autograd graph.

        A backward pass visits all that is behind a node. So a loss must not share one with a
        running total, whose history earlier steps have used up.
        """
        state = self._state
        old = [at for at in reached if at in state and not inputs[at].is_leaf] if state else []
        if not old:
            return [(self._split.seeded, reached)]
        groups: dict[frozenset[int], list[int]] = {}
        for position in self._split.seeded:
            unrelated = frozenset(at for at in old if position not in self._dependents(at))
            groups.setdefault(unrelated, []).append(position)
        nodes = [(own, [at for at in reached if at not in out]) for out, own in groups.items()]
        return [(own, sources) for own, sources in nodes if sources]

    def _reached(self, flags: list[Tensor]) -> list[int]:
        if not flags:
            return list(self._split.targets)
        raised = [flag.item() for flag in flags]
        return [at for at, flag in self._split.targets.items() if flag is None or raised[flag]]

    def _pull_back(self, call: _Call, members: list[int], seeds: Sequence[Tensor]) -> list[Tensor]:
        """The gradients of the inputs that `call` reached, from those of the results in `members`.

        A seed is None for an unused result.
        """
        if len(members) < len(self._split.seeded):
            seeds = list(map(dict(zip(members, seeds, strict=True)).get, self._split.seeded))
        split, given = self._split, [seed is not None for seed in seeds]
        self._check_unchanged(call, split.kept)
        if not any(given):
            return [autograd_node.no_gradient(call.inputs[at]) for at in call.reached]
        filled = [
            paddle.zeros(*call.seed_types[position]) if seed is None else seed
            for position, seed in enumerate(seeds)
        ]
        flags = [self._truths[one] for one in given] if len(given) > 1 else []
        kept = [call.inputs[position] for position in split.kept]
        outputs = self._backward([*filled, *call.saved, *kept, *flags])
        reached = call.reached if all(given) else self._reached(outputs[len(split.targets) :])
        if paddle.is_grad_enabled():  # `create_graph=True`
            outputs = self._recompute(call, seeds)
        if len(reached) == len(call.reached) == len(split.targets):
            return outputs[: len(reached)]
        gradients, found = dict(zip(split.targets, outputs, strict=False)), set(reached)
        return [
            gradients[at] if at in found else autograd_node.no_gradient(call.inputs[at])
            for at in call.reached
        ]

    def _recompute(self, call: _Call, seeds: Sequence[Tensor]) -> list[Tensor]:
        """Compute the gradients again from the inputs, so that they are differentiable."""
        self._check_unchanged(call, range(len(call.inputs)))
        given = {at: s for at, s in zip(self._split.seeded, seeds, strict=True) if s is not None}
        if (key := tuple(given)) not in self._higher_orders:
            graph = gradient_graph(
                self._graph, key, list(self._split.targets), self._backend.tuning
            )
            self._higher_orders[key] = compile_graph(graph, self._backend)
        return self._higher_orders[key]([*call.inputs, *given.values()])

    def _check_unchanged(self, call: _Call, positions: Iterable[int]) -> None:
        versions = autograd_node.versions(call.inputs)
        for position in positions if versions != call.versions else ():
            if versions[position] != call.versions[position]:
                raise RuntimeError(
                    f"`{self._graph.inputs[position].name}` was modified in place after the "
                    "converted function ran, and the gradients need its earlier value."
                )

    @functools.cached_property
    def _backward(self) -> Executable:
        with without_auto_cast():
            return self._backend.compile(self._split.backward)

    @functools.cached_property
    def _truths(self) -> tuple[Tensor, Tensor]:
        return paddle.to_tensor(False), paddle.to_tensor(True)


def _dependents(graph: Graph, position: int) -> set[int]:
    """The results that have a gradient with respect to one input, on some path."""
    active = active_variables(graph.body.ops, [graph.body.args[position]])
    return {at for at, result in enumerate(graph.body.results) if result in active}
