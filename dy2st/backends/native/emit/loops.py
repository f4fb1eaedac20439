"""Write a kernel that has no `Product` as instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ....ir.sizes import Size, coefficient, product
from ..kernels import Kernel, Reduction
from ..target import Target
from . import elements, vectors
from .accumulators import Accumulator, ArgAccumulator
from .code import Code, Register
from .parts import Part, shared_axis
from .steps import StepWriter
from .vectorization import turned_loads, vectorize, work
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
            if isinstance(kernel.total, Reduction):
                self._reduce(kernel.total, out, chunk)
            elif self._plan.jammed is not None:
                self._transpose(out, chunk)
            else:
                self._element.store(kernel, out, chunk)

        with self._nest(outer):
            if axis in outer:
                self._in_chunks(body)
            else:
                body(self._point)

    def _transpose(self, out: Register, chunk: Chunk) -> None:
        """Load a square of each transposed operand, and then run the jammed iterations on it."""
        code, kernel, (axis, lanes, across, _) = self._code, self._kernel, self._plan
        assert axis is not None and across is not None
        row, squares = Chunk(self._symbols[f"i{across}"], lanes, self._jammed_count()), {}
        for number in turned_loads(kernel, axis, across):
            step = kernel.element.steps[number]
            element = elements.memory_type(step.dtype)
            first = self._operands[step.operand].at(element, self._value(step.index))
            stride = self._value(coefficient(step.index, f"i{axis}"))
            last = code.integer(chunk.count) - 1
            starts = (code.intrinsic("smin", last, n) * stride for n in range(lanes))
            rows = [vectors.load(first.at(element, start), element, row) for start in starts]
            squares[number] = [one.pick(range(chunk.lanes)) for one in vectors.transposed(rows)]
        for values in self._each_jammed([*squares.values()]):
            for number, value in zip(squares, values, strict=True):
                dtype = kernel.element.steps[number].dtype
                self._element.loaded[number] = elements.from_memory(value, dtype)
            self._element.store(kernel, out, chunk)

    # Reductions

    def _reduce(self, reduction: Reduction, out: Register, chunk: Chunk) -> None:
        """Each lane of `chunk` has a row of its own, or else all lanes share one row."""
        is_shared = self._plan.axis in self._inner
        lanes = self._plan.lanes if is_shared else chunk.lanes
        totals = [
            (self._accumulator(reduction, lanes, shared_by=lanes if is_shared else 1), place)
            for place in self._jammed_places()
        ]

        def add(terms: Chunk, position: Register) -> None:
            for total, place in totals:
                self._add(reduction, total, self._symbols | place, terms, position, is_shared)

        with self._nest(self._inner):
            if is_shared:
                self._in_chunks(lambda terms: add(terms, terms.positions), narrow_tail=False)
            else:
                add(chunk, self._symbols.get(f"i{self._inner.start}", self._point.start))
            if reduction.is_scan:
                self._element.store(self._kernel, out, chunk, totals[0][0].by_lane())
        if not reduction.is_scan:
            found = [total.over_lanes() if is_shared else total.by_lane() for total, _ in totals]
            for [value] in self._each_jammed([found]):
                self._element.store(self._kernel, out, chunk, value)

    def _accumulator(self, reduction: Reduction, lanes: int, *, shared_by: int) -> Accumulator:
        count = product(self._kernel.inner)
        terms = -(-count // shared_by) if isinstance(count, int) else None
        kind = ArgAccumulator if reduction.combine.startswith("Arg") else Accumulator
        return kind(self._code, reduction.combine, reduction.terms.dtype, lanes, terms)

    def _add(
        self,
        reduction: Reduction,
        total: Accumulator,
        symbols: dict[str, Register],
        chunk: Chunk,
        position: Register,
        masked: bool,
    ) -> None:
        terms, used = reduction.terms, chunk if masked else None
        writer = StepWriter(self._code, terms, self._plan.axis, self._operands, symbols)
        values = writer.values(chunk)
        step, value = terms.steps[terms.value], values[terms.value]
        is_dot = (reduction.combine, step.op) == ("Add", "Mul") and value.is_float
        if is_dot and not total.is_widened:
            total.add_product(values[step.args[0]], values[step.args[1]], used)
        else:
            total.add(value, position, used)

    # The jammed loop, whose variable has the first of the iterations that run together

    def _jammed_count(self) -> int | Register:
        _, _, axis, copies = self._plan
        assert axis is not None
        if isinstance(extent := self._extents[axis], int) and extent % copies == 0:
            return copies
        return self._code.intrinsic("smin", self._value(extent) - self._symbols[f"i{axis}"], copies)

    def _jammed_places(self) -> list[dict[str, Register]]:
        """The loop variable in each. Past the loop's end, the last one is repeated."""
        if self._plan.jammed is None:
            return [{}]
        name, last = f"i{self._plan.jammed}", self._jammed_count() - 1
        steps = (self._code.intrinsic("smin", last, n) for n in range(self._plan.copies))
        return [{name: self._symbols[name] + step} for step in steps]

    def _each_jammed(self, columns: Sequence[Sequence[Register]]) -> Iterator[list[Register]]:
        """Write one loop over those iterations, and in it yield each one's item of each column."""
        if self._plan.jammed is None:
            yield [value for [value] in columns]
            return
        code, name = self._code, f"i{self._plan.jammed}"
        tables = [(code.stack(column[0].type, len(column)), column[0].type) for column in columns]
        for (table, _), column in zip(tables, columns, strict=True):
            for position, value in enumerate(column):
                table.store(value, position)
        first = self._symbols[name]
        with code.range(0, self._jammed_count()) as step:
            self._symbols[name] = first + step
            yield [table.load(kind, step) for table, kind in tables]
        self._symbols[name] = first

    # Loops

    @contextlib.contextmanager
    def _nest(self, axes: Iterable[int]) -> Iterator[None]:
        """The loops over those axes, but for the vectorised one."""
        with contextlib.ExitStack() as loops:
            for axis in axes:
                if axis != self._plan.axis:
                    step = self._plan.copies if axis == self._plan.jammed else 1
                    loop = self._code.range(*self._bounds(axis, step), step)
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
        extent = size if isinstance(size, int) else self._value(size)
        return self._parts[axis].of(extent, step) if axis in self._parts else (0, extent)

    def _value(self, size: Size) -> Register:
        return vectors.evaluate(self._code, size, self._symbols)
