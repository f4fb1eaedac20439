"""Which names belong to each function that the user wrote."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import gast

from ..nodes import FUNCTIONS, Names, Node, body_of, parameters, walk_scope
from .accesses import BINDINGS, Use, accesses, named

_SUSPENSIONS = (gast.Yield, gast.YieldFrom, gast.Await, gast.AsyncFor, gast.AsyncWith)

# Builtins that read their caller's variables when given no more than this many arguments.
_FRAME_READERS = {"locals": 0, "vars": 0, "dir": 0, "eval": 1, "exec": 1}


@dataclass(eq=False)
class Scope:
    node: Node
    parent: Scope | None
    owner: str | None  # the innermost class, which mangles private names
    parameters: Names
    variables: set[str]  # parameters included; passes add the ones that they make
    globals: Names
    nonlocals: Names
    suspends: bool = False
    is_pinned: bool = False  # no code may move out of this function's frame

    def home(self, name: str) -> Scope | None:
        """The function that `name` is a variable of, or that declares it `global`."""
        scope: Scope | None = self
        while scope and name not in scope.variables and name not in scope.globals:
            scope = scope.parent
        return scope

    def reads_frame(self, node: Node) -> bool:
        """Whether `node` is a call such as `locals()`."""
        if not (isinstance(node, gast.Call) and isinstance(node.func, gast.Name)):
            return False
        given = [argument for argument in node.args if getattr(argument, "value", ...) is not None]
        return len(given) <= _FRAME_READERS.get(node.func.id, -1) and not self.home(node.func.id)


def is_suspension(node: Node) -> bool:
    return isinstance(node, _SUSPENSIONS) or bool(getattr(node, "is_async", False))


def suspends(nodes: Iterable[Node]) -> bool:
    return any(map(is_suspension, walk_scope(nodes)))


def find_scopes(root: Node, owner: str | None) -> dict[Node, Scope]:
    """The scope of `root` and of every function inside it."""
    scopes: dict[Node, Scope] = {}
    pending: list[tuple[Node, Scope | None, str | None]] = [(root, None, owner)]
    while pending:
        node, scope, owner = pending.pop()
        inside = list(walk_scope(body_of(node)))
        if isinstance(node, gast.ClassDef):
            owner = node.name
        else:
            scope = scopes[node] = _scope(node, inside, scope, owner)
        pending += [(n, scope, owner) for n in inside if isinstance(n, (*FUNCTIONS, gast.ClassDef))]
    return scopes


def _scope(function: Node, inside: list[Node], parent: Scope | None, owner: str | None) -> Scope:
    found = accesses(body_of(function))
    bound = named(found, *BINDINGS)
    given = {parameter.id for parameter in parameters(function)}
    given.update(parameter.name for parameter in getattr(function, "type_params", ()))
    globals_, nonlocals = named(found, Use.GLOBAL), named(found, Use.NONLOCAL)
    variables = given | (bound - globals_ - nonlocals)
    scope = Scope(function, parent, owner, frozenset(given), variables, globals_, nonlocals)
    scope.suspends = any(map(is_suspension, inside))
    # A lambda has no statement with which to declare the variable of a walrus that moves out.
    binds_in_lambda = isinstance(function, gast.Lambda) and bool(bound)
    scope.is_pinned = binds_in_lambda or any(map(scope.reads_frame, inside))
    return scope
