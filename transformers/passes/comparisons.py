"""Chained comparisons."""

from __future__ import annotations

import copy

import gast

from ..nodes import Node, load, located, store
from .base import Pass


class SplitComparisons(Pass):
    """Split a chained comparison, whose hidden `and` would call `bool` on a tensor.

    >>> from ..pipeline import show
    >>> show(SplitComparisons, "ok = 0 < f(x) < top")
    ok = 0 < (middle_1 := f(x)) and middle_1 < top
    """

    triggers = (gast.Compare,)

    def visit_comprehension(self, node: Node) -> Node:
        """Python allows no walrus anywhere in the iterable of a comprehension that stayed."""
        node.ifs = self.block(node.ifs)
        return node

    def visit_Compare(self, node: Node) -> Node:
        self.descend(node)
        return node if len(node.ops) == 1 else located(self.split(node), node)

    def split(self, node: Node) -> Node:
        if len(node.ops) == 1:
            return node
        self.unit.kinds.add(gast.BoolOp)
        middle, *others = node.comparators
        if isinstance(middle, (gast.Name, gast.Constant)):
            again = copy.copy(middle)
        else:
            name = self.unit.fresh("middle", middle)
            middle, again = located(gast.NamedExpr(store(name), middle), middle), load(name)
        # The rest nests, so that it can see a `middle` that is bound inside a lambda.
        rest = self.split(gast.Compare(again, node.ops[1:], others))
        return gast.BoolOp(gast.And(), [gast.Compare(node.left, node.ops[:1], [middle]), rest])
