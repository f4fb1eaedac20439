"""The state of the trace that this thread is running.

A *trace* is one run of a converted function on graph values. A *staged block* is a branch or a
loop body that is being recorded into the graph because a tensor decides whether it runs.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple, Protocol, TypeVar, cast

from ...bridge.recorder import Recorder
from ...errors import ConversionError, Location
from ...ir import Block, Op, Var
from ...ir.ops import Effect, info
from ...transformers import Converted
from .aliases import Aliases
from .builder import TraceBuilder
from .events import Decision, Events
from .graph_value import Value
from .journal import Journal
from .output_builders import OutputPacker
from .places import Place
from .statement import Statement

_T = TypeVar("_T")


class PathEnded(BaseException):
    """Every way through what was just traced raises, so nothing after it can run."""


class Retrace(BaseException):
    """The trace has learnt something that it needed to know from its start, and must restart."""


class CapturedObjects(Protocol):
    """What this package needs of the captured environment, which `capture` implements."""

    def has(self, value: object) -> bool:
        """True if `value` existed before the call."""


class Handler(Protocol):
    """An enclosing `try` or `with`."""

    def cross(self, error: BaseException, location: Location | None) -> None:
        """Take note that a staged `raise` will pass through at run time, or refuse it."""


class Hole(NamedTuple):
    """A graph value in a string, and how to format the real tensor at run time."""

    value: Value
    render: Callable[[Value], str]


class Skipped(NamedTuple):
    """Why a function was not converted, and what its author can do if that causes an error."""

    reason: str
    remedy: str


class Trace:
    """All that the operators share while one call is traced."""

    def __init__(
        self,
        recorder: Recorder,
        journal: Journal,
        environment: CapturedObjects,
        *,
        operators: ModuleType,
        new_packer: Callable[[], OutputPacker],
        on_block: Callable[[Location, str], None] | None = None,
    ) -> None:
        """Generated code knows `operators` as `d2s`. `on_block` runs first in each staged block."""
        self.recorder, self.journal, self.environment = recorder, journal, environment
        self.builder, self.aliases, self.events = TraceBuilder(recorder), Aliases(), Events()
        self._operators, self._new_packer, self._on_block = operators, new_packer, on_block
        self._stdout = sys.stdout
        self._subject: CodeType | None = None
        self._skipped: dict[CodeType, Skipped] = {}
        self._handlers: list[Handler] = []
        self._caught_refusal: ConversionError | Retrace | None = None
        self._preludes: list[Callable[[], object]] = []
        self._holes: list[Hole] = []
        # By id. Each entry holds its object, so that the id is not used again.
        self._sealed: dict[int, tuple[object, str]] = {}
        self._unordered: dict[int, object] = {}
        self._merged: set[Var] = set()
        self._has_dynamic_lists = self._is_speculating = False
        self._loop: Statement | None = None
        self._loop_depth = 0
        self._side_tables: dict[object, object] = {}

    def side_table(self, kind: type[_T]) -> _T:
        """This trace's instance of a class in which one module keeps notes of its own."""
        if kind not in self._side_tables:
            self._side_tables[kind] = kind()
        return cast(_T, self._side_tables[kind])

    # Functions

    def bind(
        self, converted: Converted, function: FunctionType, consumer: object = None
    ) -> FunctionType:
        """Make converted code callable, with the globals and closure of the original function."""
        return converted.bind(function, self._operators, consumer)

    def set_subject(self, code: CodeType | None) -> None:
        """Record the converted code of the function that the user called."""
        self._subject = code

    def is_in_subject(self, statement: Statement) -> bool:
        """True if a statement belongs to the function that the user called, and not to a callee."""
        return statement.conversion is not None and statement.conversion.code is self._subject

    def note_skipped(self, code: CodeType, why: Skipped) -> None:
        self._skipped[code] = why

    def why_skipped(self, code: CodeType) -> Skipped | None:
        return self._skipped.get(code)

    # Staged blocks and loops

    @property
    def in_staged_block(self) -> bool:
        return self.journal.depth > 0

    def enter_block(self, statement: Statement, arm: str) -> None:
        """Report the start of a staged block to whoever measures branch coverage."""
        if self._on_block and statement.is_written and statement.location:
            self._on_block(statement.location, arm)

    def decision(self, statement: Statement) -> Decision:
        """The record that `explain` shows for a statement. An implicit one gets a throwaway."""
        if statement.is_written and statement.location:
            return self.events.decision(statement.location, statement.kind)
        return Decision(statement.kind)

    @property
    def loop(self) -> Statement | None:
        """The innermost running loop."""
        return self._loop

    @property
    def loop_depth(self) -> int:
        """The number of enclosing loops whose bodies may yet be traced again."""
        return self._loop_depth

    @contextlib.contextmanager
    def in_loop(self, loop: Statement | None, *, may_retrace: bool = False) -> Iterator[None]:
        """Make `loop` the innermost loop for a while. `may_retrace` adds it to `loop_depth`."""
        outer, self._loop = self._loop, loop
        self._loop_depth += may_retrace
        try:
            yield
        finally:
            self._loop = outer
            self._loop_depth -= may_retrace

    @property
    def is_speculating(self) -> bool:
        """True while a loop is staged on trial, and can still be unrolled instead."""
        return self._is_speculating

    @contextlib.contextmanager
    def speculating(self) -> Iterator[None]:
        outer, self._is_speculating = self._is_speculating, True
        try:
            yield
        finally:
            self._is_speculating = outer

    # What merging has made uncertain

    def seal(self, value: object, reason: str) -> None:
        """Forbid any later change to a container, or any later use of an iterator."""
        self._sealed[id(value)] = value, reason

    def why_sealed(self, value: object) -> str | None:
        entry = self._sealed.get(id(value))
        return entry[1] if entry else None

    def mark_unordered(self, mapping: object) -> None:
        """Record that the order of a dict's keys depends on a tensor."""
        self._unordered[id(mapping)] = mapping

    def is_unordered(self, mapping: object) -> bool:
        return id(mapping) in self._unordered

    def mark_merged(self, var: Var) -> None:
        """Record that a variable stands for one of several tensor objects, so `is` cannot tell."""
        self._merged.add(var)

    def is_merged(self, var: Var) -> bool:
        return var in self._merged

    def note_dynamic_list(self) -> None:
        self._has_dynamic_lists = True

    @property
    def has_dynamic_lists(self) -> bool:
        """False until some list's length depends on a tensor, which spares searching lists."""
        return self._has_dynamic_lists

    # Exceptions

    def push_handler(self, handler: Handler) -> None:
        self._handlers.append(handler)

    def pop_handler(self, handler: Handler) -> bool:
        """Leave a `try` or `with`. Return False if it was entered outside this trace."""
        if is_open := handler in self._handlers:
            self._handlers.remove(handler)
        return is_open

    def cross_handlers(self, error: BaseException, location: Location | None) -> None:
        """Tell each enclosing `try` and `with` of a staged `raise`."""
        for handler in self._handlers:
            handler.cross(error, location)

    def note_caught_refusal(self, refusal: ConversionError | Retrace) -> None:
        self._caught_refusal = self._caught_refusal or refusal

    @property
    def caught_refusal(self) -> ConversionError | Retrace | None:
        """The first refusal or restart that an `except` swallowed. The tracer raises it again."""
        return self._caught_refusal

    # Effects

    def new_packer(self) -> OutputPacker:
        return self._new_packer()

    def add_prelude(self, action: Callable[[], object]) -> None:
        """Have `action` called before each run of the program."""
        self._preludes.append(action)

    @property
    def preludes(self) -> list[Callable[[], object]]:
        return list(self._preludes)

    def add_hole(self, hole: Hole) -> int:
        """Keep a graph value that a string refers to, and return its number."""
        self._holes.append(hole)
        return len(self._holes) - 1

    def hole(self, number: int) -> Hole:
        return self._holes[number]

    @property
    def has_redirected_stdout(self) -> bool:
        return sys.stdout is not self._stdout

    @contextlib.contextmanager
    def effects(self) -> Iterator[list[Place | Op]]:
        """Collect the writes and ops of the enclosed code that the caller could observe."""
        self.recorder.flush()
        found: list[Place | Op] = []
        ops = self.recorder.block.ops
        start = len(ops)
        with self.journal.watching() as written:
            yield found
        self.recorder.flush()
        found += [place for place in written if self.environment.has(place.owner)]
        found += [op for op in Block(ops=ops[start:]).walk() if _is_observable(op)]

    def has_effects(self) -> bool:
        """True if the path traced so far does anything that the caller could observe."""
        self.recorder.flush()
        return any(map(_is_observable, self.recorder.block.walk())) or any(
            self.environment.has(place.owner) for place in self.journal.written()
        )


def _is_observable(op: Op) -> bool:
    return info(op).effect is Effect.OBSERVABLE


class _ThisThread(threading.local):
    trace: Trace | None = None


this_thread = _ThisThread()


def running() -> Trace | None:
    """The current trace. A converted closure may outlive it, and is then plain Python."""
    return this_thread.trace


def current() -> Trace:
    """The current trace, for code that cannot run without one."""
    if this_thread.trace is None:
        raise ConversionError(
            "a graph value is used after its trace has ended",
            "Code that is not converted must not keep the tensors that it is given.",
        )
    return this_thread.trace


@contextlib.contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    """Make a trace, or none, the current one in this thread for a while."""
    outer, this_thread.trace = this_thread.trace, trace
    try:
        yield
    finally:
        this_thread.trace = outer
