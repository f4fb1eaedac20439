"""Changes to the whole process, such as patches, that last while any thread needs them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from . import forks

_LOCK = forks.guarded(threading.RLock())
_made: list[SharedChange] = []  # oldest first


class SharedChange:
    """A context manager that threads may enter, and leave in any order.

    The first one in enters `make()`, and the last one out leaves it. Enter it with
    interrupts deferred.
    """

    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
        self.is_made = False
        self._make, self._undo = make, contextlib.ExitStack()
        self._threads: list[int] = []

    def __enter__(self) -> None:
        with _LOCK:
            if not self.is_made:
                self._undo.enter_context(self._make())
                self.is_made = True
                _made.append(self)
            self._threads.append(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        with _LOCK:
            self._threads.remove(threading.get_ident())
            self._undo_if_unused()

    def _forget_other_threads(self) -> None:
        self._threads = [one for one in self._threads if one == threading.get_ident()]
        self._undo_if_unused()

    def _undo_if_unused(self) -> None:
        if not self._threads:
            self._undo.close()
            self.is_made = False
            _made.remove(self)


def _undo_other_threads() -> None:
    for change in _made[::-1]:  # A later one may have changed the same thing.
        change._forget_other_threads()


forks.in_child(_undo_other_threads)
