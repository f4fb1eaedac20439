"""Rewrite deep nests of `if` as flat ones that flags guard. ONNX cannot hold 32 levels.

if a:                       if a: x = f()
    x = f()                 if not a: b = g()
else:                       if not a and b: ...
    if g(): ...             ...
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...ir import Block, Graph, Op, TensorType, Var

_KEPT_HEIGHT = 6  # A nest this shallow is faster left as it is.
_FLAG = TensorType("bool", ())


def flatten_branches(graph: Graph) -> None:
    heights: dict[Op, int] = {}
    for op in reversed(list(graph.body.walk())):
        inner = [heights[one] for block in op.blocks for one in block.ops]
        heights[op] = bool(op.blocks) + max(inner, default=0)
    deep = {op for op, height in heights.items() if op.name == "if" and height > _KEPT_HEIGHT}
    if deep:
        # Inner bodies come first, because guarding a loop copies it.
        for body in [*(op.blocks[0] for op in heights if op.name == "while"), graph.body]:
            if not deep.isdisjoint(body.ops):
                body.ops = list(_flatten(body, deep))


def count_uses(block: Block) -> Counter[Var]:
    uses = Counter(block.results)
    for op in block.walk():
        uses.update(itertools.chain(op.uses, *(inner.results for inner in op.blocks)))
    return uses


def guarded(ops: list[Op], flag: Var | None, uses: Mapping[Var, int]) -> Op:
    """An `if` that runs `ops` when `flag` is true, and else leaves their results undefined."""
    inside = count_uses(Block([], ops))
    needed = [var for op in ops for var in op.results if uses.get(var, 0) > inside[var]]
    junk = [Var(var.type) for var in needed]
    skipped = Block([], [Op("undefined", [], [var]) for var in junk], junk)
    blocks = [Block([], ops, needed).copy({}), skipped]
    return Op("if", [flag], [*needed], blocks=blocks, location=ops[0].location)


def _flatten(body: Block, deep: set[Op]) -> Iterator[Op]:
    uses = count_uses(body)
    true, false = Var(_FLAG), Var(_FLAG)
    yield Op("constant", [], [true], {"value": np.array(True)})
    yield Op("constant", [], [false], {"value": np.array(False)})
    pending = [(body.ops, true)]  # stretches of ops, with the flag that guards each
    while pending:
        ops, flag = pending.pop()
        runs = [list(run) for _, run in itertools.groupby(ops, lambda op: op in deep and op)]
        if len(runs) > 1:
            pending += [(run, flag) for run in reversed(runs)]
        elif ops and ops[0] in deep:
            (op,), (then, otherwise) = ops, ops[0].blocks
            taken, other = Var(_FLAG), Var(_FLAG)
            test = Var(op.uses[0].type)
            yield _select(flag, op.uses, [false], [test])
            yield _select(test, [true], [false], [taken])
            yield _select(taken, [false], [flag], [other])
            merge = _select(taken, then.results, otherwise.results, op.results)
            pending += [([merge], true), (otherwise.ops, other), (then.ops, taken)]
        elif flag is true:
            yield from ops
        elif ops:
            yield guarded(ops, flag, uses)


def _select(flag: Var, then: Sequence[Var], otherwise: Sequence[Var], results: list[Var]) -> Op:
    blocks = [Block([], [], list(then)), Block([], [], list(otherwise))]
    return Op("if", [flag], [*results], blocks=blocks)
