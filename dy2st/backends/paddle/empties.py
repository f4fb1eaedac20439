"""Get tensors with no elements out of `if` and `while`, and into lists, with their shapes intact.

Such a tensor has no memory, so Paddle takes it for a missing value: `yield` hands on a tensor of
a made-up shape, and an array stores nothing. So it first gets a dummy allocation. A `while` of at
most one iteration does that, and is cheap when the tensor is not empty. But each block costs the
executor a thread and a table of all variables, so in a graph with many such tensors all are copied.

>>> from dy2st.ir.text import parse
>>> graph = parse('''
... (%x: float32[?]) {
...   %items: list of float32[?] = list.new([%x])
... } -> %items''')
>>> print(with_empties_backed(graph))
(%0: float32[?]) {
  %1: int64[] = pd_op.numel(%0)
  %2: bool[] = pd_op.logical_not(%1)
  %3: float32[?] = while(%2, %0, once=True)
  (%4: float32[?]) {
    %5: int64[1] = pd_op.full_int_array(value=(1,), dtype='int64', place='cpu')
    %6: float32[1] = pd_op.empty(%5, dtype='float32', place='undefined')
    %7: float32[?] = pd_op.assign_out_(%4, %6)
    %8: bool[] = constant(value=False)
  } -> %8, %7
  %9: list of float32[?] = list.new([%3])
} -> %9
"""

from __future__ import annotations

import functools

import numpy as np
import paddle
from paddle import _C_ops
from paddle.base import core

from ...bridge.recorder import recording
from ...ir import Block, Graph, Op, TensorType, Var, renamed
from ...ir.ops import info
from ...ir.passes import after_pass

_MOST_LOOPS = 24


def with_empties_backed(graph: Graph) -> Graph:
    """Return `graph`, or a copy in which each tensor that is yielded or stored has memory."""
    if not _at_risk(graph):
        return graph
    graph = graph.copy()
    risks = _at_risk(graph)
    are_few = sum(map(len, risks.values())) <= _MOST_LOOPS
    sample_for = functools.cache(_backing_if_empty if are_few else _backing)

    def back(user: Op | Block, ops: list[Op]) -> dict[Var, Var]:
        backed = {}
        for var in risks.get(user, ()):
            sample = sample_for(var.tensor)
            copy = Block([], sample.ops, sample.results).copy({sample.args[0]: var})
            ops += copy.ops
            [backed[var]] = copy.results
        return backed

    for block in graph.body.all_blocks():
        old, block.ops = block.ops, []
        for op in old:
            backed = back(op, block.ops)
            op.inputs = [renamed(operand, backed) for operand in op.inputs]
            block.ops.append(op)
        backed = back(block, block.ops)
        block.results = [backed.get(var, var) for var in block.results]
    after_pass("with_empties_backed", graph)
    return graph


def _at_risk(graph: Graph) -> dict[Op | Block, list[Var]]:
    handed, backed = dict[Op | Block, list[Var]](), set[Var]()
    filled = set[Var]()  # These have elements, though their number is not known.

    def is_risky(var: Var) -> bool:
        return isinstance(var.type, TensorType) and not all(var.type.shape) and var not in backed

    for op in graph.body.walk():
        if op.name in ("if", "while"):
            handed.update({block: block.results for block in op.blocks})
        elif info(op).moves:
            handed[op] = op.uses
        if op.name == "if" or (op.name == "undefined" and 0 not in op.results[0].tensor.shape):
            backed.update(op.results)
        elif op.name == "pd_op.concat" and any(all(var.tensor.shape) for var in op.uses[:-1]):
            filled.update(op.results)
        elif op.name == "pd_op.assign" and op.uses[0] in filled:
            filled.update(op.results)
    backed |= filled
    risks = {user: list(dict.fromkeys(filter(is_risky, given))) for user, given in handed.items()}
    return {user: risky for user, risky in risks.items() if risky}


def _backing(kind: TensorType) -> Block:
    block = Block([Var(kind)])
    with recording(block) as r:
        spare = _C_ops.empty([1], getattr(paddle, kind.dtype), core.Place())
        r.var(_C_ops.assign_out_(r.value(block.args[0]), spare))
    block.ops = [op for op in block.ops if op.name != "write"]
    block.results = block.ops[-1].results
    return block


def _backing_if_empty(kind: TensorType) -> Block:
    block, loop = Block([Var(kind)]), _backing(kind)
    with recording(block) as r:
        with r.inside(loop):
            loop.results = [r.var(r.constant(np.array(False))), *loop.results]
        # `is_empty` has kernels for few dtypes.
        test = r.var(_C_ops.logical_not(_C_ops.numel(r.value(block.args[0]))))
        block.results = [Var(kind)]
        block.ops.append(Op("while", [test, *block.args], [*block.results], {"once": True}, [loop]))
    return block
