"""Concatenate lists whose items differ in length, which Paddle's own op for arrays refuses.

Two loops join neighbours, then neighbouring pairs, and so on, so each element moves log(n) times.

>>> from dy2st.ir.text import parse
>>> graph = parse('''
... (%items: list of float32[?]) {
...   %all: float32[?] = list.concat(%items, axis=0)
... } -> %all''')
>>> print(without_ragged_concats(graph))
(%0: list of float32[?]) {
  %1: int64[] = list.length(%0)
  %2: int64[] = constant(value=0)
  %3: int64[] = constant(value=1)
  %4: bool[] = pd_op.less_than(%3, %1)
  %5: int64[], %6: list of float32[?] = while(%4, %3, %0)
  (%7: int64[], %8: list of float32[?]) {
    %9: int64[] = pd_op.add(%7, %7)
    %10: bool[] = pd_op.less_than(%7, %1)
    %11: int64[], %12: list of float32[?] = while(%10, %7, %8)
    (%13: int64[], %14: list of float32[?]) {
      %15: int64[] = pd_op.subtract(%13, %7)
      %16: float32[?] = list.get(%14, %15)
      %17: float32[?] = list.get(%14, %13)
      %18: float32[?] = pd_op.concat([%16, %17], %2)
      %19: int64[] = pd_op.add(%13, %9)
      %20: list of float32[?] = list.set(%14, %15, %18)
      %21: bool[] = pd_op.less_than(%19, %1)
    } -> %21, %19, %20
    %22: bool[] = pd_op.less_than(%9, %1)
  } -> %22, %9, %12
  %23: int64[] = constant(value=0)
  %24: float32[?] = list.get(%6, %23)
} -> %24
"""

from __future__ import annotations

from ...ir import INDEX, Block, Graph, Op, Var
from ...ir.builder import Builder
from ...ir.passes import after_pass


def without_ragged_concats(graph: Graph) -> Graph:
    """Return `graph`, or a copy in which each such `list.concat` is a pair of loops."""
    if not any(map(_is_ragged, graph.body.walk())):
        return graph
    graph = graph.copy()
    for block in graph.body.all_blocks():
        block.ops = [new for op in block.ops for new in (_loops(op) if _is_ragged(op) else [op])]
    after_pass("without_ragged_concats", graph)
    return graph


def _is_ragged(op: Op) -> bool:
    return op.name == "list.concat" and op.uses[0].tensor.shape[op.attrs["axis"]] is None


def _loops(op: Op) -> list[Op]:
    [items], block = op.uses, Block()
    build = Builder(block, op.location)
    length, axis = build.length(items), build.index(op.attrs["axis"])

    def one_round(step: Var, items: Var) -> list[Var]:
        stride = build.shift(step, step)

        def join(right: Var, items: Var) -> list[Var]:
            left = build.op("pd_op.subtract", [right, step], INDEX)
            pair = build.get(items, left), build.get(items, right)
            both = build.op("pd_op.concat", [pair, axis], items.tensor)
            return [build.shift(right, stride), build.set(items, left, both)]

        return [stride, *build.count_up(step, length, join, items)]

    build.get(build.count_up(build.index(1), length, one_round, items)[0], build.index(0))
    block.ops[-1].outputs = op.outputs
    return block.ops
