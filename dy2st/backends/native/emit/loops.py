"""Write a `Loops` kernel as instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ....ir.sizes import Size, product
from ..kernels import Loops, Step
from ..target import Target
from . import elements, vectors
from .accumulators import Accumulator, ArgAccumulator
from .code import Code, Register, Variable, vector_of
from .vectorization import is_likely_one, stride, vectorize, work
from .vectors import Chunk


class LoopWriter:
    """`operands` has the value of each that a `scalar` step reads, and the address of any other."""

    def __init__(
        self,
        code: Code,
        kernel: Loops,
        target: Target,
        operands: Sequence[Register],
        parameters: Mapping[str, Register],
    ) -> None:
        self._code, self._kernel, self._operands = code, kernel, operands
        self._symbols = dict(parameters)
        self._plan = vectorize(kernel, target)
        self._point = Chunk(code.integer(0), 1, 1)
        self._first_inner = len(kernel.extents) - kernel.inner

    @property
    def work(self) -> Size:
        return work(self._kernel, self._plan)

    def element(self) -> Register:
        """The value of a kernel that has no loops."""
        return self._body(self._point)[self._kernel.value]

    def write(self, out: Register) -> None:
        """Write the whole nest, with its results at the address `out`."""
        axis, outer = self._plan.axis, range(self._first_inner)
        body = self._store if self._kernel.action == "store" else self._accumulate
        with self._nest(outer):
            if axis in outer:
                self._in_chunks(lambda chunk: body(out, chunk))
            elif axis is None:
                body(out, self._point)
            else:
                self._reduce_in_lanes(out)

    # Actions

    def _store(self, out: Register, chunk: Chunk) -> None:
        kernel = self._kernel
        value, dtype = self._body(chunk)[kernel.value], kernel.steps[kernel.value].dtype
        if kernel.combine:
            old = self._load(out, dtype, kernel.target, chunk)
            value = elements.apply(kernel.combine, [value, old], dtype, dtype)
        self._write(out, value, chunk)

    def _accumulate(self, out: Register, chunk: Chunk) -> None:
        """Each lane reduces or scans a row of its own."""
        total = self._accumulator(chunk.lanes, shared_by=1)
        with self._nest(range(self._first_inner, len(self._kernel.extents))):
            self._add(total, chunk, self._symbols.get(f"i{self._first_inner}", self._point.start))
            if self._kernel.action == "scan":
                self._write(out, total.by_lane(), chunk)
        if self._kernel.action == "reduce":
            self._write(out, total.by_lane(), chunk)

    def _reduce_in_lanes(self, out: Register) -> None:
        """The lanes share one row, and their totals are combined at its end."""
        total = self._accumulator(self._plan.lanes, shared_by=self._plan.lanes)
        with self._nest(range(self._first_inner, len(self._kernel.extents))):
            self._in_chunks(
                lambda chunk: self._add(total, chunk, chunk.positions, masked=True),
                narrow_tail=False,
            )
        self._write(out, total.over_lanes(), self._point)

    def _accumulator(self, lanes: int, *, shared_by: int) -> Accumulator:
        kernel = self._kernel
        assert kernel.combine is not None
        count = product(kernel.extents[self._first_inner :])
        terms = -(-count // shared_by) if isinstance(count, int) else None
        kind = ArgAccumulator if kernel.combine.startswith("Arg") else Accumulator
        return kind(self._code, kernel.combine, kernel.steps[kernel.value].dtype, lanes, terms)

    def _add(
        self, total: Accumulator, chunk: Chunk, position: Register, *, masked: bool = False
    ) -> None:
        kernel, values = self._kernel, self._body(chunk)
        step, value = kernel.steps[kernel.value], values[kernel.value]
        if (kernel.combine, step.op) == ("Add", "Mul") and value.is_float and not total.is_widened:
            total.add_product(values[step.args[0]], values[step.args[1]], chunk if masked else None)
        else:
            total.add(value, position, chunk if masked else None)

    # Loops

    @contextlib.contextmanager
    def _nest(self, axes: Iterable[int]) -> Iterator[None]:
        """The loops over those axes, but for the vectorised one."""
        with contextlib.ExitStack() as loops:
            for axis in axes:
                if axis != self._plan.axis:
                    extent = self._evaluate(self._kernel.extents[axis])
                    self._symbols[f"i{axis}"] = loops.enter_context(self._code.range(0, extent))
            yield

    def _in_chunks(self, body: Callable[[Chunk], None], *, narrow_tail: bool = True) -> None:
        axis = self._plan.axis
        assert axis is not None

        def enter(chunk: Chunk) -> None:
            self._symbols[f"i{axis}"] = chunk.start
            body(chunk)

        size = self._kernel.extents[axis]
        extent = size if isinstance(size, int) else self._evaluate(size)
        vectors.in_chunks(self._code, extent, self._plan.lanes, enter, narrow_tail=narrow_tail)

    # Steps

    def _body(self, chunk: Chunk) -> list[Register]:
        values: list[Register] = []
        for number, step in enumerate(self._kernel.steps):
            values.append(self._step(step, values, chunk))
            self._symbols[f"v{number}"] = values[-1]
        return values

    def _step(self, step: Step, values: Sequence[Register], chunk: Chunk) -> Register:
        match step.op:
            case "constant":
                return elements.constant(self._code, step.dtype, step.literal)
            case "scalar":
                return self._operands[step.operand]
            case "index":
                return self._evaluate(step.index, chunk)
            case "load":
                return self._load(self._operands[step.operand], step.dtype, step.index, chunk)
        source = self._kernel.steps[step.args[-1]].dtype
        return elements.apply(step.op, [values[arg] for arg in step.args], source, step.dtype)

    def _evaluate(self, size: Size, chunk: Chunk | None = None) -> Register:
        """A size in every lane of `chunk`, or else in the first alone."""
        symbols = self._symbols
        if chunk and chunk.lanes > 1 and stride(size, self._plan) != 0:
            symbols = symbols | {f"i{self._plan.axis}": chunk.positions}
        return vectors.evaluate(self._code, size, symbols)

    def _load(self, buffer: Register, dtype: str, offset: Size, chunk: Chunk) -> Register:
        element = elements.memory_type(dtype)
        step = stride(offset, self._plan) if chunk.lanes > 1 else 0

        def adjacent(step: int) -> Register:
            address = buffer.at(element, self._evaluate(offset))
            return vectors.load(address, element, chunk, step) if step else address.load(element)

        if isinstance(step, int):
            value = adjacent(step)
        elif step is not None and is_likely_one(step):
            result = Variable(self._code.typed(0, vector_of(element, chunk.lanes)))
            self._code.branch(
                self._evaluate(step).equals(1),
                lambda: result.set(adjacent(1)),
                lambda: result.set(adjacent(0)),
            )
            value = result.get()
        else:
            addresses = buffer.at(element, self._evaluate(offset, chunk).spread(chunk.lanes))
            value = vectors.gather(addresses, element, chunk)
        return elements.from_memory(value, dtype)

    def _write(self, out: Register, value: Register, chunk: Chunk) -> None:
        value, offset = elements.to_memory(value), self._kernel.target
        if chunk.lanes == 1 or stride(offset, self._plan) == 1:
            vectors.store(out.at(value.element, self._evaluate(offset)), value, chunk)
        else:
            offsets = self._evaluate(offset, chunk).spread(chunk.lanes)
            vectors.scatter(out.at(value.element, offsets), value, chunk)
