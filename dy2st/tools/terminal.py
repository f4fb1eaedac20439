"""Colour and progress on a terminal, and plain text anywhere else."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from .syntax import pieces

PATIENCE = 1.0  # seconds of work before any progress is shown
_CLEAR_LINE = "\r\x1b[K"
_CODES = {
    "title": "1",
    "faint": "2",
    "staged": "32",
    "python": "33",
    "unseen": "2",
    "refused": "1;31",
    "keyword": "35",
    "string": "32",
    "number": "36",
    "comment": "2",
    "name": "1;34",
    "operator": "36",
}


@dataclass(frozen=True)
class Style:
    has_color: bool

    @classmethod
    def of(cls, stream: TextIO, choice: str = "auto") -> Style:
        if choice != "auto":
            return cls(choice == "always")
        return cls(_is_terminal(stream) and not os.environ.get("NO_COLOR"))

    def __call__(self, role: str, text: str) -> str:
        """`text` in the colour of a role. Control characters in it are spelt out, not obeyed."""
        if not text.isprintable():
            text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.has_color and role and text else text

    def python(self, lines: list[str]) -> list[str]:
        return ["".join(self(*piece) for piece in line) for line in pieces(lines)]


@contextlib.contextmanager
def progress(doing: str) -> Iterator[None]:
    """Say on stderr what is taking long: with a running clock on a terminal, else in one line."""
    stream, done, start = sys.stderr, threading.Event(), time.monotonic()

    def show() -> None:
        if done.wait(PATIENCE):
            return
        if not _is_terminal(stream):
            print(f"{doing}...", file=stream, flush=True)
            return
        while not done.is_set():
            line = f"{doing}... {time.monotonic() - start:.0f} s"
            print(_CLEAR_LINE + line, end="", file=stream, flush=True)
            done.wait(0.25)
        print(_CLEAR_LINE, end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"
