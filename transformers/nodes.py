"""Building and taking apart gast nodes."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import gast

Node: TypeAlias = gast.AST
Block: TypeAlias = list[Node]
Names: TypeAlias = frozenset[str]

DEFS = (gast.FunctionDef, gast.AsyncFunctionDef)
FUNCTIONS = (*DEFS, gast.Lambda)
LOOPS = (gast.While, gast.For, gast.AsyncFor)
WITHS = (gast.With, gast.AsyncWith)
TRIES = (gast.Try, gast.TryStar)
EXITS = (gast.Return, gast.Break, gast.Continue)
COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)


def children(node: Node) -> list[Node]:
    """The nodes just below `node`, leaving out contexts such as `Load`."""
    found = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST) and field != "ctx":
            found.append(value)
    return found


def walk_scope(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node that runs in the frame that `nodes` run in, comprehensions included."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        yield node
        stack += header(node) if isinstance(node, (*FUNCTIONS, gast.ClassDef)) else children(node)


def header(definition: Node) -> list[Node]:
    """What a `def`, `lambda` or `class` evaluates where it stands, apart from annotations."""
    decorators = getattr(definition, "decorator_list", [])
    if isinstance(definition, gast.ClassDef):
        return [*decorators, *definition.bases, *definition.keywords]
    return [*decorators, *definition.args.defaults, *filter(None, definition.args.kw_defaults)]


def parameters(function: Node) -> list[Node]:
    a = function.args
    return list(filter(None, [*a.posonlyargs, *a.args, a.vararg, *a.kwonlyargs, a.kwarg]))


def body_of(function: Node) -> Block:
    return [function.body] if isinstance(function, gast.Lambda) else list(function.body)


def chain(statement: Node) -> list[Node]:
    """An `if` and each of its `elif`s."""
    links = [statement]
    while len(rest := links[-1].orelse) == 1 and isinstance(rest[0], gast.If):
        links.append(rest[0])
    return links


def arms(statement: Node) -> list[Block]:
    """The blocks of an `if` chain. The last is its `else`, which may be empty."""
    links = chain(statement)
    return [*(link.body for link in links), links[-1].orelse]


def is_endless(loop: Node) -> bool:
    """Whether `loop` is a `while True`."""
    test = getattr(loop, "test", None)
    return isinstance(test, gast.Constant) and bool(test.value)


def located(node: Node, origin: Node) -> Node:
    """Place the new parts of `node` on the first line of `origin`.

    They never span lines, because Python reports a method call at its attribute's last line.
    """
    line, start = origin.lineno, origin.col_offset
    end = origin.end_col_offset if origin.end_lineno == line else start
    stack = [node]
    while stack:
        part = stack.pop()
        if not hasattr(part, "lineno"):
            if part._attributes:
                part.lineno = part.end_lineno = line
                part.col_offset, part.end_col_offset = start, end
            stack += children(part)
    return node


def load(name: str) -> Node:
    return gast.Name(name, gast.Load(), None, None)


def store(name: str) -> Node:
    return gast.Name(name, gast.Store(), None, None)


def constant(value: object) -> Node:
    return gast.Constant(value, None)


def tuple_of(elements: Iterable[Node]) -> Node:
    return gast.Tuple(list(elements), gast.Load())


def attribute(owner: Node, name: str) -> Node:
    return gast.Attribute(owner, name, gast.Load())


def item(owner: Node, index: int) -> Node:
    return gast.Subscript(owner, constant(index), gast.Load())


def call(function: Node, /, *arguments: Node, **keywords: Node | None) -> Node:
    """A call. Keywords that are `None` are left out."""
    given = [gast.keyword(name, value) for name, value in keywords.items() if value is not None]
    return gast.Call(function, list(arguments), given)


def assign(names: Iterable[str], value: Node, origin: Node) -> Block:
    """`a = b = value`, or no statement if there are no names."""
    targets = [store(name) for name in sorted(names)]
    return [located(gast.Assign(targets, value, None), origin)] if targets else []


def conjunction(tests: list[Node]) -> Node:
    return tests[0] if len(tests) == 1 else gast.BoolOp(gast.And(), tests)


def signature(names: Iterable[str]) -> Node:
    positional = [gast.Name(name, gast.Param(), None, None) for name in names]
    return gast.arguments(positional, [], None, [], [], None, [])


def define(name: str, names: Iterable[str], body: Block) -> Node:
    return gast.FunctionDef(name, signature(names), body or [gast.Pass()], [], None, None, [])


def mangle(name: str, owner: str | None) -> str:
    """The name that Python gives to `name` inside the class called `owner`."""
    prefix = (owner or "").lstrip("_")
    private = prefix and name.startswith("__") and not name.endswith("__")
    return f"_{prefix}{name}" if private else name
