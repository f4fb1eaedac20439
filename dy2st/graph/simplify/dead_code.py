"""Remove what no result and no effect depends on, through branches and around loops."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from ...ir import Block, Graph, Op, Var
from ..effects import has_effect


def remove_dead_code(graph: Graph) -> None:
    live = _live(graph.body)
    pending = [graph.body]
    while pending:
        block = pending.pop()
        block.ops = [op for op in block.ops if op in live]
        for op in block.ops:
            pending += op.blocks
            if op.name in ("if", "while"):
                deciding = op.blocks[0].args or op.results
                keep_results(op, [var in live for var in deciding])


def keep_results(op: Op, kept: Sequence[bool]) -> None:
    """Leave an `if` or a `while` with only some of its results."""
    op.outputs = list(compress(op.outputs, kept))
    if op.name == "while":
        op.blocks[0].args = list(compress(op.blocks[0].args, kept))
        kept = [True, *kept]
        op.inputs = list(compress(op.inputs, kept))
    for block in op.blocks:
        block.results = list(compress(block.results, kept))


def _live(body: Block) -> set[Var | Op]:
    needs: dict[Var | Op, list[Var | Op]] = {}
    parents: dict[Op, Op] = {}
    pending: list[Var | Op] = [*body.results]
    for op in body.walk():
        needs.update({var: [op] for var in op.results})
        if op.name == "if":
            needs[op] = [*op.uses]
            for result, *yields in zip(op.results, *(b.results for b in op.blocks), strict=True):
                needs[result] += yields
        elif op.name == "while":
            [loop] = op.blocks
            needs[op] = [op.uses[0], loop.results[0]]
            carried = zip(op.results, loop.args, op.uses[1:], loop.results[1:], strict=True)
            for result, arg, initial, following in carried:
                needs[result].append(arg)
                needs[arg] = [initial, following]
        else:
            needs[op] = [*op.uses, *(var for block in op.blocks for var in block.results)]
        if op in parents:
            needs[op].append(parents[op])
        parents.update({inner: op for block in op.blocks for inner in block.ops})
        if has_effect(op):
            pending.append(op)
    live = set[Var | Op]()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    return live
