"""Room for the deep recursion that walks over nested code need."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

LOCK = threading.RLock()  # for the limit, and for conversions

# The limit is the whole process's, and threads leave in any order. Each has the room that it asked
# for as long as its request is here.
_requests: list[tuple[int, int]] = []  # a thread, and a number of frames
_usual = _raised = 0


@contextlib.contextmanager
def extra_frames(count: int) -> Iterator[None]:
    """Raise the recursion limit for a while, and put it back unless other code has changed it."""
    _requests.append(request := (threading.get_ident(), count))
    try:
        _adjust()
        yield
    finally:
        _requests.remove(request)
        _adjust()


def _adjust() -> None:
    global _usual, _raised
    with LOCK:
        if (limit := sys.getrecursionlimit()) != _raised:
            _usual = limit
        _raised = _usual + sum(count for _, count in _requests)
        sys.setrecursionlimit(_raised)


def _forget_other_threads() -> None:
    _requests[:] = [one for one in _requests if one[0] == threading.get_ident()]
    _adjust()
    LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_forget_other_threads
    )
