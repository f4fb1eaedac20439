"""Have a loop that fills a tensor row by row collect the rows, and write them all afterwards.

ONNX Runtime copies the whole tensor for each write, and a list that only grows costs it nothing of
the kind. This needs a loop that reads none of the tensor, and whose index counts up by one from a
constant that is not negative, as in `for i in range(n): out[i] = row`.
"""

from __future__ import annotations

import numpy as np

from ...ir import Block, Graph, Op, TensorType, Var
from ...ir.builder import Builder
from ...ir.constants import integers, literal
from ...ir.ops import info
from ...ir.passes import after_pass

_DTYPES = ("float32", "float64", "int32", "int64")  # Only lists of these become scan outputs.


def defer_row_writes(graph: Graph) -> None:
    for block in list(graph.body.all_blocks()):
        for loop in [op for op in block.ops if op.name == "while"]:
            for arg in list(loop.blocks[0].args):
                if any(arg in op.uses[:1] and _writes_a_row(op) for op in loop.blocks[0].ops):
                    _Filler(graph.body, block, loop).defer(arg)
    after_pass("defer_row_writes", graph)


def _writes_a_row(op: Op) -> bool:
    """Whether an op is `x[i] = row`, along any axis, and broadcasts nothing."""
    if op.name != "pd_op.set_value_with_tensor" or op.attrs["none_axes"]:
        return False
    whole, row, axes = op.uses[0].tensor, op.uses[1].tensor, op.attrs["axes"]
    if len(axes) != 1 or axes != op.attrs["decrease_axes"] or whole.dtype not in _DTYPES:
        return False
    shape = tuple(size for axis, size in enumerate(whole.shape) if axis != axes[0])
    return bool(row.size) and row == TensorType(whole.dtype, shape)


class _Filler:
    def __init__(self, root: Block, block: Block, loop: Op) -> None:
        self._block, self._loop, self._body = block, loop, loop.blocks[0]
        self._makers = {var: op for op in root.walk() for var in op.results}
        self._counts = root.use_counts()

    def defer(self, whole: Var) -> None:
        loop, body, position = self._loop, self._body, self._body.args.index(whole)
        initial, written = loop.uses[position + 1], body.results[position + 1]
        write = self._makers.get(written)
        if write not in body.ops or not _writes_a_row(write) or write.uses[0] is not whole:
            return
        measures = [op for op in body.walk() if info(op).reads_shape and op.uses == [whole]]
        if self._counts[whole] != 1 + len(measures) or self._counts[written] != 1:
            return
        row, starts, ends = write.uses[1:4]
        if (first := self._first_index(starts)) is None:
            return
        for op in measures:
            op.inputs = [initial]
        body.ops.remove(write)
        result = loop.results[position]
        loop.keep_results([var is not result for var in loop.results])

        before = Builder(opening := Block(), write.location)
        start, step = (before.constant(np.array([number], "int64")) for number in (first, 1))
        empty = before.new_list(row.tensor)
        rows, end = Var(empty.type), Var(ends.type)
        body.args += [Var(rows.type), Var(end.type)]
        # Carrying the end keeps the check of each index alive.
        body.results += [Builder(body, write.location).append(body.args[-2], row), ends]
        loop.inputs += [empty, start]
        loop.outputs += [rows, end]

        after, [axis] = Builder(closing := Block(), write.location), write.attrs["axes"]
        shape = (*row.tensor.shape[:axis], None, *row.tensor.shape[axis:])
        with after.block() as then:
            stack = after.op("list.stack", [rows], TensorType(row.tensor.dtype, shape), axis=axis)
            operands = [initial, stack, start, end, step]
            attrs = {**write.attrs, "decrease_axes": ()}
            then.results = [after.op(write.name, operands, result.type, **attrs)]
        after.extend([Op("if", [loop.uses[0]], [result], {}, [then, Block(results=[initial])])])
        at = self._block.ops.index(loop)
        self._block.ops[at : at + 1] = [*opening.ops, loop, *closing.ops]

    def _first_index(self, starts: Var) -> int | None:
        """The index of the first iteration, if that of each later one is one more."""
        stack = self._made_by(starts, "pd_op.stack")
        check = stack and self._made_by(stack.uses[0], "pd_op.gather")
        if not check or not self._is_arange(check.uses[0]):
            return None
        counter, offset = self._as_sum(check.uses[1])
        if counter not in self._body.args:
            return None
        position = self._body.args.index(counter) + 1
        initial = self._number(self._loop.uses[position])
        if initial is None or self._as_sum(self._body.results[position]) != (counter, 1):
            return None
        return initial + offset if initial + offset >= 0 else None

    def _is_arange(self, table: Var) -> bool:
        if op := self._made_by(table, "pd_op.arange"):
            return (self._number(op.uses[0]), self._number(op.uses[2])) == (0, 1)
        numbers = literal(self._makers[table]) if table in self._makers else None
        return numbers is not None and np.array_equal(numbers, np.arange(numbers.size))

    def _as_sum(self, var: Var) -> tuple[Var, int]:
        """A variable and a constant that add up to `var`."""
        if op := self._made_by(var, "pd_op.add"):
            for one, other in (op.uses, op.uses[::-1]):
                if (number := self._number(other)) is not None:
                    return one, number
        return var, 0

    def _number(self, var: Var) -> int | None:
        numbers = integers(self._makers.get(var))
        return numbers[0] if numbers and len(numbers) == 1 else None

    def _made_by(self, var: Var, name: str) -> Op | None:
        op = self._makers.get(var)
        return op if op and op.name == name else None
