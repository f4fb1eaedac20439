"""A generator turned inside out: a plain function that hands each item to its consumer.

A graph cannot be suspended at a `yield`, but it can have the consumer's body in that place.
"""

from __future__ import annotations

import ast
import copy
from types import CodeType

from .compiling import first_line
from .nodes import Node

CONSUMER = "consumer_of_the_generator"  # takes an item, and says whether to stop

_YIELDS = (ast.Yield, ast.YieldFrom)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def invert_generator(root: Node, code: CodeType) -> Node | None:
    """Invert the generator in `root` that `code` stands for, or return None if that cannot be.

    >>> root = ast.parse("def halves(x):\\n    while x > 1:\\n        yield x").body[0]
    >>> code = compile("", "", "exec").replace(co_name="halves")
    >>> print(ast.unparse(invert_generator(root, code)))
    def halves(x):
        while x > 1:
            if consumer_of_the_generator(x):
                return
    """
    for node in ast.walk(root):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if first_line(node) <= code.co_firstlineno <= node.lineno:
                inverted = _Push().generic_visit(copy.deepcopy(node))
                return None if _yields(inverted) else inverted
    return None


class _Push(ast.NodeTransformer):
    """Leaves the `yield`s whose value is used, and those that could see the consumer's errors."""

    def visit(self, node: Node) -> Node:
        is_guarded = isinstance(node, ast.With) or hasattr(node, "finalbody")
        return node if is_guarded or isinstance(node, _SCOPES) else super().visit(node)

    def visit_Expr(self, node: Node) -> Node:
        if not isinstance(node.value, _YIELDS):
            return node
        given = node.value.value or ast.Constant(None)
        name = f"item_of_line_{node.lineno}"
        item = given if isinstance(node.value, ast.Yield) else ast.Name(name, ast.Load())
        call = ast.Call(ast.Name(CONSUMER, ast.Load()), [item], [])
        pushed: Node = ast.If(call, [ast.Return(None)], [])
        if item is not given:
            pushed = ast.For(ast.Name(name, ast.Store()), given, [pushed], [], None)
        return ast.fix_missing_locations(ast.copy_location(pushed, node))


def _yields(node: Node) -> bool:
    children = (one for one in ast.iter_child_nodes(node) if not isinstance(one, _SCOPES))
    return isinstance(node, _YIELDS) or any(map(_yields, children))
