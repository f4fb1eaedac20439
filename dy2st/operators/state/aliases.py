"""Which containers may be one object, depending on the branch that a tensor takes.

After `items = a if x > 0 else b`, merging builds a new list for `items`. In eager mode that list
is `a` or `b`, so a write to any of the three must poison those that it may also have changed.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Link(NamedTuple):
    """The addition of one alias to a container's group."""

    group: list[object]
    alias: object


class Aliases:
    """A may-alias relation that can be undone with the branch that added to it."""

    def __init__(self) -> None:
        self._groups: dict[int, list[object]] = {}  # by id: a container, then its aliases
        self._links: list[Link] = []

    def of(self, container: object) -> list[object]:
        """The other containers that may be this one."""
        return self._groups.get(id(container), [])[1:]

    def add(self, merged: object, sources: Iterable[object]) -> None:
        """Record that a container built by a merge is one of `sources` in eager mode."""
        related = {id(one): one for source in sources for one in (source, *self.of(source))}
        self._groups[id(merged)] = [merged, *related.values()]
        groups = (self._groups.setdefault(id(other), [other]) for other in related.values())
        self.redo(Link(group, merged) for group in groups)

    def mark(self) -> int:
        """A point in time to give to `undo`."""
        return len(self._links)

    def undo(self, mark: int) -> list[Link]:
        """Take back the links made since `mark`, and return them for `redo`."""
        undone, self._links[mark:] = self._links[mark:], []
        for link in undone:
            link.group.pop()
        return undone

    def redo(self, links: Iterable[Link]) -> None:
        for link in links:
            link.group.append(link.alias)
            self._links.append(link)
