"""Follow the compiles of one backend, and keep what a report needs of them."""

from __future__ import annotations

import contextlib

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ....errors import Location
from ....ir import Graph, Op
from ..emit.code import Code
from .provenance import Launch, Provenance
from .stopwatch import Stopwatch, empty_lap


class Inspector:
    """It is shown each stage of each graph. With `timed`, their code times its own kernels.

    `caller` is the line that asked for the report. An op that no line of the subject made has that
    location, and is reported with none.
    """

    def __init__(self, *, timed: bool = False, caller: Location | None = None) -> None:
        self.caller = caller
        self.launches: list[Launch] = []
        self.modules: list[ir.Module] = []
        self._timed = timed
        self._stopwatches: list[Stopwatch] = []
        self._pieces: dict[Op, int] = {}  # the launches of the current graph, numbered

    def after(self, stage: str, graph: Graph) -> None:
        if stage == "lower":
            self._provenance = Provenance(graph, self.caller)
        elif stage == "plan_memory":
            launches = self._provenance.launches(graph)
            self.launches += launches.values()
            self._pieces = {op: number for number, op in enumerate(launches)}
            self._stopwatches.append(Stopwatch(len(launches)))

    def probe(self, code: Code, op: Op) -> contextlib.AbstractContextManager[None]:
        """Encloses the writing of an op."""
        if self._timed and op in self._pieces:
            return self._stopwatches[-1].timing(code, self._pieces[op])
        return contextlib.nullcontext()

    @property
    def empty_lap(self) -> float:
        """The nanoseconds that reading the clock adds to the time of each run."""
        return empty_lap()

    def take_times(self) -> NDArray[np.int64]:
        """The runs and the nanoseconds of each of `launches`, since they were last taken."""
        return np.concatenate([np.zeros((0, 2), np.int64), *(w.take() for w in self._stopwatches)])
