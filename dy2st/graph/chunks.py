"""Split a long block into a tree of `if True`, for Paddle's executor only.

It gives each nested block a copy of the table of all the variables around it, and relates each op
of a block to every other. Without this, a thousand `if`s in a row take minutes and gigabytes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ..ir import Graph, Op, TensorType, Var
from .flatten import count_uses, guarded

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
