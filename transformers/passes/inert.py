"""Statements that do nothing when they run."""

from __future__ import annotations

import gast

from ..nodes import Block, Node, children, located
from .base import Pass


class DropInert(Pass):
    """Drop what never runs: a variable's annotation, which `nonlocal` forbids, and `-O` asserts.

    >>> from ..pipeline import show
    >>> show(DropInert, "total: float = 0.0; count: int")
    total = 0.0
    """

    triggers = (gast.AnnAssign, gast.Assert)

    def visit_AnnAssign(self, node: Node) -> Block:
        if node.value:
            return [self.descend(located(gast.Assign([node.target], node.value, None), node))]
        # Python still evaluates the owner and key of a target that it does not assign.
        parts = [part for part in children(node.target) if not isinstance(part, gast.Slice)]
        return [located(gast.Expr(self.visit(part)), node) for part in parts]

    def visit_Assert(self, node: Node) -> Block:
        return [self.descend(node)] if __debug__ else []
