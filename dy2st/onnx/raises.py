"""Turn `raise` into data flow, which is all that ONNX has.

A token passes through every `raise` and the control flow around it, and ends in the first result.
That keeps the failures in order, and keeps a runtime from pruning them. The `raise.*` ops that
carry it are lowered in `ops.effects`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import Block, Graph, Op, TensorType, Type, Var

_TOKEN = TensorType("bool", ())


def thread_raises(graph: Graph) -> None:
    body, raising = graph.body, set[Op]()
    for op in reversed(list(body.walk())):
        if op.name == "raise" or any(not raising.isdisjoint(inner.ops) for inner in op.blocks):
            raising.add(op)
    if raising and body.results:
        start = Var(_TOKEN)
        token, first = _thread(body, start, raising), body.results[0]
        body.ops.insert(0, Op("constant", [], [start], {"value": np.array(True)}))
        body.results[0] = _add(body, body.ops[-1], "raise.after", [first, token], first.type)


def _thread(block: Block, token: Var, raising: set[Op]) -> Var:
    ops, block.ops = block.ops, []
    for op in ops:
        if op.name == "raise":
            token = _add(block, op, "raise.fail", [token], _TOKEN, text=op.attrs.get("text", ""))
            continue
        if op.name == "while":  # A loop that a `raise` should have prevented may never end.
            op.inputs[0] = _add(
                block, op, "pd_op.logical_and", [op.uses[0], token], op.uses[0].type
            )
        if op in raising:
            for inner in op.blocks:
                if op.name == "while":
                    op.inputs.append(token)
                    token = Var(_TOKEN)
                    inner.args.append(token)
                inner.results.append(_thread(inner, token, raising))
            token = Var(_TOKEN)
            op.outputs.append(token)
        block.ops.append(op)
    return token


def _add(block: Block, at: Op, name: str, inputs: list[Var], kind: Type, **attrs: Any) -> Var:
    result = Var(kind)
    block.ops.append(Op(name, [*inputs], [result], attrs, location=at.location))
    return result
