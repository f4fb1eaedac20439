"""Loops run in Python until their test is a graph value, and then settle into one op."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import ConversionError, Site
from ...ir import Block, Var
from ..python import truthiness
from ..state.journal import Outcome, holding
from ..state.places import Binding, Cell, Contents, Place
from ..state.pytree import CONTAINERS
from ..state.sentinels import PLACEHOLDER
from ..state.staged_effects import raise_if
from ..state.statement import Statement
from ..state.trace import current, running
from . import abstract_values, choice, cond, diagnostics, join, regions
from .escape import Scope

Thunk = Callable[[], Any]
Forms = dict[Place, "abstract_values.Form"]

POSITION = "the position"  # the variable in which a `for` counts its turns

_ATTEMPTS = 16
_LONGEST_IN_PYTHON = 4096  # turns that make ops; a `while` that goes on may never end


def while_loop(
    test: Thunk,
    body: Thunk,
    *,
    carry: Sequence[str] = (),
    stop: str | None = None,
    drop: Sequence[str] = (),
) -> None:
    loop = Statement.calling("while", (test, body), carry, stop=stop, drop=drop)

    def turn() -> Any:
        body()
        return unless_stopped(loop, test)

    holds, trace = truthiness.truth_of(test()), running()
    if trace is None:
        while holds:
            holds = turn()
        return
    with nested(loop):
        turns, start = 0, len(trace.recorder.block.ops)
        while holds is True and not is_due(loop, turns):
            if turns >= _LONGEST_IN_PYTHON and len(trace.recorder.block.ops) - start >= turns:
                break
            loop.decision.in_python += 1
            holds, turns = turn(), turns + 1
        if holds is not False:
            stage(loop, holds, turn, after_turns=turns)


def unless_stopped(loop: Statement, test: Thunk) -> Any:
    """The truth of a loop's test, which is not evaluated after a `break`."""
    flag = loop.stop.get() if loop.stop else False
    if flag is False:
        return truthiness.truth_of(test())
    if flag is PLACEHOLDER:
        return False
    going = cond.decide(loop.as_guard(), flag, lambda: False, lambda: truthiness.as_bool(test()))
    return truthiness.truth_of(going)


@contextlib.contextmanager
def nested(loop: Statement) -> Iterator[None]:
    """Count the loops around us that may yet be traced again."""
    trace, counts = current(), loop.kind == "while" or loop.stop is not None
    trace.loop_depth += counts
    outer, trace.loop = trace.loop, loop
    try:
        yield
    finally:
        trace.loop = outer
        trace.loop_depth -= counts


def is_due(loop: Statement, turns: int) -> bool:
    """Whether to stage from the first turn a loop that is known to need it after that turn.

    That turn is traced twice otherwise, which deep in a nest would cost exponential time.
    """
    trace = current()
    return turns == 0 and trace.loop_depth > 3 and (id(loop.code),) in trace.loop_hints


def stage(loop: Statement, holds: Any, turn: Thunk, *, after_turns: int = 0) -> None:
    """Make one op of `while holds: holds = turn()`."""
    trace = current()
    if after_turns == 1:
        trace.loop_hints[id(loop.code),] = loop.code
    settler = _Settler(loop, turn)
    try:
        settler.settle()
    except ConversionError:
        conflicts = settler.conflicts()
        if not conflicts or after_turns:
            raise

        # Perhaps only the first turn is unlike the others.
        def peeled() -> None:
            if (again := turn()) is not False:
                stage(loop, again, turn, after_turns=-1)

        lasting = {p: kinds for p, kinds in conflicts.items() if p not in loop.dropped}
        if holds is True or not lasting or set().union(*lasting.values()) != {"types"}:
            cond.skip_if(loop.as_guard(), truthiness.not_(holds), peeled)
        else:
            # The first turn replaces a stand-in such as `[]`, which is rarely meant to survive.
            raise_if(truthiness.not_(holds), _never_ran(loop, next(iter(lasting))))
            peeled()
    else:
        settler.emit(holds)


