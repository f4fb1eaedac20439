"""`super()` without arguments."""

from __future__ import annotations

import gast

from ..nodes import Node, load, located
from .base import Pass


class SpellOutSuper(Pass):
    """Give `super()` its arguments, which it cannot find in a generated function's frame.

    >>> from ..pipeline import show
    >>> show(SpellOutSuper, "def forward(self, x): return super().forward(x)", owner="Block")
    def forward(self, x):
        return super(__class__, self).forward(x)
    """

    def run(self) -> None:
        if "__class__" in self.unit.free or gast.ClassDef in self.unit.kinds:
            super().run()

    def visit_Call(self, node: Node) -> Node:
        if getattr(node.func, "id", None) == "super" and not (node.args or node.keywords):
            signature = self.scope.node.args
            positional = signature.posonlyargs + signature.args
            if positional and self.scope.owner and not self.scope.home("super"):
                node.args = [located(load(name), node) for name in ("__class__", positional[0].id)]
        return self.descend(node)
