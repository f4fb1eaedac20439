"""Turn a list that a loop only appends to into a scan output of that loop.

`SequenceInsert` copies its sequence, so a loop that carries one is quadratic. A *scan* has the
loop give each iteration's item instead, with a flag if some iterations append none. The list is
made from those afterwards.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..graph.lower.decompose import Value
from ..graph.lower.decompose.arrays import full
from ..ir import FLAG, Block, ListType, Op, Var
from ..ir.builder import Builder as IrBuilder
from ..ir.flow import closure, flows
from ..ir.ops import info
from .builder import Builder, TensorSequence

_DTYPES = ("float32", "float64", "int32", "int64")  # ONNX Runtime can split these.
_LARGEST_SKIPPED = 1024  # elements of an item that takes up room even if it is not appended


class Scan(NamedTuple):
    items: Var  # the list after the loop, which no op defines any more
    earlier: Var | None  # the list before the loop, unless that is empty
    item: Var
    flag: Var | None


def extract_scans(body: Block, rankless: Collection[Var]) -> dict[Op, list[Scan]]:
    """Take such lists out of their loops. Whoever lowers a loop must then define them."""
    finder, found = _Finder(body, rankless), defaultdict(list)
    for loop in [op for op in body.walk() if op.name == "while"]:
        for result in loop.results:
            if isinstance(result.type, ListType) and (scan := finder.extract(loop, result)):
                found[loop].append(scan)
    return found


def fill(graph: Builder, items: Value, earlier: Value | None, rows: Value, *flags: Value) -> None:
    """Define the sequence `items`, from the loop's scan outputs."""
    if None not in items.shape:  # After no iteration, ONNX Runtime may give a shape of `[0]`.
        shape = graph.constant(np.array([-1, *items.shape]), "int64")
        rows = graph.verbatim("Reshape", rows, shape)
    if flags:
        kept = Value(graph, rows.dtype, rows.shape)
        [rows] = graph.emit("Compress", [rows, *flags], [kept], axis=0)
    if earlier is not None:  # It may be empty, so it gets one more item for the stacking.
        filler = full(graph, [n or 0 for n in items.shape], 0, items.dtype)
        padded, stack = TensorSequence(graph, items.dtype, ()), Value(graph, rows.dtype, rows.shape)
        graph.emit("SequenceInsert", [earlier, filler], [padded])
        graph.emit("ConcatFromSequence", [padded], [stack], axis=0, new_axis=1)
        parts = [graph.Slice(stack, [0], [-1], [0], [1]), rows]
        [rows] = graph.emit("Concat", parts, [Value(graph, rows.dtype, rows.shape)], axis=0)
    graph.emit("SplitToSequence", [rows], [items], axis=0, keepdims=0)


class _Finder:
    def __init__(self, body: Block, rankless: Collection[Var]) -> None:
        self._rankless, self._counts = rankless, body.use_counts()
        self._makers = {var: op for op in body.walk() for var in op.results}
        self._homes = {op: block for block in body.all_blocks() for op in block.ops}
        self._stacked = Counter(op.uses[0] for op in body.walk() if op.name == "list.stack")
        self._sources = dict(pair for op in body.walk() for pair in flows(op))
        # A log of effects is a result, and most iterations add nothing to it.
        self._logs = closure(body.results, lambda var: self._sources.get(var, ()))

    def extract(self, loop: Op, result: Var) -> Scan | None:
        [body], position = loop.blocks, loop.results.index(result)
        arg, following = body.args[position], body.results[position + 1]
        initial, kind = loop.uses[position + 1], result.tensor
        if result in self._logs or kind.dtype not in _DTYPES or self._is_regrown(initial):
            return None
        ends = self._ends(following, arg)
        if ends is None or len(ends) != self._counts[arg] or not any(ends):
            return None
        if any(var in self._rankless or var.tensor.rank != kind.rank for var in ends if var):
            return None
        maker = self._makers.get(initial)
        earlier = None if maker and maker.name == "list.new" and not maker.uses else initial
        if kind.size is None:  # Only a stack says that the items have one shape.
            fits = self._stacked[result] == self._counts[result] and all(ends) and not earlier
        else:
            fits = kind.size > 0 and (all(ends) or kind.size <= _LARGEST_SKIPPED)
        if not fits:
            return None
        item, flag = self._hoist(following, arg, body)
        loop.keep_results([var is not result for var in loop.results])
        return Scan(result, earlier, item, None if all(ends) else flag)

    def _is_regrown(self, items: Var) -> bool:
        """Whether an outer loop carries this list, so that a scan would copy it each time."""

        def earlier(var: Var) -> list[Var]:
            op = self._makers.get(var)
            if op is None or op.name == "while":  # A finished loop is not around this one.
                return [op.uses[op.results.index(var) + 1]] if op and var in op.results else []
            return self._sources.get(var) or op.uses[: info(op).updates_list]

        return any(var not in self._makers for var in closure([items], earlier))

    def _ends(self, items: Var, arg: Var) -> list[Var | None] | None:
        """What each path appends to `arg` to make `items`. None if one does more than that."""
        if items is arg:
            return [None]
        op = self._makers.get(items)
        if op is None or self._counts[items] != 1:
            return None
        if op.name == "list.append":
            return [op.uses[1]] if op.uses[0] is arg else None
        if op.name != "if":
            return None
        position = op.results.index(items)
        first, second = (self._ends(block.results[position], arg) for block in op.blocks)
        return first and second and first + second

    def _hoist(self, items: Var, arg: Var, block: Block) -> tuple[Var, Var]:
        """Have a block give the item that it appends, and whether it does, and not the list."""
        build = IrBuilder(block)
        if items is arg:
            return build.undefined(arg.tensor), build.flag(False)
        op = self._makers[items]
        if op.name == "list.append":
            self._homes[op].ops.remove(op)
            return op.uses[1], build.flag(True)
        position, results = op.results.index(items), (Var(arg.tensor), Var(FLAG))
        for branch in op.blocks:
            branch.results += self._hoist(branch.results[position], arg, branch)
        op.outputs += results
        op.keep_results([var is not items for var in op.results])
        return results