def _never_ran(loop: Statement, place: Place) -> ConversionError:
    name = diagnostics.name_of(loop, place)
    return ConversionError(
        f"this loop did not run, and the graph has {name} only as its first turn leaves it",
        f"Start {name} as None, or as a value of the kind that the loop gives it.",
        [Site(loop.location)],
    )


class _Settler:
    """Traces a loop's body until what it is given covers what it gives back."""

    def __init__(self, loop: Statement, turn: Thunk) -> None:
        self._loop, self._turn = loop, turn
        self._scope = Scope([turn, *loop.functions])
        self._going = regions.result_cell()
        self._initial: dict[Place, Any] = {
            cell: regions.value_before(loop, cell) for cell in loop.carried
        }
        self._forms: Forms = {
            place: abstract_values.NOTHING
            if value is PLACEHOLDER
            else join.loosened(value, is_counter=place.key == POSITION)
            for place, value in self._initial.items()
        }
        self._staying: dict[Place, set[Any]] = {}  # the sorts that reach the top of the body
        self._written: dict[Place, Any] = {}
        self._outcome: Outcome | None = None
        self._key = id(loop.code), *(join.outline(value) for value in self._initial.values())

    def conflicts(self) -> dict[Place, set[str]]:
        """The places that did not merge, and what differed in each."""
        return {
            place: {
                one.difference
                for one in abstract_values.parts(form)
                if isinstance(one, abstract_values.Broken)
            }
            for place, form in self._forms.items()
            if abstract_values.is_broken(form)
        }

    def settle(self) -> None:
        trace = current()
        self._scope.survey()
        self._take_hints()
        trace.loop_depth += 1
        try:
            counts = trace.events.counts()
            for _ in range(_ATTEMPTS):
                trace.events.rewind(counts)
                earlier, staying = dict(self._forms), dict(self._staying)
                self._attempt()
                if self._forms == earlier and not self._has_new_options(staying):
                    return self._leave_hints()
        finally:
            trace.loop_depth -= 1
        changed = (p for p, form in self._forms.items() if form != earlier.get(p))
        place = next(changed, next(iter(self._forms)))
        raise ConversionError(
            f"{diagnostics.name_of(self._loop, place)} takes a new structure on every turn of a "
            "tensor-dependent loop",
            "Carry tensors and numbers from turn to turn, or append them to one list.",
            [Site(self._loop.location)],
        )

    def emit(self, holds: Any) -> None:
        loop, outcome, recorder = self._loop, self._outcome, current().recorder
        assert outcome
        body = outcome.block
        with recorder.inside(body), holding(cond.heap_of(outcome)):
            if outcome.raises:
                body.results = [_as_test(False), *body.args]
            else:
                carried = regions.flatten_all(self._forms, outcome.values.__getitem__)
                body.results = [_as_test(outcome.values[self._going]), *carried]
        initial = [_as_test(holds), *regions.flatten_all(self._forms, self._initial.__getitem__)]
        final = recorder.add("while", initial, [arg.type for arg in body.args], [body])
        recorder.block.ops[-1].location = loop.location
        regions.note_carried(loop, self._forms)
        regions.install(loop, self._forms, final, [None, outcome], self._written)

    def _attempt(self) -> None:
        loop, last = self._loop, self._outcome
        body = Block([Var(one) for form in self._forms.values() for one in form.types()])

        def run() -> Any:
            regions.install(loop, self._forms, body.args, [None, last], self._written)
            if loop.stop:
                loop.stop.set(False)
                self._rule_out_leaving()
            return self._turn()

        outcome = self._outcome = regions.trace_block(loop, body, run, self._going, "loop")
        if outcome.raises:
            return
        regions.keep_older(loop, outcome, self._scope)
        for place in outcome.values:
            if place is not self._going:
                self._include(place, outcome.lines.get(place), place in outcome.lines)
        for place, form in self._forms.items():
            final = outcome.values[place]
            if isinstance(final, CONTAINERS) and not abstract_values.equivalent(
                self._initial[place], final
            ):
                self._forms[place] = join.opened(form, self._scope)
        with holding(cond.heap_of(outcome)):
            self._widen(outcome.values)
        self._widen(self._initial)
        for place in self._forms:
            self._staying[place] = self._sorts(place) | choice.staying_sorts(outcome.values[place])
        for place in filter(loop.is_result, self._forms):
            returned = [self._initial[place], outcome.values[place]]
            self._forms[place] = cond.check_counts(loop, returned) or self._forms[place]

    # What a variable holds only after a `break`, such as a cache that was reset to None, is carried
    # out of the loop, but the body need not be traced for it.

    def _sorts(self, place: Place) -> set[Any]:
        return self._staying.get(place) or choice.staying_sorts(self._initial[place])

    def _rule_out_leaving(self) -> None:
        journal = current().journal
        for place in dict.fromkeys([*self._forms, *journal.written()]):
            if type(place) is not Binding and type(value := place.get()) is choice.Choice:
                is_known = place in self._forms
                if not is_known and value.leaving[0] is not current().loop:
                    continue
                sorts = self._sorts(place) if is_known else choice.staying_sorts(value)
                if not is_known:
                    journal.note(place)
                place.set(value.ruling_out(lambda one: abstract_values.sort_of(one) not in sorts))  # noqa: B023

    def _has_new_options(self, earlier: dict[Place, set[Any]]) -> bool:
        return self._loop.stop is not None and any(
            self._sorts(place) != (earlier.get(place) or choice.staying_sorts(self._initial[place]))
            for place, form in self._forms.items()
            if isinstance(form, abstract_values.OneOf)
            or type(self._initial[place]) is choice.Choice
        )

    def _include(self, place: Place, line: Any, is_logged: bool) -> None:
        if is_logged:
            self._written[place] = line
        if place not in self._forms:
            self._initial[place] = regions.value_before(self._loop, place)
            self._forms[place] = join.widen(
                abstract_values.NOTHING, self._initial[place], self._scope
            )

    def _widen(self, values: dict[Place, Any]) -> None:
        for place, form in self._forms.items():
            self._forms[place] = join.widen(form, values[place], self._scope)

    # When an outer loop is traced again, this one starts from where it settled before. That keeps
    # a nest of loops quadratic.

    def _leave_hints(self) -> None:
        trace = current()
        if len(trace.journal.pages) > 1:
            holders = {id(cell.get()): name for name, cell in self._loop.cells.items()}
            hints: list[tuple[Any, bool, abstract_values.Form]] = []
            for place, form in self._forms.items():
                if abstract_values.is_general(form):
                    if isinstance(place, Cell) and place.key in self._loop.cells:
                        hints.append((place.key, False, form))
                    elif type(place) is Contents and not trace.outside.has(place.owner):
                        hints.append((holders.get(id(place.owner), place), True, form))
                    else:
                        hints.append((place, True, form))
            trace.loop_hints[self._key] = self._loop.code, hints

    def _take_hints(self) -> None:
        trace, cells = current(), self._loop.cells
        if not trace.loop_depth or not self._loop.functions:
            return
        for where, is_heap, form in trace.loop_hints.get(self._key, (None, ()))[1]:
            place = where
            if isinstance(where, str):
                place = Contents(cells[where].get()) if is_heap else cells[where]
            if is_heap:
                owner = place.owner
                listed = not isinstance(where, str) or (
                    type(owner) is list and not trace.outside.has(owner)
                )
                if not listed or not self._scope.is_older(owner):
                    continue
            elif place not in self._forms:
                continue
            hinted = join.widen(form, regions.value_before(self._loop, place), self._scope)
            if not abstract_values.is_broken(hinted):
                self._include(place, self._loop.location, is_heap)
                self._forms[place] = hinted


def _as_test(holds: Any) -> Var:
    recorder = current().recorder
    return recorder.var(recorder.constant(np.array(holds)) if type(holds) is bool else holds)
