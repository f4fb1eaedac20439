"""Add values that say at run time how two tensors share memory, where that depends on the path.

An *alias flag* is a bool that tells whether two tensors are one object, or overlap. The *places*
of a tensor are an int64 tensor of its shape, which numbers each element by where it lies in
memory. Both are threaded through the same `if`s and loops as the tensors that they describe.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable

from ...ir import FLAG, Block, Op, TensorType, Var
from ...ir.builder import Builder
from .aliases import Aliases, Pair, Relation
from .views import Views, number_elements, replay


class AliasFlags:
    """Makes flags and places on demand. The graph is valid again once `install` has run."""

    def __init__(self, views: Views, aliases: Aliases) -> None:
        self._views, self._aliases = views, aliases
        self._known: dict[Hashable, Var] = {}
        self._final: dict[Var, Var] = {}  # a loop variable -> its value after the loop
        self._unwired: list[tuple[Op, list[Callable[[], Var]]]] = []
        self._constants = Block()
        self._sequels: dict[Var, Block] = defaultdict(Block)  # to run once the variable is defined

    def flag(self, a: Var, b: Var, wanted: Relation) -> Var:
        """A bool that tells whether the relation of `a` and `b` is one of those wanted."""
        return self._flag(self._aliases.pair(a, b), wanted)

    def is_certain(self, flag: Var) -> bool:
        return flag is self._known.get(True)

    def places(self, var: Var) -> Var:
        """A tensor that numbers each element of `var` by where it lies in memory."""
        if var in self._known:
            return self._known[var]
        kind, sources = TensorType("int64", var.tensor.shape), self._aliases.sources.get(var, [])
        if view := self._views.of.get(var):
            places = replay(self._sequels[var], view, self.places(view.base))
        elif var not in self._aliases.joins:
            places = number_elements(self._sequels[var], var)
        elif len(sources) == 1:
            places = self._final[self.places(sources[0])]
        else:
            makers = [functools.partial(self.places, source) for source in sources]
            places = self._join(self._aliases.joins[var], kind, *makers)
        self._known[var] = places
        return places

    def install(self, body: Block) -> None:
        """Put into the graph the ops that compute what has been asked for."""
        for op, makers in self._unwired:  # It grows, in the order that the ops gained results.
            first, second = (make() for make in makers)
            if op.name == "if":
                op.blocks[0].results.append(first)
            else:
                op.inputs.append(first)
            op.blocks[-1].results.append(second)
        if self._sequels:
            body.insert_after_definitions({var: one.ops for var, one in self._sequels.items()})
        body.ops[:0] = self._constants.ops

    def _flag(self, pair: Pair, wanted: Relation) -> Var:
        possible = self._aliases.relation(*pair)
        if possible in wanted or not possible & wanted:
            return self._constant(possible in wanted)
        if (pair, wanted) not in self._known:
            join, origins = self._aliases.joins.get(pair[0]), self._aliases.origins(pair)
            makers = [functools.partial(self._flag, origin, wanted) for origin in origins]
            if join is None:  # A view is in the memory that its base is in.
                flag = makers[0]()
            else:
                flag = (
                    self._final[makers[0]()]
                    if len(makers) == 1
                    else self._join(join, FLAG, *makers)
                )
            self._known[pair, wanted] = flag
        return self._known[pair, wanted]

    def _join(self, op: Op, kind: TensorType, *makers: Callable[[], Var]) -> Var:
        """A new result of an `if`, or a new loop variable, whose two sources are made later."""
        var = result = Var(kind)
        if op.name == "while":
            op.blocks[0].args.append(var)
            result = self._final[var] = Var(kind)
        op.outputs.append(result)
        self._unwired.append((op, list(makers)))
        return var

    def _constant(self, value: bool) -> Var:
        if value not in self._known:
            self._known[value] = Builder(self._constants).flag(value)
        return self._known[value]
