"""Reads of variables that may be unbound."""

from __future__ import annotations

from collections.abc import Iterator

import gast

from ..analyses.assignment import unsure_reads
from ..nodes import Block, Node, assign, load, located, walk_scope
from ..unit import Unit
from .base import Pass


class CheckUnbound(Pass):
    """Check each read that may find a sentinel in place of a value, and let `del` leave one.

    >>> from ..pipeline import show
    >>> show(CheckUnbound, '''
    ... if ready: y = 1
    ... z = y
    ... del z''')
    if ready:
        y = 1
    z = d2s.bound(y)
    z = d2s.Undefined('z')
    """

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.unsure: dict[Node, str] = {}
        self.class_level: set[Node] = set()

    def rewrite(self, function: Node) -> None:
        if not self.scope.is_pinned and not isinstance(function, gast.Lambda):
            found = unsure_reads(self.scope)
            self.unsure.update(found)
            self.unit.unsure[self.scope].update(found.values())
        super().rewrite(function)

    def members(self, definition: Node) -> None:
        """A class body could read a sentinel too."""
        self.class_level.update(walk_scope(definition.body))
        definition.body = self.block(definition.body)

    visit_MatchValue = visit_MatchClass = visit_MatchMapping = Pass.keep

    def check(self, name: Node) -> Node:
        return self.unit.call("bound", name, load(name.id))

    def visit_Name(self, node: Node) -> Node:
        return self.check(node) if node in self.unsure and type(node.ctx) is gast.Load else node

    def visit_AugAssign(self, node: Node) -> Block:
        target = node.target
        checks = assign([target.id], self.check(target), node) if target in self.unsure else []
        return [*checks, self.descend(node)]

    def visit_Delete(self, node: Node) -> Block:
        if node in self.class_level:
            return [node]
        done = []
        for target in _flatten(node.targets):
            if target in self.unsure:
                done.append(located(gast.Expr(self.check(target)), node))
            if getattr(target, "id", None) in self.scope.variables and not self.scope.is_pinned:
                done += self.unit.undefined(target.id, node)
            else:
                done.append(located(gast.Delete([self.visit(target)]), node))
        return done


def _flatten(targets: list[Node]) -> Iterator[Node]:
    for target in targets:
        if isinstance(target, (gast.Tuple, gast.List)):
            yield from _flatten(target.elts)
        else:
            yield target
