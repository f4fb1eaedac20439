"""Staging a loop: trace its body until the carried values reach a fixed point, and emit one op.

A loop runs in Python until its test is a graph value. If its values then do not merge, one
iteration is *peeled* off in front, since the first is often unlike the rest.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

import numpy as np

from ...errors import ConversionError, Location, Site
from ...ir import Block, Var
from ...user_code import is_within
from .. import tensors
from ..capture.environment import captured
from ..state.graph_value import Predicate
from ..state.journal import Outcome, holding
from ..state.places import Binding, Cell, Contents, Place
from ..state.pytree import CONTAINERS
from ..state.sentinels import PLACEHOLDER
from ..state.statement import Statement
from ..state.trace import current
from ..tensors.scalars import check
from . import abstract_values, choice, cond, diagnostics, join, regions
from .abstract_values import AbstractValue
from .diagnostics import Difference, Mismatch
from .escape import OuterValues

AbstractState = dict[Place, AbstractValue]

POSITION = "the position"  # the variable in which a `for` counts its iterations

_ATTEMPTS = 16


class _Solution(NamedTuple):
    """The abstract value that one place had at a loop's fixed point."""

    where: Place | str  # a variable goes by name, since each call has new cells
    is_heap: bool  # True for a list's contents or another object's part, False for a variable
    abstract: AbstractValue


@dataclass
class _Memo:
    """What earlier tracings of inner loops found, for when an outer loop is traced again.

    Code objects go by id, and each entry holds its own so that the id is not used again.
    """

    staged_after_one: dict[int, CodeType | None] = field(default_factory=dict)
    solutions: dict[tuple[object, ...], tuple[CodeType | None, list[_Solution]]] = field(
        default_factory=dict
    )


def nested(loop: Statement) -> contextlib.AbstractContextManager[None]:
    """Enter a loop. A `for` with no early exit is seldom traced twice, so it adds no depth."""
    return current().in_loop(loop, may_retrace=loop.kind == "while" or loop.stop is not None)


def should_stage_at_once(loop: Statement, iterations: int) -> bool:
    """True if this nested loop became tensor-dependent after one iteration when last traced.

    Its first iteration would otherwise be traced twice, which deep in a nest would cost exponential
    time.
    """
    trace = current()
    is_known = id(loop.code) in trace.side_table(_Memo).staged_after_one
    return iterations == 0 and trace.loop_depth > 3 and is_known


def stage(
    loop: Statement,
    holds: Predicate,
    run_iteration: Callable[[], Predicate],
    *,
    after_iterations: int = 0,
) -> None:
    """Make one op of `while holds: holds = run_iteration()`."""
    trace = current()
    if after_iterations == 1:
        trace.side_table(_Memo).staged_after_one[id(loop.code)] = loop.code
    fixed_point = _FixedPoint(loop, run_iteration)
    try:
        fixed_point.solve()
    except ConversionError:
        conflicts = fixed_point.conflicts()
        if not conflicts or after_iterations:
            raise

        # Perhaps only the first iteration is unlike the others.
        def peeled() -> None:
            if (again := run_iteration()) is not False:
                stage(loop, again, run_iteration, after_iterations=-1)

        lasting = {p: kinds for p, kinds in conflicts.items() if p not in loop.dropped}
        if holds is True or not lasting or set().union(*lasting.values()) != {Difference.TYPES}:
            cond.skip_if(loop.as_guard(), tensors.negation(holds), peeled)
        else:
            # The first iteration replaces an initial value like `[]`, rarely meant to survive.
            check(tensors.negation(holds), _never_ran(loop, next(iter(lasting))))
            peeled()
    else:
        fixed_point.emit(holds)


def _never_ran(loop: Statement, place: Place) -> Exception:
    if any(is_within(one.__module__, ("paddle",)) for one in loop.functions):
        # This refuses nothing: such code, as that of `nn.RNN`, then fails in eager too.
        return ValueError(f"Paddle's loop at {loop.location} needs at least one step")
    name = diagnostics.name_of(loop, place)
    return ConversionError(
        f"this loop did not run, and the graph has {name} only as its first iteration leaves it",
        f"Start {name} as None, or as a value of the kind that the loop gives it.",
        [Site(loop.location)],
    )


