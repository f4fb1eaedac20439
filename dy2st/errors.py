"""The errors that users see, and the source lines that they name."""

from __future__ import annotations

import dis
import functools
import linecache
import os
import sys
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from .user_code import is_library


class Location(NamedTuple):
    """A line of the user's code."""

    filename: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.filename)}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.filename, self.line).rstrip()


class Site(NamedTuple):
    """A line that an error points at, and what was found there."""

    location: Location | None
    note: str = ""


def is_users(frame: FrameType) -> bool:
    """True if a frame runs the user's code, as opposed to a library's or ours."""
    return _is_users(frame.f_globals.get("__name__"))


@functools.cache
def _is_users(module: str | None) -> bool:
    # Paddle wraps many of its functions with the package `decorator`.
    return not is_library(module) and module != "decorator"


def explicit_raise_in(error: BaseException) -> FrameType | None:
    """The frame whose `raise` or `assert` started an error, or None if an operation failed."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return None
    return last.tb_frame


def user_location() -> Location | None:
    """The innermost running line that belongs to neither dy2st nor Paddle."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if _is_users(frame.f_globals.get("__name__")):
            return Location(frame.f_code.co_filename, frame.f_lineno or 0)
        frame = frame.f_back
    return None


class Refusal(NamedTuple):
    """The parts of a `ConversionError`'s message."""

    rule: str
    remedy: str
    sites: tuple[Site, ...]
    is_at_caller: bool  # True if no sites were given, and the running line stands in


class ConversionError(Exception):
    """No single graph can do what this Python does.

    The message gives the rule, the lines and values at odds with it, then the remedy. Without
    `sites`, it points at the user's line that is running.
    """

    def __init__(self, rule: str, remedy: str = "", sites: Iterable[Site] | None = None) -> None:
        found = [Site(user_location())] if sites is None else sites
        located = tuple(site for site in found if site.location is not None)
        self._parts = Refusal(rule, remedy, located, sites is None)
        super().__init__("\n".join(filter(None, [rule, *_listing(located), remedy])))

    def __reduce__(self) -> tuple[type[ConversionError], tuple[str, str, tuple[Site, ...]]]:
        return type(self), self._parts[:3]


def parts_of(error: ConversionError) -> Refusal:
    """Take an error apart, for code that lays it out in its own way."""
    return error._parts


class UndefinedVarError(ConversionError, TypeError):
    """A name that only one branch of a tensor-dependent `if` binds is read afterwards."""


class LoadError(ValueError):
    """A file is not a model that can be loaded as asked."""


def _listing(sites: tuple[Site, ...]) -> list[str]:
    """One row a site, with the source's own indentation and the notes in a column."""
    rows = [(str(at), at.text.expandtabs(4), note) for at, note in sites if at is not None]
    if not rows:
        return []
    margin = min(len(text) - len(text.lstrip()) for _, text, _ in rows)
    label_width = max(len(label) for label, _, _ in rows)
    text_width = max(len(text) - margin if note else 0 for _, text, note in rows)
    return [
        f"  {label:{label_width}}  {text[margin:]:{text_width}}     {note}".rstrip()
        for label, text, note in rows
    ]
