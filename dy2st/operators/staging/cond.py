"""`if`, in all its spellings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import Block
from .. import tensors
from ..python import truthiness
from ..state.journal import Outcome, holding
from ..state.places import Cell, Place
from ..state.pytree import CONTAINERS
from ..state.sentinels import PLACEHOLDER
from ..state.statement import Statement
from ..state.trace import PathEnded, current, running
from . import abstract_values, dynamic_lists, facts, join, regions
from .escape import Scope, is_simple

Thunk = Callable[[], Any]


def cond(
    test: Any, then: Thunk | None, otherwise: Thunk | None = None, *, carry: Sequence[str] = ()
) -> None:
    decide(Statement.calling("if", (then, otherwise), carry), test, then, otherwise)


def if_exp(test: Any, then: Thunk, otherwise: Thunk) -> Any:
    return decide(Statement.calling("if", (then, otherwise)), test, then, otherwise)


def switch(
    *arms: tuple[Thunk, Thunk | None], otherwise: Thunk | None = None, carry: Sequence[str] = ()
) -> None:
    """An `elif` chain: each arm is a test and a body."""
    functions = [*(function for arm in arms for function in arm), otherwise]
    first = Statement.calling("if", functions, carry)

    def try_from(start: int) -> None:
        for position in range(start, len(arms)):
            test, body = arms[position]
            statement = first.at(test.__code__.co_firstlineno)
            holds = truthiness.truth_of(test())
            if holds is not False:
                rest = functools.partial(try_from, position + 1)
                decide(statement, holds, body, rest if position + 1 < len(arms) else otherwise)
                return
            decide(statement, False, None)
        if otherwise:
            otherwise()

    try_from(0)


def unless(flag: Any, rest: Thunk, *, carry: Sequence[str] = (), drop: Sequence[str] = ()) -> None:
    """Run what follows a `return`, `break` or `continue`, if that was not taken."""
    if flag is False:
        rest()
    elif flag is not True and flag is not PLACEHOLDER:
        skip_if(Statement.calling("exit", (rest,), carry, drop=drop), flag, rest)


def skip_if(statement: Statement, flag: Any, rest: Thunk) -> None:
    """Stage `rest` under `not flag`. On each path the flag is known, which spares later tests."""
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

    decide(statement, flag, skip, run)


def pick(selector: Any, thunks: Sequence[Thunk], start: int = 0) -> Any:
    """`thunks[selector - start]()`, by bisection. The selector is in range."""
    if len(thunks) == 1:
        return thunks[0]()
    half = len(thunks) // 2
    return choose(
        selector < start + half,
        lambda: pick(selector, thunks[:half], start),
        lambda: pick(selector, thunks[half:], start + half),
    )


def choose(test: Any, then: Thunk | None, otherwise: Thunk | None = None) -> Any:
    """A conditional expression in one of our own operators."""
    return decide(Statement.implicit(), test, then, otherwise)


def decide(
    statement: Statement, test: Any, then: Thunk | None, otherwise: Thunk | None = None
) -> Any:
    holds = truthiness.truth_of(test)
    if not isinstance(holds, bool):
        return _stage(statement, holds, then or _nothing, otherwise or _nothing)
    if running():
        statement.decision.in_python += 1
    taken = then if holds else otherwise
    return taken() if taken else None


def _nothing() -> None:
    pass


def _stage(statement: Statement, holds: Any, then: Thunk, otherwise: Thunk) -> Any:
    recorder, result = current().recorder, regions.result_cell()
    test, scope = recorder.var(holds), Scope([then, otherwise, *statement.functions])
    both = [
        regions.trace_block(statement, Block(), function, result, arm)
        for function, arm in ((then, "if"), (otherwise, "else"))
    ]
    outcomes = [outcome for outcome in both if not outcome.raises]
    for outcome in outcomes:
        regions.keep_older(statement, outcome, scope)
    places = dict.fromkeys(place for outcome in outcomes for place in outcome.values)
    before = {place: regions.value_before(statement, place) for place in places}
    if not all(map(is_simple, before.values())):
        scope.survey()
    merged = _merge(statement, outcomes, before, scope)

    for outcome in both:
        values = dict.fromkeys(places, PLACEHOLDER) if outcome.raises else before | outcome.values
        with recorder.inside(outcome.block), holding(heap_of(outcome)):
            outcome.block.results = regions.flatten_all(merged, values.__getitem__)
    types = [one for form in merged.values() for one in form.types()]
    variables = recorder.add("if", [test], types, [outcome.block for outcome in both])
    recorder.block.ops[-1].location = statement.location
    regions.note_carried(statement, merged)
    if not outcomes:
        raise PathEnded
    staying = facts.staying(test, both)
    facts.note_key_orders(outcomes, before)
    written = {p: at for outcome in outcomes for p, at in outcome.lines.items() if p in merged}
    regions.install(statement, merged, variables, list(outcomes), written)
    for place, form in merged.items():
        if isinstance(form, abstract_values.Number):
            facts.note_candidates(place, before[place], outcomes)
        elif isinstance(form, abstract_values.OneOf):
            facts.note_leaving(place, before[place], staying)
            if statement.kind == "if" and len(outcomes) == 2:
                facts.note_unbound(statement, place, before[place], outcomes)
    return result.get()


def heap_of(outcome: Outcome) -> dict[Place, Any]:
    """The writes that show through other values, which may hold the objects written to."""
    if outcome.raises:
        return {}
    return {p: v for p, v in outcome.values.items() if not isinstance(p, Cell)}


def _merge(
    statement: Statement, outcomes: list[Outcome], before: dict[Place, Any], scope: Scope
) -> dict[Place, abstract_values.Form]:
    merged = dict.fromkeys(before, abstract_values.NOTHING)
    if len(outcomes) == 2:
        with holding(heap_of(outcomes[0])):
            for place, old in before.items():
                first, second = (outcome.values.get(place, old) for outcome in outcomes)
                merged[place] = join.widen(abstract_values.NOTHING, first, scope)
                if isinstance(second, CONTAINERS) and not abstract_values.equivalent(first, second):
                    merged[place] = join.opened(merged[place], scope)
    while True:
        earlier = dict(merged)
        for outcome in outcomes:
            with holding(heap_of(outcome)):
                for place, form in merged.items():
                    merged[place] = join.widen(
                        form, outcome.values.get(place, before[place]), scope
                    )
        # An older container is looked into late, and so perhaps as the other branch left it.
        if merged == earlier or not any(map(heap_of, outcomes)):
            break
    for place in filter(statement.is_result, merged):
        returned = [outcome.values.get(place, before[place]) for outcome in outcomes]
        merged[place] = check_counts(statement, returned) or merged[place]
    return merged


def check_counts(statement: Statement, returned: list[Any]) -> abstract_values.Broken | None:
    """A variable's tuple may grow, but each `return` that gives values gives as many."""
    is_subject = statement.conversion.code is current().subject

    def count(value: Any) -> int | None:
        if isinstance(value, (tuple, list)):
            may_grow = dynamic_lists.is_grown(value) or (isinstance(value, list) and not is_subject)
            return None if may_grow else len(value)
        return 1 if tensors.is_staged(value) or isinstance(value, (int, float)) else None

    counts = set(map(count, returned))
    if len(counts) == 2 and None not in counts:
        first, second = map(abstract_values.summary, returned)
        return abstract_values.Broken("numbers of values", (first, second))
    return None
