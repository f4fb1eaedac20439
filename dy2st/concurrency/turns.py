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
from collections.abc import Callable, Hashable, Iterator, Set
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
    cannot be interrupted. `grace` is how long it may stay stalled before it is overtaken.
    """

    is_overtaken = _has_begun = _is_compiling = False
    _reserved: Set[Hashable] = frozenset()

    def __init__(self, claims: frozenset[Hashable], grace: float = 0.0) -> None:
        self.held, self._thread = threading.Lock(), _this.thread
        self._claims, self._grace = claims, grace

    def wait(self) -> None:
        _queue.append(self)
        for turn in _queue[:-1]:
            if not turn.held.locked():
                _remove(turn)
        if len(_queue) > 1:
            wait_until(self._is_due)
        self._has_begun = True

    def reserve(self, claim: Hashable) -> None:
        """Keep later turns from one more claim, and be `LONG` in giving way.

        It first waits for the turns that have overtaken this one.
        """
        thread = self._thread

        def is_alone() -> bool:
            with _LOCK:
                begun = (one for one in _queue[:] if one._has_begun and self._conflicts_with(one))
                if any(one._is_in_the_way() for one in begun):
                    thread.stalls_at = -math.inf  # The other may come to wait here too.
                    return False
                thread.patience = max(thread.patience, LONG)
                note_progress()
                return True

        wait_until(is_alone)
        self._reserved = self._reserved or set()
        self._reserved |= {claim}

    def _is_due(self) -> bool:
        own: list[Turn] = []
        stalled: list[Turn] = []
        for turn in _queue[:]:
            if turn is self:
                break
            if turn._thread is self._thread:
                own += [turn] * turn.held.locked()
            elif self._conflicts_with(turn) or not self._claims.isdisjoint(turn._reserved):
                if not turn._is_in_the_way():
                    stalled.append(turn)
                # One that is itself behind this thread's outer turn must not hold up its inner one.
                elif not any(map(turn._conflicts_with, own)):
                    return False
        for turn in stalled:
            turn.is_overtaken = True
        return True

    def _is_in_the_way(self) -> bool:
        """True if this is another thread's turn, and has neither ended nor stalled."""
        is_live = self._thread is not _this.thread and self.held.locked()
        return is_live and time.monotonic() <= self._thread.stalls_at + self._grace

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
    with interrupts.deferred(), (turn := Turn(frozenset(claims))).held:
        turn._is_compiling = True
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


def wait_until(is_over: Callable[[], bool], seconds: float = math.inf) -> bool:
    """Wait for another thread, open to Ctrl-C. False if the time runs out."""
    nap, end = _FIRST_NAP, time.monotonic() + seconds
    while not is_over():
        if time.monotonic() > end:
            return False
        time.sleep(nap)
        interrupts.poll()
        nap = min(2 * nap, _LONGEST_NAP)
    return True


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
