"""Locks and other state that stay usable in a forked child, which has only the forking thread."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Protocol, TypeVar


class Lock(Protocol):
    def acquire(self) -> object: ...

    def release(self) -> None: ...


_L = TypeVar("_L", bound=Lock)

_locks: list[Lock] = []
_taken: list[Lock] = []


def guarded(lock: _L, *, is_innermost: bool = False) -> _L:
    """Have each fork wait for a lock. Its holder may take only those that were made before it.

    The holder of an innermost lock takes no other, and that of any other may take it.
    """
    _locks.insert(0 if is_innermost else len(_locks), lock)
    return lock


def around(before: Callable[[], object], after: Callable[[], object]) -> None:
    """Call `before` ahead of each fork, and `after` on both sides. Later pairs nest outside."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=after, after_in_child=after)


def in_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def _take_all() -> None:
    for lock in _locks[::-1]:
        lock.acquire()
        _taken.append(lock)


def _release_all() -> None:
    locks, _taken[:] = _taken[::-1], []
    for lock in locks:
        lock.release()


around(_take_all, _release_all)
