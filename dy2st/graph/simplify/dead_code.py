"""Remove what no result and no effect depends on, through branches and around loops.

>>> from dy2st.ir.text import show
>>> show(remove_dead_code, '''
... (%go: bool[], %x: float32[]) {
...   %y: float32[], %unread: float32[] = while(%go, %x, %x)
...   (%a: float32[], %b: float32[]) {
...     %sin: float32[] = pd_op.sin(%a)
...     %cos: float32[] = pd_op.cos(%b)
...   } -> %go, %sin, %cos
... } -> %y''')
(%go: bool[], %x: float32[]) {
  %y: float32[] = while(%go, %x)
  (%a: float32[]) {
    %sin: float32[] = pd_op.sin(%a)
  } -> %go, %sin
} -> %y
"""

from __future__ import annotations

from collections.abc import Callable

from ...ir import Block, Graph, Op, Var, ops
from ...ir.flow import closure, flows


def remove_dead_code(graph: Graph, has_effect: Callable[[Op], bool] = ops.has_effect) -> None:
    """`has_effect` says which ops must stay though nothing uses their results."""
    live = live_parts(graph.body, has_effect)
    pending = [graph.body]
    while pending:
        block = pending.pop()
        block.ops = [op for op in block.ops if op in live]
        for op in block.ops:
            pending += op.blocks
            if op.name in ("if", "while"):
                deciding = op.blocks[0].args or op.results
                op.keep_results([var in live for var in deciding])


def live_parts(body: Block, has_effect: Callable[[Op], bool] = ops.has_effect) -> set[Var | Op]:
    """The variables and the ops that a result or an effect depends on."""
    needs: dict[Var | Op, list[Var | Op]] = {}
    parents: dict[Op, Op] = {}
    roots: list[Var | Op] = [*body.results]
    for op in body.walk():
        needs.update({var: [op] for var in op.results})
        if op.name in ("if", "while"):
            # The op itself needs only its tests. Each value that it passes on has its own needs.
            needs[op] = [op.uses[0], *op.blocks[0].results[: op.name == "while"]]
            for target, sources in flows(op):
                needs[target] = [op, *sources]
        else:
            needs[op] = [*op.uses, *(var for block in op.blocks for var in block.results)]
        if op in parents:
            needs[op].append(parents[op])
        parents.update({inner: op for block in op.blocks for inner in block.ops})
        if has_effect(op):
            roots.append(op)
    return closure(roots, lambda item: needs.get(item, ()))
