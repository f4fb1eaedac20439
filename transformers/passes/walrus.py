"""Assignment expressions."""

from __future__ import annotations

import gast

from ..nodes import Node, load
from .base import Pass


class RebindWalruses(Pass):
    """Keep a walrus that has moved into a generated lambda writing to the user's variable.

    >>> from ..pipeline import show
    >>> show(RebindWalruses, "ok = ready and (n := count())")
    ok = d2s.and_(ready, lambda: d2s.assign(lambda: n, count()))
    """

    triggers = (gast.NamedExpr,)
    deferred = False

    def visit_Lambda(self, node: Node) -> Node:
        outer = self.deferred
        self.deferred |= node in self.unit.helpers
        super().visit_Lambda(node)
        self.deferred = outer
        return node

    def rewrite(self, function: Node) -> None:
        outer, self.deferred = self.deferred, False
        super().rewrite(function)
        self.deferred = outer

    def visit_NamedExpr(self, node: Node) -> Node:
        name = self.descend(node).target.id
        if name in self.scope.nonlocals or (self.deferred and name in self.scope.variables):
            return self.unit.call("assign", node, self.unit.thunk(load(name)), node.value)
        return node
