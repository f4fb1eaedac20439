"""What the `python` ops of one run of a program share."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Run:
    objects: tuple[object, ...]  # those that the guard fetched


_current = contextvars.ContextVar[Run]("run")


def current_run() -> Run:
    return _current.get()


@contextlib.contextmanager
def during(run: Run) -> Iterator[None]:
    token = _current.set(run)
    try:
        yield
    finally:
        _current.reset(token)
