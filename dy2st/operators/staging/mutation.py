"""The gate for every write to a Python object, which logs it in the journal or refuses it."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator

import numpy as np

from ...errors import ConversionError, Location, Site, user_location
from .. import tensors
from ..capture.environment import captured
from ..state.places import Attribute, Contents, Item, Order, Place, Untracked
from ..state.pytree import field_names, leaves
from ..state.sentinels import MISSING, Poison
from ..state.trace import current
from . import dynamic_lists, new_arrays


def prepare_write(place: Place) -> None:
    """Log that `place` is about to change, and poison the containers that may be its owner."""
    trace, owner = current(), place.owner
    if reason := trace.why_sealed(owner):
        raise ConversionError(
            f"this {type(owner).__name__} cannot change, because {reason}",
            "Build a new one with the change in it.",
        )
    for alias in trace.aliases.of(owner):
        _poison_alias(alias, user_location())
    captured().contents.before_write(place)
    trace.journal.note(place)


def write(place: Place, value: object) -> None:
    if value is MISSING and type(place) is Item:
        current().journal.note(Order(place.owner))
    prepare_write(place)
    place.set(value)


def outlives_the_call(owner: object) -> bool:
    while isinstance(owner, np.ndarray) and not captured().has(owner):
        owner = owner.base  # A view writes to the array that it was taken from.
    return captured().has(owner)


def prepare_untracked(owner: object, what: str) -> None:
    """Check a change that can be neither undone nor replayed, such as advancing an iterator.

    It is allowed only on an object that was made in the same block. `what` names it for errors.
    """
    trace = current()
    if outlives_the_call(owner):
        raise ConversionError(
            f"{what} that outlives the call cannot change inside it",
            "Make the change in `dy2st.in_python`, or outside the converted function.",
        )
    if trace.in_staged_block:
        while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
            owner = owner.base
        trace.journal.note(Untracked(owner, what))


def prepare_array_write(array: object, *given: object) -> None:
    """Check a write to a NumPy array, staged or real. `given` has the index and the value."""
    if isinstance(array, tensors.Array):
        needs_staging = array.is_snapshot
    else:
        prepare_untracked(array, "a NumPy array")
        parts = leaves(given, lambda node: isinstance(node, list | tuple | slice))
        needs_staging = any(map(tensors.is_staged, parts)) and getattr(array, "dtype", 0) != "O"
    if needs_staging:
        new_arrays.retrace_for(user_location())
        raise ConversionError(
            "a tensor decides what is written to this NumPy array, or where",
            "Use a tensor, or make the array in this file with `np.zeros` or its like.",
        )


def advance(value: object) -> None:
    """Check a use that may take items from `value`, if that is an iterator."""
    if isinstance(value, Iterator):
        take_from(value)


def take_from(iterator: object) -> None:
    if reason := current().why_sealed(iterator):
        raise ConversionError(
            f"this iterator cannot be used again, because {reason}",
            "Put its items in a list, and keep an index.",
        )
    prepare_untracked(iterator, "a file" if isinstance(iterator, io.IOBase) else "an iterator")


def _poison_alias(alias: object, line: Location | None) -> None:
    """Make later reads of `alias` raise: a tensor decides if it is the container being changed."""
    trace = current()
    error = functools.partial(_uncertain_alias, type(alias).__name__, line)
    if captured().has(alias):
        raise error()
    if isinstance(alias, list):
        trace.journal.write(Contents(alias), dynamic_lists.poisoned_contents(Poison(error)))
        return
    places = [Item(alias, key) for key in alias] if isinstance(alias, dict) else []
    for place in (*places, *(Attribute(alias, name) for name in field_names(alias))):
        trace.journal.write(place, Poison(error))
    if isinstance(alias, dict):
        trace.journal.write(Item(alias, Poison), Poison(error))  # for keys that it may have gained


def _uncertain_alias(kind: str, line: Location | None) -> ConversionError:
    here = user_location()
    return ConversionError(
        f"a {kind} is changed, and a tensor decides whether another {kind} is the same object",
        "Copy it before the change, or make the change inside the branches.",
        [Site(line, "changed here"), *([Site(here, "the other is used here")] * (here != line))],
    )
