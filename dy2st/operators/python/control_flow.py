"""Python's `if` and `while`, on tests of any type.

These operators take the truth of a test as Python would. Where it is known they run plain Python,
and where it depends on a tensor they hand a predicate to `staging`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...concurrency import interrupts
from ..staging.cond import Thunk, branch, skip_if
from ..staging.while_loop import nested, should_stage_at_once, stage
from ..state.graph_value import Predicate
from ..state.sentinels import PLACEHOLDER
from ..state.statement import Statement
from ..state.trace import running
from .truthiness import as_bool, truth_of

_LONGEST_IN_PYTHON = 4096  # iterations that make ops; a `while` that goes on may never end


def cond(
    test: object, then: Thunk | None, otherwise: Thunk | None = None, *, carry: Sequence[str] = ()
) -> None:
    """Run an `if` statement. `carry` names the variables that it writes and that are read later."""
    branch(Statement.calling("if", (then, otherwise), carry), truth_of(test), then, otherwise)


def if_exp(test: object, then: Thunk, otherwise: Thunk) -> object:
    """Evaluate `then() if test else otherwise()`."""
    return branch(Statement.calling("if", (then, otherwise)), truth_of(test), then, otherwise)


def switch(
    *arms: tuple[Thunk, Thunk | None], otherwise: Thunk | None = None, carry: Sequence[str] = ()
) -> None:
    """Run an `elif` chain, in which each arm is a test and a body."""
    functions = [*(function for arm in arms for function in arm), otherwise]
    first = Statement.calling("if", functions, carry)

    def try_from(start: int) -> None:
        for position in range(start, len(arms)):
            test, body = arms[position]
            statement = first.at(test.__code__.co_firstlineno)
            holds = truth_of(test())
            if holds is not False:
                rest = functools.partial(try_from, position + 1)
                branch(statement, holds, body, rest if position + 1 < len(arms) else otherwise)
                return
            branch(statement, False, None)
        if otherwise:
            otherwise()

    try_from(0)


def unless(flag: Any, rest: Thunk, *, carry: Sequence[str] = (), drop: Sequence[str] = ()) -> None:
    """Run what follows a `return`, `break` or `continue`, if that was not taken."""
    if flag is False:
        rest()
    elif flag is not True and flag is not PLACEHOLDER:
        skip_if(Statement.calling("exit", (rest,), carry, drop=drop), flag, rest)


def choose(test: object, then: Thunk | None, otherwise: Thunk | None = None) -> Any:
    """Evaluate a conditional expression inside one of our own operators."""
    return branch(Statement.implicit(), truth_of(test), then, otherwise)


def while_loop(
    test: Thunk,
    body: Thunk,
    *,
    carry: Sequence[str] = (),
    stop: str | None = None,
    drop: Sequence[str] = (),
) -> None:
    """Run a `while` in Python until its test depends on a tensor, and stage the rest."""
    loop = Statement.calling("while", (test, body), carry, stop=stop, drop=drop)

    def run_iteration() -> Predicate:
        body()
        return _unless_stopped(loop, test)

    holds, trace = truth_of(test()), running()
    if trace is None:
        while holds:
            holds = run_iteration()
        return
    with nested(loop):
        iterations, start = 0, len(trace.recorder.block.ops)
        while holds is True and not should_stage_at_once(loop, iterations):
            if (
                iterations >= _LONGEST_IN_PYTHON
                and len(trace.recorder.block.ops) - start >= iterations
            ):
                break
            interrupts.poll()
            trace.decision(loop).in_python += 1
            holds, iterations = run_iteration(), iterations + 1
        if holds is not False:
            stage(loop, holds, run_iteration, after_iterations=iterations)


def _unless_stopped(loop: Statement, test: Thunk) -> Predicate:
    """The truth of a loop's test, which is not evaluated after a `break`."""
    flag = loop.stop.get() if loop.stop else False
    if flag is False:
        return truth_of(test())
    if flag is PLACEHOLDER:
        return False
    going = branch(loop.as_guard(), truth_of(flag), lambda: False, lambda: as_bool(test()))
    return truth_of(going)
