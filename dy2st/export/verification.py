"""Run a freshly written ONNX file against eager.

Made-up inputs may not suit a model, so they count only where both sides accept them. The file runs
first: its runtime checks bounds that Paddle's kernels do not, and can be stopped.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

import numpy as np
import paddle

from ..backends.onnxruntime.session import (
    blame,
    failed_check,
    locations,
    open_session,
    reason,
    require,
)
from ..concurrency.silence import silenced
from ..errors import ConversionError, Location, Site, is_users
from ..ir import TensorType
from ..ir.constants import Array
from ..ir.dtypes import NUMBER_DTYPES
from ..ir.flow import containing
from ..ir.ops import is_random
from ..tracing.snapshot import Snapshot
from .comparison import difference, nudged, results_after
from .refusals import REFUSALS, staged_refusals, without_sites
from .samples import PLAUSIBLE, Sample, Sampler, Values

if TYPE_CHECKING:
    from _typeshed import TraceFunction

_REMEDY = "No file was written. Pass verify=False (--no-verify in a shell) to write it anyway."
_BOUND_SIZES = (
    "If no real input has these sizes, rule them out: give sizes in `input_spec`, or bounds in "
    '`dynamic_shapes`, as in `Dim("batch", min=2)`.'
)
# The seconds for which a loop may run on made-up inputs, and how often one may be stopped.
_FILE_SECONDS, _EAGER_SECONDS, _PATIENCE = 2.0, 10.0, 2


def verify_file(
    path: Path, snapshot: Snapshot, orders: Mapping[int, list[int]]
) -> set[Location | None]:
    """Raise ConversionError if the file does not open, differs from eager or refuses an input.

    `orders` has the axis order of each input that the file takes transposed. Returns the lines at
    which the file was seen to refuse only what eager fails on.
    """
    trials = _Trials(path, snapshot, orders)
    examples = [None if one is None else one.numpy() for one in snapshot.examples]
    sampler = Sampler(trials.input_types(), snapshot.dims, examples)
    excused = trials.provoke_refusals(sampler) if staged_refusals(snapshot.graph) else set()
    if len(given := [one for one in examples if one is not None]) == len(examples):
        trials.compare_on_examples(Sample(given))
    elif not trials.is_random:
        trials.compare_on_made_up(sampler)
    return excused


class _Unsuitable(Exception):
    """Says why a made-up sample proves nothing."""


class _OutOfTime(BaseException):
    """Stops eager code, past any `except Exception` of its own."""


class _Trials:
    def __init__(self, path: Path, snapshot: Snapshot, orders: Mapping[int, list[int]]) -> None:
        self._snapshot, self._orders, self._graph = snapshot, orders, snapshot.graph
        # The two sides draw different numbers, and even a shape may follow from them.
        self.is_random = any(map(is_random, self._graph.body.walk()))
        self._has_loop, self._timeouts = bool(containing(self._graph.body, "while")), 0
        self._quantized = results_after(self._graph, lambda about: about.quantizes)
        try:
            self._session = open_session(path)
        except Exception as error:
            raise self._failure("cannot open the exported file", error) from None

    def input_types(self) -> list[TensorType]:
        """Those of the subject, whatever the layout of the file."""
        types = [var.tensor for var in self._graph.body.args[: len(self._snapshot.examples)]]
        for position, order in self._orders.items():
            shape = tuple(types[position].shape[order.index(axis)] for axis in range(len(order)))
            types[position] = TensorType(types[position].dtype, shape)
        return types

    def compare_on_examples(self, sample: Sample) -> None:
        expected = self._eager(sample.arrays)
        try:
            actual = self._file(sample)
        except Exception as error:
            raise self._failure("cannot run the exported file", error) from None
        if not self.is_random and (found := self._differences(sample, expected, actual)):
            raise ConversionError(next(iter(found.values())), _REMEDY, sites=())

    def compare_on_made_up(self, sampler: Sampler) -> None:
        """Compare on the first two sizes that suit the model, or twice on its only one."""
        sizes, compared, reasons = list(sampler.shapes()), 0, list[str]()
        for shapes in sizes * 2 if len(sizes) == 1 else sizes:
            for values in PLAUSIBLE[compared::-1]:
                try:
                    self._compare(sampler.draw(shapes, values))
                except _Unsuitable as why:
                    reasons.append(str(why))
                else:
                    compared += 1
                    break
            if compared == len(PLAUSIBLE):
                return
        if not compared:
            reason_given = reasons[0] if reasons else "all would be too large"
            warnings.warn(
                "the exported file was not compared with eager, since no made-up input suits it "
                f"({reason_given}). Give example tensors in `input_spec`",
                stacklevel=4,
            )

    def provoke_refusals(self, sampler: Sampler) -> set[Location | None]:
        """Look for an input that the file refuses and eager accepts, so as to refuse the export.

        Returns the lines of the refusals that were met only on inputs which fail in eager too.
        """
        excused = set()
        for shapes, values in itertools.product(sampler.shapes(), Values):
            try:
                self._file(sample := sampler.draw(shapes, values))
            except Exception as error:
                if not (check := failed_check(error)) or check[0] not in REFUSALS:
                    continue
                location = blame(error, locations(self._graph))
                if self._fails_in_eager(sample):
                    excused.add(location)
                    continue
                rule, *remedies = without_sites(check[1])
                if any(self._runs(sampler.draw(other, values)) for other in sampler.shapes()):
                    remedies.append(_BOUND_SIZES)
                raise ConversionError(
                    f"the exported file would fail on {sample}: {rule}",
                    " ".join([*remedies, _REMEDY]),
                    [Site(location)],
                ) from None
        return excused

    def _runs(self, sample: Sample) -> bool:
        try:
            self._file(sample)
        except Exception:
            return False
        return True

    def _fails_in_eager(self, sample: Sample) -> bool:
        try:
            self._eager_on_made_up(sample.arrays)
        except _Unsuitable:
            return True
        return False

    def _compare(self, sample: Sample) -> None:
        try:
            actual = self._file(sample)
        except Exception as error:
            # Paddle's executor reads a zero for a loaded program's unbound variable.
            if not (check := failed_check(error)) or check[0] == UnboundLocalError.__name__:
                raise _Unsuitable(reason(error)) from None
            self._eager_on_made_up(sample.arrays)  # It must raise too.
            raise self._failure(f"fails where eager does not, on {sample}", error) from None
        expected = self._eager_on_made_up(sample.arrays)
        found = self._differences(sample, expected, actual)
        if found and any(np.not_equal(array, array).any() for array in (*expected, *actual)):
            raise _Unsuitable("a result is NaN")  # Kernels differ in which NaNs they pass on.
        excused = self._unsteady(sample, expected) if found else set()
        for position, text in found.items():
            if position not in excused:
                raise ConversionError(text, _REMEDY, sites=())
        if found:
            text = next(iter(found.values()))
            warnings.warn(f"{text}. Rounding or a tie may explain that", stacklevel=5)

    def _differences(
        self, sample: Sample, expected: list[Array], actual: list[Array]
    ) -> dict[int | None, str]:
        """A sentence for each result that differs, by position."""
        opening = f"the exported file differs from eager on {sample}:"
        if len(expected) != len(actual):
            return {None: f"{opening} it has {len(actual)} outputs, not {len(expected)}"}
        found: dict[int | None, str] = {}
        for at, port in enumerate(self._session.get_outputs()):
            want, got = expected[at], actual[at]
            if (
                want.shape == ()
                and want.dtype.name in NUMBER_DTYPES.values()
                and np.all(want == got)
            ):
                continue  # A number, such as a sum of nothing, may be a tensor on other paths.
            if text := difference(want, got, is_quantized=self._quantized[at]):
                found[at] = f"{opening} `{port.name}` {text}"
        return found

    def _unsteady(self, sample: Sample, expected: list[Array]) -> set[int]:
        """The results that rounding may change: by a near tie, or as a nudge to the inputs does."""
        tipped = results_after(self._graph, lambda about: about.ranks or about.quantizes)
        found = {at for at, is_tipped in enumerate(tipped) if is_tipped}
        random = np.random.default_rng(0)
        for _ in range(3):
            again = self._eager_on_made_up([nudged(array, random) for array in sample.arrays])
            pairs = enumerate(zip(expected, again, strict=False))
            found |= {at for at, (before, after) in pairs if difference(before, after)}
        return found

    def _file(self, sample: Sample) -> list[Array]:
        feed = {
            port.name: array.transpose(self._orders[at]) if at in self._orders else array
            for at, (port, array) in enumerate(
                zip(self._session.get_inputs(), sample.arrays, strict=True)
            )
        }
        if self._timeouts >= _PATIENCE and sample.values:
            raise _Unsuitable("a loop did not end in time")
        options = require("onnxruntime").RunOptions()
        timer = threading.Timer(_FILE_SECONDS, setattr, (options, "terminate", True))
        if self._has_loop and sample.values:
            timer.start()
        try:
            results: list[Array] = self._session.run(None, feed, options)
        except Exception:
            if options.terminate:
                self._timeouts += 1
                raise _Unsuitable("a loop did not end in time") from None
            raise
        finally:
            timer.cancel()
        return results

    def _eager(self, arrays: list[Array]) -> list[Array]:
        return [one.numpy() for one in self._snapshot.call(list(map(paddle.to_tensor, arrays)))]

    def _eager_on_made_up(self, arrays: list[Array]) -> list[Array]:
        limit = _time_limit(_EAGER_SECONDS) if self._has_loop else contextlib.nullcontext()
        try:
            with silenced(), limit:
                return self._eager(arrays)
        except _OutOfTime:
            self._timeouts = _PATIENCE
            raise _Unsuitable("a loop did not end in time") from None
        except (Exception, SystemExit) as error:
            first_line = str(error).strip().partition("\n")[0]
            raise _Unsuitable(f"{type(error).__name__}: {first_line}") from None

    def _failure(self, what: str, error: Exception) -> ConversionError:
        sites = [Site(blame(error, locations(self._graph)))]
        return ConversionError(f"ONNX Runtime {what}: {reason(error)}", _REMEDY, sites)


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Stop this thread at a line of the user's code, so that Paddle's own clean-up is not cut."""
    end, before = time.monotonic() + seconds, sys.gettrace()

    def watch(frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        if not is_users(frame):
            return None
        if time.monotonic() > end:
            raise _OutOfTime
        return watch

    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(before)
