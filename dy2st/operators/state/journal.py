"""The undo log of a trace's writes to Python objects.

Both arms of a tensor-dependent `if` are traced, so the writes of the first must be undone before
the second, and all writes to the user's objects at the end. The journal is a stack of *pages*: one
for the trace itself, and one more for each branch or loop body that is being staged.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import Location, user_location
from ...ir import Block
from .aliases import Link
from .places import Order, Place


class Page:
    """The writes of one staged block, or of the trace outside all such blocks."""

    def __init__(self) -> None:
        self.before: dict[Place, Any] = {}
        self.lines: dict[Place, Location | None] = {}  # of the last write


@dataclass
class Outcome:
    """The result of tracing one branch or loop body: its ops, and the values that it wrote."""

    block: Block
    function: Callable[[], object]
    values: dict[Place, Any] = field(default_factory=dict)
    lines: dict[Place, Location | None] = field(default_factory=dict)
    raises: bool = False
    links: list[Link] = field(default_factory=list)  # the aliases that its merges made


class Journal:
    def __init__(self) -> None:
        self._pages = [Page()]

    @property
    def depth(self) -> int:
        """The number of staged blocks that are open."""
        return len(self._pages) - 1

    @property
    def outermost(self) -> Page:
        """The writes made outside all staged blocks, those that merges made included."""
        return self._pages[0]

    def note(self, place: Place) -> None:
        """Log that the running line is about to change `place`."""
        self.note_at(place, user_location())

    def note_at(self, place: Place, line: Location | None) -> None:
        """Log that `place` is about to get a value that `line` gave it."""
        page = self._pages[-1]
        if place not in page.before:
            page.before[place] = place.get()
        page.lines[place] = line

    def is_noted(self, place: Place) -> bool:
        """True if the innermost block has logged a write to `place`."""
        return place in self._pages[-1].before

    def first_value(self, place: Place) -> object:
        """What a place that has been written to held before the first write."""
        return next(page.before[place] for page in self._pages if place in page.before)

    def last_line(self, place: Place) -> Location | None:
        """The line of the latest write to a place, if there was one."""
        return next((page.lines[place] for page in self._pages[::-1] if place in page.lines), None)

    @contextlib.contextmanager
    def watching(self) -> Iterator[list[Place]]:
        """Give a list that, on exit, holds the places that the enclosed code wrote to."""
        page, written = self._pages[-1], list[Place]()
        earlier, page.lines = page.lines, {}
        try:
            yield written
        finally:
            written += page.lines
            page.lines = earlier | page.lines

    def write(self, place: Place, value: object) -> None:
        self.note(place)
        place.set(value)

    def is_pristine(self, place: Place) -> bool:
        """True if the path that is being traced has not written to `place`."""
        return not any(place in page.before for page in self._pages)

    def written(self) -> list[Place]:
        """The places that the path being traced has changed, oldest first."""
        return list(dict.fromkeys(place for page in self._pages for place in page.before))

    @contextlib.contextmanager
    def page(self) -> Iterator[Page]:
        """Log to a page of its own for a while. Undoing it is up to the caller."""
        self._pages.append(page := Page())
        try:
            yield page
        finally:
            self._pages.pop()


def restore(values: Mapping[Place, object]) -> None:
    """Set each place to its value. The orders of dicts come last, once their keys are back."""
    for place in sorted(values, key=lambda place: type(place) is Order):
        place.set(values[place])


@contextlib.contextmanager
def holding(values: Mapping[Place, object]) -> Iterator[None]:
    """Give places other values for a while."""
    before = {place: place.get() for place in values}
    restore(values)
    try:
        yield
    finally:
        restore(before)
