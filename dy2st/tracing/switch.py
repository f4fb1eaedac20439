"""Whether static functions run their programs, or the Python that they came from."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class _Switch(threading.local):
    is_on = True  # for the process; a thread's own value overrides it


state = _Switch()


def set_for_process(on: bool) -> None:
    _Switch.is_on = on


@contextlib.contextmanager
def in_this_thread(on: bool) -> Iterator[None]:
    """Turn conversion on or off for a while, in this thread alone."""
    earlier = dict(vars(state))
    state.is_on = on
    try:
        yield
    finally:
        vars(state).clear()
        vars(state).update(earlier)
