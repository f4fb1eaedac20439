"""Small facts that the backward pass needs of the forward one: shapes, lengths and trip counts.

A *note* is a few ops that compute such a fact as soon as the variable is defined, so that the
variable itself, which may be large, need not be saved.
"""

from __future__ import annotations

from collections.abc import Callable

import paddle

from ....ir import INDEX, Block, Op, Var
from ....ir.ops import info
from ..builder import Builder
from .rematerialize import Rematerializer


class Residuals:
    """Answers questions about forward variables, and adds the notes that they take."""

    def __init__(self, build: Builder, body: Block) -> None:
        self.body = body
        self._inputs = set(body.args)
        self._build = build
        self.rematerializer = Rematerializer(build, body)
        # The op that defines each variable that is cheaper to make again than to save.
        self.literals = {op.results[0]: op for op in body.walk() if info(op).is_literal}
        self._facts: dict[tuple[Var, str], Var] = {}
        self._notes: dict[Var, list[Op]] = {}
        self._trips: dict[Op, Var] = {}

    def is_input(self, var: Var) -> bool:
        return var in self._inputs

    def note(self, var: Var, topic: str, measure: Callable[[Var], Var]) -> Var:
        """Have the forward pass compute `measure(var)`, once for each variable and topic."""
        if (var, topic) not in self._facts:
            with self._build.block() as block:
                self._facts[var, topic] = measure(var)
            self._notes.setdefault(var, []).extend(block.ops)
        return self._facts[var, topic]

    def shape(self, var: Var) -> Var | list[int | None]:
        if var.tensor.is_static:
            return list(var.tensor.shape)
        return self.note(var, "shape", lambda var: self._build.call(paddle.shape, var))

    def length(self, items: Var) -> Var:
        return self.note(items, "length", self._build.length)

    def trips(self, loop: Op) -> Var:
        """Have a forward loop count its iterations, and return the count."""
        if loop not in self._trips:
            count, zero = Var(INDEX), self.note(loop.uses[0], "0", lambda _: self._build.index(0))
            with self._build.inside(loop.blocks[0]):
                self._trips[loop] = loop.carry(zero, count, self._build.shift(count, 1))
        return self._trips[loop]

    def repeat_literals(self, backward: Block) -> None:
        """Give a backward block its own copies of the forward literals that it uses."""
        names: dict[Var, Var] = {}
        used = [self.literals[var] for var in backward.captures() if var in self.literals]
        backward.ops[:0] = Block(ops=used).copy(names).ops
        backward.rename(names)

    def insert_notes(self) -> None:
        """Put each note after the definition of its variable."""
        self.body.insert_after_definitions(self._notes)
