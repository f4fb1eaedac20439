"""Keep in a saved program what stock Paddle needs to train it.

`paddle.jit.load` derives a backward pass from the file, with Paddle's own autodiff. That knows only
each value's `stop_gradient`, takes every value that a gradient reads to be still intact, and goes
wrong in loops. So no op overwrites a value, and a `detach` becomes a copy that has no gradient:

>>> from dy2st.ir.text import show
>>> show(keep_gradients, '''
... (%x: float32[2]) {
...   %stopped: float32[2] = detach(%x)
...   %y: float32[2] = pd_op.multiply(%x, %stopped)
... } -> %y''')
(%x: float32[2]) {
  %0: float32[2] = pd_op.assign(%x)
  %y: float32[2] = pd_op.multiply(%x, %0)
} -> %y
"""

from __future__ import annotations

from collections.abc import Sequence

import paddle

from ...backends.paddle.copy_insertion import overwritten
from ...backends.paddle.saving import Gradients
from ...bridge import ops as kernels
from ...bridge import vjp
from ...bridge.signatures import pir_signature
from ...graph.autodiff.activity import active_variables
from ...graph.rewriter import Rewriter
from ...ir import Block, Graph, ListType, Op, TensorType, Var, flat
from ...ir.ops import base_name, is_kernel
from ...ir.passes import after_pass
from .branches import isolate_branches, reads_enclosing_branch


def keep_gradients(graph: Graph) -> bool:
    """Rewrite a graph, after its last clean-up. False if a file cannot hold its gradients."""
    active = _active(graph)
    if any(op.name == "custom_gradient" and active & {*op.results} for op in graph.body.walk()):
        return False
    _SpellStops(graph, active).run()
    if not any(_misleads_paddle(op, active) for op in graph.body.walk()):
        _KeepValuesIntact(graph).run()
        isolate_branches(graph, active)
    after_pass("keep_gradients", graph)
    return True


def gradients_of(graph: Graph) -> Gradients:
    """What a file is to say of the gradients of a graph that `keep_gradients` has accepted."""
    active = _active(graph)
    return Gradients(active, not any(_misleads_paddle(op, active) for op in graph.body.walk()))


def _active(graph: Graph) -> set[Var]:
    """A loaded model may stand inside a larger one, so what it is passed has gradients too."""
    sources = [
        var
        for var, one in zip(graph.body.args, graph.inputs, strict=True)
        if one.weight is None or (paddle.is_tensor(one.weight) and not one.weight.stop_gradient)
    ]
    return active_variables(graph.body.ops, sources)


def _misleads_paddle(op: Op, active: set[Var]) -> bool:
    """True if Paddle's gradient of an op would be an error, or be silently wrong."""
    if active.isdisjoint(op.results):
        return False
    if is_kernel(op):
        return vjp.is_rule_wrong(op)
    if op.name == "if" and not paddle.is_grad_enabled():
        return True  # Under `no_grad` a file is for inference, which `isolate_branches` slows.
    has_loop = any(one.name == "while" for one in Block(ops=[op]).walk())
    has_list = any(isinstance(var.type, ListType) for var in op.results)
    return has_loop or has_list or reads_enclosing_branch(op, active)


class _SpellStops(Rewriter):
    def __init__(self, graph: Graph, active: set[Var]) -> None:
        super().__init__(graph)
        self._active = active

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if op.name == "detach" and op.uses[0] in self._active:
            op.differentiable = False
            return [self.call("assign", op.uses[0])]
        return list(flat(op.inputs[-1:])) if op.name in ("detach", "custom_gradient") else None


class _KeepValuesIntact(Rewriter):
    """Give an op that overwrites its out-of-place form, or else copies to overwrite."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        # No gradient goes through these, so a loop need not copy in each iteration.
        loops = [op for op in graph.body.walk() if op.name == "while"]
        self._in_loops = {op for loop in loops for op in loop.blocks[0].walk()}

    def rewrite(self, op: Op) -> None:
        positions = range(len(op.inputs)) if op.name == "while" else list(overwritten(op))
        if not positions or op in self._in_loops:
            return
        if _has_out_of_place_form(op):
            op.name, op.reuses = f"pd_op.{base_name(op)}", {}
            return
        for position in positions:
            if isinstance(var := op.inputs[position], Var) and isinstance(var.type, TensorType):
                op.inputs[position] = self.call("assign", var)


def _has_out_of_place_form(op: Op) -> bool:
    """A kernel with several results, such as batch norm's, may read the old ones from them."""
    name = base_name(op)
    if not (is_kernel(op) and kernels.exists(name) and (signature := pir_signature(name))):
        return False
    # One that only fills its target, as `assign_value_` does, has a namesake without that operand.
    return len(op.outputs) == 1 and len(signature.operands) == len(op.inputs)
