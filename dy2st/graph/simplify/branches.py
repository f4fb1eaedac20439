"""Simplify `if`s: decide known tests, and find the results that are the test itself.

The flags that stand for `break`, `continue` and `return` make many of these.

>>> from dy2st.ir.text import show
>>> show(simplify_branches, '''
... (%negative: bool[]) {
...   %true: bool[] = constant(value=True)
...   %false: bool[] = constant(value=False)
...   %done: bool[] = if(%negative)
...   () {
...   } -> %true
...   () {
...   } -> %false
... } -> %done''')
(%negative: bool[]) {
  %true: bool[] = constant(value=True)
  %false: bool[] = constant(value=False)
  if(%negative)
  () {
  } ->
  () {
  } ->
} -> %negative
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...ir import Block, Graph, Op, Var
from ..rewriter import Rewriter, can_stand_for


def simplify_branches(graph: Graph) -> None:
    _Simplifier(graph).run()


class _Simplifier(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._assumptions: dict[Block, tuple[Var, bool]] = {}
        self._truths: dict[Var, bool] = {}  # of the tests that lead to the current block

    def enter(self, op: Op) -> None:
        if op.name != "if":
            return
        while inner := self.made_by(op.uses[0], "logical_not"):
            if inner.uses[0].tensor.dtype != "bool":
                break
            op.inputs, op.blocks = [inner.uses[0]], op.blocks[::-1]
        for side, branch in enumerate(op.blocks):
            self._assumptions[branch] = op.uses[0], side == 0

    def block(self, block: Block) -> None:
        test, truth = self._assumptions.pop(block, (None, False))
        is_new = test is not None and test not in self._truths
        if test and is_new:
            self._truths[test] = truth
        super().block(block)
        if test and is_new:
            del self._truths[test]

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if op.name != "if":
            return None
        truth = self._truth(op.uses[0])
        if truth is not None:
            taken = op.blocks[not truth]
            if all(map(can_stand_for, taken.results, op.results)):
                self.emit(*taken.ops)
                return taken.results
        self._hoist_results(op)
        return None

    def _truth(self, test: Var) -> bool | None:
        value = self.known(test)
        return self._truths.get(test) if value is None else bool(value.item())

    def _hoist_results(self, op: Op) -> None:
        """Take out of an `if` the results that do not need it."""
        [test], (one, other) = op.uses, op.blocks
        kept = []
        for result, a, b in zip(op.results, one.results, other.results, strict=True):
            same = a if a is b else None
            if result.type == test.type == a.type == b.type:
                truths = (a is test or self._truth(a)), (b is not test and self._truth(b))
                if truths == (True, False):
                    same = test
                elif truths == (False, True):
                    same = self.call("logical_not", test)
                elif truths[0] is not None and truths[0] == truths[1]:
                    same = self.constant(np.full([1] * len(test.tensor.shape), truths[0]))
            kept.append(same is None or not can_stand_for(same, result))
            if same and not kept[-1]:
                self.names[result] = same
        op.keep_results(kept)
