"""The cache of one function's programs, most recently used first."""

from __future__ import annotations

import collections
import os
import warnings
from collections.abc import Hashable
from typing import NamedTuple

from .guards import Guard
from .program import Program

_RETRACES_BEFORE_WARNING = 8


class Refused:
    """The cache's entry for calls that `full_graph=False` leaves to Python."""

    is_stateful = False
    pick = None
    claims: frozenset[Hashable] = frozenset()

    def __init__(self, guard: Guard) -> None:
        self.guard, self.check, self.written = guard, guard.check, set[str]()


CacheEntry = Program | Refused


class Miss(NamedTuple):
    """Why no cached program fits a call."""

    subject: str  # what changed
    change: str  # and how
    nearest: CacheEntry


def _capacity() -> int:
    given = os.environ.get("DY2ST_CACHE_SIZE", "32")
    if not given.isdecimal() or int(given) < 1:
        raise ValueError(f"DY2ST_CACHE_SIZE must be a positive whole number, not {given!r}")
    return int(given)


class Cache:
    def __init__(self, name: str) -> None:
        # Replaced and never changed, so that a call can go through it with no lock.
        self.entries: tuple[CacheEntry, ...] = ()
        self.retraces: collections.deque[str] = collections.deque(maxlen=32)  # why each was needed
        # What a call that traces or changes state takes its turn by.
        self.claims: frozenset[Hashable] = frozenset({id(self)})
        self._name = name
        self._changes = collections.Counter[str]()
        self._has_warned = False

    def promote(self, entry: CacheEntry) -> None:
        self.entries = (entry, *(other for other in self.entries if other is not entry))

    def add(self, entry: CacheEntry) -> None:
        self.entries = (entry, *self.entries)[: _capacity()]
        if not entry.claims <= self.claims:
            self.claims = frozenset({id(self)}).union(*(one.claims for one in self.entries))

    def why_missed(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Miss | None:
        """Compare a call with the program whose guard gets furthest. None if some program fits."""
        misses = [(entry.check(args, kwargs), entry) for entry in self.entries]
        if not misses or any(type(found) is tuple for found, _ in misses):
            return None
        miss, nearest = max(misses, key=lambda pair: pair[0][0])
        return Miss(*nearest.guard.explain(miss), nearest)

    def note_retrace(self, miss: Miss) -> None:
        """Record the cause of a new trace, and warn of one that keeps recurring."""
        subject, change, nearest = miss
        self.retraces.append(change)
        self._changes[subject] += 1
        if subject in nearest.written and self._changes[subject] == 1:
            # It set up state on first use. Should that state be reset, its successor is kept.
            self.entries = tuple(entry for entry in self.entries if entry is not nearest)
        if self._changes[subject] >= _RETRACES_BEFORE_WARNING and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"`{self._name}` is traced again and again, because {subject} keeps changing: "
                f"{change}. Make a number that changes a tensor, and give a size that changes "
                "as None in `input_spec`",
                stacklevel=4,
            )
