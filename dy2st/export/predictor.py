"""Rewrites that keep a saved program right under the default passes of `paddle.inference`.

None of them changes what the graph computes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.static.nn.control_flow import Assert

from ..bridge.recorder import recording
from ..graph.rewriting import Rewriter
from ..ir import Block, Graph, Op, TensorType, Var, renamed

_TOKEN = TensorType("bool", ())
_ONEDNN_DTYPES = ("float32", "bfloat16", "int8", "uint8")


def harden(graph: Graph) -> None:
    _RestoreScalars(graph).run()
    _fence_blocks(graph.body)
    if token := _chain_raises(graph.body):
        _emit(graph.body, lambda test: Assert(test, [test]), token)


class _RestoreScalars(Rewriter):
    """oneDNN's `slice` gives shape [1] where the result has no dimensions."""

    def rewrite(self, op: Op) -> list[Var] | None:
        if op.name != "pd_op.slice" or not _suits_onednn(item := op.results[0]):
            return None
        self.emit(op)
        return [item if item.tensor.shape else self.call("reshape", item, [])]


def _fence_blocks(block: Block, *, is_nested: bool = False) -> None:
    """Pass the results of kernels through `assign` on their way into and out of control flow.

    That makes the predictor convert them from oneDNN's layout there and then. A loop would lose
    the layout's description, and a conversion inside a block would be overwritten in place, with
    the outer tensor whose memory it shares.
    """
    ops, block.ops = block.ops, []
    computed = {var for op in ops if op.template is not None for var in op.results}
    fenced: dict[Var, Var] = {}

    def fence(crossing: list[Var]) -> None:
        for var in crossing:
            if var in computed and var not in fenced and _suits_onednn(var):
                _emit(block, paddle.assign, var)
                fenced[var] = block.ops[-1].results[0]

    for op in ops:
        if op.blocks:
            fence(Block(ops=[op]).captures())
            op.inputs = [renamed(operand, fenced) for operand in op.inputs]
            op.blocks = [inner.copy(dict(fenced)) for inner in op.blocks]
            for inner in op.blocks:
                _fence_blocks(inner, is_nested=True)
        block.ops.append(op)
    if is_nested:
        fence(block.results)
        block.results = [fenced.get(var, var) for var in block.results]


def _suits_onednn(var: Var) -> bool:
    return isinstance(var.type, TensorType) and var.type.dtype in _ONEDNN_DTYPES


def _chain_raises(block: Block) -> Var | None:
    """Make the control flow around each `raise` yield a true token, which later tests wait for.

    The predictor drops an `if` whose results are unused, assertions and all. And ops run in any
    order that their operands allow, so a loop that a `raise` guards could start, and never end.
    """
    ops, block.ops, token = block.ops, [], None
    for op in ops:
        if op.name == "raise":
            token = _true(block)
        elif op.blocks and token:
            _emit(block, paddle.logical_and, op.uses[0], token)
            op.inputs[0] = block.ops[-1].results[0]
        yields = [_chain_raises(inner) for inner in op.blocks]
        if any(yields):
            for inner, own in zip(op.blocks, yields, strict=True):
                inner.results = [*inner.results, own or _true(inner)]
            if op.name == "while":
                op.inputs.append(_true(block))
                op.blocks[0].args.append(Var(_TOKEN))
            op.outputs.append(token := Var(_TOKEN))
        block.ops.append(op)
    return token


def _true(block: Block) -> Var:
    block.ops.append(Op("constant", [], [Var(_TOKEN)], {"value": np.array(True)}))
    return block.ops[-1].results[0]


def _emit(block: Block, function: Callable[..., Any], *operands: Var) -> None:
    with recording(block) as recorder:
        function(*map(recorder.value, operands))
