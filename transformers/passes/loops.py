"""`while` and `for` statements."""

from __future__ import annotations

import gast

from ..nodes import Block, Node, load, located
from .staging import StagingPass


class LowerLoops(StagingPass):
    """Make a loop's body a function, and the loop a call.

    >>> from ..pipeline import show
    >>> show(LowerLoops, '''
    ... def total(rows, y):
    ...     for row in rows:
    ...         y = y + row
    ...     return y''')
    def total(rows, y):
        def body_2(row):
            y = y + row
        d2s.for_loop(rows, body_2, carry=('y',))
        return y
    """

    triggers = (gast.While, gast.For)

    def visit_While(self, node: Node) -> Block:
        if self.descend(node) not in self.unit.joins:
            node.test = self.unit.call("truth", node, node.test)
            return [node]
        test, body = (
            self.unit.thunk(node.test),
            self.unit.helper("body", node, self.iteration(node)),
        )
        return self.stage("while_loop", node, [test, body], test, load(body.name))

    def visit_For(self, node: Node) -> Block:
        if self.descend(node) not in self.unit.joins:
            node.iter = self.unit.call("iterate", node, node.iter)
            return [node]
        name, iteration = getattr(node.target, "id", ""), self.iteration(node)
        if name not in self.scope.variables or name in self.unit.joins[node].live:
            name = self.unit.fresh("item", node)
            iteration.insert(0, located(gast.Assign([node.target], load(name), None), node))
        body = self.unit.helper("body", node, iteration, [name])
        return self.stage("for_loop", node, [body], node.iter, load(body.name))

    def iteration(self, loop: Node) -> Block:
        """The body without its closing `if stop: break`, which is now the operator's job."""
        return list(loop.body[:-1] if self.unit.joins[loop].flag else loop.body)
