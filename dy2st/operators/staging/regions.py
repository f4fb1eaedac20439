"""What `cond` and `while_loop` share: tracing one block, and installing the merged values."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...errors import ConversionError, Location, Site, explicit_raise_in, is_users
from ...ir import Block, Var
from ..capture.environment import captured
from ..state.graph_value import Value
from ..state.journal import Outcome, restore
from ..state.places import Cell, Contents, Order, Place, Untracked
from ..state.sentinels import Poison
from ..state.staged_effects import raised_at, stage_raise
from ..state.statement import Statement
from ..state.trace import PathEnded, current
from ..tensors import modes
from . import abstract_values, diagnostics, dynamic_lists, new_arrays
from .escape import OuterValues, is_simple

DEEPEST = 256  # staged blocks inside one another, calls included
RECURSION_REMEDY = "A recursion must end on a Python value. Write one that a tensor ends as a loop."

_Made = dict[tuple[int, ...], tuple[object, list[object]]]  # rebuilt containers, and their sources


def result_cell() -> Cell:
    """Make a nameless variable, to hold what a block's function returns."""
    return Cell(types.CellType(None))


def trace_block(
    statement: Statement, block: Block, function: Callable[[], object], result: Cell, arm: str
) -> Outcome:
    """Trace `function` into `block`, undo its writes, and return them as an outcome.

    An exception that eager would raise too becomes a staged `raise` at the end of the block.
    """
    trace, outcome = current(), Outcome(block, function)
    if trace.journal.depth >= DEEPEST:
        raise ConversionError(
            f"tensor-dependent control flow is nested more than {DEEPEST} deep",
            f"{RECURSION_REMEDY} Write a long `elif` chain with early returns.",
            [Site(statement.location)],
        )
    cells: dict[Place, object] = {cell: cell.get() for cell in statement.cells.values()}
    mark = trace.aliases.mark()
    with trace.recorder.inside(block), trace.journal.page() as page:
        try:
            trace.enter_block(statement, arm)
            with modes.unchanged(statement.location):
                result.set(function())
        except PathEnded:
            outcome.raises = True
        except (ConversionError, RecursionError):
            raise
        except (Exception, SystemExit) as error:
            # Eager would raise this too, but only for the inputs that come this way.
            if trace.is_speculating and not _is_deliberate(error):
                raise ConversionError(str(error)) from error
            stage_raise(error, raised_at(error))
            outcome.raises = True
        finally:
            places = (*statement.carried, *page.before, result)
            outcome.values = {
                place: statement.or_placeholder(place, place.get()) for place in places
            }
            outcome.lines = page.lines
            restore(page.before)
            restore(cells)
            # A write in the other branch cannot reach the containers of this one.
            outcome.links = trace.aliases.undo(mark)
    return outcome


def keep_older(statement: Statement, outcome: Outcome, outer: OuterValues) -> None:
    """Leave in an outcome only its writes to objects that existed before its block."""
    if outcome.lines or not all(map(is_simple, outcome.values.values())):
        outer.survey()
    carried = statement.carried

    def is_older(owner: object) -> bool:
        return outer.holds(owner) if isinstance(owner, Value) else outer.is_older(owner)

    born = [place for place in outcome.lines if place not in carried and not is_older(place.owner)]
    restore({place: outcome.values.pop(place) for place in born})
    for place in list(outcome.values):
        if type(place) is Untracked:
            if isinstance(place.owner, np.ndarray):
                new_arrays.retrace_for(outcome.lines[place])
            raise diagnostics.untracked(statement, place.key, outcome.lines[place])
        if type(place) is Order:
            current().journal.note(place)
            after, before = outcome.values.pop(place), place.get()
            if [key for key in after if key in before] != [key for key in before if key in after]:
                current().mark_unordered(place.owner)


def value_before(statement: Statement, place: Place) -> object:
    """What a place holds on a path that does not write to it."""
    return statement.or_placeholder(place, captured().unchanged(place))


def flatten_all(
    merged: dict[Place, abstract_values.AbstractValue], value: Callable[[Place], object]
) -> list[Var]:
    return [
        var
        for place, abstract in merged.items()
        for var in abstract_values.flatten(abstract, value(place))
    ]


def install(
    statement: Statement,
    merged: dict[Place, abstract_values.AbstractValue],
    variables: Iterable[Var],
    outcomes: list[Outcome | None],
    written: dict[Place, Location | None],
) -> None:
    """Rebuild each place's merged value from an op's variables, and store it.

    The places in `written` are logged in the journal, each with its line.
    """
    trace, remaining = current(), iter(variables)
    made: _Made = {}
    for place, abstract in merged.items():
        value = _rebuild(statement, place, abstract, remaining, outcomes, made)
        if place in written:
            trace.journal.note_at(place, written[place])
        place.set(value)
    for outcome in filter(None, outcomes):
        trace.aliases.redo(outcome.links)
    for container, sources in made.values():
        trace.aliases.add(container, sources)


def _rebuild(
    statement: Statement,
    place: Place,
    abstract: abstract_values.AbstractValue,
    variables: Iterator[Var],
    outcomes: list[Outcome | None],
    made: _Made,
) -> object:
    def on_conflict(mismatch: diagnostics.Mismatch, suffix: str) -> Poison:
        name = diagnostics.name_of(statement, place, suffix)
        lines = [diagnostics.origin(statement, place, outcome) for outcome in outcomes]
        return Poison(functools.partial(diagnostics.conflict, statement, name, mismatch, lines))

    def on_container(container: object, sources: list[object]) -> object:
        if isinstance(container, (tuple, slice)):
            return container
        # Two names that are one object on every path stay one object.
        return made.setdefault(tuple(map(id, sources)), (container, sources))[0]

    value = abstract.rebuild(abstract_values.Rebuild(variables, on_conflict, on_container), "")
    if type(place) is not Contents:
        return value
    if not isinstance(place.owner, set):
        return dynamic_lists.poisoned_contents(value) if isinstance(value, Poison) else value
    if isinstance(value, Poison) or abstract.types():
        raise diagnostics.untracked(
            statement, "a set", diagnostics.origin(statement, place, outcomes[-1])
        )
    return value


def note_carried(statement: Statement, merged: dict[Place, abstract_values.AbstractValue]) -> None:
    """Record for `explain` that a statement was staged, and what it carries."""
    decision = current().decision(statement)
    decision.staged += 1
    for place, abstract in merged.items():
        if abstract.types() and (statement.is_result(place) or not statement.is_generated(place)):
            if not isinstance(place, Cell) or (place.key or "").isidentifier():
                told = str(abstract)
                if type(place) is Contents:  # They travel as a tuple.
                    told = told.replace("tuple", type(place.owner).__name__, 1)
                if isinstance(abstract, abstract_values.Struct):
                    told += f" ({', '.join(map(str, abstract.types()))})"
                decision.carried[diagnostics.name_of(statement, place).strip("`")] = told


def _is_deliberate(error: BaseException) -> bool:
    """True if the code meant to raise this, as opposed to tripping over a graph value."""
    raiser = explicit_raise_in(error)
    return isinstance(error, (AssertionError, NameError)) or bool(raiser and is_users(raiser))
