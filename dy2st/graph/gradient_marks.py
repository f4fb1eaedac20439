"""Forget what only a backward pass would read."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Graph, Op, Var, flat
from .rewriting import Rewriter


def drop_gradient_marks(graph: Graph) -> None:
    _Dropper(graph).run()


class _Dropper(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Var] | None:
        op.differentiable = True
        return list(flat(op.inputs[-1:])) if op.name in ("detach", "custom_gradient") else None
