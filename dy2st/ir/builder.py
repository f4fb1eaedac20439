"""Write ops, branches and loops without running Paddle. The caller states each result's type."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..errors import Location
from .constants import frozen
from .core import FLAG, INDEX, Block, ListType, Op, Operand, TensorType, Type, Var


class Builder:
    """Appends ops to a block, and gives each the current `location`."""

    def __init__(self, block: Block, location: Location | None = None) -> None:
        self._block, self.location = block, location

    def extend(self, ops: Sequence[Op]) -> None:
        self._block.ops += ops

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Append to another block for a while."""
        outer, self._block = self._block, block
        try:
            yield
        finally:
            self._block = outer

    @contextlib.contextmanager
    def block(self, *args: Type) -> Iterator[Block]:
        """Append to a new block for a while."""
        block = Block([Var(kind) for kind in args])
        with self.inside(block):
            yield block

    def add(
        self,
        name: str,
        inputs: Sequence[Operand],
        types: Sequence[Type] = (),
        blocks: Sequence[Block] = (),
        /,
        **attrs: object,
    ) -> list[Var]:
        """Append an op, and return its results."""
        results = [Var(kind) for kind in types]
        self.extend([Op(name, [*inputs], [*results], attrs, [*blocks], self.location)])
        return results

    def op(self, name: str, inputs: Sequence[Operand], result: Type, /, **attrs: object) -> Var:
        """Append an op that has one result and no blocks."""
        return self.add(name, inputs, [result], **attrs)[0]

    # Constants and scalars

    def constant(self, value: object) -> Var:
        array = frozen(value)
        return self.op("constant", [], TensorType(array.dtype.name, array.shape), value=array)

    def undefined(self, kind: Type) -> Var:
        return self.op("undefined", [], kind)

    def flag(self, value: bool) -> Var:
        return self.constant(value)

    def index(self, value: int) -> Var:
        return self.constant(np.int64(value))

    def shift(self, index: Var, by: Var | int) -> Var:
        return self.op(
            "pd_op.add", [index, self.index(by) if isinstance(by, int) else by], index.type
        )

    def less(self, left: Var, right: Var) -> Var:
        return self.op("pd_op.less_than", [left, right], FLAG)

    # Control flow

    def choose(
        self, test: Var, kind: Type, then: Callable[[], Var], otherwise: Callable[[], Var]
    ) -> Var:
        """`then() if test else otherwise()`."""
        branches = []
        for build in (then, otherwise):
            with self.block() as branch:
                branch.results = [build()]
            branches.append(branch)
        return self.add("if", [test], [kind], branches)[0]

    def count_up(
        self, start: Var, end: Var, step: Callable[..., Sequence[Var]], *initial: Var
    ) -> list[Var]:
        """`i = start; while i < end: i, *state = step(i, *state)`. Returns the last state."""
        kinds = [INDEX, *(var.type for var in initial)]
        with self.block(*kinds) as body:
            following, *state = step(*body.args)
            body.results = [self.less(following, end), following, *state]
        return self.add("while", [self.less(start, end), start, *initial], kinds, [body])[1:]

    def repeat(self, count: Var, step: Callable[..., Sequence[Var]], *initial: Var) -> list[Var]:
        """`for i in range(count): state = step(i, *state)`."""

        def iterate(index: Var, *state: Var) -> list[Var]:
            following = step(index, *state)
            return [self.shift(index, 1), *following]

        return self.count_up(self.index(0), count, iterate, *initial)

    # Lists

    def new_list(self, kind: TensorType, *items: Var) -> Var:
        return self.op("list.new", [items], ListType(kind))

    def tabulate(self, count: Var, kind: TensorType, item: Callable[[Var], Var]) -> Var:
        """`[item(i) for i in range(count)]`."""
        empty = self.new_list(kind)
        return self.repeat(count, lambda i, items: [self.append(items, item(i))], empty)[0]

    def length(self, items: Var) -> Var:
        return self.op("list.length", [items], INDEX)

    def get(self, items: Var, index: Var) -> Var:
        return self.op("list.get", [items, index], items.tensor)

    def set(self, items: Var, index: Var, item: Var) -> Var:
        return self.op("list.set", [items, index, item], items.type)

    def append(self, items: Var, item: Var) -> Var:
        return self.op("list.append", [items, item], items.type)

    def pop(self, items: Var) -> Var:
        return self.op("list.pop", [items], items.type)

    def stack(self, items: Var) -> Var:
        kind = TensorType(items.tensor.dtype, (None, *items.tensor.shape))
        return self.op("list.stack", [items], kind, axis=0)
