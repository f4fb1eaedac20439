"""`assert` statements."""

from __future__ import annotations

import gast

from ..nodes import Node, located
from .base import Pass


class LowerAssertions(Pass):
    """Hand `assert` to an operator, which builds the message only on failure.

    >>> from ..pipeline import show
    >>> show(LowerAssertions, "assert x.min() > 0, describe(x)")
    d2s.assert_(x.min() > 0, lambda: describe(x))
    """

    triggers = (gast.Assert,)

    def visit_Assert(self, node: Node) -> Node:
        message = [node.msg] if self.descend(node).msg else []
        if not self.can_defer(*message):
            node.test = self.unit.call("truth", node, node.test)
            return node
        check = self.unit.call("assert_", node, node.test, *map(self.unit.thunk, message))
        return located(gast.Expr(check), node)
