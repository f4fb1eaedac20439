"""Counters: the captured numbers that a call also changes, as in `self.calls += 1`.

A guard on such a value would fail on every call, so the next attempt makes it an input instead.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from .. import tensors
from ..state.journal import Journal
from ..state.places import Contents

if TYPE_CHECKING:
    from .environment import Environment

LARGEST_COUNTER = 2**31  # Python's integers never overflow, so a larger one stays in Python.


def is_countable(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < LARGEST_COUNTER)


def find_counters(environment: Environment, journal: Journal) -> set[tuple[Hashable, ...]]:
    """The paths of the numbers that a call has read and then changed, if they are new."""
    found = set()
    for place, before in journal.outermost.before.items():
        if not environment.has(place.owner):
            continue
        after = place.get()
        if isinstance(place, Contents):
            if place.key is None and len(before) == len(after):
                parent = environment.path(place.owner).identity
                pairs = enumerate(zip(before, after, strict=True))
                found |= {(*parent, n) for n, pair in pairs if _has_counted(*pair)}
        elif environment.has_read(place) and _has_counted(before, after):
            found.add(environment.path_to(place, before).identity)
    return found - environment.hints.counters


def _has_counted(before: object, after: object) -> bool:
    is_staged = isinstance(after, tensors.Scalar)
    return is_countable(before) and (is_staged or (is_countable(after) and after != before))
