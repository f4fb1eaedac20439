"""The base of the passes that turn a loop or an `if` into the call of an operator."""

from __future__ import annotations

import gast

from ..analyses.accesses import written
from ..nodes import Block, Names, Node, constant, located, mangle, tuple_of
from .base import Pass


class StagingPass(Pass):
    def stage(
        self, name: str, node: Node, helpers: list[Node], *arguments: Node, **keywords: Node | None
    ) -> Block:
        """Replace `node` by its helpers' definitions and a call that says what to carry."""
        join = self.unit.joins[node]
        carry = written(helpers, self.unit.helpers) & join.live & self.scope.variables
        definitions = [helper for helper in helpers if not isinstance(helper, gast.Lambda)]
        self.unit.carried.update(dict.fromkeys(definitions, carry))
        keywords["carry"] = self.listing(carry)
        if join.flag and not isinstance(node, gast.If):
            keywords["stop"] = constant(join.flag)
        keywords["drop"] = self.listing(carry - join.kept)
        call = self.unit.call(name, node, *arguments, **keywords)
        return [*definitions, located(gast.Expr(call), node)]

    def listing(self, names: Names) -> Node | None:
        cells = [constant(mangle(name, self.scope.owner)) for name in sorted(names)]
        return tuple_of(cells) if cells else None
