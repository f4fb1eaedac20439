"""Rewrites that keep a saved program right under the default passes of `paddle.inference`.

None of them changes what the graph computes. `onednn` and `folding` have most. Here an op reads a
copy of the tensor that the predictor would have it overwrite:

>>> from dy2st.ir.text import show
>>> show(harden, '''
... (%x: int64[2]) {
...   %y: int64[2] = pd_op.scatter(%x, %x, %x, overwrite=True)
... } -> %y''')
(%x: int64[2]) {
  %0: int64[2] = pd_op.assign(%x)
  %y: int64[2] = pd_op.scatter(%0, %x, %x, overwrite=True)
} -> %y
"""

from __future__ import annotations

from ...backends.paddle.empty_results import shape_empty_results
from ...bridge import ops as kernels
from ...bridge.recorder import recording
from ...graph.lower.raises import thread_raises
from ...graph.rewriter import Rewriter
from ...ir import Block, Graph, Op, Var
from ...ir.ops import base_name, info, is_kernel
from ...ir.passes import after_pass
from .folding import prevent_folding
from .onednn import fence_results


def harden(graph: Graph) -> None:
    shape_empty_results(graph)
    prevent_folding(graph)
    fence_results(graph)
    _SeparateOperands(graph).run()
    # The predictor drops an `if` whose results are unused, assertions and all.
    thread_raises(graph)
    _LowerTokens(graph).run()
    after_pass("harden", graph)


class _SeparateOperands(Rewriter):
    """The predictor lets an op overwrite its first operand, even if that is another one too."""

    def rewrite(self, op: Op) -> None:
        is_repeated = len(op.inputs) > 1 and op.inputs[0] in op.uses[1:]
        may_overwrite = is_kernel(op) and kernels.exists(f"{base_name(op)}_")
        if is_repeated and may_overwrite and not info(op).elementwise:
            op.inputs[0] = self.call("assign", op.uses[0])


class _LowerTokens(Rewriter):
    """Spell the ops of `thread_raises` as assertions, the last of which reads the token."""

    def rewrite(self, op: Op) -> list[Var] | None:
        if op.name == "raise.fail":
            self.emit(Op("raise", [(), ()], [], location=op.location))
        elif op.name == "raise.after":
            block = Block()
            with recording(block) as recorder:
                kernels.append_assertion(recorder.value(op.uses[1]))
            self.emit(*block.ops)
        else:
            return None
        return op.uses[:1]
