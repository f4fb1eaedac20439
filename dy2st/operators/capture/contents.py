"""Guarding a captured container or buffer whole, as it was before the trace wrote to it."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..state.access_paths import AccessPath, Step, Test
from ..state.journal import Journal
from ..state.places import Attribute, Contents, Item, Place, dict_base
from ..state.pytree import is_immutable
from ..state.trace import Retrace
from .buffers import bytes_of
from .kinds import BY_TYPE

if TYPE_CHECKING:
    from .environment import Environment


class ContentGuards:
    """Which objects one trace has guarded whole. All are known by their ids."""

    def __init__(self, environment: Environment, journal: Journal) -> None:
        self._environment, self._journal = environment, journal
        self._guarded: set[int] = set()
        self._compared: set[int] = set()  # those whose raw memory is guarded
        self._doubted: set[int] = set()  # those that are guarded just in case
        self._originals: dict[int, dict[Hashable, object]] = {}  # the items of written dicts
        self._tails: dict[int, int] = {}  # the lengths of lists that were only appended to

    def guard(self, value: Any, path: AccessPath) -> None:
        """Guard the items of a container or an array, once."""
        environment = self._environment
        if id(value) in self._guarded:
            return
        if id(value) in self._tails:
            environment.hints.whole_lists.add(path.identity)
            raise Retrace
        self._guarded.add(id(value))
        if isinstance(value, dict):
            self._guard_dict(value, path)
        elif isinstance(value, (set, np.ndarray)):
            environment.assume(path, Test.EQUAL, copy.copy(value))
            if isinstance(value, np.ndarray) and value.dtype == object:
                for n, item in enumerate(value.flat):
                    if not is_immutable(item):
                        step = path.attribute("flat").index(n)
                        environment.guard_contents(environment.capture(step, item))
        elif type(value) is list and self._are_constants(path, dict(enumerate(value))):
            environment.assume(path, Test.EQUAL, list(value))
        else:
            environment.assume(path, Test.LENGTH, len(value))
            items = [environment.capture(path.index(n), item) for n, item in enumerate(value)]
            if not isinstance(value, tuple):
                environment.replace(Contents(value), tuple(items))
            for item in items:
                environment.guard_contents(item)

    def guard_again(self, value: tuple[object, ...], path: AccessPath) -> None:
        """Guard a tuple by one more path, since the guard does not ask for the same tuple there."""
        self._guarded.discard(id(value))
        self.guard(value, path)

    def _guard_dict(self, value: dict[Any, object], path: AccessPath) -> None:
        environment = self._environment
        items = self._originals.get(id(value), dict(dict_base(value).items(value)))
        if not items:
            environment.assume(path, Test.EMPTY)
        elif (
            type(value) is dict and is_immutable(tuple(items)) and self._are_constants(path, items)
        ):
            environment.assume(path, Test.EQUAL, items)
        else:
            environment.assume(path, Test.KEYS, list(items))
            for key, item in items.items():
                met = environment.original(place := Item(value, key), item)
                if met is not item and self._journal.is_pristine(place):
                    environment.replace(place, met)
                environment.guard_contents(met)

    def _are_constants(self, path: AccessPath, items: dict[Any, object]) -> bool:
        counters = self._environment.hints.counters
        if counters and any((*path.identity, key) in counters for key in items):
            return False
        return all(map(is_immutable, items.values()))

    def guard_memory(self, value: object) -> None:
        """Guard the bytes of a captured buffer or image. Any other object has none."""
        environment = self._environment
        if not environment.has(value) or id(value) in self._compared:
            return
        if not isinstance(value, BY_TYPE) and (contents := bytes_of(value)) is not None:
            self._compared.add(id(value))
            path = environment.path(value)
            memory = AccessPath(Step.LOOKUP, bytes_of, path.label, path)
            environment.assume(memory, Test.EQUAL, contents)

    def is_unread(self, container: object) -> bool:
        """True for a captured container that the trace has neither changed nor guarded whole."""
        environment = self._environment
        known = (self._guarded, self._compared, self._tails, self._originals)
        is_known = any(id(container) in ids for ids in known)
        return environment.has(container) and not is_known and environment.watcher is None

    def spares(self, value: object) -> bool:
        """True for a list that the call appends to, or a container on the way to one."""
        environment = self._environment
        if not isinstance(value, list | dict) or not environment.has(value):
            return False
        start = environment.path(value).identity
        if any(one[: len(start)] == start for one in environment.hints.appended):
            return True
        self._doubted.add(id(value))
        return False

    def is_guarded(self, value: object) -> bool:
        return id(value) in self._guarded

    def mark_guarded(self, value: object) -> None:
        self._guarded.add(id(value))

    def before_write(self, place: Place) -> None:
        """Keep a captured dict's items as they were, since those are what a guard will see."""
        table = place.table if isinstance(place, Attribute) else place.owner
        if isinstance(table, dict) and id(table) not in self._originals:
            if self._environment.has(place.owner):
                self._originals[id(table)] = dict(dict_base(table).items(table))

    def was_written(self, mapping: dict[Any, object]) -> bool:
        return id(mapping) in self._originals

    def appendable(self, items: list[object]) -> Contents:
        """The place to log an append under. A list that is never read needs no assumption."""
        environment = self._environment
        if id(items) in self._doubted:
            environment.hints.appended.add(environment.path(items).identity)
            raise Retrace
        if environment.has(items) and id(items) not in self._guarded:
            if environment.path(items).identity not in environment.hints.whole_lists:
                tail = Contents(items, self._tails.setdefault(id(items), len(items)))
                environment.drafts.keep(tail, ())
                return tail
            with environment.only_guarding():
                environment.guard_contents(items)
        return Contents(items)
