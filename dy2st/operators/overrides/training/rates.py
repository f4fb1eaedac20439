"""Learning rates as inputs of the graph, so that a new one needs no new trace.

A scheduler's `step()` is counted, and made after the program has run. A rate that is asked for
after such a step comes from a copy of the scheduler, which has taken the step ahead of time.
"""

from __future__ import annotations

import copy
import types
from typing import Any

import paddle
from paddle.optimizer import Optimizer
from paddle.optimizer.lr import LRScheduler

from ....bridge.optimizers import scheduler_of
from ....errors import ConversionError
from ...capture.environment import captured
from ...python import unconverted_calls
from ...staging import mutation
from ...state.graph_value import Value
from ...state.journal import holding
from ...state.places import Attribute, Place
from ...state.registry import Function, Overrides
from ...state.sentinels import Poison
from ...state.trace import current
from ...tensors import Scalar
from ...tensors.values import cast, constant, value_of
from .slots import applied, state_input

OVERRIDES = Overrides()

_CHANGED = ("last_lr", "last_epoch")  # by a scheduler's step


class _Counts(dict[int, object]):
    """How often the path being traced has stepped each scheduler, by its id."""


class _Rates(dict[tuple[int, int, str], Value]):
    """A trace's rates, by the id of their source, the steps taken before, and their dtype."""


class _Steps(Place):
    """The steps that a scheduler is owed."""

    __slots__ = ()

    def get(self) -> Any:
        return current().side_table(_Counts).get(id(self.owner), 0)

    def set(self, value: object) -> None:
        current().side_table(_Counts)[id(self.owner)] = value

    def replay(self, value: int) -> None:
        for _ in range(value):
            LRScheduler.step(self.owner)


class _Rate:
    """Fetches a rate as a tensor, which it keeps while the rate stays the same."""

    def __init__(self, steps: int, dtype: str) -> None:
        self._steps, self._dtype = steps, dtype
        self._last: tuple[float, paddle.Tensor] | None = None

    def fetch(self, source: Optimizer | LRScheduler) -> paddle.Tensor:
        if self._steps:
            source = _copied(source)
            _Steps(source).replay(self._steps)
        rate = source() if isinstance(source, LRScheduler) else Optimizer.get_lr(source)
        if (last := self._last) is None or last[0] != rate:
            last = self._last = rate, paddle.full([], float(rate), self._dtype)
        return last[1]


def _copied(scheduler: Any) -> LRScheduler:
    """A scheduler may hold another, which it steps too."""
    double = copy.copy(scheduler)
    inner = {name: one for name, one in vars(scheduler).items() if isinstance(one, LRScheduler)}
    vars(double).update({name: _copied(one) for name, one in inner.items()}, verbose=False)
    return double


def learning_rate(source: Optimizer | LRScheduler, dtype: str) -> Value:
    """The rate of an optimizer or a scheduler, at this point of the call."""
    environment, steps = captured(), 0
    if isinstance(source, Optimizer):
        path = environment.path(source)
        found = applied(scheduler_of, path, source, f"the scheduler of {path.label}")
        source = environment.capture(*found) or source
    if isinstance(source, LRScheduler):
        if not current().journal.is_pristine(last := Attribute(source, "last_lr")):
            rate = last.get()
            return cast(rate.tensor, dtype) if isinstance(rate, Scalar) else constant(rate, dtype)
        if type(steps := _Steps(source).get()) is not int:
            raise ConversionError(
                "a tensor decides how often the scheduler has stepped before its rate is used",
                "Step it after the optimizer, and outside any tensor-dependent loop.",
            )
    known, path = current().side_table(_Rates), environment.path(source)
    if (key := (id(source), steps, dtype)) not in known:
        with holding(environment.originals(source)):
            found = applied(_Rate(steps, dtype).fetch, path, source, f"the rate of {path.label}")
        known[key] = state_input(*found)
    return value_of(current().recorder.var(known[key]))


@OVERRIDES.family
def _rate_query(target: Any) -> Function | None:
    """`optimizer.get_lr()` and `scheduler()` give a run-time number."""
    if type(target) is types.MethodType and target.__func__ is Optimizer.get_lr:
        target = target.__self__
    elif type(target).__call__ is not LRScheduler.__call__:
        return None
    return (lambda: Scalar(learning_rate(target, "float64"))) if captured().has(target) else None


@OVERRIDES.call(LRScheduler.step)
def _step(scheduler: LRScheduler, epoch: int | None = None) -> None:
    is_deferred = type(scheduler).step is LRScheduler.step and captured().has(scheduler)
    is_changed = any(
        place.owner is scheduler and type(place) is not _Steps
        for place in current().journal.written()
    )
    if epoch is not None or is_changed or not is_deferred or captured().hints.constant_counters:
        unconverted_calls.paddle_call(types.MethodType(LRScheduler.step, scheduler))(epoch)
        return
    mutation.write(place := _Steps(scheduler), place.get() + 1)
    for name in _CHANGED:
        captured().replace(Attribute(scheduler, name), Poison(_out_of_date))


def _out_of_date() -> ConversionError:
    return ConversionError(
        "a scheduler's state is read after its `step()`, which is made once the graph has run",
        "Call the scheduler for its rate, or step it outside the converted function.",
    )
