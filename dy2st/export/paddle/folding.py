"""Keep the constant folding of `paddle.inference` away from control flow and random ops.

The predictor folds each op whose operands are weights or constants. It fails if that op is an `if`,
and draws only once if it is random. And once a block yields such a value, an in-place op further on
may change it for all later runs. So each is made to depend on an input, in a harmless way:

>>> from dy2st.ir.text import show
>>> show(prevent_folding, '''
... (%x: float32[2]) {
...   %go: bool[] = constant(value=True)
...   if(%go)
...   () {
...   } ->
...   () {
...   } ->
... } -> %x''')
(%x: float32[2]) {
  %go: bool[] = constant(value=True)
  %0: int64[] = pd_op.numel(%x)
  %1: bool[] = pd_op.equal(%0, %0)
  %2: bool[] = pd_op.logical_and(%go, %1)
  if(%2)
  () {
  } ->
  () {
  } ->
} -> %x
"""

from __future__ import annotations

import paddle

from ...graph.rewriter import Rewriter
from ...ir import Graph, Op, TensorType, Var
from ...ir.flow import closure, sources_in
from ...ir.ops import data_operands, is_random


def constants_of(graph: Graph) -> set[Var]:
    """The weights, and what follows from them alone without control flow."""
    pairs = zip(graph.body.args, graph.inputs, strict=True)
    found = {var for var, one in pairs if one.weight is not None}
    for op in graph.body.walk():
        if not op.blocks and found.issuperset(op.uses):
            found.update(op.results)
    return found


def prevent_folding(graph: Graph) -> None:
    constants = constants_of(graph)
    if passed := [var for var in graph.body.args if var not in constants]:
        _Unfolder(graph, constants, passed[0]).run()


class _Unfolder(Rewriter):
    def __init__(self, graph: Graph, constants: set[Var], passed: Var) -> None:
        super().__init__(graph)
        self._constants, self._passed = constants, passed
        ops = list(graph.body.walk())
        sources = sources_in(ops)
        operands = (var for op in ops if not op.blocks for var in op.uses)
        self._read = closure(operands, sources.__getitem__)  # Most flags are only tested.

    def rewrite(self, op: Op) -> None:
        if op.name == "if" and op.uses[0] in self._constants:
            count = self.call("numel", self._passed)
            op.inputs = [self.call("logical_and", op.uses[0], self.call("equal", count, count))]
        if is_random(op) and data_operands(op) and self._constants.issuperset(op.uses):
            op.inputs = [self._unfolded(op.uses[0]), *op.inputs[1:]]
        for block in op.blocks:
            outer, self.ops = self.ops, block.ops
            receivers = block.args or op.results  # A loop's body yields its next test first.
            for at, receiver in enumerate(receivers, len(block.results) - len(receivers)):
                if receiver in self._read:
                    block.results[at] = self._unfolded(block.results[at])
            self.ops = outer

    def _unfolded(self, var: Var) -> Var:
        kind = var.type
        if var not in self._constants or not isinstance(kind, TensorType) or 0 in kind.shape:
            return var
        if kind.dtype == "float16":  # A CPU has no `gather` for it.
            wide = self._gathered(self.call("cast", var, paddle.float32))
            return self.call("cast", wide, paddle.float16)
        return self._gathered(var)

    def _gathered(self, var: Var) -> Var:
        count = self.call("numel", self._passed)
        zero = self.call("subtract", count, count)
        return self.call("gather", self.call("unsqueeze", var, [0]), zero, 0)
