"""Let Ctrl-C land only where an exception is safe.

Python runs a signal's handler between almost any two steps: half way through taking patches off, or
in a callback from C++ that ends the process if it raises. So inside `deferred()`, a signal that
finds our own code running waits for the next `poll()`. One that finds the user's does not wait.
"""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from types import CodeType, FrameType
from typing import NoReturn, TypeVar

from .. import transformers
from ..user_code import is_library, is_within
from . import forks

_F = TypeVar("_F", bound=Callable[..., object])

# Those whose handlers commonly raise. SIGINT is the first taken over, and the last given back.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)
]
_OVERDUE = 1.0  # seconds. A signal that is repeated after that long is handled wherever it lands.

_gates: set[CodeType] = set()


class _Deferral:
    """Stands in for the program's own handlers."""

    def __init__(self) -> None:
        self.handlers = {n: one for n in _SIGNALS if callable(one := signal.getsignal(n))}
        self.waiting: dict[int, float] = {}  # since when
        self.raised: BaseException | None = None
        self.is_over = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        is_overdue = now - self.waiting.setdefault(number, now) > _OVERDUE
        if self.is_over or is_overdue or _is_in_users_code(frame):
            self._handle(number, frame)

    def deliver(self) -> None:
        for number in list(self.waiting):
            self._handle(number, None)

    def end(self) -> None:
        for number, handler in reversed(self.handlers.items()):
            if signal.getsignal(number) is self:
                signal.signal(number, handler)
        self.is_over = True

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.waiting.pop(number, None)
        try:
            self.handlers[number](number, frame)
        except BaseException as error:
            self.raised = error
            raise


class _ThisThread(threading.local):
    deferral: _Deferral | None = None  # only ever in the main thread


_this = _ThisThread()


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Hold signals back from our own code, until a poll or the end of this block.

    What a handler raises inside also comes out of the block, even if something there catches it.
    A trace that went on after that would make the interruption a part of its program.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    deferral = _this.deferral or _Deferral()
    try:
        with contextlib.nullcontext() if _this.deferral else _installed(deferral):
            yield
    finally:
        deferral.deliver()
        if deferral.raised is not None:
            raise deferral.raised


@contextlib.contextmanager
def _installed(deferral: _Deferral) -> Iterator[None]:
    try:
        _this.deferral = deferral
        for number in deferral.handlers:
            signal.signal(number, deferral)
        yield
    finally:
        _this.deferral = None
        deferral.end()


def _end_other_threads_deferral() -> None:
    """A child that was forked by another thread has the main one's handlers, and no polls."""
    for deferral in map(signal.getsignal, _SIGNALS):
        if isinstance(deferral, _Deferral) and deferral is not _this.deferral:
            deferral.end()


forks.in_child(_end_other_threads_deferral)


def poll() -> None:
    """Handle the signals that are waiting. Call it wherever long work can be given up."""
    if (deferral := _this.deferral) and deferral.waiting:
        deferral.deliver()


def raise_in(frame: FrameType, interrupt: BaseException) -> None:
    """Have `interrupt` raised in a frame once its call of C++ ends, in place of any exception."""

    def replace(frame: FrameType, event: str, argument: object) -> NoReturn:
        raise interrupt from None  # That ends the tracing too.

    frame.f_trace = replace
    sys.settrace(lambda frame, event, argument: None)


def shield() -> Callable[[object], None]:
    """A callback for C++ that does nothing, but keeps an interrupt for the Python frame below.

    A signal is handled before a function's first line. Only a generator starts inside a `try`.
    """

    def wait() -> Generator[None, object, None]:
        while True:
            try:
                while True:
                    yield
            except (KeyboardInterrupt, SystemExit) as interrupt:
                raise_in(sys._getframe(1), interrupt)

    next(waiting := wait())
    return waiting.send


def gate(function: _F) -> _F:
    """Mark a function that hands over to unconverted code, which may block, and so is not held."""
    _gates.add(function.__code__)
    return function


def _is_in_users_code(frame: FrameType | None) -> bool:
    """True if converted code or a gate is nearer the top of the stack than the rest of ours."""
    is_on_top = True  # above all of the user's frames
    while frame is not None and not transformers.is_converted(frame.f_code):
        module = frame.f_globals.get("__name__") or ""
        if is_within(module, ("dy2st",)):
            return frame.f_code in _gates
        switches_modes = is_within(module, ("contextlib", "paddle"))
        if is_on_top and switches_modes and not is_within(module, ("paddle.io",)):
            return False
        if is_within(module, ("importlib",)):  # Some modules cannot be imported a second time.
            return False
        is_on_top = is_on_top and is_library(module)
        frame = frame.f_back
    return frame is not None