class _FixedPoint:
    """Traces a loop's body until the abstract values that go in cover those that come out."""

    def __init__(self, loop: Statement, run_iteration: Callable[[], Predicate]) -> None:
        self._loop, self._run_iteration = loop, run_iteration
        self._outer = OuterValues([run_iteration, *loop.functions])
        self._going = regions.result_cell()
        self._initial: dict[Place, object] = {
            cell: regions.value_before(loop, cell) for cell in loop.carried
        }
        self._state: AbstractState = {
            place: abstract_values.BOTTOM
            if value is PLACEHOLDER
            else join.first_guess(value, is_counter=place.key == POSITION)
            for place, value in self._initial.items()
        }
        self._continuing: dict[Place, set[Hashable]] = {}  # the tags that reach the top of the body
        self._written: dict[Place, Location | None] = {}
        self._outcome: Outcome | None = None
        self._key = id(loop.code), *(join.memo_key(value) for value in self._initial.values())

    def conflicts(self) -> dict[Place, set[Difference | None]]:
        """The places that did not merge, and what differed in each: None for an older failure."""
        return {
            place: {
                one.cause.difference if isinstance(one.cause, Mismatch) else None
                for one in abstract_values.parts(abstract)
                if isinstance(one, abstract_values.Conflict)
            }
            for place, abstract in self._state.items()
            if abstract_values.has_conflict(abstract)
        }

    def solve(self) -> None:
        trace = current()
        self._outer.survey()
        self._start_from_saved()
        with trace.in_loop(trace.loop, may_retrace=True):
            counts = trace.events.counts()
            for _ in range(_ATTEMPTS):
                trace.events.rewind(counts)
                earlier, continuing = dict(self._state), dict(self._continuing)
                self._attempt()
                if self._state == earlier and not self._has_new_options(continuing):
                    return self._save_solution()
        changed = (p for p, abstract in self._state.items() if abstract != earlier.get(p))
        place = next(changed, next(iter(self._state)))
        raise ConversionError(
            f"{diagnostics.name_of(self._loop, place)} takes a new structure on every iteration "
            "of a tensor-dependent loop",
            "Carry tensors and numbers from iteration to iteration, or append them to one list.",
            [Site(self._loop.location)],
        )

    def emit(self, holds: Predicate) -> None:
        """Add the `while` op, with the body as it was last traced."""
        loop, outcome, recorder = self._loop, self._outcome, current().recorder
        assert outcome
        body = outcome.block
        with recorder.inside(body), holding(cond.heap_of(outcome)):
            if outcome.raises:
                body.results = [_as_test(False), *body.args]
            else:
                carried = regions.flatten_all(self._state, outcome.values.__getitem__)
                body.results = [_as_test(outcome.values[self._going]), *carried]
        initial = [_as_test(holds), *regions.flatten_all(self._state, self._initial.__getitem__)]
        final = recorder.add("while", initial, [arg.type for arg in body.args], [body])
        recorder.block.ops[-1].location = loop.location
        regions.note_carried(loop, self._state)
        regions.install(loop, self._state, final, [None, outcome], self._written)

    def _attempt(self) -> None:
        loop, last = self._loop, self._outcome
        body = Block([Var(one) for abstract in self._state.values() for one in abstract.types()])

        def run() -> Predicate:
            regions.install(loop, self._state, body.args, [None, last], self._written)
            if loop.stop:
                loop.stop.set(False)
                self._rule_out_leaving()
            return self._run_iteration()

        outcome = self._outcome = regions.trace_block(loop, body, run, self._going, "loop")
        if outcome.raises:
            return
        regions.keep_older(loop, outcome, self._outer)
        for place in outcome.values:
            if place is not self._going:
                self._include(place, outcome.lines.get(place), place in outcome.lines)
        for place, abstract in self._state.items():
            final = outcome.values[place]
            if isinstance(final, CONTAINERS) and not abstract_values.equivalent(
                self._initial[place], final
            ):
                self._state[place] = join.open_container(abstract, self._outer)
        with holding(cond.heap_of(outcome)):
            self._widen(outcome.values)
        self._widen(self._initial)
        for place in self._state:
            self._continuing[place] = self._tags(place) | choice.continuing_tags(
                outcome.values[place]
            )
        for place in filter(loop.is_result, self._state):
            returned = [self._initial[place], outcome.values[place]]
            self._state[place] = cond.check_counts(loop, returned) or self._state[place]

    # What a variable holds only after a `break`, such as a cache that was reset to None, is carried
    # out of the loop, but the body need not be traced for it.

    def _tags(self, place: Place) -> set[Hashable]:
        return self._continuing.get(place) or choice.continuing_tags(self._initial[place])

    def _rule_out_leaving(self) -> None:
        journal = current().journal
        for place in dict.fromkeys([*self._state, *journal.written()]):
            if type(place) is not Binding and type(value := place.get()) is choice.Choice:
                is_known = place in self._state
                if not is_known and value.leaving[0] is not current().loop:
                    continue
                tags = self._tags(place) if is_known else choice.continuing_tags(value)
                if not is_known:
                    journal.note(place)
                place.set(value.ruling_out(lambda one: abstract_values.tag_of(one) not in tags))  # noqa: B023

    def _has_new_options(self, earlier: dict[Place, set[Hashable]]) -> bool:
        return self._loop.stop is not None and any(
            self._tags(place)
            != (earlier.get(place) or choice.continuing_tags(self._initial[place]))
            for place, abstract in self._state.items()
            if isinstance(abstract, abstract_values.OneOf)
            or type(self._initial[place]) is choice.Choice
        )

    def _include(self, place: Place, line: Location | None, is_logged: bool) -> None:
        if is_logged:
            self._written[place] = line
        if place not in self._state:
            self._initial[place] = regions.value_before(self._loop, place)
            self._state[place] = join.widen(
                abstract_values.BOTTOM, self._initial[place], self._outer
            )

    def _widen(self, values: dict[Place, object]) -> None:
        for place, abstract in self._state.items():
            self._state[place] = join.widen(abstract, values[place], self._outer)

    # When an outer loop is traced again, this one starts from its earlier fixed point. That keeps
    # a nest of loops quadratic.

    def _save_solution(self) -> None:
        trace = current()
        if trace.in_staged_block:
            holders = {id(cell.get()): name for name, cell in self._loop.cells.items()}
            solutions: list[_Solution] = []
            for place, abstract in self._state.items():
                if abstract_values.is_general(abstract):
                    if isinstance(place, Cell) and place.key in self._loop.cells:
                        solutions.append(_Solution(place.key, False, abstract))
                    elif type(place) is Contents and not captured().has(place.owner):
                        solutions.append(
                            _Solution(holders.get(id(place.owner), place), True, abstract)
                        )
                    else:
                        solutions.append(_Solution(place, True, abstract))
            trace.side_table(_Memo).solutions[self._key] = self._loop.code, solutions

    def _start_from_saved(self) -> None:
        trace, cells = current(), self._loop.cells
        if not trace.loop_depth or not self._loop.functions:
            return
        _, solutions = trace.side_table(_Memo).solutions.get(self._key, (None, []))
        for where, is_heap, abstract in solutions:
            if isinstance(where, str):
                place: Place = Contents(cells[where].get()) if is_heap else cells[where]
            else:
                place = where
            if is_heap:
                owner = place.owner
                listed = not isinstance(where, str) or (
                    type(owner) is list and not captured().has(owner)
                )
                if not listed or not self._outer.is_older(owner):
                    continue
            elif place not in self._state:
                continue
            resumed = join.widen(abstract, regions.value_before(self._loop, place), self._outer)
            if not abstract_values.has_conflict(resumed):
                self._include(place, self._loop.location, is_heap)
                self._state[place] = resumed


def _as_test(holds: object) -> Var:
    recorder = current().recorder
    return recorder.var(recorder.constant(np.array(holds)) if type(holds) is bool else holds)
