"""Compiling one function on its own, as if it stood where it was written."""

from __future__ import annotations
import __future__

import ast
import copy
import inspect
import sys
from collections.abc import Container, Iterable, Iterator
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
    code: CodeType = compile(module, filename, "exec", flags & _FUTURE_FLAGS, dont_inherit=True)
    for _ in range(3 if owner else 2):
        *_, code = inner_codes(code)
    return code


def named_after(original: CodeType, code: CodeType, generated: Container[str]) -> CodeType:
    """`code` under the original's name, with no generated function in any qualified name."""
    code = code.replace(co_name=original.co_name)
    if sys.version_info < (3, 11):
        return code
    prefix = code.co_qualname

    def rename(name: str) -> str:
        *outer, last = name.removeprefix(prefix).split(".<locals>.")
        parts = [*(part for part in outer if part not in generated), last]
        return original.co_qualname + ".<locals>.".join(parts)

    def renamed(part: CodeType) -> CodeType:
        # A class body holds its qualified name as a constant too.
        name = rename(part.co_qualname)
        constants = [renamed(c) if isinstance(c, CodeType) else c for c in part.co_consts]
        if not part.co_flags & inspect.CO_OPTIMIZED and part.co_qualname in constants:
            constants[constants.index(part.co_qualname)] = name
        return part.replace(co_qualname=name, co_consts=tuple(constants))

    return renamed(code)


def inner_codes(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of every function, class and comprehension inside it."""
    yield code
    for inner in inner_codes(code):
        yield from walk_code(inner)
