"""Values that say at run time how two tensors share memory, where that depends on the path.

Each is threaded through the same `if`s and loops as the tensors that it speaks of.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from ...ir import Block, Op, TensorType, Var
from .aliases import Aliases, Pair, Relation
from .views import Views, number_elements, replay

_FLAG = TensorType("bool", ())


class Witnesses:
    """Adds results to `if`s and loops at once, and the ops that feed them in `install`."""

    def __init__(self, views: Views, aliases: Aliases) -> None:
        self._views, self._aliases = views, aliases
        self._known: dict[Hashable, Var] = {}
        self._final: dict[Var, Var] = {}  # a loop variable -> its value after the loop
        self._unwired: list[tuple[Op, list[Callable[[], Var]]]] = []
        self._constants: list[Op] = []
        self._sequels: dict[Var, Block] = defaultdict(Block)  # to run once the variable is defined

    def flag(self, a: Var, b: Var, wanted: Relation) -> Var:
        """A bool that tells whether the relation of `a` and `b` is one of those wanted."""
        return self._flag(self._aliases.pair(a, b), wanted)

    def is_certain(self, flag: Var) -> bool:
        return flag is self._known.get(True)

    def places(self, var: Var) -> Var:
        """For each element of a tensor, its number in the memory that it looks at."""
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
            feeds = [functools.partial(self.places, source) for source in sources]
            places = self._join(self._aliases.joins[var], kind, *feeds)
        self._known[var] = places
        return places

    def install(self, body: Block) -> None:
        for op, feeds in self._unwired:  # It grows, in the order that the ops gained results.
            first, second = (feed() for feed in feeds)
            if op.name == "if":
                op.blocks[0].results.append(first)
            else:
                op.inputs.append(first)
            op.blocks[-1].results.append(second)
        if self._sequels:
            self._splice(body)
        body.ops[:0] = self._constants

    def _flag(self, pair: Pair, wanted: Relation) -> Var:
        possible = self._aliases.relation(*pair)
        if possible in wanted or not possible & wanted:
            return self._constant(possible in wanted)
        if (pair, wanted) not in self._known:
            join, origins = self._aliases.joins.get(pair[0]), self._aliases.origins(pair)
            feeds = [functools.partial(self._flag, origin, wanted) for origin in origins]
            if join is None:  # A view is in the memory that its base is in.
                flag = feeds[0]()
            else:
                flag = (
                    self._final[feeds[0]()] if len(feeds) == 1 else self._join(join, _FLAG, *feeds)
                )
            self._known[pair, wanted] = flag
        return self._known[pair, wanted]

    def _join(self, op: Op, kind: TensorType, *feeds: Callable[[], Var]) -> Var:
        """A new result of an `if`, or a new loop variable, whose two sources are made later."""
        var = result = Var(kind)
        if op.name == "while":
            op.blocks[0].args.append(var)
            result = self._final[var] = Var(kind)
        op.outputs.append(result)
        self._unwired.append((op, list(feeds)))
        return var

    def _constant(self, value: bool) -> Var:
        if value not in self._known:
            var = self._known[value] = Var(_FLAG)
            self._constants.append(Op("constant", [], [var], {"value": np.array(value)}))
        return self._known[value]

    def _splice(self, block: Block) -> None:
        def sequels(variables: list[Var]) -> list[Op]:
            return [
                op for var in variables if var in self._sequels for op in self._sequels[var].ops
            ]

        ops = sequels(block.args)
        for op in block.ops:
            for inner in op.blocks:
                self._splice(inner)
            ops += [op, *sequels(op.results)]
        block.ops = ops
