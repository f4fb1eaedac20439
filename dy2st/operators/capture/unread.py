"""Containers that converted code only hands to `in_python`, whose function may then change them.

A container's items are guarded as soon as it is loaded, since Python may read them unseen. So the
next attempt loads a stand-in for it, and only if that is used is the container loaded after all.
"""

from __future__ import annotations

import collections
import functools
from typing import Any, NoReturn

from ..state.sentinels import Poison
from ..state.trace import Retrace, current
from .environment import captured

_KINDS = (list, dict, set, collections.deque)


class Unread(Poison):
    """Stands in for a container or, with a `method`, for that method of it."""

    __slots__ = ("container", "method")

    def __init__(self, container: object, method: str | None = None) -> None:
        super().__init__(functools.partial(_read_after_all, container))
        self.container, self.method = container, method

    def __getattr__(self, name: str) -> Any:
        if self.method or not callable(getattr(type(self.container), name, None)):
            return super().__getattr__(name)
        return super().__getattr__(name) if name.startswith("__") else Unread(self.container, name)


class _StandIns(dict[int, Unread]):
    """By the id of each container."""


def leave_unread(value: object) -> bool:
    """Ask that later attempts do not read a captured container. True if that is news."""
    unread, value = captured().hints.unread, captured().copies.as_given(value)
    if type(value) not in _KINDS or id(value) in unread:
        return False
    unread[id(value)] = True
    return True


def stand_in_for(value: object) -> Unread | None:
    if not captured().hints.unread.get(id(value)):
        return None
    return current().side_table(_StandIns).setdefault(id(value), Unread(value))


def _read_after_all(container: object) -> NoReturn:
    captured().hints.unread[id(container)] = False
    raise Retrace
