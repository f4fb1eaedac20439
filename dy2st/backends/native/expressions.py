"""Turn an array op, and the fused ops behind it, into one kernel."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...ir import Op, Operand, Var
from ...ir.sizes import Size, Sizes, linear_index, product, sizes_of, substitute, symbol
from .array_ops import axes, is_single
from .kernels import Expression, Kernel, Product, Reduction, Step

_MOST_UNROLLED = 4


def is_unrolled(op: Op) -> bool:
    """Whether an op is a reduction of so few elements that it counts as elementwise."""
    if op.name != "array.reduce" or op.attrs["combine"].startswith("Arg"):
        return False
    count = product(sizes_of(op.uses[0])[-op.attrs["count"] :])
    return isinstance(count, int) and 0 < count <= _MOST_UNROLLED


def has_total(op: Op) -> bool:
    return op.name == "array.contract" or (op.name == "array.reduce" and not is_unrolled(op))


def written(op: Op) -> Var:
    """The value of which an op's kernel writes each element."""
    return op.uses[1] if op.name == "array.scatter" else op.results[0]


class Producer(NamedTuple):
    """A reduction or a contraction whose one consumer is computed as its epilogue."""

    op: Op
    position: Sizes  # in the consumer, for each position in the producer's result


class KernelBuilder:
    """Builds one kernel. `fused` gives the op that defines each value that is not stored."""

    def __init__(self, fused: Mapping[Var, Op]) -> None:
        self._fused = fused
        self._operands: list[Var] = []
        self._has_factors = False
        self._parameters: dict[str, Size] = {}  # a symbol of the graph -> the kernel's own
        # Of the expression that is being built:
        self._steps: dict[Step, int] = {}
        self._elements: dict[tuple[Var, Sizes], int] = {}
        self._total: Var | None = None

    def launch(self, op: Op, producer: Producer | None = None) -> Op:
        """The `array.kernel` that computes the result of `op`."""
        if producer is None and has_total(op):
            producer = Producer(op, self._position(op.results[0]))
        if producer:
            kernel = self._with_total(op, *producer)
        elif op.name == "array.scan":
            kernel = self._scan(op)
        else:
            kernel = self._store(op, self._sizes(written(op)), self._position(written(op)))
        target = op.uses[0] if op.name == "array.scatter" else None
        attrs = {"kernel": kernel.simplified(), "symbols": tuple(self._parameters)}
        inputs: list[Operand] = [target, tuple(self._operands)]
        location = (producer.op if producer else op).location
        return Op("array.kernel", inputs, op.outputs, attrs, location=location)

    def _store(self, op: Op, extents: Sizes, position: Sizes) -> Kernel:
        [result] = op.results
        if op.name == "array.scatter":
            _, values, *indices = op.uses
            target = self._offset(result, self._indexed(op.attrs["index"], position, indices))
            element = self._finish(self._element(values, position))
            return Kernel(extents, element, target, op.attrs["combine"])
        element = self._finish(self._evaluate(op, position))
        return Kernel(extents, element, self._offset(result, position))

    def _with_total(self, op: Op, producer: Op, position: Sizes) -> Kernel:
        x, [result] = producer.uses[0], producer.results
        total: Product | Reduction
        if producer.name == "array.contract":
            total, outer = self._product(producer), len(sizes_of(result)) - 1
        else:
            terms = self._finish(self._element(x, self._position(x)))
            total, outer = Reduction(producer.attrs["combine"], terms), len(sizes_of(result))
        self._total = result
        kernel = self._store(op, self._sizes(result), position)
        return replace(kernel, inner=self._sizes(x)[outer:], total=total)

    def _scan(self, op: Op) -> Kernel:
        [x], [result], axis = op.uses, op.results, op.attrs["axis"]
        sizes, (*others, last) = self._sizes(x), self._position(x)
        position = (*others[:axis], last, *others[axis:])  # `axis` is the last loop.
        total = Reduction(op.attrs["combine"], self._finish(self._element(x, position)), True)
        element = self._finish(self._step(Step("total", result.tensor.dtype)))
        extents, target = sizes[:axis] + sizes[axis + 1 :], self._offset(result, position)
        return Kernel(extents, element, target, None, (sizes[axis],), total)

    def _product(self, op: Op) -> Product:
        (a, b), batch, rank = op.uses, op.attrs["batch"], len(sizes_of(op.results[0]))
        loops = axes(len(sizes_of(a)) + 1)
        left, depth = self._location(a, loops[: rank - 1] + loops[rank:]), loops[rank:]
        panels = (0,) * op.attrs["is_packed"]
        right = self._location(b, (*loops[:batch], *panels, *depth, 0))
        self._operands, self._has_factors = [left[0], right[0]], True
        plain = Product(a.tensor.dtype, batch, left[1], right[1])
        if not panels:
            return plain
        panel, stride = sizes_of(b)[-1], product(self._sizes(b)[batch + 1 :])
        assert isinstance(panel, int)
        return replace(plain, panel=panel, panel_stride=stride)

    def _location(self, var: Var, position: Sizes) -> tuple[Var, Size]:
        """The buffer and the offset of an element that is stored, or behind views of one."""
        op = self._fused.get(var)
        if op is None or op.name == "constant":
            return var, self._offset(var, position)
        if op.name == "array.reshape":
            return op.uses[0], self._offset(var, position)
        return self._location(op.uses[0], self._indexed(op.attrs["index"], position, []))

    # Elements

    def _element(self, var: Var, position: Sizes) -> int:
        """The step that gives one element of a value."""
        if (var, position) not in self._elements:
            if var is self._total:
                step = self._step(Step("total", var.tensor.dtype))
            elif var in self._fused:
                step = self._evaluate(self._fused[var], position)
            else:
                step = self._load(var, self._offset(var, position))
            self._elements[var, position] = step
        return self._elements[var, position]

    def _evaluate(self, op: Op, position: Sizes) -> int:
        [result] = op.results
        dtype = result.tensor.dtype
        if result is self._total:
            return self._element(result, position)
        match op.name:
            case "constant":
                return self._step(Step("constant", dtype, literal=op.attrs["value"].tobytes()))
            case "array.index":
                [index] = self._indexed([op.attrs["index"]], position, [])
                return self._step(Step("index", dtype, index=index))
            case "array.map":
                args = tuple(self._element(var, position) for var in op.uses)
                return self._step(Step(op.attrs["function"], dtype, args))
            case "array.gather":
                x, *indices = op.uses
                return self._element(x, self._indexed(op.attrs["index"], position, indices))
            case "array.reshape":
                return self._load(op.uses[0], self._offset(result, position))
            case "array.reduce":
                [x] = op.uses
                reduced = [range(n or 0) for n in x.tensor.shape[len(position) :]]
                parts = [self._element(x, position + at) for at in itertools.product(*reduced)]
                combine = op.attrs["combine"]
                return functools.reduce(
                    lambda a, b: self._step(Step(combine, dtype, (a, b))), parts
                )
        return self._element(op.uses[0], position)  # a copy

    def _load(self, var: Var, offset: Size) -> int:
        # A product's factors are passed by their addresses, even if they have one element.
        first = 2 if self._has_factors else 0
        if var not in self._operands[first:]:
            self._operands.append(var)
        operand = self._operands.index(var, first)
        if is_single(var):
            return self._step(Step("scalar", var.tensor.dtype, operand=operand))
        return self._step(Step("load", var.tensor.dtype, operand=operand, index=offset))

    def _step(self, step: Step) -> int:
        return self._steps.setdefault(step, len(self._steps))

    def _finish(self, value: int) -> Expression:
        """End an expression, and start the next."""
        steps, self._steps, self._elements = self._steps, {}, {}
        return Expression(tuple(steps), value)

    # Sizes, in the kernel's own symbols

    def _position(self, var: Var) -> Sizes:
        return axes(len(sizes_of(var)))

    def _sizes(self, var: Var) -> Sizes:
        return tuple(substitute(size, self._parameter) for size in sizes_of(var))

    def _offset(self, var: Var, position: Sequence[Size] | None = None) -> Size:
        return linear_index(self._position(var) if position is None else position, self._sizes(var))

    def _indexed(self, index: Sequence[Size], position: Sizes, indices: Sequence[Var]) -> Sizes:
        """An op's `index` attribute, at one position."""

        def value(name: str) -> Size:
            if name[0] == "i":
                return position[int(name[1:])]
            if name[0] == "j":
                return symbol(f"v{self._element(indices[int(name[1:])], position)}")
            return self._parameter(name)

        return tuple(substitute(at, value) for at in index)

    def _parameter(self, name: str) -> Size:
        if name not in self._parameters:
            self._parameters[name] = symbol(f"{name[0]}{len(self._parameters)}")
        return self._parameters[name]
