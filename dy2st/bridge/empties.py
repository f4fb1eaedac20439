"""Get tensors with no elements out of `if` and `while` in one piece.

Such a tensor has no memory, so Paddle's `yield` takes it for a missing value, and hands on one of
a made-up shape. Before it is yielded, it is moved into a buffer that it has no need of. That is
done in a loop that runs once or not at all, which costs least when the tensor is not empty.
"""

from __future__ import annotations

import numpy as np
import paddle
from paddle import _C_ops
from paddle.base import core

from ..ir import Block, Graph, Op, TensorType, Var
from .recorder import recording


def with_empties_backed(graph: Graph) -> Graph:
    """`graph`, or a copy in which whatever a nested block yields has memory."""
    if not _yields_at_risk(graph):
        return graph
    graph = graph.copy()
    samples: dict[TensorType, Block] = {}
    for block, risky in _yields_at_risk(graph).items():
        backed = {}
        for var in risky:
            if var.tensor not in samples:
                samples[var.tensor] = _backing(var.tensor)
            sample = samples[var.tensor]
            copy = Block([], sample.ops, sample.results).copy({sample.args[0]: var})
            block.ops += copy.ops
            [backed[var]] = copy.results
        block.results = [backed.get(var, var) for var in block.results]
    return graph


def _yields_at_risk(graph: Graph) -> dict[Block, list[Var]]:
    blocks, backed = list[Block](), set[Var]()

    def is_risky(var: Var) -> bool:
        return isinstance(var.type, TensorType) and not all(var.type.shape) and var not in backed

    for op in graph.body.walk():
        if op.name in ("if", "while"):
            blocks += op.blocks
        if op.name == "if" or (op.name == "undefined" and 0 not in op.results[0].tensor.shape):
            backed.update(op.results)
        elif op.name == "pd_op.concat" and any(all(var.tensor.shape) for var in op.uses[:-1]):
            backed.update(op.results)
    risks = {block: list(dict.fromkeys(filter(is_risky, block.results))) for block in blocks}
    return {block: risky for block, risky in risks.items() if risky}


def _backing(kind: TensorType) -> Block:
    block, loop = Block([Var(kind)]), Block([Var(kind)])
    with recording(block) as r:
        with r.inside(loop):
            spare = _C_ops.empty([1], getattr(paddle, kind.dtype), core.Place())
            r.var(_C_ops.assign_out_(r.value(loop.args[0]), spare))
            loop.ops = [op for op in loop.ops if op.name != "write"]
            [moved] = loop.ops[-1].results
            loop.results = [r.var(r.constant(np.array(False))), moved]
        test = r.var(_C_ops.is_empty(r.value(block.args[0])))
        block.results = [Var(kind)]
        block.ops.append(Op("while", [test, *block.args], [*block.results], {"once": True}, [loop]))
    return block
