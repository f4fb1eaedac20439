"""Drop what only a backward pass would read: `detach`, custom gradients and `no_grad`.

>>> from dy2st.ir.text import show
>>> show(drop_gradient_marks, '''
... (%x: float32[2]) {
...   %stopped: float32[2] = detach(%x)
...   %y: float32[2] = pd_op.sin(%stopped)
... } -> %y''')
(%x: float32[2]) {
  %y: float32[2] = pd_op.sin(%x)
} -> %y
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Graph, Op, Var, flat
from ...ir.ops import ViewKind, info
from ..rewriter import Rewriter


def drop_gradient_marks(graph: Graph) -> None:
    _Dropper(graph).run()


class _Dropper(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Var] | None:
        op.differentiable = True
        return list(flat(op.inputs[-1:])) if info(op).view is ViewKind.IDENTITY else None
