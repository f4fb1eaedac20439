"""Trees as text, for people to read. Printed text is never run."""

from __future__ import annotations

import ast

import astor
import gast

from .nodes import Node


def to_text(node: Node) -> str:
    tree = ast.fix_missing_locations(gast.gast_to_ast(node))
    text = astor.to_source(tree, pretty_source="".join, source_generator_class=_Printer)
    return str(text).strip("\n") + "\n"


class _Printer(astor.SourceGenerator):  # type: ignore[misc]
    """astor without blank lines, and with `ast.unparse` for what it lacks or gets wrong."""

    def newline(self, node: Node = None, extra: int = 0) -> None:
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
