"""What the ops that call Python share during one run of a program, and leave for its repeat."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import paddle

from ...errors import ConversionError

_T = TypeVar("_T")


class Outcome(NamedTuple):
    """How one call of a plain function ended."""

    name: str
    results: list[Any]
    error: Exception | None
    generators: object  # the random state that it left


@dataclass
class Run:
    objects: tuple[Any, ...]  # those that the guard fetched
    keeps_outcomes: bool = False
    holds_prints: bool = False
    has_printed: bool = False
    outcomes: list[Outcome] = field(default_factory=list)
    held: list[Callable[[], object]] = field(default_factory=list)

    def release(self) -> None:
        """Make the prints that have been held."""
        prints, self.held = self.held, []
        for action in prints:
            self.has_printed = True
            action()


_run = contextvars.ContextVar[Run | None]("run", default=None)
_replayed = contextvars.ContextVar[collections.deque[Outcome] | None]("replayed", default=None)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def during(run: Run | None) -> contextlib.AbstractContextManager[None]:
    return _setting(_run, run)


def fetched(position: int) -> object:
    run = _run.get()
    assert run is not None
    return run.objects[position]


def held(action: Callable[..., object], *operands: object) -> None:
    """Run the action of a `print`, or put it off if the run asks for that."""
    run = _run.get() or Run(())  # A backward pass has none.
    run.held.append(functools.partial(action, *operands))
    if not run.holds_prints:
        run.release()


def recorded(name: str, call: Callable[[], list[Any]]) -> list[Any]:
    """Make the call of a `python` op, and keep its outcome if the run may be repeated."""
    run = _run.get() or Run(())
    run.release()
    try:
        with during(None):
            results = call()
    except Exception as error:
        run.outcomes.append(Outcome(name, [], error, paddle.get_rng_state()))
        raise
    if run.keeps_outcomes:
        copies = [one.clone() if isinstance(one, paddle.Tensor) else one for one in results]
        run.outcomes.append(Outcome(name, copies, None, paddle.get_rng_state()))
    return results


def replaying(outcomes: list[Outcome]) -> contextlib.AbstractContextManager[None]:
    """Have the next calls of plain functions end in these ways, and not run."""
    return _setting(_replayed, collections.deque(outcomes))


def replayed(name: str) -> list[Any] | None:
    """The results of this call, if a program has made it already."""
    if not (pending := _replayed.get()):
        return None
    outcome = pending.popleft()
    if outcome.name != name:
        raise ConversionError(
            f"this call is being repeated in Python, and calls `{name}` where its program called "
            f"`{outcome.name}`"
        )
    paddle.set_rng_state(outcome.generators)
    if outcome.error:
        raise outcome.error
    return outcome.results
