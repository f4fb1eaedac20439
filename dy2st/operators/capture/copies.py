"""Copies of a call's lists, dicts and dataclasses, in which graph values can replace tensors.

They keep those values from other threads, and so a thread that is alone makes none. Wherever a copy
could be told from its argument, the call is traced again with the arguments themselves.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar, cast

from ..state.access_paths import RetraceHints
from ..state.pytree import flatten_one_level
from ..state.trace import Retrace
from .drafts import Drafts, holders

_T = TypeVar("_T")


class ArgumentCopies:
    """The copies that one attempt is traced with."""

    def __init__(self, hints: RetraceHints, drafts: Drafts) -> None:
        self._hints, self._drafts = hints, drafts
        self._copies: dict[int, object] = {}  # by the id of their argument
        self._arguments: dict[int, object] = {}  # and the other way
        self._tables: set[int] = set()  # the ids of the dicts that hold captured attributes

    @property
    def ids(self) -> Collection[int]:
        return self._arguments.keys()

    @property
    def _are_wanted(self) -> bool:
        return self._drafts.has_company and not self._hints.arguments_in_place

    def make(self, argument: _T) -> _T:
        """What to trace with for a mutable argument."""
        self.check_not_copied(argument)
        pieces, kind = flatten_one_level(argument), type(argument)
        has_identity = kind.__hash__ is object.__hash__ or hasattr(kind, "__del__")
        is_globals = isinstance(argument, dict) and dict.__contains__(argument, "__builtins__")
        is_held = is_globals or id(argument) in self._tables
        if pieces is None or has_identity or is_held or not self._are_wanted:
            return argument
        made: _T = pieces[0].build(pieces[1])
        self._copies[id(argument)], self._arguments[id(made)] = made, argument
        self._drafts.adopt(made)
        return made

    def as_given(self, value: _T) -> _T:
        """The argument that a value is the copy of, or else that value."""
        return cast("_T", self._arguments.get(id(value), value))

    def check_not_copied(self, value: object) -> None:
        """Give up on copies if the function reaches an argument in a second way."""
        if self._are_wanted:
            ids = [*map(id, holders(value))]
            self._tables.update(ids[1:])
            if not self._copies.keys().isdisjoint(ids):
                self.give_up()

    def give_up(self) -> None:
        """Trace again with the arguments themselves, if any was copied."""
        if self._copies:
            self._hints.arguments_in_place = True
            raise Retrace
