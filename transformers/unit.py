"""One function on its way through the passes, with the side tables that they share.

A *helper* is a generated function or lambda that holds a part of the user's code, such as the arm
of an `if`. A *guard* is a generated `if` that skips the code after a `return`, `break` or
`continue`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import gast

from . import nodes
from .analyses.scopes import Scope, find_scopes
from .nodes import Block, Names, Node


class Join(NamedTuple):
    """The point where the paths through an `if` or a loop meet again."""

    live: Names  # on any of the paths
    kept: Names  # on the path that skips a guard, or that leaves a loop
    flag: str | None = None  # what skips the guard, or stops the loop


class Unit:
    def __init__(self, root: Node, owner: str | None = None, free: Iterable[str] = ()) -> None:
        self.root = root
        self.free = frozenset(free)
        self.scopes = find_scopes(root, owner)

        self.kinds: set[type] = set()  # A pass with nothing to do is skipped.
        self._taken = set(self.free)
        stack = [root]
        while stack:
            node = stack.pop()
            self.kinds.add(type(node))
            self._taken.update(_identifiers(node))
            stack += nodes.children(node)

        self.generated: set[str] = set()
        self.results: set[str] = set()
        self.operators = self.fresh("d2s")

        self.joins: dict[Node, Join] = {}  # the `if`s and loops to convert
        self.helpers: set[Node] = set()  # generated functions that hold the user's code
        self.carried: dict[Node, Names] = {}  # what the operator that calls a helper carries
        self.predicates: set[Node] = set()  # helpers whose result matters only for its truth
        self.plumbing: set[Node] = set()  # generated statements that need no operator
        self.unsure: defaultdict[Scope, set[str]] = defaultdict(set)  # may be read while unbound

    def fresh(self, stem: str, origin: Node | None = None) -> str:
        """A name that nothing else has, made of `stem` and the line of `origin`."""
        name = base = f"{stem}_{origin.lineno}" if origin else stem
        count = 0
        while name in self._taken:
            count += 1
            name = f"{base}_{count}"
        self._taken.add(name)
        self.generated.add(name)
        return name

    def operator(self, name: str) -> Node:
        return nodes.attribute(nodes.load(self.operators), name)

    def call(self, name: str, origin: Node, /, *arguments: Node, **keywords: Node | None) -> Node:
        """A call of an operator, on the line of `origin`."""
        return nodes.located(nodes.call(self.operator(name), *arguments, **keywords), origin)

    def is_operator(self, node: Node) -> bool:
        return isinstance(node, gast.Attribute) and getattr(node.value, "id", "") == self.operators

    def undefined(self, name: str, origin: Node) -> Block:
        return nodes.assign([name], self.call("Undefined", origin, nodes.constant(name)), origin)

    def thunk(self, body: Node, parameters: Iterable[str] = ()) -> Node:
        """A lambda that puts off an expression of the user's."""
        helper = gast.Lambda(nodes.signature(parameters), body)
        self.helpers.add(helper)
        return helper

    def helper(self, stem: str, origin: Node, body: Block, parameters: Iterable[str] = ()) -> Node:
        """A `def` that puts off a block of the user's."""
        helper = nodes.located(nodes.define(self.fresh(stem, origin), parameters, body), origin)
        self.helpers.add(helper)
        return helper


def _identifiers(node: Node) -> list[str]:
    if isinstance(node, gast.Name):
        return [node.id]
    if isinstance(node, (gast.Global, gast.Nonlocal)):
        return list(node.names)
    names = (getattr(node, field, None) for field in ("name", "asname", "rest"))
    return [name.partition(".")[0] for name in names if isinstance(name, str)]
