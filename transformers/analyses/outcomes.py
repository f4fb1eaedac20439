"""How a statement can end: by going on to the next one, or by which exits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import gast

from ..nodes import EXITS, LOOPS, TRIES, WITHS, Block, Names, Node, arms, is_endless
from .liveness import Liveness


class Outcome(NamedTuple):
    goes_on: bool
    exits: Mapping[type, Names]  # for each kind of exit, what is live at its target

    @property
    def needed(self) -> Names:
        return frozenset().union(*self.exits.values())


def either(outcomes: Iterable[Outcome]) -> Outcome:
    goes_on = False
    exits: dict[type, Names] = {}
    for outcome in outcomes:
        goes_on |= outcome.goes_on
        for kind, live in outcome.exits.items():
            exits[kind] = live | exits.get(kind, live)
    return Outcome(goes_on, exits)


class Outcomes:
    def __init__(self, liveness: Liveness) -> None:
        self._liveness = liveness
        self._known: dict[Node, Outcome] = {}

    def of_block(self, statements: Block) -> Outcome:
        reached = [Outcome(True, {})]
        for statement in statements:
            if reached[-1].goes_on:
                reached.append(self.of(statement))
        return Outcome(reached[-1].goes_on, either(reached).exits)

    def of(self, statement: Node) -> Outcome:
        if statement not in self._known:
            self._known[statement] = self._find(statement)
        return self._known[statement]

    def forget(self, statement: Node) -> None:
        del self._known[statement]

    def _find(self, node: Node) -> Outcome:
        if isinstance(node, EXITS):
            return Outcome(False, {type(node): self._liveness.after.get(node, frozenset())})
        if isinstance(node, gast.If):
            return either(map(self.of_block, arms(node)))
        if isinstance(node, LOOPS):
            exits = self.of_block(node.body).exits
            returns = {kind: live for kind, live in exits.items() if kind is gast.Return}
            left = Outcome(gast.Break in exits, returns)
            return left if is_endless(node) else either([left, self.of_block(node.orelse)])
        if isinstance(node, TRIES):
            paths = [node.body + node.orelse, *(handler.body for handler in node.handlers)]
            tried, cleanup = either(map(self.of_block, paths)), self.of_block(node.finalbody)
            return Outcome(tried.goes_on and cleanup.goes_on, either([tried, cleanup]).exits)
        if isinstance(node, WITHS):  # It goes on if it swallows an exception.
            return Outcome(True, self.of_block(node.body).exits)
        return Outcome(not isinstance(node, gast.Raise), {})
