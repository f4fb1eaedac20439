"""Compiling one function on its own, as if it stood where it was written."""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Iterable, Iterator
from types import CodeType

from .nodes import Node

_FUTURE_FLAGS = __future__.annotations.compiler_flag


def bare(function: Node) -> Node:
    """A `def` or `lambda` without the parts that ran when it was defined."""
    function = copy.copy(function)
    function.args = copy.copy(function.args)
    function.args.defaults = []
    function.args.kw_defaults = [None] * len(function.args.kwonlyargs)
    if not isinstance(function, ast.Lambda):
        function.lineno = first_line(function)
        function.decorator_list, function.returns, function.type_params = [], None, []
    return function


def first_line(function: Node) -> int:
    return int(min(node.lineno for node in [function, *getattr(function, "decorator_list", ())]))


def enclose(
    function: Node, owner: str | None, free: Iterable[str], imported: Iterable[str] = ()
) -> ast.Module:
    """A module in which `function` has these free variables, and the class `owner` around it.

    The module is never run. `imported` matters because Python compiles a method call on an
    imported name in a way of its own.
    """
    free, name = list(free), owner or getattr(function, "name", None)
    lines = [f"def enclosure({', '.join(free)}):"]
    lines += [f" global {name}"] if name and name not in free else []
    lines += [f" class {owner}: pass" if owner else " pass"]
    module: Node = ast.parse("\n".join([*lines, *(f"import {name}" for name in imported)]))
    body = module.body[0].body[-1].body if owner else module.body[0].body
    is_lambda = isinstance(function, ast.Lambda)
    body[-1] = ast.copy_location(ast.Expr(function), function) if is_lambda else function
    return module  # type: ignore[no-any-return]


def compile_enclosed(module: ast.Module, owner: str | None, filename: str, flags: int) -> CodeType:
    """The code of the function that `enclose` put in `module`."""
    code = compile(module, filename, "exec", flags & _FUTURE_FLAGS, dont_inherit=True)
    for _ in range(3 if owner else 2):
        *_, code = inner_codes(code)
    return code


def inner_codes(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))
