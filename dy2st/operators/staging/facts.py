"""Facts about a value that an `if` has just merged, which its abstract value does not record."""

from __future__ import annotations

from ...errors import ConversionError, Site, user_location
from ...ir import Var
from .. import tensors
from ..state.journal import Outcome
from ..state.places import Item, Place
from ..state.sentinels import MISSING, is_absent
from ..state.statement import Statement
from ..state.trace import current
from . import abstract_values, choice, diagnostics

_MOST_CANDIDATES = 8


def continuing(test: Var, both: list[Outcome]) -> list[Outcome]:
    """The branches after which the innermost loop may take another iteration."""
    trace = current()
    found = [outcome for outcome in both if not outcome.raises]
    if trace.loop is None or (stop := trace.loop.stop) is None:
        return found
    if isinstance(flag := stop.get(), tensors.Scalar) and trace.recorder.var(flag) is test:
        found = [outcome for outcome in found if outcome is both[1]]
    return [outcome for outcome in found if outcome.values.get(stop) is not True]


def note_leaving(place: Place, before: object, continuing: list[Outcome]) -> None:
    """Mark the options of a choice that come only from branches that leave the loop."""
    merged = place.get()
    kept = (choice.continuing_tags(outcome.values.get(place, before)) for outcome in continuing)
    merged.leaving = (
        current().loop,
        {*map(abstract_values.tag_of, merged.options)}.difference(*kept),
    )


def note_candidates(place: Place, before: object, outcomes: list[Outcome]) -> None:
    """Record the Python numbers that a merged one can be, if they are few and all known."""
    values = [outcome.values.get(place, before) for outcome in outcomes]
    known = [one.candidates if isinstance(one, tensors.Scalar) else (one,) for one in values]
    numbers = [number for some in known for number in some]
    if all(known) and len(numbers) <= _MOST_CANDIDATES:
        if all(type(number) in (bool, int, float) and number == number for number in numbers):
            place.get().candidates = tuple(dict.fromkeys(numbers))


def note_unbound(
    statement: Statement, place: Place, before: object, outcomes: list[Outcome]
) -> None:
    """Make it an error to read, right after the `if`, a name that one arm leaves unbound."""
    values = [outcome.values.get(place, before) for outcome in outcomes]
    inner = [one.unbound for one in values if type(one) is choice.Choice and one is not before]
    block = current().recorder.block
    if any(map(is_absent, values)):
        name, binding = diagnostics.name_of(statement, place), outcomes[is_absent(values[0])]

        def error() -> ConversionError:
            line = diagnostics.origin(statement, place, binding)
            return diagnostics.unbound(statement, name, line, Site(user_location(), "read here"))

        place.get().unbound = block, error
    elif found := next(filter(None, inner), None):
        place.get().unbound = block, found[1]


def note_key_orders(outcomes: list[Outcome], before: dict[Place, object]) -> None:
    """Mark a dict as unordered if the arms add the same keys to it in different orders."""
    added = [
        [place for place in outcome.values if type(place) is Item and before[place] is MISSING]
        for outcome in outcomes
    ]
    common = [[place for place in mine if all(place in one for one in added)] for mine in added]
    for first, second in zip(common[0], common[-1], strict=True):
        if first != second and first.owner is second.owner:
            current().mark_unordered(first.owner)
