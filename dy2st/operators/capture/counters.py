"""Counters: the captured numbers that a call also changes, as in `self.calls += 1`.

A guard on such a value would fail on every call, so the next attempt makes it an input instead.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from .. import tensors
from ..state.journal import Journal
from ..state.places import Contents

if TYPE_CHECKING:
    from .environment import Environment

LARGEST_COUNTER = 2**31  # Python's integers never overflow, so a larger one stays in Python.


def is_countable(value: object) -> bool:
    is_float = type(value) in (float, np.float64, np.float32)
    return is_float or (type(value) is int and abs(value) < LARGEST_COUNTER)


def is_counter(value: object) -> bool:
    """True for what a counter is in a trace: a run-time number, Python's or NumPy's."""
    return isinstance(value, tensors.Scalar) or (type(value) is tensors.Array and value.is_number)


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
                found |= {(*parent, n) for n, pair in pairs if _has_counted(environment, *pair)}
        elif environment.has_read(place) and _has_counted(environment, before, after):
            found.add(environment.path_to(place, before).identity)
    return found - environment.hints.counters


def _has_counted(environment: Environment, before: object, after: object) -> bool:
    is_numpys = any(isinstance(one, (np.generic, tensors.Array)) for one in (before, after))
    if not is_countable(before) or (is_numpys and environment.hints.has_arrays):
        return False  # A call that has NumPy arguments would store a tensor.
    return is_counter(after) or bool(is_countable(after) and after != before)
