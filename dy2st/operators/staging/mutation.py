"""Every write passes here, to be logged or refused."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import ConversionError, Location, Site, user_location
from ..state.places import Attribute, Contents, Item, Order, Place, Untracked
from ..state.pytree import field_names
from ..state.sentinels import MISSING, Conflict
from ..state.trace import current
from . import dynamic_lists


def prepare(place: Place) -> None:
    """Call before changing `place`."""
    trace, owner = current(), place.owner
    if id(owner) in trace.sealed:
        raise ConversionError(
            f"this {type(owner).__name__} cannot change, because {trace.sealed[id(owner)][1]}",
            "Build a new one with the change in it.",
        )
    for twin in trace.twins.get(id(owner), [owner])[1:]:
        _spoil(twin, user_location())
    trace.outside.before_write(place)
    trace.journal.note(place)


def write(place: Place, value: Any) -> None:
    if value is MISSING and type(place) is Item:
        current().journal.note(Order(place.owner))
    prepare(place)
    place.set(value)


def outlives_the_call(owner: Any) -> bool:
    while isinstance(owner, np.ndarray) and not current().outside.has(owner):
        owner = owner.base  # A view writes to the array that it was taken from.
    return current().outside.has(owner)


def untracked(owner: Any, what: str) -> None:
    """Call before a change that can be neither undone nor replayed."""
    trace = current()
    if outlives_the_call(owner):
        raise ConversionError(
            f"{what} that outlives the call cannot change inside it",
            "Make the change outside the converted function, and pass in what it gives.",
        )
    if len(trace.journal.pages) > 1:
        while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
            owner = owner.base
        trace.journal.note(Untracked(owner, what))


def advance(value: Any) -> None:
    """Call before anything that may take items from `value`."""
    if isinstance(value, Iterator):
        take_from(value)


def take_from(iterator: Any) -> None:
    if id(iterator) in (sealed := current().sealed):
        raise ConversionError(
            f"this iterator cannot be used again, because {sealed[id(iterator)][1]}",
            "Put its items in a list, and keep an index.",
        )
    untracked(iterator, "a file" if isinstance(iterator, io.IOBase) else "an iterator")


def _spoil(twin: Any, line: Location | None) -> None:
    """Eager may have had `twin` as the object being written to. Whoever reads it is refused."""
    trace = current()
    error = functools.partial(_uncertain_alias, type(twin).__name__, line)
    if trace.outside.has(twin):
        raise error()
    if isinstance(twin, list):
        trace.journal.write(Contents(twin), dynamic_lists.spoilt(Conflict(error)))
        return
    places = [Item(twin, key) for key in twin] if isinstance(twin, dict) else []
    for place in (*places, *(Attribute(twin, name) for name in field_names(twin))):
        trace.journal.write(place, Conflict(error))
    if isinstance(twin, dict):
        trace.journal.write(
            Item(twin, Conflict), Conflict(error)
        )  # for keys that it may have gained


def _uncertain_alias(kind: str, line: Location | None) -> ConversionError:
    here = user_location()
    return ConversionError(
        f"a {kind} is changed, and a tensor decides whether another {kind} is the same object",
        "Copy it before the change, or make the change inside the branches.",
        [Site(line, "changed here"), *([Site(here, "the other is used here")] * (here != line))],
    )
