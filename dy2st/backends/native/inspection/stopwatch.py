"""Make compiled code read the clock around some of its pieces."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import statistics
import time
from collections.abc import Iterator

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ..emit.code import ADDRESS, I32, I64, VOID, Code, Register
from ..target import Library, this_processor

_CALIBRATION_LAPS, _CALIBRATION_ROUNDS = 200, 9


class Stopwatch:
    """The runs and the nanoseconds of some pieces of code, which that code adds up itself.

    The code holds the address of the table. So it must not outlive this object, be kept on disk,
    or run in two threads at once.
    """

    def __init__(self, pieces: int) -> None:
        self._table = np.zeros((pieces, 2), np.int64)

    @contextlib.contextmanager
    def timing(self, code: Code, piece: int) -> Iterator[None]:
        """Charge to one piece the code that the block writes."""
        start = _now(code)
        yield
        elapsed = _now(code) - start
        row = code.integer(self._table[piece].ctypes.data).convert("inttoptr", ADDRESS)
        row.store(row.load(I64) + 1)
        row.store(row.load(I64, 1) + elapsed, 1)

    def take(self) -> NDArray[np.int64]:
        """The runs and the nanoseconds of each piece, since they were last taken."""
        table = self._table.copy()
        self._table.fill(0)
        return table


@functools.cache
def empty_lap() -> float:
    """The nanoseconds that a stopwatch gives for a piece with no code: one read of the clock."""
    watch, code = Stopwatch(1), Code(ir.Module(), "laps", VOID, [])
    code.function.linkage = ""
    with code.range(0, _CALIBRATION_LAPS), watch.timing(code, 0):
        pass
    library = Library(this_processor().compile(code.finish().module), "laps")
    totals = []
    for _ in range(_CALIBRATION_ROUNDS):
        ctypes.CFUNCTYPE(None)(library.address)()
        totals.append(int(watch.take()[0, 1]))
    return statistics.median(totals) / _CALIBRATION_LAPS


def _now(code: Code) -> Register:
    timespec = code.stack(I64, 2)
    code.call_external("clock_gettime", I32, code.typed(time.CLOCK_MONOTONIC_RAW, I32), timespec)
    return timespec.load(I64) * 10**9 + timespec.load(I64, 1)
