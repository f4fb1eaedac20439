"""What a piece of code does to the variables of its scope, in the order that it runs."""

from __future__ import annotations

import enum
from collections.abc import Container, Iterable
from typing import NamedTuple

import gast

from ..nodes import DEFS, Names, Node, body_of, children, header, parameters

# Calls that are done with a `key=` function, or with a generator, when they return.
_ORDERING = {"max", "min", "sort", "sorted"}
_CONSUMING = _ORDERING | {"all", "any", "extend", "join", "next", "prod", "sum"}
_CONSUMING |= {"dict", "frozenset", "list", "set", "tuple"}


class Use(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    MAY_WRITE = enum.auto()
    DELETE = enum.auto()
    CAPTURE = enum.auto()  # by a closure that may run at any later time
    MAY_DELETE_LATER = enum.auto()  # by such a closure
    GLOBAL = enum.auto()
    NONLOCAL = enum.auto()


BINDINGS = (Use.WRITE, Use.MAY_WRITE, Use.DELETE)


class Access(NamedTuple):
    use: Use
    name: str
    node: Node


def accesses(
    nodes: Iterable[Node], helpers: Container[Node] = (), skipped: Container[Node] = ()
) -> list[Access]:
    """The accesses of `nodes`. Generated functions, the `helpers`, count as inline code."""
    return _Collector(helpers, skipped).collect(nodes)


def named(found: Iterable[Access], *uses: Use) -> Names:
    return frozenset(access.name for access in found if access.use in uses)


def written(nodes: Iterable[Node], helpers: Container[Node] = ()) -> Names:
    return named(accesses(nodes, helpers), *BINDINGS)


class _Collector:
    def __init__(self, helpers: Container[Node], skipped: Container[Node]) -> None:
        self.helpers, self.skipped = helpers, skipped
        self.found: list[Access] = []
        self.consumed: set[Node] = set()

    def collect(self, nodes: Iterable[Node]) -> list[Access]:
        outer, self.found = self.found, []
        self.visit(*nodes)
        inner, self.found = self.found, outer
        return inner

    def visit(self, *nodes: Node) -> None:
        for node in filter(None, nodes):
            if method := getattr(self, f"visit_{type(node).__name__}", None):
                method(node)
            else:
                self.visit(*children(node))

    def add(self, use: Use, name: str | None, node: Node) -> None:
        if name is not None:
            self.found.append(Access(use, name, node))

    def perhaps(self, nodes: Iterable[Node], hidden: Container[str] = ()) -> None:
        """Visit code that may not run, and in which the `hidden` names are other variables."""
        for use, name, node in self.collect(nodes):
            if name not in hidden:
                self.add(Use.MAY_WRITE if use is Use.WRITE else use, name, node)

    def visit_Name(self, node: Node) -> None:
        uses = {gast.Load: Use.READ, gast.Del: Use.DELETE}
        self.add(uses.get(type(node.ctx), Use.WRITE), node.id, node)

    def visit_Assign(self, node: Node) -> None:
        self.visit(node.value, *node.targets)

    def visit_NamedExpr(self, node: Node) -> None:
        self.visit(node.value, node.target)

    def visit_AugAssign(self, node: Node) -> None:
        if isinstance(node.target, gast.Name):
            self.add(Use.READ, node.target.id, node.target)
            self.visit(node.value, node.target)
        else:
            self.visit(node.target, node.value)

    def visit_Dict(self, node: Node) -> None:
        for key, value in zip(node.keys, node.values, strict=True):
            self.visit(key, value)

    def visit_BoolOp(self, node: Node) -> None:
        self.visit(node.values[0])
        self.perhaps(node.values[1:])

    def visit_Compare(self, node: Node) -> None:
        self.visit(node.left, node.comparators[0])
        self.perhaps(node.comparators[1:])

    def visit_IfExp(self, node: Node) -> None:
        self.visit(node.test)
        self.perhaps([node.body, node.orelse])

    def visit_Assert(self, node: Node) -> None:
        self.visit(node.test)
        self.perhaps([node.msg])

    def visit_Call(self, node: Node) -> None:
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name in _CONSUMING:
            self.consumed.update(a for a in node.args[:1] if isinstance(a, gast.GeneratorExp))
        if name in _ORDERING:
            self.consumed.update(k.value for k in node.keywords if k.arg == "key")
        self.visit(node.func, *node.args, *node.keywords)

    def visit_Starred(self, node: Node) -> None:
        self.consumed.add(node.value)
        self.visit(node.value)

    def visit_alias(self, node: Node) -> None:
        self.add(Use.WRITE, node.asname or node.name.partition(".")[0], node)

    def visit_Global(self, node: Node) -> None:
        for name in node.names:
            self.add(Use.GLOBAL if isinstance(node, gast.Global) else Use.NONLOCAL, name, node)

    visit_Nonlocal = visit_Global

    def visit_ExceptHandler(self, node: Node) -> None:
        self.visit(node.type, node.name, *node.body)
        self.add(Use.DELETE, node.name and node.name.id, node)

    def visit_MatchAs(self, node: Node) -> None:
        self.visit(*children(node))
        self.add(Use.MAY_WRITE, node.rest if hasattr(node, "rest") else node.name, node)

    visit_MatchStar = visit_MatchMapping = visit_MatchAs

    def visit_GeneratorExp(self, node: Node) -> None:
        first, *others = node.generators
        self.visit(first.iter)
        targets = [clause.target for clause in node.generators]
        elements = [part for part in children(node) if part not in node.generators]
        start = len(self.found)
        self.perhaps([first.target, *first.ifs, *others, *elements], written(targets))
        if isinstance(node, gast.GeneratorExp) and node not in self.consumed:
            self.capture(self.found[start:])

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp

    def visit_FunctionDef(self, node: Node) -> None:
        own = {parameter.id for parameter in parameters(node)}
        if node in self.helpers:
            self.perhaps([] if node in self.skipped else body_of(node), own)
            return
        self.visit(*header(node), *(parameter.annotation for parameter in parameters(node)))
        self.visit(getattr(node, "returns", None))
        inside = self.collect(body_of(node))
        own |= named(inside, *BINDINGS, Use.GLOBAL) - named(inside, Use.NONLOCAL)
        free = [access for access in inside if access.name not in own]
        if not isinstance(node, DEFS):
            if node in self.consumed:
                self.found += free
            else:
                self.capture(free)
        elif node.decorator_list:
            self.capture(free)
            self.add(Use.WRITE, node.name, node)
        else:  # Nothing can call it before it has its name.
            self.add(Use.WRITE, node.name, node)
            self.capture(free)

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: Node) -> None:
        self.visit(*header(node))
        self.capture(access for access in self.collect(node.body) if access.use not in BINDINGS)
        self.add(Use.WRITE, node.name, node)

    def visit_TypeAlias(self, node: Node) -> None:
        self.visit(node.name)
        self.capture(self.collect([node.value]))

    def capture(self, free: Iterable[Access]) -> None:
        for use, name, node in free:
            self.add(Use.CAPTURE, name, node)
            if use in (Use.DELETE, Use.MAY_DELETE_LATER):
                self.add(Use.MAY_DELETE_LATER, name, node)
