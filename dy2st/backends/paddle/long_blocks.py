"""Split a long block into a tree of `if True`, which Paddle's executor builds much faster.

It gives each nested block a copy of the table of all the variables around it, and relates each op
of a block to every other. Without this, a thousand `if`s in a row take minutes and gigabytes.

>>> from dy2st.ir.text import parse
>>> graph = parse("(%x: float32[]) {\\n} -> %x")
>>> build = Builder(graph.body)
>>> for _ in range(1500):
...     graph.body.results = [build.op("pd_op.sin", graph.body.results, graph.body.args[0].type)]
>>> split_long_blocks(graph)
>>> [(op.name, [len(block.ops) for block in op.blocks]) for op in graph.body.ops]
[('constant', []), ('if', [512, 1]), ('if', [512, 1]), ('if', [476, 1])]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ...graph.lower.flatten_ifs import guarded
from ...ir import Block, Graph, Op, Var
from ...ir.builder import Builder

_BLOCK_WEIGHT = 16  # in ops
_HEAVIEST = 512


def split_long_blocks(graph: Graph) -> None:
    opening = Block()
    true = Builder(opening).flag(True)
    is_split = False
    # Inner blocks come first, because guarding an op copies them.
    for block in reversed(graph.body.all_blocks()):
        while sum(map(_weight, block.ops)) > 2 * _HEAVIEST:
            block.ops, is_split = list(_chunks(block.ops, true, block.use_counts())), True
    if is_split:
        graph.body.ops[:0] = opening.ops


def _weight(op: Op) -> int:
    return 1 + _BLOCK_WEIGHT * len(op.blocks)


def _chunks(ops: list[Op], true: Var, uses: Counter[Var]) -> Iterator[Op]:
    start = weight = 0
    for end, op in enumerate(ops, 1):
        weight += _weight(op)
        if weight >= _HEAVIEST or end == len(ops):
            yield guarded(ops[start:end], true, uses)
            start, weight = end, 0
