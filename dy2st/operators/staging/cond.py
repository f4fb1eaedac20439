"""Staging an `if`: trace both arms, merge what they wrote, and emit one op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ...ir import Block
from .. import tensors
from ..state.graph_value import Predicate, Value
from ..state.journal import Outcome, holding
from ..state.places import Cell, Place
from ..state.pytree import CONTAINERS
from ..state.sentinels import PLACEHOLDER
from ..state.statement import Statement
from ..state.trace import PathEnded, current, running
from ..tensors import Boolean, Integer
from . import abstract_values, dynamic_lists, facts, join, regions
from .diagnostics import Difference, Mismatch
from .escape import OuterValues, is_simple

Thunk = Callable[[], object]


def skip_if(statement: Statement, flag: Boolean, rest: Thunk) -> None:
    """Stage `rest` under `not flag`. In each arm the flag is a constant, which spares tests."""
    holders = [cell for cell in statement.carried if cell.get() is flag]

    def skip() -> None:
        for cell in statement.dropped:
            cell.set(PLACEHOLDER)
        for cell in holders:
            if cell.get() is flag:
                cell.set(True)

    @functools.wraps(rest)
    def run() -> None:
        for cell in holders:
            cell.set(False)
        rest()

    branch(statement, tensors.as_predicate(flag), skip, run)


def select(flag: Boolean, then: Thunk, otherwise: Thunk) -> object:
    """Evaluate `then() if flag else otherwise()`, for a Python or run-time bool."""
    return branch(Statement.implicit(), tensors.as_predicate(flag), then, otherwise)


def pick(selector: Integer, thunks: Sequence[Thunk], start: int = 0) -> object:
    """Evaluate `thunks[selector - start]()` by bisection. The selector must be in range."""
    if len(thunks) == 1:
        return thunks[0]()
    half = len(thunks) // 2
    return select(
        selector < start + half,
        lambda: pick(selector, thunks[:half], start),
        lambda: pick(selector, thunks[half:], start + half),
    )


def branch(
    statement: Statement, holds: Predicate, then: Thunk | None, otherwise: Thunk | None = None
) -> object:
    """Run an `if` in Python if `holds` is a bool, and otherwise stage it. Return its value."""
    if not isinstance(holds, bool):
        return _stage(statement, holds, then or _nothing, otherwise or _nothing)
    if running():
        current().decision(statement).in_python += 1
    taken = then if holds else otherwise
    return taken() if taken else None


def _nothing() -> None:
    pass


def _stage(statement: Statement, holds: Value, then: Thunk, otherwise: Thunk) -> object:
    recorder, result = current().recorder, regions.result_cell()
    test, outer = recorder.var(holds), OuterValues([then, otherwise, *statement.functions])
    both = [
        regions.trace_block(statement, Block(), function, result, arm)
        for function, arm in ((then, "if"), (otherwise, "else"))
    ]
    outcomes = [outcome for outcome in both if not outcome.raises]
    for outcome in outcomes:
        regions.keep_older(statement, outcome, outer)
    places = dict.fromkeys(place for outcome in outcomes for place in outcome.values)
    before = {place: regions.value_before(statement, place) for place in places}
    if not all(map(is_simple, before.values())):
        outer.survey()
    merged = _merge(statement, outcomes, before, outer)

    for outcome in both:
        values = dict.fromkeys(places, PLACEHOLDER) if outcome.raises else before | outcome.values
        with recorder.inside(outcome.block), holding(heap_of(outcome)):
            outcome.block.results = regions.flatten_all(merged, values.__getitem__)
    types = [one for abstract in merged.values() for one in abstract.types()]
    variables = recorder.add("if", [test], types, [outcome.block for outcome in both])
    recorder.block.ops[-1].location = statement.location
    regions.note_carried(statement, merged)
    if not outcomes:
        raise PathEnded
    continuing = facts.continuing(test, both)
    facts.note_key_orders(outcomes, before)
    written = {p: at for outcome in outcomes for p, at in outcome.lines.items() if p in merged}
    regions.install(statement, merged, variables, list(outcomes), written)
    for place, abstract in merged.items():
        if isinstance(abstract, abstract_values.Number):
            facts.note_candidates(place, before[place], outcomes)
        elif isinstance(abstract, abstract_values.OneOf):
            facts.note_leaving(place, before[place], continuing)
            if statement.kind == "if" and len(outcomes) == 2:
                facts.note_unbound(statement, place, before[place], outcomes)
    return result.get()


def heap_of(outcome: Outcome) -> dict[Place, object]:
    """A block's writes to objects, as opposed to variables.

    They must be in place while its values are read, since those may hold the objects.
    """
    if outcome.raises:
        return {}
    return {p: v for p, v in outcome.values.items() if not isinstance(p, Cell)}


def _merge(
    statement: Statement, outcomes: list[Outcome], before: dict[Place, object], outer: OuterValues
) -> dict[Place, abstract_values.AbstractValue]:
    """Join, for each place, the values that the arms leave in it."""
    merged = dict.fromkeys(before, abstract_values.BOTTOM)
    if len(outcomes) == 2:
        with holding(heap_of(outcomes[0])):
            for place, old in before.items():
                first, second = (outcome.values.get(place, old) for outcome in outcomes)
                merged[place] = join.widen(abstract_values.BOTTOM, first, outer)
                if isinstance(second, CONTAINERS) and not abstract_values.equivalent(first, second):
                    merged[place] = join.open_container(merged[place], outer)
    while True:
        earlier = dict(merged)
        for outcome in outcomes:
            with holding(heap_of(outcome)):
                for place, abstract in merged.items():
                    merged[place] = join.widen(
                        abstract, outcome.values.get(place, before[place]), outer
                    )
        # An older container is looked into late, and so perhaps as the other branch left it.
        if merged == earlier or not any(map(heap_of, outcomes)):
            break
    for place in filter(statement.is_result, merged):
        returned = [outcome.values.get(place, before[place]) for outcome in outcomes]
        merged[place] = check_counts(statement, returned) or merged[place]
    return merged


def check_counts(statement: Statement, returned: list[object]) -> abstract_values.Conflict | None:
    """Make a conflict of `return`s that give different numbers of values.

    In a variable, tuples of two lengths would merge into a dynamic list instead.
    """
    is_subject = current().is_in_subject(statement)

    def count(value: object) -> int | None:
        if isinstance(value, (tuple, list)):
            may_grow = dynamic_lists.is_dynamic(value) or (
                isinstance(value, list) and not is_subject
            )
            return None if may_grow else len(value)
        return 1 if tensors.is_staged(value) or isinstance(value, (int, float)) else None

    counts = set(map(count, returned))
    if len(counts) == 2 and None not in counts:
        first, second = map(abstract_values.summary, returned)
        return abstract_values.Conflict(Mismatch(Difference.COUNTS, (first, second)))
    return None
