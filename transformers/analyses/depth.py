"""The limits on nesting, checked without recursion before anything recurses."""

from __future__ import annotations

import ast

from ..errors import TooDeep

MAX_NESTING = 64
"""How many blocks may enclose a statement. An `elif` opens no new level.

Python compiles at most 20 nested `with` and `try` blocks, and a converted `try` counts twice.
"""

MAX_DEPTH = 1000
"""How deep the syntax tree may be. Each `elif`, and each term of a long sum, adds one."""


def check_depth(function: ast.AST, filename: str) -> None:
    stack = [(function, 0, 0, 0)]
    while stack:
        node, depth, nesting, line = stack.pop()
        line = getattr(node, "lineno", line)
        if nesting > MAX_NESTING + 1:
            raise TooDeep(f"blocks are nested more than {MAX_NESTING} deep", filename, line)
        if depth > MAX_DEPTH:
            message = f"an expression or `elif` chain is more than {MAX_DEPTH} levels deep"
            raise TooDeep(message, filename, line)
        for child in ast.iter_child_nodes(node):
            is_elif = type(node) is type(child) is ast.If and node.orelse == [child]
            opens = isinstance(child, ast.stmt) and not is_elif
            stack.append((child, depth + 1, nesting + opens, line))
