"""Get tensors with no elements out of `if` and `while`, and into lists, in one piece.

Such a tensor has no memory, so Paddle takes it for a missing value: `yield` hands on a tensor of
a made-up shape, and an array stores nothing. So it is first moved into a buffer that it has no need
of, by a loop that runs once or not at all, which costs least when the tensor is not empty.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import paddle
from paddle import _C_ops
from paddle.base import core

from ...bridge.recorder import Recorder, recording
from ...graph.lower.flatten_ifs import count_uses, guarded
from ...ir import Block, Graph, Op, TensorType, Var, renamed

_STORES = ("list.new", "list.append", "list.set")


def with_empties_backed(graph: Graph) -> Graph:
    """`graph`, or a copy in which whatever is yielded or stored has memory."""
    if not _at_risk(graph):
        return graph
    graph = graph.copy()
    risks, sample_for = _at_risk(graph), functools.cache(_backing)

    def back(user: Op | Block, ops: list[Op]) -> dict[Var, Var]:
        backed = {}
        for var in risks.get(user, ()):
            sample = sample_for(var.tensor)
            copy = Block([], sample.ops, sample.results).copy({sample.args[0]: var})
            ops += copy.ops
            [backed[var]] = copy.results
        return backed

    for block in [graph.body, *(inner for op in graph.body.walk() for inner in op.blocks)]:
        old, block.ops = block.ops, []
        for op in old:
            backed = back(op, block.ops)
            op.inputs = [renamed(operand, backed) for operand in op.inputs]
            block.ops.append(op)
        backed = back(block, block.ops)
        block.results = [backed.get(var, var) for var in block.results]
    return graph


def _at_risk(graph: Graph) -> dict[Op | Block, list[Var]]:
    handed, backed = dict[Op | Block, list[Var]](), set[Var]()

    def is_risky(var: Var) -> bool:
        return isinstance(var.type, TensorType) and not all(var.type.shape) and var not in backed

    for op in graph.body.walk():
        if op.name in ("if", "while"):
            handed.update({block: block.results for block in op.blocks})
        elif op.name in _STORES:
            handed[op] = op.uses
        if op.name == "if" or (op.name == "undefined" and 0 not in op.results[0].tensor.shape):
            backed.update(op.results)
        elif op.name == "pd_op.concat" and any(all(var.tensor.shape) for var in op.uses[:-1]):
            backed.update(op.results)
    risks = {user: list(dict.fromkeys(filter(is_risky, given))) for user, given in handed.items()}
    return {user: risky for user, risky in risks.items() if risky}


def _backing(kind: TensorType) -> Block:
    block, loop = Block([Var(kind)]), Block([Var(kind)])
    with recording(block) as r:
        with r.inside(loop):
            spare = _C_ops.empty([1], getattr(paddle, kind.dtype), core.Place())
            r.var(_C_ops.assign_out_(r.value(loop.args[0]), spare))
            loop.ops = [op for op in loop.ops if op.name != "write"]
            [moved] = loop.ops[-1].results
            loop.results = [r.var(r.constant(np.array(False))), moved]
        # `is_empty` has kernels for few dtypes.
        test = r.var(_C_ops.logical_not(_C_ops.numel(r.value(block.args[0]))))
        block.results = [Var(kind)]
        block.ops.append(Op("while", [test, *block.args], [*block.results], {"once": True}, [loop]))
    return block


# Concatenate lists whose items differ in length, which Paddle's own op for arrays refuses.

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


# Split a long block into a tree of `if True`, for Paddle's executor only.
#
# It gives each nested block a copy of the table of all the variables around it, and relates each op
# of a block to every other. Without this, a thousand `if`s in a row take minutes and gigabytes.

_BLOCK_WEIGHT = 16  # in ops
_HEAVIEST = 512


def split_long_blocks(graph: Graph) -> None:
    blocks = [graph.body, *(block for op in graph.body.walk() for block in op.blocks)]
    true = Var(TensorType("bool", ()))
    is_split = False
    # Inner blocks come first, because guarding an op copies them.
    for block in reversed(blocks):
        while sum(map(_weight, block.ops)) > 2 * _HEAVIEST:
            block.ops, is_split = list(_chunks(block.ops, true, count_uses(block))), True
    if is_split:
        graph.body.ops.insert(0, Op("constant", [], [true], {"value": np.array(True)}))


def _weight(op: Op) -> int:
    return 1 + _BLOCK_WEIGHT * len(op.blocks)


def _chunks(ops: list[Op], true: Var, uses: Counter[Var]) -> Iterator[Op]:
    start = weight = 0
    for end, op in enumerate(ops, 1):
        weight += _weight(op)
        if weight >= _HEAVIEST or end == len(ops):
            yield guarded(ops[start:end], true, uses)
            start, weight = end, 0
