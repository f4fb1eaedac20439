"""Compute before a loop what is the same in every iteration.

>>> from dy2st.ir.text import show
>>> show(hoist_loop_invariants, '''
... (%go: bool[], %x: float32[]) {
...   %y: float32[] = while(%go, %x)
...   (%total: float32[]) {
...     %sin: float32[] = pd_op.sin(%x)
...     %more: float32[] = pd_op.add(%total, %sin)
...   } -> %go, %more
... } -> %y''')
(%go: bool[], %x: float32[]) {
  %sin: float32[] = pd_op.sin(%x)
  %y: float32[] = while(%go, %x)
  (%total: float32[]) {
    %more: float32[] = pd_op.add(%total, %sin)
  } -> %go, %more
} -> %y
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Graph, Op, Var
from ...ir.ops import cannot_fail
from ..rewriter import Rewriter, can_stand_for

_CHEAP = 1024  # elements that an op may handle, if it is taken out of a branch that may never run


def hoist_loop_invariants(graph: Graph) -> None:
    _Hoister(graph).run()


class _Hoister(Rewriter):
    """Puts each op that cannot fail straight into the outermost block where that pays."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._depths: dict[Var, int] = {}
        self._around: list[tuple[Op, list[Op]]] = []  # each open op, and the ops before it

    def enter(self, op: Op) -> None:
        if op.name == "while":
            self._drop_unchanged(op)
        self._around.append((op, self.ops))
        for block in op.blocks:
            self._depths.update(dict.fromkeys(block.args, len(self._around)))

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if op.blocks:
            self._around.pop()
        depth = self._destination(op)
        self._depths.update(dict.fromkeys(op.results, depth))
        if depth == len(self._around):
            return None
        self._around[depth][1].append(op)
        self.makers.update(dict.fromkeys(op.results, op))
        return op.results

    def _destination(self, op: Op) -> int:
        best = here = len(self._around)
        lowest = max((self._depths.get(var, 0) for var in op.uses), default=0)
        if lowest == here or op.name == "undefined" or not cannot_fail(op, self.known):
            return here
        is_cheap = all((var.size or 0) <= _CHEAP for var in op.uses + op.results)
        for depth in reversed(range(lowest, here)):
            name = self._around[depth][0].name
            if name == "while":
                best = depth
            elif name != "if" or not is_cheap:
                break
        return best

    def _drop_unchanged(self, op: Op) -> None:
        """Stop carrying the values that the body hands back as they came."""
        [loop] = op.blocks
        kept = []
        carried = zip(op.results, loop.args, op.uses[1:], loop.results[1:], strict=True)
        for result, arg, initial, following in carried:
            unchanged = self.names.get(following, following) in (arg, initial)
            kept.append(not (unchanged and can_stand_for(initial, arg)))
            if not kept[-1]:
                self.names[arg] = self.names[result] = initial
        op.keep_results(kept)
