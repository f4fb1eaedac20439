"""The last pass, which routes calls, attributes, items and globals through the operators."""

from __future__ import annotations

import copy

import gast

from .. import nodes
from ..analyses.accesses import written
from ..analyses.scopes import suspends
from ..nodes import Block, Names, Node, constant, load, located, store
from ..unit import Unit
from .base import Pass

_IN_PLACE = {
    gast.Add: "iadd",
    gast.BitAnd: "iand",
    gast.BitOr: "ior",
    gast.BitXor: "ixor",
    gast.Div: "itruediv",
    gast.FloorDiv: "ifloordiv",
    gast.LShift: "ilshift",
    gast.MatMult: "imatmul",
    gast.Mod: "imod",
    gast.Mult: "imul",
    gast.Pow: "ipow",
    gast.RShift: "irshift",
    gast.Sub: "isub",
}
_COMPARISONS = {
    gast.Eq: "==",
    gast.NotEq: "!=",
    gast.Lt: "<",
    gast.LtE: "<=",
    gast.Gt: ">",
    gast.GtE: ">=",
    gast.Is: "is",
    gast.IsNot: "is not",
    gast.In: "in",
    gast.NotIn: "not in",
}
_DISPLAYS = (gast.Tuple, gast.List)


class RouteAccesses(Pass):
    """Route calls, and reads and writes of anything but a local variable, through operators.

    >>> from ..pipeline import show
    >>> show(RouteAccesses, "def step(self, x): self.total += scale(x[0])")
    def step(self, x):
        owner_1 = self
        d2s.attributes(owner_1).total = d2s.augmented(d2s.attributes(owner_1).total, 'iadd', \
d2s.callee(d2s.module().scale)(d2s.items(x)[0]))
    """

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.shadowed: Names = frozenset()  # by comprehensions and generated lambdas
        self.hidden = nodes.tuple_of([])  # the names that `locals()` must not show

    def run(self) -> None:
        super().run()
        names = sorted(self.unit.generated)
        self.hidden.elts = [located(constant(name), self.unit.root) for name in names]

    # Names

    def visit_Lambda(self, node: Node) -> Node:
        outer = self.shadowed
        if node in self.unit.helpers:
            self.shadowed |= {parameter.id for parameter in node.args.args}
        super().visit_Lambda(node)
        self.shadowed = outer
        return node

    def visit_GeneratorExp(self, node: Node) -> Node:
        first, outer = node.generators[0], self.shadowed
        iterable, first.iter = self.visit(first.iter), None
        self.shadowed |= written(clause.target for clause in node.generators)
        self.descend(node)
        first.iter, self.shadowed = iterable, outer
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp

    def members(self, definition: Node) -> None:
        outer, inside = self.shadowed, nodes.walk_scope(definition.body)
        self.shadowed |= written(n.target for n in inside if isinstance(n, gast.comprehension))
        self.shadowed |= {parameter.name for parameter in definition.type_params}
        super().members(definition)
        self.shadowed = outer

    def visit_Name(self, node: Node, receiver: Node | None = None) -> Node:
        name, home = node.id, self.scope.home(node.id)
        if name in self.shadowed or name in self.unit.generated:
            return node
        if name in ("__class__", "__debug__"):
            return node
        is_free = home is None and nodes.mangle(name, self.scope.owner) in self.unit.free
        if is_free or name in self.scope.nonlocals:
            cell = self.unit.call("cell", node, self.unit.thunk(load(name)), receiver=receiver)
            return located(gast.Attribute(cell, "value", node.ctx), node)
        if home is None or name in home.globals:
            module = self.unit.call("module", node, receiver=receiver)
            return located(gast.Attribute(module, name, node.ctx), node)
        return node

    def visit_NamedExpr(self, node: Node) -> Node:
        node.value = self.visit(node.value)
        if node.target.id not in self.scope.globals:
            return node
        # A comprehension's target is the only place in an expression that can set an attribute.
        value = self.unit.fresh("value", node)
        once = gast.comprehension(self.visit(node.target), nodes.tuple_of([load(value)]), [], 0)
        setter = self.unit.thunk(nodes.item(gast.ListComp(load(value), [once]), 0), [value])
        return located(nodes.call(setter, node.value), node)

    # Attributes, items and calls

    def receiver(self, node: Node) -> Node:
        """Visit an expression that is only there for an attribute, an item or its length."""
        if isinstance(node, (gast.Name, gast.Attribute, gast.Subscript)):
            return getattr(self, f"visit_{type(node).__name__}")(node, constant(True))
        return self.visit(node)

    def visit_Attribute(self, node: Node, receiver: Node | None = None) -> Node:
        if not self.unit.is_operator(node):
            owner = self.receiver(node.value)
            node.value = self.unit.call("attributes", node, owner, receiver=receiver)
        return node

    def visit_Subscript(self, node: Node, receiver: Node | None = None) -> Node:
        node.value = self.unit.call("items", node, self.receiver(node.value), receiver=receiver)
        node.slice = self.visit(node.slice)
        return node

    def visit_Call(self, node: Node) -> Node:
        function = node.func
        if self.unit.is_operator(function) and function.attr == "assign":
            node.args[1] = self.visit(node.args[1])
        elif self.unit.is_operator(function) or getattr(function, "id", "") in self.unit.generated:
            self.descend(node)
        elif self.scope.is_pinned and self.scope.reads_frame(node):
            node.args = self.block(node.args)
            if function.id in ("eval", "exec") and node.args:
                node.args[0] = self.unit.call(
                    "evaluated", node, constant(function.id), node.args[0]
                )
            return self.own_locals(node) if function.id in ("locals", "vars") else node
        elif _is_call_of_len(node):
            return self.unit.call("measured", node, self.visit(function), self.receiver(*node.args))
        else:
            spreads = any(keyword.arg is None for keyword in node.keywords)
            operator = "callee_of_spread" if spreads else "callee"
            node.func = self.unit.call(operator, function, self.descend(node).func)
        return node

    def own_locals(self, call: Node) -> Node:
        """`locals()` without the generated names, for the sake of `f(**locals())`."""
        name, value = self.unit.fresh("name", call), self.unit.fresh("value", call)
        pair = gast.Tuple([store(name), store(value)], gast.Store())
        is_users = gast.Compare(load(name), [gast.NotIn()], [self.hidden])
        clause = gast.comprehension(pair, nodes.call(nodes.attribute(call, "items")), [is_users], 0)
        return located(gast.DictComp(load(name), load(value), [clause]), call)

    def decorators(self, definition: Node) -> list[Node]:
        return [self.unit.call("callee", d, d) for d in super().decorators(definition)]

    # Operations that Python would not let a graph value answer

    def visit_Compare(self, node: Node) -> Node:
        if len(node.ops) > 1:
            return self.descend(node)
        symbol, [other] = _COMPARISONS[type(node.ops[0])], node.comparators
        asks_identity = symbol in ("is", "is not") and isinstance(other, gast.Constant)
        left = (self.receiver if asks_identity else self.visit)(node.left)
        right = (self.receiver if symbol in ("in", "not in") else self.visit)(other)
        return self.unit.call("compare", node, left, constant(symbol), right)

    def visit_BinOp(self, node: Node) -> Node:
        name = constant(_IN_PLACE[type(self.descend(node).op)].removeprefix("i"))
        return self.unit.call("binary", node, node.left, name, node.right)

    def visit_JoinedStr(self, node: Node) -> Node:
        return self.unit.call("text", node, self.descend(node))

    def visit_FormattedValue(self, node: Node) -> Node:
        node.value = self.unit.call("formatted", node, self.visit(node.value))
        if node.format_spec:
            self.descend(node.format_spec)
        return node

    def visit_YieldFrom(self, node: Node) -> Node:
        node.value = self.unit.call("iterate", node, self.visit(node.value))
        return node

    def visit_Starred(self, node: Node) -> Node:
        if isinstance(self.descend(node).ctx, gast.Load):
            node.value = self.unit.call("spread", node, node.value)
        return node

    # Assignments

    def hold(self, stem: str, value: Node, prelude: Block) -> Node:
        """Evaluate `value` once, in `prelude`, and return an expression that repeats it."""
        if value is None or isinstance(value, gast.Constant):
            return value
        if isinstance(value, gast.Slice):
            bounds = [self.hold(stem, b, prelude) for b in (value.lower, value.upper, value.step)]
            return gast.Slice(*bounds)
        if isinstance(value, gast.Starred):
            whole = located(gast.List([value], gast.Load()), value)
            return gast.Starred(self.hold(stem, whole, prelude), gast.Load())
        if isinstance(value, gast.Tuple):
            return nodes.tuple_of([self.hold(stem, element, prelude) for element in value.elts])
        name = self.unit.fresh(stem, value)
        prelude += nodes.assign([name], value, value)
        return load(name)

    def visit_AugAssign(self, node: Node) -> Block:
        target = self.visit(node.target)
        prelude: Block = []
        if not isinstance(node.target, gast.Name):
            proxy = target.value
            proxy.args = [located(self.hold("owner", proxy.args[0], prelude), node)]
            if isinstance(target, gast.Subscript):
                target.slice = located(self.hold("key", target.slice, prelude), node)
        current = copy.copy(target)
        current.ctx = gast.Load()
        operation = constant(_IN_PLACE[type(node.op)])
        value = self.unit.call("augmented", node, current, operation, self.visit(node.value))
        return [*prelude, located(gast.Assign([target], value, None), node)]

    def visit_Assign(self, node: Node) -> Block:
        self.descend(node)
        if isinstance(node.value, _DISPLAYS) or not any(
            isinstance(target, _DISPLAYS) for target in node.targets
        ):
            return [node]
        done: Block = []
        value = node.value if len(node.targets) == 1 else self.hold("value", node.value, done)
        for target in node.targets:
            given = value
            if isinstance(target, _DISPLAYS):
                stars = [n for n, one in enumerate(target.elts) if isinstance(one, gast.Starred)]
                shape = map(constant, [len(target.elts), *stars])
                given = self.unit.call("unpack", node, value, *shape)
            done.append(located(gast.Assign([target], given, None), node))
        return done

    # Statements that can catch an exception

    def visit_With(self, node: Node) -> Node:
        for item in self.descend(node).items:
            item.context_expr = self.unit.call("context", item.context_expr, item.context_expr)
        return node

    def visit_ExceptHandler(self, node: Node) -> Node:
        node.type, node.body = node.type and self.visit(node.type), self.block(node.body)
        return node

    def visit_Try(self, node: Node) -> Block:
        if self.descend(node) in self.unit.plumbing:
            return [node]
        name = self.unit.fresh("attempt", node)
        caught = [self.caught_by(handler) for handler in node.handlers]
        if any(isinstance(one, nodes.EXITS) for one in nodes.walk_scope(node.finalbody)):
            # Leaving from `finally` drops any exception.
            caught.append(self.caught_by(located(gast.ExceptHandler(None, None, []), node)))
        types = [self.unit.thunk(nodes.tuple_of(caught))] if caught else []
        node.body = [_within(load(name), node.body, node)]
        if node.finalbody:
            cleanup = nodes.call(nodes.attribute(load(name), "cleanup"))
            node.finalbody = [_within(cleanup, node.finalbody, node)]
        return [*nodes.assign([name], self.unit.call("attempt", node, *types), node), node]

    visit_TryStar = visit_Try

    def caught_by(self, handler: Node) -> Node:
        if handler.type and not suspends([handler.type]):
            return handler.type
        return self.visit(located(load("BaseException"), handler))


def _is_call_of_len(call: Node) -> bool:
    is_plain = len(call.args) == 1 and not isinstance(call.args[0], gast.Starred)
    return getattr(call.func, "id", None) == "len" and is_plain and not call.keywords


def _within(context: Node, body: Block, origin: Node) -> Node:
    return located(gast.With([gast.withitem(context, None)], body, None), origin)
