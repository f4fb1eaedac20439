"""`and`, `or`, `not` and conditional expressions."""

from __future__ import annotations

import gast

from ..nodes import COMPREHENSIONS, Node
from .base import Pass


class LowerLogic(Pass):
    """Hand logic to operators. Where only the truth is used, the operands need not merge.

    >>> from ..pipeline import show
    >>> show(LowerLogic, "y = a or b if c and not d else e")
    y = d2s.if_exp(d2s.all_(c, lambda: d2s.not_(d)), lambda: d2s.or_(a, lambda: b), lambda: e)
    """

    triggers = (gast.BoolOp, gast.UnaryOp, gast.IfExp, *COMPREHENSIONS)

    def test(self, node: Node) -> Node:
        """Visit an expression that matters only for its truth."""
        if isinstance(node, gast.BoolOp):
            return self.visit_BoolOp(node, is_test=True)
        if isinstance(node, gast.IfExp):
            return self.visit_IfExp(node, is_test=True)
        return self.visit(node)

    def python_test(self, node: Node) -> Node:
        return self.unit.call("truth", node, self.test(node))

    def visit_If(self, node: Node) -> Node:
        node.test = self.test(node.test)
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        return node

    visit_While = visit_If

    def visit_Assert(self, node: Node) -> Node:
        node.test, node.msg = self.test(node.test), node.msg and self.visit(node.msg)
        return node

    def visit_comprehension(self, node: Node) -> Node:
        node.iter, node.ifs = self.visit(node.iter), [self.python_test(test) for test in node.ifs]
        return node

    def visit_Lambda(self, node: Node) -> Node:
        if node not in self.unit.predicates:
            return super().visit_Lambda(node)
        node.body = self.test(node.body)
        return node

    def visit_UnaryOp(self, node: Node) -> Node:
        if not isinstance(node.op, gast.Not):
            return self.descend(node)
        return self.unit.call("not_", node, self.test(node.operand))

    def visit_BoolOp(self, node: Node, is_test: bool = False) -> Node:
        if not self.can_defer(*node.values[1:]):
            node.values = [*map(self.python_test if is_test else self.visit, node.values)]
            return node
        first, *others = map(self.test if is_test else self.visit, node.values)
        names = ("all_", "and_") if isinstance(node.op, gast.And) else ("any_", "or_")
        return self.unit.call(names[not is_test], node, first, *map(self.unit.thunk, others))

    def visit_IfExp(self, node: Node, is_test: bool = False) -> Node:
        can_defer = self.can_defer(node.body, node.orelse)
        options = [*map(self.test if is_test else self.visit, [node.body, node.orelse])]
        if can_defer:
            thunks = map(self.unit.thunk, options)
            return self.unit.call("if_exp", node, self.test(node.test), *thunks)
        node.test, (node.body, node.orelse) = self.python_test(node.test), options
        return node
