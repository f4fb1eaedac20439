"""Trees as text, for people to read. Printed text is never run."""

from __future__ import annotations

import ast
from typing import Any

import astor
import gast

from .nodes import Node


def to_text(node: Node) -> str:
    return "".join(_printed(node).result).strip("\n") + "\n"


def line_origins(node: Node) -> list[frozenset[int]]:
    """For each line of `to_text(node)`, the lines of the source that it came from."""
    printer = _printed(node)
    origins = [] if printer.statements else [_own_lines(node)]  # A lambda has no statement.
    for position, piece in enumerate(printer.result):
        if piece == "\n":
            origins.append(_own_lines(printer.statements.get(position)))
        else:  # An f-string may hold line breaks.
            origins += origins[-1:] * piece.count("\n")
    return origins


def _printed(node: Node) -> _Printer:
    printer = _Printer(" " * 4)
    printer.visit(ast.fix_missing_locations(gast.gast_to_ast(node)))
    return printer


def _own_lines(statement: Node | None) -> frozenset[int]:
    """The lines of a statement, without those of the statements inside it."""
    lines, pending = set[int](), [statement] if statement else []
    while pending:
        node = pending.pop()
        lines.add(getattr(node, "lineno", 0))
        inner = (ast.stmt, ast.excepthandler)
        pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, inner)]
    return frozenset(lines - {0})


class _Printer(astor.SourceGenerator):  # type: ignore[misc]
    """astor without blank lines, and with `ast.unparse` for what it lacks or gets wrong."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.statements: dict[int, Node] = {}  # by the place of their line break in `result`

    def newline(self, node: Node = None, extra: int = 0) -> None:
        self.statements[len(self.result)] = node
        super().newline(node)

    def unparse_statement(self, node: Node) -> None:
        for line in filter(None, ast.unparse(node).split("\n")):
            self.statement(node, line)

    visit_Match = visit_TryStar = visit_TypeAlias = unparse_statement

    def definition(self, node: Node) -> None:
        fields = {**dict(ast.iter_fields(node)), "body": [ast.Pass()]}
        heading = ast.unparse(ast.copy_location(type(node)(**fields), node))
        for line in heading.strip().split("\n")[:-1]:
            self.statement(node, line)
        self.body(node.body)

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = definition

    def unparse_atom(self, node: Node) -> None:
        self.write(ast.unparse(node))

    visit_JoinedStr = visit_Subscript = unparse_atom

    def visit_Lambda(self, node: Node) -> None:
        with self.delimit(node) as parentheses:
            astor.code_gen.set_precedence(parentheses.p, node.body)
            self.write(f"lambda {ast.unparse(node.args)}".rstrip(), ": ", node.body)

    def visit_Constant(self, node: Node) -> None:
        if isinstance(node.value, str):
            self.write(repr(node.value))
        else:
            super().visit_Constant(node)
