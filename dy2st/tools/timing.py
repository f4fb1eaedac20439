"""Run a program whose kernels time themselves, and charge their time to the user's lines."""

from __future__ import annotations

import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import paddle
from numpy.typing import NDArray

from ..errors import Location
from ..ir import Graph
from ..tracing.arguments import Arguments
from ..tracing.program import Program
from .kernels import Kernel, merged

if TYPE_CHECKING:
    from ..backends.native.inspection import Inspector, Launch

_BUDGET = 0.5  # seconds of calls, or one call if that is longer
_MOST_CALLS = 200
_NANOSECOND = 1e-9
_SHORTEST_RUN = 0.25  # nanoseconds: a kernel that the clock cannot see still takes a cycle
_TOLERATED_OVERHEAD = 0.2  # the part of a call that may go into reading the clock


@dataclass(frozen=True)
class Timing:
    """Where the time of one call goes. All times are in seconds."""

    total: float
    kernels: list[Kernel]  # slowest first
    lines: dict[Location | None, float]  # slowest first
    backward: dict[Location | None, float]  # the backward pass's part of `lines`
    is_rough: bool
    omits_writes: bool

    @property
    def outside(self) -> float:
        """The time in no kernel: the guard, passing tensors in and out, and autograd."""
        return max(0, self.total - sum(self.lines.values()))

    def share(self, seconds: float) -> float:
        return seconds / self.total

    def caveats(self) -> Iterator[str]:
        if self.backward:
            yield "The backward pass is timed too. For inference, profile under `paddle.no_grad()`."
        if self.omits_writes:
            yield "The call changes state. Computing the new values is timed, but not storing them."
        if any(kernel.ops == ("print",) for kernel in self.kernels):
            yield "It prints, logs or warns only once. Calling Python is timed, but not the output."
        if any(kernel.ops == ("python",) for kernel in self.kernels):
            yield "A function in `in_python` is called in every run if it has results, else once."
        if self.is_rough:
            yield "Many kernels are about as short as a read of the clock, so each time is rough."


class Output:
    """A switch on the ops that call Python for its effects alone: prints, logs and the like."""

    def __init__(self, graph: Graph) -> None:
        self.is_on = True
        for op in graph.body.walk():
            if op.name in ("print", "python") and not op.results:
                op.attrs = {**op.attrs, "action": functools.partial(self._run, op.attrs["action"])}

    def _run(self, action: Callable[..., object], *operands: object) -> None:
        if self.is_on:
            action(*operands)


def time_call(
    program: Program,
    call: Arguments,
    inspector: Inspector,
    output: Output,
    untimed: Callable[[], Program],
) -> Timing:
    """Time a program that `inspector` has seen compiled, and that has not run yet.

    `untimed` compiles it again as ordinary code, which gives the total if the clock distorts that.
    """
    forward = len(inspector.launches)
    _time_once(program, call)  # It compiles the backward pass, and prints what a call would.
    output.is_on = False
    inspector.take_times()
    samples = [(seconds, inspector.take_times()) for seconds in _times(program, call)]
    tables = np.zeros((len(samples), len(inspector.launches), 2), np.int64)
    for padded, (_, table) in zip(tables, samples, strict=True):
        padded[: len(table)] = table  # A random branch may first need a backward pass later on.
    runs, seconds = tables[..., 0].mean(0), _kernel_times(tables, inspector.empty_lap)
    total = statistics.median(seconds for seconds, _ in samples)
    overhead = 2 * inspector.empty_lap * _NANOSECOND * float(runs.sum())
    if is_rough := overhead > _TOLERATED_OVERHEAD * total:
        ordinary = untimed()
        _time_once(ordinary, call)  # Compiling the backward pass could use up the whole budget.
        total = statistics.median(_times(ordinary, call))
        if seconds.sum() > total:  # Without the clock between them, kernels overlap.
            seconds *= total / seconds.sum()
    else:
        total -= overhead
    timed = [
        (launch, replace(Kernel.of(launch, is_backward=n >= forward), runs=count, seconds=spent))
        for n, (launch, count, spent) in enumerate(
            zip(inspector.launches, runs.tolist(), seconds.tolist(), strict=True)
        )
        if count
    ]
    return Timing(
        max(total, float(seconds.sum())),
        sorted(merged(kernel for _, kernel in timed), key=lambda kernel: -kernel.seconds),
        _by_line(timed),
        _by_line((launch, kernel) for launch, kernel in timed if kernel.is_backward),
        is_rough,
        program.is_stateful,
    )


def duration(seconds: float) -> str:
    """Three digits and a unit."""
    units = (("s", 1), ("ms", 1e-3), ("us", 1e-6))
    unit, scale = next((one for one in units if seconds >= 0.9995 * one[1]), ("ns", 1e-9))
    number = seconds / scale
    return f"{number:.{0 if unit == 'ns' or number >= 99.95 else 1 + (number < 9.995)}f} {unit}"


def _times(program: Program, call: Arguments) -> Iterator[float]:
    deadline = time.perf_counter() + _BUDGET
    for _ in range(_MOST_CALLS):
        yield _time_once(program, call)
        if time.perf_counter() > deadline:
            return


def _time_once(program: Program, call: Arguments) -> float:
    """Do the work of the call, and of its backward pass, to no effect."""
    given = enumerate(program.fetch(*call)[0])
    inputs = [x.clone() if at in program.overwritten else x for at, x in given]
    if program.needs_grad:  # Otherwise the weights may be frozen, and are known by their identity.
        inputs = [*map(_alias, inputs)]
    start = time.perf_counter()
    _, objects = program.fetch(*call)  # again, since a call pays for its guard
    results = program.rehearse(inputs, objects)
    tensors = (one for one in results if isinstance(one, paddle.Tensor))  # A trail may be an int.
    if roots := [one for one in tensors if not one.stop_gradient]:
        paddle.autograd.backward(roots)
    return time.perf_counter() - start


def _alias(tensor: paddle.Tensor) -> paddle.Tensor:
    """The same elements. Gradients stop here, and reach neither the tensor nor its hooks."""
    alias = tensor.detach()
    alias.stop_gradient = tensor.stop_gradient
    return alias


def _kernel_times(tables: NDArray[np.int64], lap: float) -> NDArray[np.float64]:
    """The seconds of each launch in one call, from its runs and nanoseconds in each of many.

    Runs are averaged, since random numbers may decide them. A run's time is a median, since the
    system interrupts some.
    """
    seconds = np.zeros(tables.shape[1])
    for launch, (runs, nanoseconds) in enumerate(tables.transpose(1, 2, 0)):
        if (ran := runs > 0).any():
            each = max(np.median(nanoseconds[ran] / runs[ran]) - lap, _SHORTEST_RUN)
            seconds[launch] = each * runs.mean() * _NANOSECOND
    return seconds


def _by_line(timed: Iterable[tuple[Launch, Kernel]]) -> dict[Location | None, float]:
    lines = defaultdict[Location | None, float](float)
    for launch, kernel in timed:
        for line, share in launch.shares.items():
            lines[line] += kernel.seconds * share
    return dict(sorted(lines.items(), key=lambda pair: -pair[1]))
