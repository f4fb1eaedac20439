"""Show on a terminal that a long compile is under way."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

QUIET_SECONDS, _TICK = 2.0, 0.25


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that is told each stage. The line is erased when the block ends."""
    stages, stream = ["starting"], sys.stderr
    if stream is None or stream.closed or not stream.isatty():
        yield stages.append
        return
    start, done = time.monotonic(), threading.Event()

    def show() -> None:
        if done.wait(QUIET_SECONDS):
            return
        while not done.is_set():
            stream.write(f"\rdy2st: {stages[-1]} ({time.monotonic() - start:.0f} s)\033[K")
            stream.flush()
            done.wait(_TICK)
        stream.write("\r\033[K")
        stream.flush()

    # A thread, since LLVM takes most of the time and reports nothing.
    ticker = threading.Thread(target=show, name="dy2st progress", daemon=True)
    ticker.start()
    try:
        yield stages.append
    finally:
        done.set()
        ticker.join()
