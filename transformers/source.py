"""Finding the text that a code object was compiled from, and proving that it is."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

from .analyses.depth import check_depth
from .compiling import bare, compile_enclosed, enclose, first_line, inner_codes
from .errors import SourceUnavailable
from .nodes import Node
from .notebooks import magic_cells

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR


class Source(NamedTuple):
    node: Node  # in the standard library's tree, which is shared and must not be changed
    owner: str | None  # the innermost class around it
    text: str  # whole lines, from the first decorator on
    filename: str  # under which `linecache` has those lines


def find_source(function: FunctionType) -> Source:
    code = function.__code__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise SourceUnavailable("it is a coroutine")
    try:
        return _find(code, _lines(function))
    except SourceUnavailable:  # The lines in the cache may be older than the function.
        linecache.checkcache(code.co_filename)
    for filename, text in magic_cells(function):
        with contextlib.suppress(SourceUnavailable):
            source = _find(code, lines := text.splitlines(keepends=True))
            linecache.cache[filename] = (len(text), None, lines, filename)
            return source._replace(filename=filename)
    return _find(code, _lines(function))


def _lines(function: FunctionType) -> list[str]:
    try:
        return linecache.getlines(function.__code__.co_filename, function.__globals__)
    except (SyntaxError, UnicodeError):  # Only Python 3.10 lets these out.
        return []


def _find(code: CodeType, lines: list[str]) -> Source:
    tree, imported = _parse("".join(lines))
    for statement in tree.body:
        for node, owner in _candidates(statement, None, code):
            check_depth(node, code.co_filename)
            # A notebook compiles each statement of a cell on its own.
            for names in (imported, _imports(statement)):
                if _compiles_to(code, node, owner, {*names} & _names(code)):
                    text = "".join(lines[first_line(node) - 1 : node.end_lineno])
                    return Source(node, owner, text, code.co_filename)
    # Python 3.13.0 keeps the text of `python -c` under the name that `exec` gives to all its code.
    if not lines or code.co_filename == "<string>":
        raise SourceUnavailable(f"there is no source text for {code.co_filename}")
    raise SourceUnavailable(
        f"the text of {code.co_filename} is not what it was compiled from: "
        "the file may have been edited since it was imported"
    )


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> tuple[ast.Module, frozenset[str]]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        tree = ast.Module([], [])
    return tree, frozenset(_imports(tree))


def _imports(node: Node) -> Iterator[str]:
    """The names that `node` imports into the module's scope."""
    if isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _names(code: CodeType) -> set[str]:
    own = {*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars}
    return own.union(*map(_names, inner_codes(code)))


def _candidates(node: Node, owner: str | None, code: CodeType) -> Iterator[tuple[Node, str | None]]:
    """The functions that start on the line where `code` does, each with its class."""
    if hasattr(node, "lineno") and not first_line(node) <= code.co_firstlineno <= node.end_lineno:
        return
    if isinstance(node, _FUNCTIONS) and first_line(node) == code.co_firstlineno:
        yield node, owner
    for child in ast.iter_child_nodes(node):
        is_member = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
        yield from _candidates(child, node.name if is_member else owner, code)


def _compiles_to(code: CodeType, node: Node, owner: str | None, imported: set[str]) -> bool:
    module = enclose(bare(node), owner, code.co_freevars, imported)
    rewriter = sys.modules.get("_pytest.assertion.rewrite")
    if rewriter and "@pytest_ar" in _names(code):
        module = copy.deepcopy(module)
        rewriter.rewrite_asserts(module, b"")
    try:
        fresh = compile_enclosed(module, owner, code.co_filename, code.co_flags)
    except SyntaxError:
        return False
    return _fingerprint(fresh) == _fingerprint(code)


def _fingerprint(value: object) -> object:
    """What decides the behaviour of a code object or of one of its constants."""
    if isinstance(value, CodeType):
        return (
            (value.co_code, getattr(value, "co_exceptiontable", b"")),
            (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount),
            (value.co_names, value.co_varnames, value.co_cellvars, value.co_freevars),
            value.co_flags & _SIGNATURE_FLAGS,
            _fingerprint(value.co_consts),
        )
    if isinstance(value, (tuple, frozenset)):
        return type(value)(map(_fingerprint, value))
    if isinstance(value, str):  # A qualified name tells where the function was compiled.
        return value.rpartition("<locals>.")[2]
    return type(value), repr(value) if isinstance(value, (float, complex)) else value
