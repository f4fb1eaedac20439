"""Run a graph on any backend, as a part of eager mode's autograd graph."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, NoReturn

import paddle
from paddle import Tensor

from ..bridge import autograd_node
from ..bridge.memory import only_item
from ..bridge.recorder import without_auto_cast
from ..concurrency import turns
from ..errors import ConversionError, Location, Site, user_location
from ..graph.autodiff import Backward, gradient_graph, join_gradients, split_gradients
from ..graph.autodiff.activity import active_variables
from ..graph.autodiff.stages import Roles, find_stages, pin_results
from ..graph.simplify.pipeline import optimize
from ..ir import Graph
from ..ir.ops import is_random
from .base import Backend, Executable, Fallback

# Encloses the backward pass of one call, and gives it new values for some inputs, by position.
Setting = Callable[[], contextlib.AbstractContextManager[dict[int, Tensor]]]
_stops = operator.attrgetter("stop_gradient")


def compile_graph(
    graph: Graph,
    backend: Backend,
    overwritten: Sequence[int] = (),
    state: Sequence[int] = (),
    new_setting: Callable[[], Setting] | None = None,
) -> TrainingExecutable:
    """Compile a graph whose results have gradients.

    `overwritten` has the positions of the inputs that the caller writes to after each call. `state`
    has those of the captured ones, which may bring the autograd history of an earlier step.
    `new_setting` is called during each call.
    """
    return TrainingExecutable(graph, backend, pin_results(graph), overwritten, state, new_setting)


class _Shared(NamedTuple):
    """What one call leaves for the backward passes of all its stages."""

    generators: object  # their state before the call, if it drew random numbers
    setting: Setting | None
    idle: set[int]  # the results to which a later stage has sent zeros for want of a gradient


class _Call(NamedTuple):
    """What one call leaves for the backward pass of one stage."""

    operands: list[Tensor]
    versions: list[int]
    saved: list[Tensor]
    # The shape and dtype of each seed, if there are several, so that one may be missing.
    seed_types: list[tuple[list[int], paddle.dtype]]
    shared: _Shared


class TrainingExecutable:
    """A forward program whose results have gradients, and backward ones, built on first use."""

    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        roles: Roles,
        overwritten: Sequence[int] = (),
        state: Sequence[int] = (),
        new_setting: Callable[[], Setting] | None = None,
    ) -> None:
        self._roles, self._overwritten, self._new_setting = roles, overwritten, new_setting
        self._count = len(graph.body.results)
        with without_auto_cast():
            optimize(graph, backend.tuning, training=True)
            stages, forward = find_stages(graph, roles), graph.copy()
            halves = split_gradients(forward, stages, backend.tuning)
            self._forward = backend.compile(forward)
            kind = _WholeStage if len(halves) == 1 and _is_whole(halves[0]) else _Stage
            self._stages = [kind(graph, half, backend) for half in halves if half.targets]
        self._state = frozenset(state if sum(len(one.seeded) for one in stages) > 1 else ())
        self._is_random = any(map(is_random, graph.body.walk()))

    @property
    def program(self) -> paddle.static.Program | None:
        return self._forward.program

    @property
    def left_to_paddle(self) -> Sequence[Fallback]:
        """The fallbacks of all passes. Reading this compiles the backward ones."""
        programs = [self._forward, *(stage.executable for stage in self._stages)]
        return [fallback for program in programs for fallback in program.left_to_paddle]

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        generators = paddle.get_rng_state() if self._is_random else None
        outputs, roles = self._forward(inputs), self._roles
        for position in roles.leaves:
            outputs[position].stop_gradient = False
        held = autograd_node.hold(inputs)
        for position in self._overwritten:
            held[position] = inputs[position].clone()
        old = {id(inputs[at]) for at in self._state if not inputs[at].is_leaf}
        shared = _Shared(generators, self._new_setting() if self._new_setting else None, set())
        for stage in self._stages:
            stage.attach(inputs, held, outputs, old, shared)
        for position in roles.retained:
            if not outputs[position].stop_gradient:
                outputs[position].retain_grads()
        for position, location in roles.entangled.items():
            if not outputs[position].stop_gradient:
                refuse = functools.partial(_refuse_watching, location)
                autograd_node.forbid_watching(outputs[position], refuse)
        return outputs[: self._count]


class _Stage:
    """Puts the results of one stage into the autograd graph, and runs its backward program."""

    def __init__(self, graph: Graph, half: Backward, backend: Backend) -> None:
        self._graph, self._half, self._backend = graph, half, backend
        self._seeded, self._cuts = half.stage.seeded, half.stage.cuts
        self._dependents = functools.cache(functools.partial(_dependents, graph, self._cuts))
        self._higher_orders: dict[tuple[int, ...], TrainingExecutable] = {}
        self._executable: Executable | None = None

    def attach(
        self,
        inputs: list[Tensor],
        held: list[Tensor],
        outputs: list[Tensor],
        old: set[int],
        shared: _Shared,
    ) -> None:
        """Replace the stage's results in `outputs` by ones that have a history.

        `old` has the ids of the tensors whose history goes back to earlier calls, and gains more.
        """
        half, operands = self._half, inputs
        if self._cuts:
            cuts = [outputs[position] for position in self._cuts]
            operands, held = inputs + cuts, held + autograd_node.hold(cuts)
        # An operand that this path did not use stays out of the autograd graph, as in eager mode.
        reached = [
            at for at in self._reached(outputs[half.flags]) if not operands[at].stop_gradient
        ]
        if not reached:
            return
        seeded = [outputs[at] for at in self._seeded] if len(self._seeded) > 1 else []
        seed_types = [(result.shape, result.dtype) for result in seeded]
        versions = autograd_node.versions(held)
        call = _Call(held, versions, outputs[half.saved], seed_types, shared)
        aged = [at for at in reached if id(operands[at]) in old] if old else []
        for members, sources in self._nodes(reached, aged):
            attached = autograd_node.attach(
                [outputs[position] for position in members],
                [[operands[position]] for position in sources],
                functools.partial(self._pull_back, call, members, sources),
                is_first=self._executable is None,
            )
            for position, result in zip(members, attached, strict=True):
                outputs[position] = result
            if aged and not set(aged).isdisjoint(sources):
                old.update(map(id, attached))

    def _nodes(self, reached: list[int], aged: list[int]) -> list[tuple[list[int], list[int]]]:
        """The results and the operands of each node that the stage adds to the autograd graph.

        A backward pass visits all that is behind a node. So a loss must not share one with a
        running total, whose history earlier steps have used up.
        """
        if not aged:
            return [(self._seeded, reached)]
        groups: dict[frozenset[int], list[int]] = {}
        for position in self._seeded:
            unrelated = frozenset(at for at in aged if position not in self._dependents(at))
            groups.setdefault(unrelated, []).append(position)
        nodes = [(own, [at for at in reached if at not in out]) for out, own in groups.items()]
        return [(own, sources) for own, sources in nodes if sources]

    def _reached(self, flags: list[Tensor]) -> list[int]:
        if not flags:
            return list(self._half.targets)
        raised = [*map(only_item, flags)]
        return [at for at, flag in self._half.targets.items() if flag is None or raised[flag]]

    def _pull_back(
        self,
        call: _Call,
        members: list[int],
        sources: list[int],
        seeds: Sequence[Tensor | None],
        create_graph: bool,
    ) -> list[Tensor]:
        """The gradients of the operands in `sources`, from those of the results in `members`."""
        given = {at: seed for at, seed in zip(members, seeds, strict=True) if seed is not None}
        for position in call.shared.idle.intersection(given):
            call.shared.idle.remove(position)
            if given[position].stop_gradient and not (given[position] != 0).any():
                del given[position]
        self._check_unchanged(call, range(len(call.operands)) if create_graph else self._half.kept)
        if not given:
            return [self._no_gradient(call, at, create_graph) for at in sources]
        if call.shared.setting is None:
            return self._run(call, call.operands, sources, given, create_graph)
        with call.shared.setting() as fresh:
            operands = [fresh.get(at, operand) for at, operand in enumerate(call.operands)]
            return self._run(call, operands, sources, given, create_graph)

    def _run(
        self,
        call: _Call,
        operands: list[Tensor],
        sources: list[int],
        given: dict[int, Tensor],
        create_graph: bool,
    ) -> list[Tensor]:
        half = self._half
        filled = [
            given[at] if at in given else paddle.zeros(*call.seed_types[n])
            for n, at in enumerate(self._seeded)
        ]
        flags = [self._truths[at in given] for at in self._seeded] if call.seed_types else []
        kept = [operands[position] for position in half.kept]
        outputs = self.executable([*filled, *call.saved, *kept, *flags])
        is_whole = len(given) == len(filled)
        reached = sources if is_whole else self._reached(outputs[len(half.targets) :])
        if create_graph:
            outputs = self._with_history(call, operands, given)
        if len(reached) == len(sources) == len(half.targets):
            return outputs[: len(reached)]
        gradients, found = dict(zip(half.targets, outputs, strict=False)), set(reached)
        return [
            gradients[at] if at in found else self._no_gradient(call, at, create_graph)
            for at in sources
        ]

    def _no_gradient(self, call: _Call, position: int, create_graph: bool) -> Tensor:
        if (cut := position - len(self._graph.inputs)) >= 0:
            call.shared.idle.add(self._cuts[cut])
        return autograd_node.no_gradient(call.operands[position], create_graph)

    def _with_history(
        self, call: _Call, operands: list[Tensor], given: dict[int, Tensor]
    ) -> list[Tensor]:
        """Compute the gradients again from the operands, by a program that is differentiable."""
        if (seeded := tuple(given)) not in self._higher_orders:
            with turns.taking(self):
                with without_auto_cast():
                    graph = gradient_graph(self._graph, self._half, seeded, self._backend.tuning)
                self._higher_orders[seeded] = TrainingExecutable(graph, self._backend, Roles())
        with _drawing_again(call.shared.generators), paddle.enable_grad():
            return self._higher_orders[seeded]([*operands, *given.values()])

    def _check_unchanged(self, call: _Call, positions: Iterable[int]) -> None:
        versions, inputs = autograd_node.versions(call.operands), self._graph.inputs
        for at in positions if versions != call.versions else ():
            if versions[at] != call.versions[at]:
                name = f"`{inputs[at].name}`" if at < len(inputs) else "A result"
                raise RuntimeError(
                    f"{name} was modified in place after the converted function ran, and the "
                    "gradients need its earlier value."
                )

    @property
    def executable(self) -> Executable:
        if self._executable is None:  # `cached_property` has one lock for all objects.
            with turns.taking(self), without_auto_cast():
                if self._executable is None:
                    # A copy, since an interrupted compile leaves its graph half rewritten.
                    self._executable = self._backend.compile(self._half.graph.copy())
        return self._executable

    @functools.cached_property
    def _truths(self) -> tuple[Tensor, Tensor]:
        return paddle.to_tensor(False), paddle.to_tensor(True)


def _is_whole(half: Backward) -> bool:
    """Whether a stage has one result, which gives a gradient to the same inputs on every path."""
    stage = half.stage  # A leaf that is a result is a cut.
    return not stage.cuts and len(stage.seeded) == 1 and set(half.targets.values()) == {None}


class _WholeStage(_Stage):
    """The only stage of most models. Its small gradients pass through the engine concatenated."""

    def __init__(self, graph: Graph, half: Backward, backend: Backend) -> None:
        super().__init__(graph, half, backend)
        self._groups = join_gradients(half, backend.tuning)

    def attach(
        self,
        inputs: list[Tensor],
        held: list[Tensor],
        outputs: list[Tensor],
        old: set[int],
        shared: _Shared,
    ) -> None:
        sources = [[inputs[at] for at in group] for group in self._groups]
        reached = [n for n, parts in enumerate(sources) if not all(map(_stops, parts))]
        if reached:
            call = _Call(held, autograd_node.versions(held), outputs[self._half.saved], [], shared)
            pull_back = functools.partial(self._pull_back, call, self._seeded, reached)
            [at], sources = self._seeded, [sources[n] for n in reached]
            [outputs[at]] = autograd_node.attach(
                [outputs[at]], sources, pull_back, is_first=self._executable is None
            )

    def _run(
        self,
        call: _Call,
        operands: list[Tensor],
        sources: list[int],
        given: dict[int, Tensor],
        create_graph: bool,
    ) -> list[Tensor]:
        """Here `sources` has the numbers of groups."""
        kept = [operands[position] for position in self._half.kept]
        joined = self.executable([*given.values(), *call.saved, *kept])
        if create_graph:
            gradients = self._with_history(call, operands, given)
            found = dict(zip(self._half.targets, gradients, strict=True))
            with without_auto_cast(), paddle.enable_grad():
                joined = [autograd_node.join([found[at] for at in one]) for one in self._groups]
        return [joined[n] for n in sources]


def _dependents(graph: Graph, cuts: list[int], position: int) -> set[int]:
    """The results that have a gradient with respect to one operand of a stage, on some path."""
    body = graph.body
    operand = [*body.args, *(body.results[at] for at in cuts)][position]
    active = active_variables(body.ops, [operand])
    return {at for at, result in enumerate(body.results) if result in active}


@contextlib.contextmanager
def _drawing_again(generators: object) -> Iterator[None]:
    """Put the random number generators back to an earlier state for a while, if there is one."""
    with contextlib.ExitStack() as stack:
        if generators is not None:
            stack.callback(paddle.set_rng_state, paddle.get_rng_state())
            paddle.set_rng_state(generators)
        yield


def _refuse_watching(location: Location | None) -> NoReturn:
    raise ConversionError(
        "the gradient of this result of a converted function cannot be read or changed from "
        "outside, because a part of its path lies inside the function",
        "Put the hook or the `paddle.grad` in the function.",
        [Site(location, "the result"), Site(user_location())],
    )
