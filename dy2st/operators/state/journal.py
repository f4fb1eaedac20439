"""The log of writes, by which a branch is undone and the user's objects are put back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import Location, user_location
from ...ir import Block
from .places import Order, Place


class Page:
    """The writes of one staged block, or of the trace outside all such blocks."""

    def __init__(self) -> None:
        self.before: dict[Place, Any] = {}
        self.lines: dict[Place, Location | None] = {}  # of the last write


@dataclass
class Outcome:
    """What running a block left behind."""

    block: Block
    function: Any
    values: dict[Place, Any] = field(default_factory=dict)
    lines: dict[Place, Location | None] = field(default_factory=dict)
    raises: bool = False
    links: list[tuple[list[Any], Any]] = field(default_factory=list)  # to twins that it made


class Journal:
    def __init__(self) -> None:
        self.pages = [Page()]

    def note(self, place: Place) -> None:
        """Call before `place` changes."""
        page = self.pages[-1]
        if place not in page.before:
            page.before[place] = place.get()
        page.lines[place] = user_location()

    def write(self, place: Place, value: Any) -> None:
        self.note(place)
        place.set(value)

    def is_pristine(self, place: Place) -> bool:
        """Whether the path that is being traced has left `place` alone."""
        return not any(place in page.before for page in self.pages)

    def written(self) -> list[Place]:
        """The places that the path being traced has changed, oldest first."""
        return list(dict.fromkeys(place for page in self.pages for place in page.before))

    @contextlib.contextmanager
    def page(self) -> Iterator[Page]:
        """Log to a page of its own for a while. Undoing it is up to the caller."""
        self.pages.append(page := Page())
        try:
            yield page
        finally:
            self.pages.pop()


def restore(values: Mapping[Place, Any]) -> None:
    for place in sorted(values, key=lambda place: type(place) is Order):
        place.set(values[place])


@contextlib.contextmanager
def holding(values: Mapping[Place, Any]) -> Iterator[None]:
    """Give places other values for a while."""
    before = {place: place.get() for place in values}
    restore(values)
    try:
        yield
    finally:
        restore(before)
