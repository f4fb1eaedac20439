"""Let an op overwrite an operand that nothing needs afterwards, and save making a tensor.

The kernel is the same, and a reshape then moves no data. An input is never overwritten:

>>> from dy2st.ir.text import show
>>> show(reuse_dead_operands, '''
... (%x: float32[2]) {
...   %exp: float32[2] = pd_op.exp(%x)
...   %y: float32[2] = pd_op.tanh(%exp)
... } -> %y''')
(%x: float32[2]) {
  %exp: float32[2] = pd_op.exp(%x)
  %y: float32[2] = pd_op.tanh_(%exp)
} -> %y
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...graph.rewriter import Rewriter
from ...ir import Block, Graph, Op, Var
from ...ir.hashing import attribute_key
from ...ir.ops import allocates, base_name, data_operands, info, is_kernel


def reuse_dead_operands(graph: Graph) -> None:
    _Reuser(graph).run()


class _Reuser(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._samples: dict[tuple[str, str], Op] = {}  # in-place ops, by name and attributes
        self._remaining = Counter(graph.body.results)
        self._pinned = set[Var]()  # may share memory with another variable
        self._homes: dict[Var | Op, Block] = {}
        for block in graph.body.all_blocks():
            self._pinned.update(block.results)
            if block is not graph.body:  # A loop owns what it carries, and the caller its inputs.
                self._homes.update(dict.fromkeys(block.args, block))
            for op in block.ops:
                self._remaining.update(op.uses)
                self._homes[op] = block
                if is_kernel(op) and allocates(op):
                    self._homes.update(dict.fromkeys(op.results, block))
                elif op.name != "if" and not allocates(op):
                    self._pinned.update(op.uses)

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        attributes = info(op).in_place
        if attributes is not None and not op.reuses and self._fits(op):
            key = op.name, attribute_key(op.attrs)
            if key not in self._samples:
                count = len(self.ops)
                self.call(f"{base_name(op)}_", *op.uses, *(op.attrs[name] for name in attributes))
                self._samples[key] = self.ops[-1]
                del self.ops[count:]
            sample = self._samples[key]
            op.name, op.template, op.reuses = sample.name, sample.template, sample.reuses
        self._remaining.subtract(op.uses)
        return None

    def _fits(self, op: Op) -> bool:
        x, *others = data_operands(op)
        if (
            self._remaining[x] != 1
            or x in self._pinned
            or self._homes.get(x) is not self._homes[op]
        ):
            return False
        if not all(isinstance(operand, Var) for operand in op.inputs) or len(op.results) != 1:
            return False
        if info(op).reshapes:
            return True
        # Broadcasting must leave the shape alone, and one element typed `[1]` may be `[]`.
        has_known_shape = x.size is not None and (x.size != 1 or not x.tensor.shape)
        is_unary = all(not var.tensor.shape for var in others)
        return x.type == op.results[0].type and (has_known_shape or is_unary)
