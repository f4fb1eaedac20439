"""Rewrite deep nests of `if` as flat ones that flags guard, since ONNX cannot hold 32 levels.

Each `if` of a deep nest becomes a flag for either branch, an `if` on that flag around the ops of
each, and a last `if` that merges their results. Here even one level counts as deep:

>>> from dy2st.ir.text import show
>>> show(lambda graph: flatten_branches(graph, kept_height=0), '''
... (%test: bool[], %x: float32[]) {
...   %y: float32[] = if(%test)
...   () {
...     %sin: float32[] = pd_op.sin(%x)
...   } -> %sin
...   () {
...   } -> %x
... } -> %y''')
(%test: bool[], %x: float32[]) {
  %0: bool[] = constant(value=True)
  %1: bool[] = constant(value=False)
  %2: bool[] = if(%0)
  () {
  } -> %test
  () {
  } -> %1
  %3: bool[] = if(%2)
  () {
  } -> %0
  () {
  } -> %1
  %4: bool[] = if(%3)
  () {
  } -> %1
  () {
  } -> %0
  %sin: float32[] = if(%3)
  () {
    %5: float32[] = pd_op.sin(%x)
  } -> %5
  () {
    %6: float32[] = undefined()
  } -> %6
  %y: float32[] = if(%3)
  () {
  } -> %sin
  () {
  } -> %x
} -> %y
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from ...ir import FLAG, Block, Graph, Op, Var
from ...ir.builder import Builder
from ...ir.passes import after_pass


def flatten_branches(graph: Graph, kept_height: int = 6) -> None:
    """A nest of up to `kept_height` levels is faster left as it is."""
    heights: dict[Op, int] = {}
    for op in reversed(list(graph.body.walk())):
        inner = [heights[one] for block in op.blocks for one in block.ops]
        heights[op] = bool(op.blocks) + max(inner, default=0)
    deep = {op for op, height in heights.items() if op.name == "if" and height > kept_height}
    if deep:
        # Inner bodies come first, because guarding a loop copies it.
        for body in [*(op.blocks[0] for op in heights if op.name == "while"), graph.body]:
            if not deep.isdisjoint(body.ops):
                body.ops = list(_flatten(body, deep))
        after_pass("flatten_branches", graph)


def guarded(ops: list[Op], flag: Var | None, uses: Mapping[Var, int]) -> Op:
    """An `if` that runs `ops` when `flag` is true, and else leaves their results undefined."""
    inside = Block([], ops).use_counts()
    needed = [var for op in ops for var in op.results if uses.get(var, 0) > inside[var]]
    junk = [Var(var.type) for var in needed]
    skipped = Block([], [Op("undefined", [], [var]) for var in junk], junk)
    blocks = [Block([], ops, needed).copy({}), skipped]
    return Op("if", [flag], [*needed], blocks=blocks, location=ops[0].location)


def _flatten(body: Block, deep: set[Op]) -> Iterator[Op]:
    uses = body.use_counts()
    constants = Block()
    true, false = map(Builder(constants).flag, (True, False))
    yield from constants.ops
    pending = [(body.ops, true)]  # stretches of ops, with the flag that guards each
    while pending:
        ops, flag = pending.pop()
        stretches = [
            list(stretch) for _, stretch in itertools.groupby(ops, lambda op: op in deep and op)
        ]
        if len(stretches) > 1:
            pending += [(stretch, flag) for stretch in reversed(stretches)]
        elif ops and ops[0] in deep:
            (op,), (then, otherwise) = ops, ops[0].blocks
            taken, other = Var(FLAG), Var(FLAG)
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
