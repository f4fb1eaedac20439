"""Drop ops that change nothing, and shorten chains of ops that only reshape or negate.

>>> from dy2st.ir.text import show
>>> show(remove_identities, '''
... (%x: bool[2]) {
...   %not: bool[2] = pd_op.logical_not(%x)
...   %again: bool[2] = pd_op.logical_not(%not)
...   %copy: bool[2] = pd_op.assign(%again)
... } -> %copy''')
(%x: bool[2]) {
  %not: bool[2] = pd_op.logical_not(%x)
} -> %x
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Graph, Op, Var
from ...ir.ops import info, is_kernel
from ..rewriter import Rewriter, can_stand_for, passes_gradients


def remove_identities(graph: Graph) -> None:
    _Remover(graph).run()


class _Remover(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if not is_kernel(op) or not op.uses or not op.results or not passes_gradients(op):
            return None
        name, result = op.name.removeprefix("pd_op."), op.results[0]
        same = self._same_value(name, op, op.uses[0], result)
        if same and can_stand_for(same, result):
            if len(op.results) > 1:
                self.emit(op)  # For the sake of its other results, if any is used.
            return [same, *op.results[1:]]
        if info(op).reshapes and len(op.results) == 1 and result.size:
            return self._one_reshape(op.uses[0], result)
        return None

    def _same_value(self, name: str, op: Op, x: Var, result: Var) -> Var | None:
        """A variable that equals the result, provided that its type is the same."""
        match name:
            case "assign":
                return x
            case "cast":
                inner = self.made_by(x, "cast")
                widened = inner and inner.uses[0].tensor.dtype == result.tensor.dtype == "bool"
                return inner.uses[0] if inner and widened else x
            case "dropout" if op.attrs["is_test"] and op.attrs["mode"] == "upscale_in_train":
                return x
            case "transpose" if list(op.attrs["perm"]) == sorted(map(abs, op.attrs["perm"])):
                return x
            case "concat" if len(op.uses) == 2:
                return x
            case "logical_not" if inner := self.made_by(x, "logical_not"):
                return inner.uses[0]
            case "logical_and" | "logical_or":
                for one, other in (op.uses, op.uses[::-1]):
                    value = self.known(other)
                    if value is not None and value.shape == ():
                        return one if bool(value) == (name == "logical_and") else other
            case "all" | "any" if x.tensor.shape == ():
                return x
        # The only way for one of these to keep its operand's shape is to keep its values.
        if info(op).reshapes or name in ("expand", "tile"):
            return x if x.type == result.type and x.size and x.tensor.is_rank_exact else None
        return None

    def _one_reshape(self, x: Var, result: Var) -> Sequence[Var] | None:
        inner = self.makers.get(x)
        if inner is None or not info(inner).reshapes or not passes_gradients(inner):
            return None
        if inner.reuses or inner.uses[0].size is None or not result.tensor.is_rank_exact:
            return None
        source = inner.uses[0]
        if source.type == result.type:
            return [source]
        if result.size not in (None, source.size):  # It fails if it runs, which it may never do.
            return None
        return [self.call("reshape", source, list(result.tensor.shape))]
