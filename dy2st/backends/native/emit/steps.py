"""Write an `Expression` as instructions, for the points of one chunk."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence

from ....ir.sizes import Size
from ..kernels import Expression, Kernel, Step
from . import elements, vectors
from .code import Code, Register, Variable, vector_of
from .vectorization import Lanes, is_likely_one
from .vectors import Chunk


class StepWriter:
    """`operands` has the value of each that a `scalar` step reads, and the address of any other.

    The chunks run along the loop `axis`. The caller keeps its loop variables in `symbols`.
    """

    def __init__(
        self,
        code: Code,
        expression: Expression,
        axis: int | None,
        operands: Sequence[Register],
        symbols: MutableMapping[str, Register],
    ) -> None:
        self._code, self._expression, self._lanes = code, expression, Lanes(expression, axis)
        self._operands, self._symbols = operands, symbols
        self.loaded: dict[int, Register] = {}  # the steps whose values the caller has at hand

    def values(self, chunk: Chunk, total: Register | None = None) -> list[Register]:
        """The value of each step."""
        values: list[Register] = []
        for number, step in enumerate(self._expression.steps):
            value = total if step.op == "total" else self.loaded.get(number)
            values.append(self._step(step, values, chunk) if value is None else value)
            self._symbols[f"v{number}"] = values[-1]
        return values

    def store(
        self, kernel: Kernel, out: Register, chunk: Chunk, total: Register | None = None
    ) -> None:
        """Evaluate a kernel's element, and write it to the buffer at `out`."""
        dtype, offset = self._expression.dtype, kernel.target
        value = self.values(chunk, total)[self._expression.value]
        if kernel.combine:
            old = self._load(out, dtype, offset, chunk)
            value = elements.apply(kernel.combine, [value, old], dtype, dtype)
        value = elements.to_memory(value)
        if chunk.lanes == 1 or self._lanes.stride(offset) == 1:
            vectors.store(out.at(value.element, self._evaluate(offset)), value, chunk)
        else:
            offsets = self._evaluate(offset, chunk).spread(chunk.lanes)
            vectors.scatter(out.at(value.element, offsets), value, chunk)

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
        source = self._expression.steps[step.args[-1]].dtype
        return elements.apply(step.op, [values[arg] for arg in step.args], source, step.dtype)

    def _evaluate(self, size: Size, chunk: Chunk | None = None) -> Register:
        """A size in every lane of `chunk`, or else in the first alone."""
        symbols = self._symbols
        if chunk and chunk.lanes > 1 and self._lanes.stride(size) != 0:
            symbols = {**symbols, f"i{self._lanes.axis}": chunk.positions}
        return vectors.evaluate(self._code, size, symbols)

    def _load(self, buffer: Register, dtype: str, offset: Size, chunk: Chunk) -> Register:
        element = elements.memory_type(dtype)
        step = self._lanes.stride(offset) if chunk.lanes > 1 else 0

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
