"""The forward walk that most passes share."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Block, Graph, Op, Var, renamed


class Rewriter:
    """Visits each op after those it depends on and those nested in it, and rebuilds the blocks."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.makers: dict[Var, Op] = {}
        self._names: dict[Var, Var] = {}
        self._ops: list[Op] = []

    def run(self) -> None:
        self.block(self.graph.body)

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        """Variables that replace the op's results, or None to keep the op."""
        raise NotImplementedError

    def block(self, block: Block) -> None:
        outer, self._ops, names = self._ops, [], self._names
        for op in block.ops:
            op.inputs = [renamed(operand, names) for operand in op.inputs]
            for inner in op.blocks:
                self.block(inner)
            replacements = self.rewrite(op)
            if replacements is None:
                self.emit(op)
            else:
                names.update(zip(op.results, replacements, strict=True))
        block.results = [names.get(var, var) for var in block.results]
        block.ops, self._ops = self._ops, outer

    def emit(self, *ops: Op) -> None:
        """Put ops before the one being rewritten."""
        self._ops += ops
        self.makers.update({var: op for op in ops for var in op.results})
