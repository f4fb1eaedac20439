"""Alias analysis: whether two variables are one tensor, when control flow decides it.

The question is asked of a pair, and answered by tracing both back together. So three buffers
that rotate through a loop are known to stay apart, though each variable visits every buffer.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from typing import TypeAlias

from ...ir import Block, ListType, Op, Var
from ...ir.flow import closure, flows
from ...ir.ops import info, moved
from .liveness import Timeline
from .views import Views

Pair: TypeAlias = tuple[Var, Var]  # the one defined later comes first


class Relation(enum.Flag):
    """What two variables can be to each other, over all paths."""

    NONE = 0
    APART = enum.auto()
    SAME = enum.auto()
    OVERLAPPING = enum.auto()  # different objects over one memory
    UNKNOWN = enum.auto()  # perhaps one memory, by way of a list or of an opaque view


SHARING = Relation.SAME | Relation.OVERLAPPING


class Aliases:
    """Where each variable of a graph may have its memory from."""

    def __init__(self, body: Block, views: Views, timeline: Timeline) -> None:
        self._birth = timeline.birth
        self._plain = {var for var, view in views.of.items() if view.keeps_elements}
        self.joins: dict[Var, Op] = {}  # results of `if` and `while`, and loop variables
        self.sources: dict[Var, list[Var]] = {var: [view.base] for var, view in views.of.items()}
        self.sources.update({var: [base] for var, base in views.opaque.items()})
        for op in body.walk():
            for var, sources in flows(op):
                self.sources[var], self.joins[var] = sources, op
            if info(op).moves:
                self.sources[op.results[0]] = moved(op)
        self._families = _connect(self.sources)
        self._relations: dict[Pair, Relation] = {}

    def family(self, var: Var) -> Var | None:
        """A representative of the variables that may share memory with `var`, if any may."""
        return self._families.get(var)

    def relation(self, a: Var, b: Var) -> Relation:
        asked = self.pair(a, b)
        relations, dependents = self._relations, defaultdict[Pair, list[Pair]](list)
        pending, changed = [asked], list[Pair]()
        while pending:
            pair = pending.pop()
            changed.append(pair)
            if pair in relations:
                continue
            origins = self.origins(pair)
            relations[pair] = Relation.NONE if origins else _plain_relation(*pair)
            for origin in origins:
                dependents[origin].append(pair)
            pending += origins
        while changed:
            origin = changed.pop()
            for pair in dependents[origin]:
                found = self._seen_from(pair[0], relations[origin])
                if found not in relations[pair]:
                    relations[pair] |= found
                    changed.append(pair)
        return relations[asked]

    def _seen_from(self, var: Var, found: Relation) -> Relation:
        """How `var` relates to a tensor, given how one of its sources does."""
        if var in self.joins or not found & SHARING:
            return found
        return found & ~SHARING | (Relation.OVERLAPPING if var in self._plain else Relation.UNKNOWN)

    def pair(self, a: Var, b: Var) -> Pair:
        # Of two results of one op, either both have sources or neither has.
        return (a, b) if self._birth[a] >= self._birth[b] else (b, a)

    def origins(self, pair: Pair) -> list[Pair]:
        """The pairs that this one was a step earlier: one for each path that leads to it."""
        late, early = pair
        if late is early or late not in self.sources:
            return []
        sources = self.sources[late]
        if late in self.joins and self._birth[late] == self._birth[early]:
            return list(map(self.pair, sources, self.sources[early]))
        return [self.pair(source, early) for source in sources]


def _plain_relation(a: Var, b: Var) -> Relation:
    if a is not b:
        return Relation.APART
    return Relation.UNKNOWN if isinstance(a.type, ListType) else Relation.SAME


def _connect(sources: dict[Var, list[Var]]) -> dict[Var, Var]:
    """One member of its connected component for each variable."""
    neighbours: dict[Var, list[Var]] = defaultdict(list)
    for var, others in sources.items():
        for other in others:
            neighbours[var].append(other)
            neighbours[other].append(var)
    leaders: dict[Var, Var] = {}
    for leader in neighbours:
        if leader not in leaders:
            leaders.update(dict.fromkeys(closure([leader], neighbours.__getitem__), leader))
    return leaders
