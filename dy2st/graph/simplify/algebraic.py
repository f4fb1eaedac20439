"""Drop ops that change nothing, and shorten chains of ops that only reshape or negate."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Graph, Op, Var, flat
from ..rewriter import Rewriter, can_stand_for, passes_gradients, size

_RESHAPES = ("reshape", "squeeze", "unsqueeze", "flatten")
# The only way for one of these to keep its operand's shape is to keep its values.
_SELECTIONS = (*_RESHAPES, "expand", "tile")


def remove_identities(graph: Graph) -> None:
    _Remover(graph).run()


class _Remover(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if op.template is None or not op.uses or not op.results or not passes_gradients(op):
            return None
        name, result = op.name.removeprefix("pd_op."), op.results[0]
        same = self._same_value(name, op, op.uses[0], result)
        if same and same.tensor.dtype == result.tensor.dtype and can_stand_for(same, result):
            if len(op.results) > 1:
                self.emit(op)  # For the sake of its other results, if any is used.
            return [same, *op.results[1:]]
        if name in _RESHAPES and len(op.results) == 1 and size(result):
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
            case "transpose" if op.attrs["perm"] == sorted(map(abs, op.attrs["perm"])):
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
        # One element typed `[1]` may be `[]` at run time.
        if name in _SELECTIONS and x.type == result.type and size(x):
            return x if size(x) != 1 or x.tensor.shape == () else None
        return None

    def _one_reshape(self, x: Var, result: Var) -> Sequence[Var] | None:
        inner = next(filter(None, (self.made_by(x, name) for name in _RESHAPES)), None)
        if inner is None or size(result) == 1 or size(inner.uses[0]) is None:
            return None
        source = inner.uses[0]
        if source.type == result.type:
            return [source]
        return [self.call("reshape", source, list(result.tensor.shape))]


# Forget what only a backward pass would read.


def drop_gradient_marks(graph: Graph) -> None:
    _Dropper(graph).run()


class _Dropper(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Var] | None:
        op.differentiable = True
        return list(flat(op.inputs[-1:])) if op.name in ("detach", "custom_gradient") else None
