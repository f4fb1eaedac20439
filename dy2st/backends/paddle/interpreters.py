"""Decide when Paddle's cache of interpreters is emptied.

`run_program` builds one for each program and scope, with a thread for each block that has run, and
keeps it in a table for the whole process. The table points into the program and the scope, has no
lock, and can only be emptied whole. Emptying it makes every live program build its interpreter
again, so that is put off until there is a fair amount to gain.

A run uses the table only as it starts, but the first that we hear of it afterwards is a callback or
its end. So it holds our lock until either, and a thread that wants the lock asks for a callback.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable

from paddle.base import core

from ...bridge.native_flags import ERROR_DETAIL
from ...concurrency import forks

_SPARE_THREADS = 128
_ASKING_INTERVAL = 0.001  # seconds


class Interpreters:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.running: set[object] = set()  # a token for each run, from when it has the lock
        self.usual_detail: int | None = None  # `ERROR_DETAIL` as it was before those runs
        self.is_wanted = False  # by a thread that waits for the lock
        self.ask_for_callback: Callable[[], None] = lambda: None
        self.generation = 0  # Each emptying starts a new one.
        self._is_forked = False
        self._built = 0
        self._new_threads = 0
        self._dropped: list[object] = []

    def acquire(self) -> None:
        while not self.lock.acquire(timeout=_ASKING_INTERVAL):
            self.is_wanted = True
            self.ask_for_callback()
        self.is_wanted = False

    def release(self) -> None:
        """Release the lock, unless this thread has done so already."""
        with contextlib.suppress(RuntimeError):
            self.lock.release()

    def make_room(self, threads: int) -> None:
        """Call, with the lock, as the first run of a new program starts.

        Programs that are built again do not count, or a large working set would be cleared forever.
        """
        if self._new_threads > _SPARE_THREADS or self._has_many_dropped():
            self._clear(unstarted=1)
        self._new_threads += threads

    def keep(self, owner: object, *parts: object) -> None:
        """Keep what a new interpreter points to, until `owner` and the interpreter are gone."""
        self._built += 1
        weakref.finalize(owner, self._drop, self.generation, parts).atexit = False

    def _drop(self, generation: int, parts: object) -> None:
        if generation != self.generation and not self._is_forked:
            return
        self._dropped.append(parts)
        # The garbage collector may call this anywhere, so it must not wait.
        if self.lock.acquire(blocking=False):
            try:
                if self._has_many_dropped():
                    self._clear()
            finally:
                self.lock.release()

    def after_fork(self) -> None:
        """A child has the interpreters without their threads, and can neither use nor free them."""
        self.running.clear()
        if self.usual_detail is not None:
            ERROR_DETAIL.value, self.usual_detail = self.usual_detail, None
        self._is_forked |= self._built > 0
        self.generation += 1

    def _has_many_dropped(self) -> bool:
        return 4 * len(self._dropped) > self._built

    def _clear(self, unstarted: int = 0) -> None:
        if len(self.running) <= unstarted and not self._is_forked:
            core.clear_executor_cache()
            self.generation += 1
            self._built = self._new_threads = 0
            self._dropped.clear()


INTERPRETERS = forks.guarded(Interpreters())
forks.in_child(INTERPRETERS.after_fork)
