"""Make a write to some items of a tensor cost what those items do, and not what the tensor does.

An update becomes its in-place form. `copy_insertion` then copies the tensor only where its old
contents are still needed, which in a loop that fills it is once.

>>> from dy2st.ir.text import show
>>> show(write_in_place, '''
... (%x: float32[9, 2], %ids: int64[1], %rows: float32[1, 2]) {
...   %y: float32[9, 2] = pd_op.scatter(%x, %ids, %rows, overwrite=True)
... } -> %y''')
(%x: float32[9, 2], %ids: int64[1], %rows: float32[1, 2]) {
  %y: float32[9, 2] = pd_op.scatter_(%x, %ids, %rows, overwrite=True)
} -> %y

A write checks its index by looking it up in `arange(size)`, which is a constant if it is small. In
a loop, any other is made only for an index that is out of range, for the sake of the error.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...graph.rewriter import Rewriter
from ...ir import FLAG, INDEX, Block, Graph, Op, Var
from ...ir.builder import Builder
from ...ir.ops import info


def write_in_place(graph: Graph) -> None:
    _Writes(graph).run()


class _Writes(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._uses = graph.body.use_counts()
        self._loops = 0

    def enter(self, op: Op) -> None:
        self._loops += op.name == "while"

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        self._loops -= op.name == "while"
        if info(op).updates_items and not op.reuses and op.uses[0].type == op.results[0].type:
            op.name, op.reuses, op.template = f"{op.name}_", {0: 0}, None
        elif op.name == "pd_op.gather" and self._loops and self._is_bounds_check(op):
            return [self._position(op)]
        return None

    def _is_bounds_check(self, gather: Op) -> bool:
        """Whether an op looks up one index in an `arange(size)` that each iteration makes anew."""
        table, index = gather.uses[:2]
        if table.tensor.dtype != "int64" or table.tensor.rank != 1 or index.type != INDEX:
            return False
        maker = self.makers.get(table)
        if maker is None or maker.name != "pd_op.arange" or maker not in self.ops:
            return False
        start, end, step = maker.uses
        has_size = table.size is not None or (end.tensor.dtype == "int64" and end.size == 1)
        return (
            has_size and self._uses[table] == 1 and self.known(start) == 0 and self.known(step) == 1
        )

    def _position(self, gather: Op) -> Var:
        table, index = gather.uses[:2]
        self.ops.remove(maker := self.makers[table])
        if table.size is None:
            size = self.call("reshape", maker.uses[1], [])
        else:
            size = self.constant(np.array(table.size, "int64"))
        build = Builder(block := Block(), gather.location)
        lowest = build.op("pd_op.subtract", [build.constant(np.int64(0)), size], INDEX)
        bounds = build.op("pd_op.less_equal", [lowest, index], FLAG), build.less(index, size)

        def look_up() -> Var:
            build.extend([maker, gather])
            return gather.results[0]

        position = build.choose(
            build.op("pd_op.logical_and", bounds, FLAG),
            INDEX,
            lambda: build.op("pd_op.remainder", [index, size], INDEX),
            look_up,
        )
        self.emit(*block.ops)
        return position
