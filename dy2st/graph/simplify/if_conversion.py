"""Turn a small `if` over single numbers, in which nothing can fail, into `where` and logic.

>>> from dy2st.ir.text import show
>>> show(lambda graph: select_small_branches(graph, most_ops=2), '''
... (%test: bool[], %x: float32[]) {
...   %y: float32[] = if(%test)
...   () {
...     %sin: float32[] = pd_op.sin(%x)
...   } -> %sin
...   () {
...   } -> %x
... } -> %y''')
(%test: bool[], %x: float32[]) {
  %sin: float32[] = pd_op.sin(%x)
  %0: float32[] = pd_op.where(%test, %sin, %x)
} -> %0
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Graph, Op, Var
from ...ir.constants import literal
from ...ir.ops import cannot_fail
from ..rewriter import Rewriter

_DTYPES = ("bool", "int32", "int64", "float32", "float64")


def select_small_branches(graph: Graph, most_ops: int) -> None:
    """Not for training: the side that is not chosen would get a gradient, which may be NaN."""
    _Selector(graph, most_ops).run()


class _Selector(Rewriter):
    def __init__(self, graph: Graph, most_ops: int) -> None:
        super().__init__(graph)
        self._most_ops = most_ops

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if op.name != "if" or not op.results:
            return None
        [test], (one, other) = op.uses, op.blocks
        ops = one.ops + other.ops
        work = [inner for inner in ops if inner.name != "undefined" and literal(inner) is None]
        if len(work) + len(op.results) > self._most_ops:
            return None
        if not all(cannot_fail(inner, self.known) for inner in work):
            return None
        if any(var.size != 1 for inner in work for var in inner.uses[:1] + inner.results):
            return None
        triples = list(zip(op.results, one.results, other.results, strict=True))
        for result, a, b in triples:
            if not (result.type == a.type == b.type and result.tensor.dtype in _DTYPES):
                return None
            if result.size != 1 or result.tensor.shape or test.tensor.shape:  # `where` broadcasts.
                return None
        self.emit(*ops)
        return [self._select(test, a, b) for _, a, b in triples]

    def _select(self, test: Var, a: Var, b: Var) -> Var:
        for one, other in ((a, b), (b, a)):
            if one in self.makers and self.makers[one].name == "undefined":
                return other
        if a.tensor.dtype == "bool":
            if a is test or self.known(a):
                return self.call("logical_or", test, b)
            if b is test or (self.known(b) is not None and not self.known(b)):
                return self.call("logical_and", test, a)
        return self.call("where", test, a, b)
