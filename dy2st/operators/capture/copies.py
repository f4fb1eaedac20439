"""Copies of a call's lists, dicts and dataclasses, in which graph values can replace tensors."""

from __future__ import annotations

from typing import NoReturn, TypeVar

from ..state.access_paths import RetraceHints
from ..state.places import instance_dict
from ..state.pytree import flatten_one_level
from ..state.trace import Retrace
from .drafts import Drafts

_T = TypeVar("_T")


class ArgumentCopies:
    """The copies that one attempt is traced with."""

    def __init__(self, hints: RetraceHints, drafts: Drafts) -> None:
        self._hints, self._drafts = hints, drafts
        self._copies: dict[int, object] = {}  # by the id of their argument
        self._arguments: dict[int, object] = {}  # and the other way

    def make(self, argument: _T) -> _T:
        """What to trace with for a mutable argument."""
        self.check_not_copied(argument)
        pieces, kind = flatten_one_level(argument), type(argument)
        is_special = instance_dict(argument) is argument or hasattr(kind, "__del__")
        if pieces is None or is_special or self._hints.arguments_in_place:
            return argument
        made: _T = pieces[0].build(pieces[1])
        self._copies[id(argument)], self._arguments[id(made)] = made, argument
        self._drafts.adopt(made)
        return made

    def as_given(self, value: object) -> object:
        """The argument that a value is the copy of, or else that value."""
        return self._arguments.get(id(value), value)

    def check_not_copied(self, value: object) -> None:
        """Give up on copies if the function reaches an argument in a second way."""
        if id(value) in self._copies:
            self.give_up()

    def give_up(self) -> NoReturn:
        """Trace again with the arguments themselves, since their identity shows."""
        self._hints.arguments_in_place = True
        raise Retrace
