"""Whether two variables are one tensor, when control flow decides it.

The question is asked of a pair, and answered by tracing both back together. So three buffers
that rotate through a loop are known to stay apart, though each variable is every buffer in turn.
Where the answer depends on the path, a flag is threaded through the same `if`s and loops.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from typing import TypeAlias

import numpy as np

from ..ir import Block, ListType, Op, TensorType, Var
from .timeline import Timeline
from .views import LIST_CARRIERS, Views, list_sources

_FLAG = TensorType("bool", ())

Pair: TypeAlias = tuple[Var, Var]  # the one defined later comes first


class Relation(enum.Flag):
    """What two variables can be to each other, over all paths."""

    NONE = 0
    APART = enum.auto()
    SAME = enum.auto()
    OVERLAPPING = enum.auto()  # through a list, or a view that control flow chose


class Aliases:
    def __init__(self, body: Block, views: Views, timeline: Timeline) -> None:
        self._birth = timeline.birth
        self._joins: dict[Var, Op] = {}  # results of `if` and `while`, and loop variables
        self._sources: dict[Var, list[Var]] = {var: [view.base] for var, view in views.of.items()}
        self._sources.update({var: [base] for var, base in views.opaque.items()})
        for op in body.walk():
            self._add_sources(op)
        self._families = _connect(self._sources)
        self._relations: dict[Pair, Relation] = {}
        self._flags: dict[Pair, Var] = {}
        self._final: dict[Var, Var] = {}  # a loop's flag -> its value after the loop
        self.constants: list[Op] = []  # that the flags need, for the top of the graph
        self._truths: dict[bool, Var] = {}

    def family(self, var: Var) -> Var | None:
        """A token that all variables have in common that could share memory, if `var` could."""
        return self._families.get(var)

    def relation(self, a: Var, b: Var) -> Relation:
        asked = self._pair(a, b)
        relations, dependents = self._relations, defaultdict[Pair, list[Pair]](list)
        pending, changed = [asked], list[Pair]()
        while pending:
            pair = pending.pop()
            changed.append(pair)
            if pair in relations:
                continue
            origins = self._origins(pair)
            relations[pair] = Relation.NONE if origins else _plain_relation(*pair)
            for origin in origins:
                dependents[origin].append(pair)
            pending += origins
        while changed:
            origin = changed.pop()
            for pair in dependents[origin]:
                found = relations[origin]
                if Relation.SAME in found and pair[0] not in self._joins:
                    found = found & ~Relation.SAME | Relation.OVERLAPPING
                if found not in relations[pair]:
                    relations[pair] |= found
                    changed.append(pair)
        return relations[asked]

    def flag(self, a: Var, b: Var) -> Var:
        """A variable that tells at run time whether `a` is `b`. They must not be overlapping."""
        unwired: list[Pair] = []
        flag = self._declare(self._pair(a, b), unwired)
        for pair in unwired:  # It grows, in the order that the flags were added to their ops.
            op = self._joins[pair[0]]
            first, second = (self._declare(origin, unwired) for origin in self._origins(pair))
            if op.name == "if":
                op.blocks[0].results.append(first)
            else:
                op.inputs.append(first)
            op.blocks[-1].results.append(second)
        return flag

    def _declare(self, pair: Pair, unwired: list[Pair]) -> Var:
        if self._relations[pair] != Relation.SAME | Relation.APART:
            return self._truth(self._relations[pair] == Relation.SAME)
        if pair in self._flags:
            return self._flags[pair]
        op, origins = self._joins[pair[0]], self._origins(pair)
        if len(origins) == 1:
            return self._final[self._declare(origins[0], unwired)]
        flag = self._flags[pair] = result = Var(_FLAG)
        if op.name == "while":
            op.blocks[0].args.append(flag)
            result = self._final[flag] = Var(_FLAG)
        op.outputs.append(result)
        unwired.append(pair)
        return flag

    def _truth(self, value: bool) -> Var:
        if value not in self._truths:
            var = self._truths[value] = Var(_FLAG)
            self.constants.append(Op("constant", [], [var], {"value": np.array(value)}))
        return self._truths[value]

    def _add_sources(self, op: Op) -> None:
        if op.name == "if":
            for var, *sources in zip(op.results, *(b.results for b in op.blocks), strict=True):
                self._sources[var], self._joins[var] = sources, op
        elif op.name == "while":
            (body,) = op.blocks
            rows = zip(op.results, body.args, op.uses[1:], body.results[1:], strict=True)
            for var, arg, *sources in rows:
                self._sources[var], self._sources[arg] = [arg], sources
                self._joins[var] = self._joins[arg] = op
        elif op.name in LIST_CARRIERS:
            self._sources[op.results[0]] = list_sources(op)

    def _pair(self, a: Var, b: Var) -> Pair:
        # Of two results of one op, either both have sources or neither has.
        return (a, b) if self._birth[a] >= self._birth[b] else (b, a)

    def _origins(self, pair: Pair) -> list[Pair]:
        """What the pair was one step earlier, on each way of getting here."""
        late, early = pair
        if late is early or late not in self._sources:
            return []
        sources = self._sources[late]
        if late in self._joins and self._birth[late] == self._birth[early]:
            return list(map(self._pair, sources, self._sources[early]))
        return [self._pair(source, early) for source in sources]


def _plain_relation(a: Var, b: Var) -> Relation:
    if a is not b:
        return Relation.APART
    return Relation.OVERLAPPING if isinstance(a.type, ListType) else Relation.SAME


def _connect(sources: dict[Var, list[Var]]) -> dict[Var, Var]:
    """One member of its connected component for each variable."""
    neighbours: dict[Var, list[Var]] = defaultdict(list)
    for var, others in sources.items():
        for other in others:
            neighbours[var].append(other)
            neighbours[other].append(var)
    leaders: dict[Var, Var] = {}
    for leader in neighbours:
        pending = [leader]
        while pending:
            var = pending.pop()
            if var not in leaders:
                leaders[var] = leader
                pending += neighbours[var]
    return leaders
