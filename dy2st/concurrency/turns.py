"""Taking turns at work that runs the user's code.

That code may wait for another thread, so a lock around it could deadlock. A *turn* waits for the
earlier turns that share one of its *claims*, but not for one whose thread has *stalled*: has been
in the user's code for a while, with no sign of progress. It then *overtakes* that one.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import ParamSpec, TypeVar

from . import forks, interrupts

_P = ParamSpec("_P")
_T = TypeVar("_T")

# Seconds until a thread counts as stalled: if overtaking it does no harm, and if that may.
SHORT, LONG = 0.25, 2.0
_FIRST_NAP, _LONGEST_NAP = 2e-5, 5e-3


class _Thread:
    """What the others know of a thread."""

    def __init__(self) -> None:
        self.patience = self.stalls_at = math.inf

    def has_stalled(self) -> bool:
        return time.monotonic() > self.stalls_at


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.thread = _Thread()
        self.fork = contextlib.ExitStack()


_this = _ThisThread()
_queue: list[Turn] = []  # oldest first
_LOCK = forks.guarded(threading.RLock())


class Turn:
    """Use it as `with (turn := Turn(claims)).held: turn.wait()`.

    `held` is a plain lock, which nobody else takes. Unlike an `__exit__` of ours, its release
    cannot be interrupted.
    """

    __slots__ = ("_claims", "_has_begun", "_is_compiling", "_thread", "held")

    def __init__(self, claims: frozenset[Hashable], *, is_compiling: bool = False) -> None:
        self.held, self._thread = threading.Lock(), _this.thread
        self._claims, self._is_compiling, self._has_begun = claims, is_compiling, False

    def wait(self) -> None:
        _queue.append(self)
        for turn in _queue[:-1]:
            if not turn.held.locked():
                _remove(turn)
        if len(_queue) > 1:
            _wait_until(self._is_due)
        self._has_begun = True

    def wait_until_alone(self) -> None:
        """Wait for the turns that have overtaken this one, and then be `LONG` in giving way."""
        thread = self._thread

        def is_alone() -> bool:
            with _LOCK:
                if any(turn._has_begun and self._must_wait_for(turn) for turn in _queue[:]):
                    thread.stalls_at = -math.inf  # The other may come to wait here too.
                    return False
                thread.patience = max(thread.patience, LONG)
                note_progress()
                return True

        _wait_until(is_alone)

    def _is_due(self) -> bool:
        own: list[Turn] = []
        for turn in _queue[:]:
            if turn is self:
                break
            if turn._thread is self._thread:
                own += [turn] * turn.held.locked()
            # One that is itself behind this thread's outer turn must not hold up its inner one.
            elif self._must_wait_for(turn) and not any(map(turn._conflicts_with, own)):
                return False
        return True

    def _must_wait_for(self, other: Turn) -> bool:
        is_live = other._thread is not self._thread and other.held.locked()
        return is_live and self._conflicts_with(other) and not other._thread.has_stalled()

    def _conflicts_with(self, other: Turn) -> bool:
        return (
            not self._claims.isdisjoint(other._claims)
            or (self._is_compiling and other._claims is _FORK)
            or (other._is_compiling and self._claims is _FORK)
        )


_FORK: frozenset[Hashable] = frozenset({"fork"})


@contextlib.contextmanager
def taking(*claims: Hashable) -> Iterator[Turn]:
    """Take a turn at tracing or compiling, with interrupts deferred.

    A fork waits for all such turns. Its child would otherwise find a module half imported.
    """
    with interrupts.deferred(), (turn := Turn(frozenset(claims), is_compiling=True)).held:
        turn.wait()
        yield turn


@contextlib.contextmanager
def in_users_code(patience: float) -> Iterator[None]:
    """Let this thread's turns be overtaken once it has gone that long without `note_progress`."""
    thread = _this.thread
    outer = thread.patience
    try:
        thread.patience = patience if outer == math.inf else max(outer, patience)
        note_progress()
        yield
    finally:
        thread.patience = outer
        note_progress()


def note_progress() -> None:
    thread = _this.thread
    thread.stalls_at = time.monotonic() + thread.patience


@interrupts.gate
def call_back(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Call the user's code from inside a running program."""
    with in_users_code(LONG):
        return function(*args, **kwargs)


def _wait_until(is_over: Callable[[], bool]) -> None:
    nap = _FIRST_NAP
    while not is_over():
        time.sleep(nap)
        interrupts.poll()
        nap = min(2 * nap, _LONGEST_NAP)


def _remove(turn: Turn) -> None:
    try:
        _queue.remove(turn)
    except ValueError:  # Another thread was quicker.
        pass


def _before_fork() -> None:
    _this.fork.enter_context((turn := Turn(_FORK)).held)
    turn.wait()


def _forget_other_threads() -> None:
    _queue[:] = [turn for turn in _queue if turn._thread is _this.thread]


forks.around(_before_fork, lambda: _this.fork.close())
forks.in_child(_forget_other_threads)
