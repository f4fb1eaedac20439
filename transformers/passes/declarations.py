"""Declaring each variable, now that the arms and bodies of its function are functions too."""

from __future__ import annotations

from collections import Counter

import gast

from ..analyses.accesses import BINDINGS, accesses, named
from ..nodes import Block, Names, Node, located, parameters, walk_scope
from ..unit import Unit
from .base import Pass


class DeclareVariables(Pass):
    """Give each variable to the innermost function that holds all its uses.

    Functions below that one declare it `nonlocal`. It starts as a sentinel if it may be read
    while unbound, or if nothing else would make it a variable there.

    >>> from ..pipeline import show
    >>> show(DeclareVariables, '''
    ... def scale(x):
    ...     if x > 0:
    ...         half = x / 2
    ...         y = half * half
    ...     return y''')
    def scale(x):
        y = d2s.Undefined('y')
        def if_2():
            nonlocal y
            half = x / 2
            y = half * half
        d2s.cond(x > 0, if_2, carry=('y',))
        return d2s.bound(y)
    """

    def visit_Global(self, node: Node) -> Block:
        return []

    visit_Nonlocal = visit_Global

    def rewrite(self, function: Node) -> None:
        if len(self.unit.scopes) > 1 or self.scope.globals or self.scope.nonlocals:
            super().rewrite(function)
        if not isinstance(function, gast.Lambda):
            confined = frozenset(self.scope.variables - self.scope.parameters)
            self.declare(_Frame(function, self.unit), confined)

    def declare(self, frame: _Frame, confined: Names) -> None:
        """Declare the variables of `frame`. Nothing outside it uses the `confined` ones."""
        scope, function = self.scope, frame.function
        users = Counter(name for inner in frame.inner for name in inner.all_uses)
        own = {name for name in confined if name in frame.uses or users[name] > 1}
        for inner in frame.inner:
            self.declare(inner, (inner.all_uses & confined) - own)

        given = frame.parameters | (scope.parameters if function is scope.node else set())
        outer = (frame.writes & scope.variables) - own - given
        declared = scope.globals | scope.nonlocals if function is scope.node else frame.writes
        prelude = [
            located(statement(sorted(names)), function)
            for statement, names in [
                (gast.Global, declared & scope.globals),
                (gast.Nonlocal, declared & scope.nonlocals | outer),
            ]
            if names
        ]
        for name in sorted(own):
            if name in self.unit.unsure[scope] or name not in frame.writes:
                prelude += self.unit.undefined(name, function)
        start = int(gast.get_docstring(function, clean=False) is not None)
        function.body[start:start] = prelude


class _Frame:
    """The names that one `def` uses itself, and the generated `def`s directly inside it."""

    def __init__(self, function: Node, unit: Unit) -> None:
        self.function = function
        helpers = [n for n in walk_scope(function.body) if n in unit.carried]
        self.inner = [_Frame(helper, unit) for helper in helpers]
        found = accesses(function.body, unit.helpers, skipped=set(helpers))
        self.parameters = {parameter.id for parameter in parameters(function)}
        self.writes = named(found, *BINDINGS)
        self.uses = {access.name for access in found}
        self.uses.update(*(unit.carried[inner.function] for inner in self.inner))
        below = (inner.all_uses for inner in self.inner)
        self.all_uses: Names = frozenset(self.uses.union(*below) - self.parameters)
