"""Rewrites that keep a saved program right under the default passes of `paddle.inference`.

None of them changes what the graph computes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.static.nn.control_flow import Assert

from ...bridge.recorder import recording
from ...graph.lower.flatten_ifs import count_uses
from ...graph.rewriter import Rewriter
from ...ir import Block, Graph, Op, TensorType, Var
from ...ir.ops import is_kernel

_TOKEN = TensorType("bool", ())
_ONEDNN_DTYPES = ("float32", "bfloat16", "int8", "uint8")
# These run in oneDNN, or have no in-place form. Sparing them a fence keeps the usual fusions.
_NEVER_OVERWRITE = frozenset(
    f"pd_op.{name}"
    for name in """add batch_norm_ concat conv2d conv2d_transpose depthwise_conv2d gather layer_norm
    linear_v2 matmul max mean multiply pool2d relu shape64 sigmoid slice subtract sum""".split()
)


def harden(graph: Graph) -> None:
    _RestoreScalars(graph).run()
    _Fence(graph).run()
    if token := _chain_raises(graph.body):
        _emit(graph.body, lambda test: Assert(test, [test]), token)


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
    memory that they all share. A loop also loses the description of the layout.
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
            elif op.name not in _NEVER_OVERWRITE:
                overwritable.update(op.uses)
        uses = count_uses(graph.body)
        self._exposed.update(var for var in overwritable if uses[var] > 1)

    def rewrite(self, op: Op) -> list[Var] | None:
        if not is_kernel(op):
            return None
        self.emit(op)
        return [
            self.call("assign", var) if var in self._exposed and _suits_onednn(var) else var
            for var in op.results
        ]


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
