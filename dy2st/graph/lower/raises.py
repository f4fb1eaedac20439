"""Turn `raise` into data flow, for a runtime that prunes and reorders ops as their operands allow.

A *token*, a bool that is always true, passes through every `raise` and the control flow around it,
and ends in the first result. That keeps the failures in order, and keeps them from being pruned. A
loop waits for the token too, since one that a `raise` should have prevented may never end.

>>> from dy2st.ir.text import show
>>> show(thread_raises, '''
... (%bad: bool[], %x: float32[2]) {
...   if(%bad)
...   () {
...     raise([], [], text='ValueError: bad')
...   } ->
...   () {
...   } ->
... } -> %x''')
(%bad: bool[], %x: float32[2]) {
  %0: bool[] = constant(value=True)
  %1: bool[] = if(%bad)
  () {
    %2: bool[] = raise.fail(%0, text='ValueError: bad')
  } -> %2
  () {
  } -> %0
  %3: float32[2] = raise.after(%x, %1)
} -> %3
"""

from __future__ import annotations

from ...ir import FLAG, Block, Graph, Op, Var
from ...ir.builder import Builder
from ...ir.flow import containing, thread
from ...ir.passes import after_pass


def thread_raises(graph: Graph) -> None:
    """Replace each `raise` by a `raise.fail`. A graph with no results is left as it is."""
    body = graph.body
    raising, looping = containing(body, "raise"), containing(body, "while")
    if not raising or not body.results:
        return
    opening = Block()
    build = Builder(opening)
    start = build.flag(True)

    def rewrite(block: Block, tokens: list[Var]) -> list[Var]:
        ops, block.ops = block.ops, []
        with build.inside(block):
            for op in ops:
                tokens = emit(op, tokens)
        return tokens

    def emit(op: Op, tokens: list[Var]) -> list[Var]:
        build.location = op.location
        if op.name == "raise":
            return [build.op("raise.fail", tokens, FLAG, text=op.attrs.get("text", ""))]
        if op in looping and tokens != [start]:
            op.inputs[0] = build.op("pd_op.logical_and", [op.uses[0], *tokens], op.uses[0].type)
        build.extend([op])
        return thread(op, tokens, rewrite) if op in raising else tokens

    first, tokens = body.results[0], rewrite(body, [start])
    with build.inside(body):
        body.results[0] = build.op("raise.after", [first, *tokens], first.type)
    body.ops[:0] = opening.ops
    after_pass("thread_raises", graph)
