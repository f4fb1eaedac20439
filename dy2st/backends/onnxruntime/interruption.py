"""Let Ctrl-C stop a loop, though Python runs no handler until ONNX Runtime returns.

Python does write each signal's number to its *wakeup* socket at once. A thread reads that, and
tells the run to end.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import socket
import threading
from _thread import start_new_thread
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from ...concurrency import forks, interrupts
from .session import require

if TYPE_CHECKING:
    from onnxruntime import RunOptions

_T = TypeVar("_T")


class _Watcher:
    """Watches the runs of the main thread, which is the one that gets signals."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._options: RunOptions = require("onnxruntime").RunOptions()
        self._outer = -1  # the socket that the program had set, as `asyncio` does
        start_new_thread(self._watch, ())

    def run(self, run: Callable[..., _T], *args: object) -> _T:
        while True:  # A handler may return. The run has had no effect, so it can start again.
            try:
                self._outer = signal.set_wakeup_fd(self._writer.fileno())
                return run(*args, self._options)
            except Exception:
                if not self._options.terminate:
                    raise
                self._options.terminate = False
                interrupts.poll()
            finally:
                signal.set_wakeup_fd(self._outer)

    def _watch(self) -> None:
        while numbers := self._reader.recv(256):
            with contextlib.suppress(OSError):
                os.write(self._outer, numbers)
            if signal.SIGINT in numbers:
                self._options.terminate = True


_watcher = functools.cache(_Watcher)
forks.in_child(_watcher.cache_clear)


def run_interruptibly(
    run: Callable[..., _T], outputs: list[str], feed: object, options: RunOptions
) -> _T:
    """Call a session's `run`, so that Ctrl-C ends it."""
    if threading.get_ident() != threading.main_thread().ident:
        return run(outputs, feed, options)
    return _watcher().run(run, outputs, feed)
