"""Compute each value once: a repeated op reuses the results of one that has certainly run.

>>> from dy2st.ir.text import show
>>> show(merge_common_subexpressions, '''
... (%x: float32[2]) {
...   %first: float32[2] = pd_op.sin(%x)
...   %second: float32[2] = pd_op.sin(%x)
... } -> %first, %second''')
(%x: float32[2]) {
  %first: float32[2] = pd_op.sin(%x)
} -> %first, %first
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...ir import Block, Graph, ListType, Op, Var
from ...ir.hashing import attribute_key
from ...ir.ops import has_effect
from ..rewriter import Rewriter


def merge_common_subexpressions(graph: Graph) -> None:
    _Merger(graph).run()


class _Merger(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._seen: dict[Hashable, Op] = {}

    def block(self, block: Block) -> None:
        known = len(self._seen)
        super().block(block)
        while len(self._seen) > known:
            self._seen.popitem()

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        types = tuple(var.type for var in op.results)
        # Two lists made one would have to be copied apart again.
        if op.blocks or has_effect(op) or any(isinstance(kind, ListType) for kind in types):
            return None
        attrs = attribute_key(op.attrs)
        key = op.name, *op.inputs, attrs, types, op.differentiable, op.scope
        first = self._seen.setdefault(key, op)
        return None if first is op else first.results
