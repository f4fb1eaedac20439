"""Changes to the whole process, such as patches, that last while any thread needs them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from . import forks

_LOCK = forks.guarded(threading.RLock())


class SharedChange:
    """A context manager that threads may enter, and leave in any order.

    The first one in enters `make()`, and the last one out leaves it. Make these at import time, and
    enter them with interrupts deferred.
    """

    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
        self.is_made = False
        self._make, self._undo = make, contextlib.ExitStack()
        self._threads: list[int] = []
        forks.in_child(self._forget_other_threads)

    def __enter__(self) -> None:
        with _LOCK:
            if not self.is_made:
                self._undo.enter_context(self._make())
                self.is_made = True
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
