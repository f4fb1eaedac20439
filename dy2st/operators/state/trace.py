"""The state of the trace that this thread is running."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from ...bridge.recorder import Recorder
from ...errors import ConversionError, Location
from ...ir import Block, Var
from .events import Events
from .journal import Journal

if TYPE_CHECKING:
    from ..capture.environment import Outside
    from ..python.exceptions import Attempt
    from ..staging.outputs import Packer


class PathEnded(BaseException):
    """Every way through what was just traced raises, so nothing after it can run."""


class Retrace(BaseException):
    """The trace has learnt something that it needed to know from its start."""


@dataclass(eq=False)
class Trace:
    recorder: Recorder
    journal: Journal
    outside: Outside
    operators: ModuleType  # what generated code knows as `d2s`
    packer: Callable[[], Packer]
    events: Events = field(default_factory=Events)
    subject: CodeType | None = None  # the converted code of the function being traced
    on_block: Callable[[Location, str], None] | None = None  # runs first in each staged block

    stdout: Any = field(default_factory=lambda: sys.stdout)
    attempts: list[Attempt] = field(default_factory=list)  # the `try` bodies we are in
    caught_refusal: ConversionError | None = None  # one that the user's `except` swallowed
    unconverted: dict[CodeType, str] = field(default_factory=dict)  # and why, for each
    preludes: list[Callable[[], Any]] = field(default_factory=list)  # to do before each run
    mentions: list[tuple[Any, Callable[[Any], str]]] = field(default_factory=list)

    # By id, with the object first to keep that id taken.
    twins: dict[int, list[Any]] = field(default_factory=dict)  # containers that may be this one
    links: list[tuple[list[Any], Any]] = field(default_factory=list)  # additions to those lists
    sealed: dict[int, tuple[Any, str]] = field(default_factory=dict)  # why it may not change
    unordered: dict[int, Any] = field(default_factory=dict)  # dicts whose key order is uncertain
    merged: set[Var] = field(default_factory=set)  # tensors that may be one of several objects
    generators: dict[int, Any] = field(default_factory=dict)  # and the calls that made them
    has_runs: bool = False  # whether any list's length has come to depend on a tensor

    speculating: bool = False  # a loop is staged on trial, and can still be unrolled
    loop: Any = None  # the innermost loop, as a Statement
    loop_depth: int = 0
    loop_hints: dict[Any, Any] = field(default_factory=dict)

    @contextlib.contextmanager
    def effects(self) -> Iterator[list[Any]]:
        """Collect what the code inside does that can be seen from outside the call."""
        self.recorder.flush()
        found: list[Any] = []
        ops, page = self.recorder.block.ops, self.journal.pages[-1]
        start, earlier, page.lines = len(ops), page.lines, {}
        try:
            yield found
        finally:
            written, page.lines = page.lines, earlier | page.lines
        self.recorder.flush()
        found += [place for place in written if self.outside.has(place.owner)]
        found += [
            op for op in Block(ops=ops[start:]).walk() if op.name in ("print", "raise", "write")
        ]


class _ThisThread(threading.local):
    trace: Trace | None = None


this_thread = _ThisThread()


def running() -> Trace | None:
    """The current trace. A converted closure may outlive it, and is then plain Python."""
    return this_thread.trace


def current() -> Trace:
    if this_thread.trace is None:
        raise ConversionError(
            "a graph value is used after its trace has ended",
            "Code that is not converted must not keep the tensors that it is given.",
        )
    return this_thread.trace


@contextlib.contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    outer, this_thread.trace = this_thread.trace, trace
    try:
        yield
    finally:
        this_thread.trace = outer
