"""The walk that all passes share."""

from __future__ import annotations

import ast
from typing import ClassVar

import gast

from ..analyses.scopes import suspends
from ..nodes import FUNCTIONS, Block, Node, located, walk_scope
from ..unit import Unit


class Pass:
    """Rewrite a unit's tree in place. `visit_X` returns a node or, for a statement, a block.

    The walk covers nested functions and methods. It leaves alone annotations, the statements of
    a class body, and the root's own defaults, which have been evaluated already.
    """

    triggers: ClassVar[tuple[type, ...]] = ()  # The pass runs only if the unit has such a node.

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.scope = unit.scopes[unit.root]

    def run(self) -> None:
        if not self.triggers or self.unit.kinds.intersection(self.triggers):
            self.enter(self.unit.root)

    def enter(self, function: Node) -> None:
        outer, self.scope = self.scope, self.unit.scopes[function]
        self.rewrite(function)
        self.scope = outer

    def rewrite(self, function: Node) -> None:
        """Rewrite the body of one of the user's functions, whose scope is `self.scope`."""
        if isinstance(function, gast.Lambda):
            function.body = self.visit(function.body)
        else:
            function.body = self.block(function.body)

    def can_defer(self, *expressions: Node) -> bool:
        """Whether `expressions` mean the same inside a generated lambda."""
        return not (self.scope.is_pinned or (self.scope.suspends and suspends(expressions)))

    def visit(self, node: Node) -> Node:
        return getattr(self, f"visit_{type(node).__name__}", self.descend)(node)

    def block(self, items: list[Node]) -> Block:
        """Visit a list of nodes. A block that loses all its statements gets a `pass`."""
        done = []
        for item in items:
            new = self.visit(item) if isinstance(item, ast.AST) else item
            done += new if type(new) is list else [new]
        return done or [located(gast.Pass(), item) for item in items[:1]]

    def descend(self, node: Node) -> Node:
        for field in node._fields:
            value = getattr(node, field, None)
            if type(value) is list:
                setattr(node, field, self.block(value))
            elif isinstance(value, ast.AST) and value._fields:
                setattr(node, field, self.visit(value))
        return node

    def keep(self, node: Node) -> Node:
        return node

    visit_Constant = visit_TypeAlias = keep

    def visit_FunctionDef(self, node: Node) -> Node:
        if node in self.unit.helpers:
            Pass.rewrite(self, node)
        elif node not in self.unit.plumbing:
            if not isinstance(node, gast.Lambda):
                node.decorator_list = self.decorators(node)
            node.args.defaults = self.block(node.args.defaults)
            node.args.kw_defaults = self.block(node.args.kw_defaults)
            self.enter(node)
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: Node) -> Node:
        node.decorator_list = self.decorators(node)
        node.bases, node.keywords = self.block(node.bases), self.block(node.keywords)
        self.members(node)
        return node

    def decorators(self, definition: Node) -> list[Node]:
        return self.block(definition.decorator_list)

    def members(self, definition: Node) -> None:
        for node in list(walk_scope(definition.body)):
            if isinstance(node, FUNCTIONS):
                self.enter(node)
            elif isinstance(node, gast.ClassDef):
                self.members(node)
