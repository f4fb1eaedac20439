"""`if` statements."""

from __future__ import annotations

import gast

from ..nodes import Block, Node, constant, load, located, tuple_of
from .staging import StagingPass

_SWITCH_TESTS = 3  # From this many tests on, a chain stays flat.


class LowerBranches(StagingPass):
    """Make each arm of an `if` a function, and the `if` a call.

    >>> from ..pipeline import show
    >>> show(LowerBranches, '''
    ... def clip(x):
    ...     if x > 1:
    ...         x = 1
    ...     return x''')
    def clip(x):
        def if_2():
            x = 1
        d2s.cond(x > 1, if_2, carry=('x',))
        return x
    """

    triggers = (gast.If, gast.While, gast.For)

    def visit_If(self, node: Node) -> Block:
        join = self.unit.joins.get(node)
        if join is None:
            node.test = self.unit.call("truth", node, self.descend(node).test)
            return [node]
        if join.flag:
            rest = self.unit.helper("rest", node, self.block(node.body))
            return self.stage("unless", node, [rest], load(join.flag), load(rest.name))
        links = [node]
        while len(tail := links[-1].orelse) == 1 and self.is_elif(tail[0]):
            links += tail
        return self.switch(links) if len(links) >= _SWITCH_TESTS else self.cond(node)

    def is_elif(self, node: Node) -> bool:
        join = self.unit.joins.get(node)
        return isinstance(node, gast.If) and join is not None and join.flag is None

    def arm(self, stem: str, origin: Node, body: Block) -> Node | None:
        body = [node for node in self.block(body) if not isinstance(node, gast.Pass)]
        return self.unit.helper(stem, origin, body) if body else None

    def cond(self, node: Node) -> Block:
        test = self.visit(node.test)
        taken, other = self.arm("if", node, node.body), self.arm("else", node, node.orelse)
        functions = [_reference(taken), _reference(other)] if other else [_reference(taken)]
        return self.stage("cond", node, [*filter(None, [taken, other])], test, *functions)

    def switch(self, links: list[Node]) -> Block:
        first, last = links[0], links[-1]
        tests = [self.unit.thunk(self.visit(link.test)) for link in links]
        taken = [self.arm("if" if link is first else "elif", link, link.body) for link in links]
        other = self.arm("else", last, last.orelse)
        cases = [
            located(tuple_of([test, _reference(arm)]), link)
            for link, test, arm in zip(links, tests, taken, strict=True)
        ]
        helpers = [*tests, *filter(None, [*taken, other])]
        return self.stage("switch", first, helpers, *cases, otherwise=other and _reference(other))


def _reference(helper: Node | None) -> Node:
    return load(helper.name) if helper else constant(None)
