"""Write a kernel that has no `Product` as instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ....ir.sizes import Size, product
from ..kernels import Kernel, Reduction
from ..target import Target
from . import vectors
from .accumulators import Accumulator, ArgAccumulator
from .code import Code, Register
from .parts import Part, shared_axis
from .steps import StepWriter
from .vectorization import vectorize, work
from .vectors import Chunk


class LoopWriter:
    """`operands` has the value of each that a `scalar` step reads, and the address of any other."""

    def __init__(
        self,
        code: Code,
        kernel: Kernel,
        target: Target,
        operands: Sequence[Register],
        parameters: Mapping[str, Register],
    ) -> None:
        self._code, self._kernel, self._operands = code, kernel, operands
        self._symbols = dict(parameters)
        self._plan = vectorize(kernel, target)
        self._extents = kernel.extents + kernel.inner
        self._inner = range(len(kernel.extents), len(self._extents))
        self._element = StepWriter(code, kernel.element, self._plan.axis, operands, self._symbols)
        self._point = Chunk(code.integer(0), 1, 1)
        self._parts: dict[int, Part] = {}

    @staticmethod
    def work_of(kernel: Kernel, target: Target) -> Size:
        return work(kernel, vectorize(kernel, target))

    def element(self) -> Register:
        """The value of a kernel that has no loops."""
        return self._element.values(self._point)[self._kernel.element.value]

    def write(self, out: Register, part: Part | None = None) -> None:
        """Write the nest, or one thread's part of it, with its results at the address `out`."""
        kernel, axis, outer = self._kernel, self._plan.axis, range(self._inner.start)
        if part:
            self._parts[shared_axis(kernel, axis)] = part

        def body(chunk: Chunk) -> None:
            if not isinstance(kernel.total, Reduction):
                self._element.store(kernel, out, chunk)
            elif axis in self._inner:
                self._reduce_in_lanes(kernel.total, out)
            else:
                self._accumulate(kernel.total, out, chunk)

        with self._nest(outer):
            if axis in outer:
                self._in_chunks(body)
            else:
                body(self._point)

    # Reductions

    def _accumulate(self, reduction: Reduction, out: Register, chunk: Chunk) -> None:
        """Each lane reduces or scans a row of its own."""
        total = self._accumulator(reduction, chunk.lanes, shared_by=1)
        with self._nest(self._inner):
            position = self._symbols.get(f"i{self._inner.start}", self._point.start)
            self._add(reduction, total, chunk, position)
            if reduction.is_scan:
                self._element.store(self._kernel, out, chunk, total.by_lane())
        if not reduction.is_scan:
            self._element.store(self._kernel, out, chunk, total.by_lane())

    def _reduce_in_lanes(self, reduction: Reduction, out: Register) -> None:
        """The lanes share one row, and their totals are combined at its end."""
        total = self._accumulator(reduction, self._plan.lanes, shared_by=self._plan.lanes)
        with self._nest(self._inner):
            self._in_chunks(
                lambda chunk: self._add(reduction, total, chunk, chunk.positions, masked=True),
                narrow_tail=False,
            )
        self._element.store(self._kernel, out, self._point, total.over_lanes())

    def _accumulator(self, reduction: Reduction, lanes: int, *, shared_by: int) -> Accumulator:
        count = product(self._kernel.inner)
        terms = -(-count // shared_by) if isinstance(count, int) else None
        kind = ArgAccumulator if reduction.combine.startswith("Arg") else Accumulator
        return kind(self._code, reduction.combine, reduction.terms.dtype, lanes, terms)

    def _add(
        self,
        reduction: Reduction,
        total: Accumulator,
        chunk: Chunk,
        position: Register,
        *,
        masked: bool = False,
    ) -> None:
        terms, used = reduction.terms, chunk if masked else None
        writer = StepWriter(self._code, terms, self._plan.axis, self._operands, self._symbols)
        values = writer.values(chunk)
        step, value = terms.steps[terms.value], values[terms.value]
        is_dot = (reduction.combine, step.op) == ("Add", "Mul") and value.is_float
        if is_dot and not total.is_widened:
            total.add_product(values[step.args[0]], values[step.args[1]], used)
        else:
            total.add(value, position, used)

    # Loops

    @contextlib.contextmanager
    def _nest(self, axes: Iterable[int]) -> Iterator[None]:
        """The loops over those axes, but for the vectorised one."""
        with contextlib.ExitStack() as loops:
            for axis in axes:
                if axis != self._plan.axis:
                    loop = self._code.range(*self._bounds(axis))
                    self._symbols[f"i{axis}"] = loops.enter_context(loop)
            yield

    def _in_chunks(self, body: Callable[[Chunk], None], *, narrow_tail: bool = True) -> None:
        axis, lanes = self._plan.axis, self._plan.lanes
        assert axis is not None

        def enter(chunk: Chunk) -> None:
            self._symbols[f"i{axis}"] = chunk.start
            body(chunk)

        start, stop = self._bounds(axis, lanes)
        vectors.in_chunks(self._code, start, stop, lanes, enter, narrow_tail=narrow_tail)

    def _bounds(self, axis: int, step: int = 1) -> tuple[int | Register, int | Register]:
        size = self._extents[axis]
        extent = (
            size if isinstance(size, int) else vectors.evaluate(self._code, size, self._symbols)
        )
        return self._parts[axis].of(extent, step) if axis in self._parts else (0, extent)
