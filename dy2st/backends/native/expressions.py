"""Turn an array op, and the fused ops behind it, into one kernel."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence

from ...ir import Op, Var
from ...ir.sizes import Size, Sizes, linear_index, product, sizes_of, substitute, symbol
from .array_ops import axes, is_single
from .kernels import Kernel, Loops, Product, Step

_MOST_UNROLLED = 4


def is_unrolled(op: Op) -> bool:
    """Whether an op is a reduction of so few elements that it counts as elementwise."""
    if op.name != "array.reduce" or op.attrs["combine"].startswith("Arg"):
        return False
    count = product(sizes_of(op.uses[0])[-op.attrs["count"] :])
    return isinstance(count, int) and 0 < count <= _MOST_UNROLLED


class KernelBuilder:
    """Builds one kernel. `fused` gives the op that defines each value that is not stored."""

    def __init__(self, fused: Mapping[Var, Op]) -> None:
        self._fused = fused
        self._steps: dict[Step, int] = {}
        self._operands: dict[Var, int] = {}
        self._parameters: dict[str, Size] = {}  # a symbol of the graph -> the kernel's own
        self._elements: dict[tuple[Var, Sizes], int] = {}

    def launch(self, op: Op) -> Op:
        """The `array.kernel` that computes the result of `op`."""
        kernel: Kernel
        if op.name == "array.matmul":
            kernel, operands = self._product(op)
        else:
            kernel, operands = self._loops(op).simplified(), tuple(self._operands)
        target = op.uses[0] if op.name == "array.scatter" else None
        attrs = {"kernel": kernel, "symbols": tuple(self._parameters)}
        return Op("array.kernel", [target, operands], op.outputs, attrs, location=op.location)

    def _loops(self, op: Op) -> Loops:
        [result], combine = op.results, op.attrs.get("combine")
        if op.name == "array.scatter":
            _, values, *indices = op.uses
            position = self._position(values)
            target = self._offset(result, self._indexed(op.attrs["index"], position, indices))
            value = self._element(values, position)
            return Loops("store", self._sizes(values), (*self._steps,), value, target, combine)
        if op.name == "array.scan":
            [x], axis = op.uses, op.attrs["axis"]
            sizes, (*others, last) = self._sizes(x), self._position(x)
            extents = (*sizes[:axis], *sizes[axis + 1 :], sizes[axis])  # `axis` is the last loop.
            position = (*others[:axis], last, *others[axis:])
            value, target = self._element(x, position), self._offset(result, position)
            return Loops("scan", extents, (*self._steps,), value, target, combine, 1)
        if op.name == "array.reduce" and not is_unrolled(op):
            [x], count = op.uses, op.attrs["count"]
            value, target = self._element(x, self._position(x)), self._offset(result)
            return Loops("reduce", self._sizes(x), (*self._steps,), value, target, combine, count)
        value, target = self._evaluate(op, self._position(result)), self._offset(result)
        return Loops("store", self._sizes(result), (*self._steps,), value, target)

    def _product(self, op: Op) -> tuple[Product, tuple[Var, ...]]:
        (a, left), (b, right) = (self._location(var, self._position(var)) for var in op.uses)
        *batch, rows, columns = self._sizes(op.results[0])
        depth = self._sizes(op.uses[0])[-1]
        return Product(a.tensor.dtype, (*batch,), rows, depth, columns, left, right), (a, b)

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
            if var in self._fused:
                step = self._evaluate(self._fused[var], position)
            else:
                step = self._load(var, self._offset(var, position))
            self._elements[var, position] = step
        return self._elements[var, position]

    def _evaluate(self, op: Op, position: Sizes) -> int:
        [result] = op.results
        dtype = result.tensor.dtype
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
        operand = self._operands.setdefault(var, len(self._operands))
        if is_single(var):
            return self._step(Step("scalar", var.tensor.dtype, operand=operand))
        return self._step(Step("load", var.tensor.dtype, operand=operand, index=offset))

    def _step(self, step: Step) -> int:
        return self._steps.setdefault(step, len(self._steps))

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
