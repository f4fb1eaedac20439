"""Definite assignment: which reads may find their variable unbound."""

from __future__ import annotations

from collections.abc import Iterable

import gast

from ..nodes import EXITS, LOOPS, TRIES, WITHS, Block, Names, Node, is_endless
from .accesses import Use, accesses, named
from .scopes import Scope

Bound = Names | None  # the names that are certainly bound, or None where control never gets


def unsure_reads(scope: Scope) -> dict[Node, str]:
    """Each such read of one of the scope's variables, in its closures too, with the name.

    Once exits are lowered, a path that has left meets the others again. If it brings along a name
    that it may still read but has not bound, the others must check that name too.
    """
    walk = _Walk(scope, frozenset())
    brought = walk.captured.union(walk.unsure.values())
    return _Walk(scope, brought).unsure if brought else walk.unsure


def _meet(*paths: Bound) -> Bound:
    reached = [bound for bound in paths if bound is not None]
    return frozenset.intersection(*reached) if reached else None


class _Walk:
    def __init__(self, scope: Scope, brought: Names) -> None:
        self.variables, self.brought = scope.variables, brought
        found = accesses(scope.node.body)
        self.captured = named(found, Use.CAPTURE) & scope.variables
        self.volatile = named(found, Use.MAY_DELETE_LATER)
        self.ever_deleted = named(found, Use.DELETE) | self.volatile
        self.unsure: dict[Node, str] = {}
        self.breaks: list[Bound] = []
        self.exits: list[tuple[Node, Names]] = []  # each with what it brings along unbound
        self.block(scope.node.body, scope.parameters)

    def deleted(self, nodes: Iterable[Node]) -> Names:
        return named(accesses(nodes), Use.DELETE) if self.ever_deleted else frozenset()

    def run(self, nodes: Iterable[Node], bound: Names) -> Names:
        for use, name, node in accesses(nodes):
            if use is Use.WRITE:
                bound = bound if name in bound else bound | {name}
            elif use is not Use.MAY_WRITE and name in self.variables:
                fragile = self.ever_deleted if use is Use.CAPTURE else self.volatile
                if name not in bound or name in fragile:
                    self.unsure[node] = name
                if use is Use.DELETE:
                    bound -= {name}
        return bound

    def block(self, statements: Block, bound: Bound) -> Bound:
        unbound: Names = frozenset()
        for statement in statements:
            if bound is None:
                break
            earlier = len(self.exits)
            bound = self.statement(statement, bound)
            if exits := self.exits[earlier:]:
                unbound = unbound.union(*(names for _, names in exits))
                bound = bound and bound - unbound
        return bound and bound - unbound

    def statement(self, node: Node, bound: Names) -> Bound:
        if isinstance(node, gast.If):
            bound = self.run([node.test], bound)
            return _meet(self.block(node.body, bound), self.block(node.orelse, bound))
        if isinstance(node, LOOPS):
            return self.loop(node, bound)
        if isinstance(node, TRIES):
            return self.attempt(node, bound)
        if isinstance(node, WITHS):
            # The context manager may swallow an exception from anywhere after its entry.
            bound = self.run(node.items[:1], bound)
            finished = self.block(node.body, self.run(node.items[1:], bound))
            return _meet(finished, bound - self.deleted(node.body))
        bound = self.run([node], bound)
        if isinstance(node, EXITS):
            self.exits.append((node, self.brought - bound))
        if isinstance(node, gast.Break):
            self.breaks.append(bound)
        return None if isinstance(node, (*EXITS, gast.Raise)) else bound

    def loop(self, node: Node, bound: Names) -> Bound:
        deleted = self.deleted(node.body)
        if isinstance(node, gast.While):
            done = start = self.run([node.test], bound - deleted)
        else:
            done = self.run([node.iter], bound) - deleted
            start = self.run([node.target], done)
        outer, self.breaks = self.breaks, []
        earlier = len(self.exits)
        self.block(node.body, start)
        self.exits[earlier:] = [e for e in self.exits[earlier:] if isinstance(e[0], gast.Return)]
        breaks, self.breaks = self.breaks, outer
        return _meet(None if is_endless(node) else self.block(node.orelse, done), *breaks)

    def attempt(self, node: Node, bound: Names) -> Bound:
        earlier_breaks = len(self.breaks)
        deleted = self.deleted([node])
        ends = [self.block(node.orelse, self.block(node.body, bound))]
        for handler in node.handlers:
            start = self.run([handler.type, handler.name], bound - deleted)
            end = self.block(handler.body, start)
            ends.append(end and end - self.deleted([handler]))
        # A `break` runs the `finally` on its way, and unbinds the name of a handler that it leaves.
        self.breaks[earlier_breaks:] = [b and b - deleted for b in self.breaks[earlier_breaks:]]
        finished, cleaned = _meet(*ends), self.block(node.finalbody, bound - deleted)
        if finished is None or cleaned is None:
            return None
        return (finished - self.deleted(node.finalbody)) | cleaned
