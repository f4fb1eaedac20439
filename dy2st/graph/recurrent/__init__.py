"""Expand the op behind `nn.SimpleRNN`, `nn.GRU` and `nn.LSTM` into ordinary ops.

Each direction of each layer becomes one product of all inputs, and a loop over the steps:

    %y, ... = pd_op.rnn(%x, ...)    =>    %given = pd_op.matmul(%x, %input_weight)
                                          %history = while(...)  # a product and a cell
                                          %y = pd_op.slice(%history)

`layers` takes the op apart, `cells` has each kind of step, and `scan` the loop and its gradient.
"""

from __future__ import annotations

from collections.abc import Container

from ...bridge.vjp import recording_gradients
from ...ir import Block, Graph, Op, Var, flat
from ...ir.passes import after_pass
from .builder import Builder
from .layers import Network


def expand_recurrences(graph: Graph, only: Container[Var] | None = None) -> None:
    """Expand every such op, or those whose output is in `only`. This may leave `grad` ops."""
    used = graph.body.use_counts()
    zeros = _zeros(graph.body)
    for block in graph.body.all_blocks():
        for op in list(filter(is_recurrence, block.ops)):
            is_chosen = only is None or op.results[0] in only
            if is_chosen and _can_expand(op, used) and not _has_odd_gradient(op, zeros):
                position = block.ops.index(op)
                block.ops[position : position + 1] = (expansion := _expansion(op)).ops
                block.rename(dict(zip(_results(op), expansion.results, strict=True)))
    after_pass("expand_recurrences", graph)


def is_recurrence(op: Op) -> bool:
    return op.name == "pd_op.rnn"


def _results(op: Op) -> list[Var]:
    """The outputs and the final states. The other results are the kernel's workspaces."""
    return list(flat(op.outputs[::2]))


def _can_expand(op: Op, used: Container[Var]) -> bool:
    dtypes = {var.tensor.dtype for var in flat(op.inputs[:3])}
    is_workspace_read = any(var in used for var in flat(op.outputs[1::2]))
    return dtypes in ({"float32"}, {"float64"}) and not is_workspace_read


def _has_odd_gradient(op: Op, zeros: set[Var]) -> bool:
    """Going backwards through a padded sequence, Paddle's gradient takes the first state for 0.

    Such an op keeps its kernel, so that it trains as it does in eager mode.
    """
    is_padded = op.inputs[3] is not None and op.attrs["is_bidirec"]
    return op.differentiable and is_padded and not zeros.issuperset(flat(op.inputs[1:2]))


def _zeros(body: Block) -> set[Var]:
    found: set[Var] = set()
    for op in body.walk():
        is_literal = op.name == "pd_op.full" and op.attrs["value"] == 0
        if is_literal or (op.name == "pd_op.full_with_tensor" and op.uses[0] in found):
            found.update(op.results)
    return found


def _expansion(op: Op) -> Block:
    block = Block()
    with recording_gradients(block) as recorder:
        build = Builder(recorder, op.location)
        block.results = list(build.variables(Network(build, op).run()))
    for made in block.walk():
        made.location, made.differentiable, made.scope = op.location, op.differentiable, op.scope
    for new, old in zip(block.results, _results(op), strict=True):
        new.type = old.type
    return block
