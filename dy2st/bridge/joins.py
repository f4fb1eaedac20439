"""Concatenate lists whose items differ in length, which Paddle's own op for arrays refuses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from paddle import _C_ops

from ..ir import Block, Graph, Op, TensorType, Var
from .recorder import Recorder, recording

_INDEX = TensorType("int64", ())


def without_ragged_joins(graph: Graph) -> Graph:
    """`graph`, or a copy in which each such `list.concat` is a pair of loops."""
    if not any(map(_is_ragged, graph.body.walk())):
        return graph
    graph = graph.copy()
    for block in [graph.body, *(inner for op in graph.body.walk() for inner in op.blocks)]:
        block.ops = [new for op in block.ops for new in (_loops(op) if _is_ragged(op) else [op])]
    return graph


def _is_ragged(op: Op) -> bool:
    return op.name == "list.concat" and op.uses[0].tensor.shape[op.attrs["axis"]] is None


def _loops(op: Op) -> list[Op]:
    """Join neighbours, then neighbouring pairs, and so on: each element moves log(n) times."""
    [items], block = op.uses, Block()
    with recording(block) as r:
        length = r.value(r.add("list.length", [items], [_INDEX])[0])
        zero, one = r.constant(np.int64(0)), r.constant(np.int64(1))

        def get(items: Var, index: Any) -> Any:
            return r.value(r.add("list.get", [items, r.var(index)], [items.tensor])[0])

        def one_round(step: Any, items: Var) -> tuple[Any, Var]:
            def join(right: Any, items: Var) -> tuple[Any, Var]:
                left = _C_ops.subtract(right, step)
                both = _C_ops.concat([get(items, left), get(items, right)], op.attrs["axis"])
                [items] = r.add("list.set", [items, r.var(left), r.var(both)], [items.type])
                return _C_ops.add(right, stride), items

            stride = _C_ops.add(step, step)
            return stride, _count_up(r, step, length, items, join)

        get(_count_up(r, one, length, items, one_round), zero)
    block.ops[-1].outputs = op.outputs
    for made in block.walk():
        made.location = op.location
    return block.ops


def _count_up(
    r: Recorder, start: Any, end: Any, items: Var, body: Callable[[Any, Var], tuple[Any, Var]]
) -> Var:
    """`while counter < end: counter, items = body(counter, items)`."""
    loop = Block([Var(_INDEX), Var(items.type)])
    with r.inside(loop):
        counter, changed = body(r.value(loop.args[0]), loop.args[1])
        loop.results = [r.var(_C_ops.less_than(counter, end)), r.var(counter), changed]
    initial = [r.var(_C_ops.less_than(start, end)), r.var(start), items]
    return r.add("while", initial, [_INDEX, items.type], [loop])[1]
