"""Dropping one thread's prints and warnings. Python's own ways of doing so drop every thread's."""

from __future__ import annotations

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import TextIO, cast

from .changes import SharedChange


class _ThisThread(threading.local):
    is_silent = False

    def match(self, message: str) -> bool:
        """A warning filter asks this of its pattern."""
        return self.is_silent


_this = _ThisThread()


class _Output:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if _this.is_silent else self._stream.write(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _filtering() -> Iterator[None]:
    stream, filters = sys.stdout, cast(list[object], warnings.filters)
    sys.stdout = output = stream and _Output(stream)
    filters.insert(0, rule := ("ignore", _this, Warning, None, 0))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # The filters were reset meanwhile.
            filters.remove(rule)
        if sys.stdout is output:
            sys.stdout = stream


_FILTERING = SharedChange(_filtering)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's prints and warnings for a while."""
    outer, _this.is_silent = _this.is_silent, True
    try:
        with _FILTERING:
            yield
    finally:
        _this.is_silent = outer
