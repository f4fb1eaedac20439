"""Rewrites that keep a saved program right under the default passes of `paddle.inference`.

None of them changes what the graph computes. Here a result that is read twice gets a fence:

>>> from dy2st.ir.text import show
>>> show(harden, '''
... (%x: float32[2]) {
...   %relu: float32[2] = pd_op.relu(%x)
...   %exp: float32[2] = pd_op.exp(%relu)
... } -> %relu, %exp''')
(%x: float32[2]) {
  %relu: float32[2] = pd_op.relu(%x)
  %0: float32[2] = pd_op.assign(%relu)
  %exp: float32[2] = pd_op.exp(%0)
} -> %0, %exp
"""

from __future__ import annotations

from ...backends.paddle.copy_insertion import overwritten
from ...backends.paddle.resizes import shape_empty_resizes
from ...bridge.ops import append_assertion
from ...bridge.recorder import recording
from ...graph.lower.raises import thread_raises
from ...graph.rewriter import Rewriter
from ...ir import Block, Graph, Op, TensorType, Var
from ...ir.ops import info, is_kernel
from ...ir.passes import after_pass

_ONEDNN_DTYPES = ("float32", "bfloat16", "int8", "uint8")


def harden(graph: Graph) -> None:
    shape_empty_resizes(graph)
    _RestoreScalars(graph).run()
    _Fence(graph).run()
    _UnfoldTests(graph).run()
    # The predictor drops an `if` whose results are unused, assertions and all.
    thread_raises(graph)
    _LowerTokens(graph).run()
    after_pass("harden", graph)


class _RestoreScalars(Rewriter):
    """oneDNN's `slice` gives shape [1] where the result has no dimensions."""

    def rewrite(self, op: Op) -> list[Var] | None:
        if op.name != "pd_op.slice" or not _suits_onednn(item := op.results[0]):
            return None
        self.emit(op)
        return [item if item.tensor.shape else self.call("reshape", item, [])]


class _Fence(Rewriter):
    """Pass results through `assign`, where the predictor converts them from oneDNN's layout once.

    Otherwise it converts them for each reader, without copying, and lets that reader overwrite the
    memory that they all share. A loop also loses the description of the layout. Readers that never
    overwrite need no fence, which keeps the usual fusions. That holds only in oneDNN's own dtypes,
    and its `cast` also gives others.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._exposed = set[Var]()
        overwritable = set(graph.body.results)
        for op in graph.body.walk():
            if op.blocks:
                self._exposed.update(op.uses)
                for block in op.blocks:
                    self._exposed.update(block.captures(), block.results)
            elif overwritten(op) or not info(op).predictor_keeps_operands:
                overwritable.update(op.uses)
            else:
                overwritable.update(var for var in op.uses if not _suits_onednn(var))
        uses = graph.body.use_counts()
        self._exposed.update(var for var in overwritable if uses[var] > 1)

    def rewrite(self, op: Op) -> list[Var] | None:
        if not is_kernel(op):
            return None
        self.emit(op)
        is_cast = op.name == "pd_op.cast" and _suits_onednn(op.uses[0])
        fenced = self._exposed.intersection(
            op.results if is_cast else filter(_suits_onednn, op.results)
        )
        return [self.call("assign", var) if var in fenced else var for var in op.results]


def _suits_onednn(var: Var) -> bool:
    return isinstance(var.type, TensorType) and var.type.dtype in _ONEDNN_DTYPES


class _UnfoldTests(Rewriter):
    """Make a test of weights alone depend on an input too, in a way that is always true.

    The predictor folds any op whose operands are constant, and fails if that is an `if`.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        pairs = list(zip(graph.body.args, graph.inputs, strict=True))
        self._passed = [var for var, one in pairs if one.weight is None]
        self._constant = {var for var, one in pairs if one.weight is not None}

    def rewrite(self, op: Op) -> None:
        if not self._passed or not self._constant.issuperset(op.uses):
            return
        if op.name == "if":
            count = self.call("numel", self._passed[0])
            op.inputs = [self.call("logical_and", op.uses[0], self.call("equal", count, count))]
        elif not op.blocks:
            self._constant.update(op.results)


class _LowerTokens(Rewriter):
    """Spell the ops of `thread_raises` as assertions, the last of which reads the token."""

    def rewrite(self, op: Op) -> list[Var] | None:
        if op.name == "raise.fail":
            self.emit(Op("raise", [(), ()], [], location=op.location))
        elif op.name == "raise.after":
            block = Block()
            with recording(block) as recorder:
                append_assertion(recorder.value(op.uses[1]))
            self.emit(*block.ops)
        else:
            return None
        return op.uses[:1]
