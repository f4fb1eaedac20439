"""The cache of one function's programs, most recently used first."""

from __future__ import annotations

import collections
import os
import warnings
from collections.abc import Hashable
from typing import NamedTuple

from .guards import Check, Guard
from .program import Program
from .sizes import DECLINED, GeneralCheck, Sizes

_RETRACES_BEFORE_WARNING = 8


class Refused:
    """The cache's entry for calls that `full_graph=False` leaves to Python.

    One with no guard is a *last resort*: it takes every call that no other entry does.
    """

    is_stateful = False
    pick = None
    claims: frozenset[Hashable] = frozenset()

    def __init__(self, guard: Guard | None, reason: str) -> None:
        self.guard, self.reason, self.written = guard, reason, set[str]()
        self.check: Check = guard.check if guard else lambda args, kwargs: ()


CacheEntry = Program | Refused


class Miss(NamedTuple):
    """Why no cached program fits a call."""

    subject: str  # what changed
    change: str  # and how
    found: object  # its new value
    nearest: CacheEntry
    is_declined: bool = False  # by a general program, in favour of a sized one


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
        self.sizes = Sizes()
        self._name = name
        self._changes = collections.Counter[str]()
        self._has_warned = False

    def promote(self, entry: CacheEntry) -> None:
        if entry.guard is not None:
            self.entries = (entry, *(other for other in self.entries if other is not entry))

    def add(self, entry: CacheEntry) -> None:
        if entry.guard is None:
            self.entries = (*self.entries[: _capacity() - 1], entry)
        else:
            self.entries = (entry, *self.entries)[: _capacity()]
        if not entry.claims <= self.claims:
            self.claims = frozenset({id(self)}).union(*(one.claims for one in self.entries))

    def clear(self, last_resort: Refused) -> None:
        self.entries = (last_resort,)

    def drop_general(self) -> None:
        """Go back to tracing by size, for good."""
        self.sizes.is_refused = True
        self.entries = tuple(one for one in self.entries if not isinstance(one.check, GeneralCheck))

    def count_of(self, subject: str) -> int:
        """How many new traces the changes of one thing have caused."""
        return self._changes[subject]

    def why_missed(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Miss | None:
        """Compare a call with the program whose guard gets furthest. None if some program fits."""
        misses = [(entry.check(args, kwargs), entry) for entry in self.entries]
        if not misses or any(type(found) is tuple for found, _ in misses):
            return None
        miss, nearest = max(misses, key=lambda pair: pair[0][0])
        if miss[0] == DECLINED:
            subject, change, found = miss[1]
            return Miss(subject, change, found, nearest, is_declined=True)
        assert nearest.guard is not None
        return Miss(*nearest.guard.explain(miss), miss[1], nearest)

    def note_retrace(self, miss: Miss) -> None:
        """Record the cause of a new trace, and warn of one that keeps recurring."""
        subject, change, _, nearest, is_declined = miss
        self.retraces.append(change)
        self._changes[subject] += not is_declined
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
