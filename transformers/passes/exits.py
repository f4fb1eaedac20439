"""`return`, `break`, `continue` and a loop's `else`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate

import gast

from ..analyses.accesses import written
from ..analyses.liveness import Liveness
from ..analyses.outcomes import Outcome, Outcomes, either
from ..analyses.pinning import pinned_statements
from ..analyses.scopes import Scope
from ..nodes import (
    EXITS,
    LOOPS,
    TRIES,
    WITHS,
    Block,
    Names,
    Node,
    arms,
    assign,
    chain,
    constant,
    is_endless,
    load,
    located,
)
from ..unit import Join, Unit
from .base import Pass

# Nesting reads better than flags and makes a smaller graph, but runtimes cannot load much of it.
_MAX_MOVES = 3
_NOTHING: Names = frozenset()


class LowerExits(Pass):
    """Leave every block by its end, so that it can become a function, and record the joins.

    What follows an `if` moves into its only arm that goes on. Failing that, exits set flags, and
    what follows stands under flat guards. Where paths meet, a name that one of them will never
    read is bound to a placeholder on it, and so cannot disagree with the others.

    >>> from ..pipeline import show
    >>> show(LowerExits, '''
    ... def find(rows):
    ...     for row in rows:
    ...         if row.good:
    ...             return row
    ...         log(row)
    ...     return None''')
    def find(rows):
        returned = False
        break_2 = False
        for row in rows:
            if row.good:
                result = row
                break_2 = returned = True
            else:
                log(row)
            if break_2:
                break
        if not returned:
            result = None
        return result
    """

    triggers = (gast.If, *LOOPS)

    def rewrite(self, function: Node) -> None:
        if not isinstance(function, gast.Lambda):
            function.body = _Lowering(self.unit, self.scope).function(function)
        if len(self.unit.scopes) > 1:
            super().rewrite(function)


@dataclass(frozen=True)
class _Place:
    """What surrounds a statement."""

    lowers: bool  # whether the exits that leave it are lowered
    stop: str | None = None  # the flags of the innermost loop
    skip: str | None = None
    watched: Names = _NOTHING  # the flags that later code tests
    merged: Names = _NOTHING  # the names that enclosing statements merge
    merged_in_loop: Names = _NOTHING  # those of them up to the innermost loop
    for_exits: Names = _NOTHING  # those of them that only the paths that have left will read
    moves: int = 0
    catches: bool = False  # whether an exception may be caught on the way out

    def watching(self, flags: Iterable[str]) -> _Place:
        return replace(self, watched=self.watched.union(flags))

    def merging(self, names: Names) -> _Place:
        return replace(self, merged=self.merged | names, merged_in_loop=self.merged_in_loop | names)

    def flags(self, kind: type) -> Names:
        """The flags that an exit of this kind sets."""
        if kind is gast.Return:
            return self.watched
        return self.watched & ({self.stop, self.skip} if kind is gast.Break else {self.skip})


class _Lowering:
    def __init__(self, unit: Unit, scope: Scope) -> None:
        self.unit, self.scope = unit, scope
        self.pinned = pinned_statements(scope)
        self.live = Liveness(scope.node)
        self.outcomes = Outcomes(self.live)
        self.tested: set[str] = set()
        self.moved: set[Node] = set()
        self.result = self.returned = ""

    def function(self, node: Node) -> Block:
        body = list(node.body)
        if node in self.pinned:
            return self.block(body, _Place(lowers=False))
        origin = None if node is self.unit.root else node
        self.result = self.variable("result", origin)
        self.returned = self.variable("returned", origin)
        self.unit.results.add(self.result)
        self.unit.unsure[self.scope].add(self.result)
        end = gast.Pass(lineno=node.end_lineno, end_lineno=None, col_offset=0)
        if self.outcomes.of_block(body).goes_on:
            body.append(located(gast.Return(None), end))
            self.live = Liveness(gast.Module(body, []))
            self.outcomes = Outcomes(self.live)
        docstring = body[:1] if gast.get_docstring(node, clean=False) is not None else []
        body = self.block(body[len(docstring) :], _Place(lowers=True))
        leave = located(gast.Return(load(self.result)), end)
        return [*docstring, *self.lower_flag(self.returned, node), *body, leave]

    def variable(self, stem: str, origin: Node | None) -> str:
        name = self.unit.fresh(stem, origin)
        self.scope.variables.add(name)
        return name

    def lower_flag(self, flag: str, origin: Node) -> Block:
        return assign({flag} & self.tested, constant(False), origin)

    def blank(self, names: Names, origin: Node) -> Block:
        return assign(names, self.unit.operator("PLACEHOLDER"), origin)

    def writes(self, nodes: Block) -> Names:
        return written(nodes) & self.scope.variables

    def needed(self, outcome: Outcome) -> Names:
        """What is live on the paths that have taken an exit."""
        return outcome.needed | ({self.result} if gast.Return in outcome.exits else _NOTHING)

    def live_after(self, last: Node, outcome: Outcome, place: _Place) -> Names:
        onward = self.live.after[last] if outcome.goes_on else _NOTHING
        return onward | self.needed(outcome) | place.watched

    def flag_for(self, outcome: Outcome, place: _Place) -> str:
        """The one flag that every exit of `outcome` will set."""
        skips = gast.Continue in outcome.exits or place.skip in place.watched
        flag = (place.skip if skips else place.stop) or self.returned
        self.tested.add(flag)
        return flag

    def block(self, statements: Block, place: _Place) -> Block:
        if not place.lowers or not statements:
            return [new for node in statements for new in self.statement(node, place)]
        first, *later = self.split(statements, place)
        outcomes = map(self.outcomes.of_block, [first, *later])
        *skipped, whole = accumulate(outcomes, lambda *pair: either(pair))
        flag = self.flag_for(skipped[-1], place) if later else ""
        inner = place.watching([flag]) if later else place
        done = [new for node in first for new in self.statement(node, inner)]
        for left, stretch in zip(skipped, later, strict=True):
            done.append(self.guard(flag, left, stretch, place if stretch is later[-1] else inner))

        # Where every path has left, say so: merged, the flags would be known only at run time.
        last = (later or [first])[-1][-1]
        is_merged = later or (last in self.unit.joins and self.unit.joins[last].flag)
        if whole.exits and is_merged and not self.outcomes.of(last).goes_on:
            certain = frozenset.intersection(*map(place.flags, whole.exits))
            done += assign(certain, constant(True), last)
        return done

    def split(self, statements: Block, place: _Place) -> list[Block]:
        """Cut a block into stretches that only their last statement leaves. Drop dead code."""
        stretches: list[Block] = [[]]
        for count, node in enumerate(statements, 1):
            stretches[-1].append(node)
            outcome = self.outcomes.of(node)
            if not outcome.goes_on or count == len(statements):
                break
            if outcome.exits:
                if isinstance(node, gast.If) and place.moves < _MAX_MOVES:
                    onward = [arm for arm in arms(node) if self.outcomes.of_block(arm).goes_on]
                    if len(onward) == 1:
                        self.move(statements[count:], node, onward[0])
                        break
                stretches.append([])
        return stretches

    def move(self, rest: Block, node: Node, arm: Block) -> None:
        arm += rest
        self.moved.add(node)
        self.outcomes.forget(node)
        self.live.after[node] = self.live.after[rest[-1]]

    def guard(self, flag: str, skipped: Outcome, stretch: Block, place: _Place) -> Node:
        """`if not flag: stretch`, where the exits of `skipped` are the ones that set the flag."""
        outcome, writes = self.outcomes.of_block(stretch), self.writes(stretch)
        kept = self.needed(skipped) | place.watched | {self.result}
        live = self.live_after(stretch[-1], outcome, place) | self.needed(skipped)
        for_exits = ((writes & kept) | place.for_exits) - self.live.after[stretch[-1]]
        body = self.block(stretch, replace(place.merging(writes & kept), for_exits=for_exits))
        if outcome.goes_on and not outcome.exits:
            body += self.blank(for_exits & writes, stretch[-1])
        node = gast.If(gast.UnaryOp(gast.Not(), load(flag)), body or [gast.Pass()], [])
        self.unit.joins[node] = Join(live, kept, flag)
        return located(node, stretch[0])

    def statement(self, node: Node, place: _Place) -> Block:
        if isinstance(node, EXITS) and place.lowers:
            return self.exit(node, place)
        if isinstance(node, (gast.If, *LOOPS)) and node in self.pinned:
            body_place = place if isinstance(node, gast.If) else _Place(lowers=False)
            node.body = self.filled(node.body, body_place)
            node.orelse = self.block(node.orelse, place)
        elif isinstance(node, gast.If):
            return self.branch(node, place)
        elif isinstance(node, LOOPS):
            return self.loop(node, place)
        elif isinstance(node, TRIES):
            return self.attempt(node, place)
        elif isinstance(node, WITHS):
            return self.context(node, place)
        return [node]

    def filled(self, statements: Block, place: _Place) -> Block:
        return self.block(statements, place) or [located(gast.Pass(), statements[0])]

    def exit(self, node: Node, place: _Place) -> Block:
        done, merged = [], place.merged_in_loop
        if isinstance(node, gast.Return):
            done, merged = assign([self.result], node.value or constant(None), node), place.merged
        done += assign(place.flags(type(node)), constant(True), node)
        return done + self.blank(merged - self.live.after[node], node)

    def branch(self, node: Node, place: _Place) -> Block:
        links, blocks, outcome = chain(node), arms(node), self.outcomes.of(node)
        live = self.live_after(node, outcome, place)
        inner, for_exits = place, _NOTHING
        if outcome.exits:
            writes = self.writes([*links[0].body, *links[0].orelse])
            if outcome.goes_on:
                for_exits = ((writes & outcome.needed) | place.for_exits) - self.live.after[node]
            moves = place.moves + (node in self.moved)
            inner = replace(place.merging(writes & live), for_exits=for_exits, moves=moves)
        unused = for_exits - self.live.before[node]

        for arm in blocks:
            ends, stale = self.outcomes.of_block(arm), _NOTHING
            if for_exits and ends.goes_on and not ends.exits:
                stale = for_exits - (unused - self.writes(arm))
            arm[:] = self.block(arm, inner) + self.blank(stale, node)
        for link in links:
            link.body = link.body or [located(gast.Pass(), link)]
            self.unit.joins[link] = Join(live, live)
        return [*self.blank(unused, node), node]

    def loop(self, node: Node, place: _Place) -> Block:
        exits = self.outcomes.of_block(node.body).exits
        leaving = Outcome(False, {k: live for k, live in exits.items() if k is not gast.Continue})
        stop = self.variable("break", node) if leaving.exits else None
        skip = self.variable("continue", node) if gast.Continue in exits else None
        orelse, node.orelse = [] if is_endless(node) else node.orelse, []

        inner = replace(place, lowers=True, stop=stop, skip=skip)
        inner = replace(inner, merged_in_loop=_NOTHING, for_exits=_NOTHING)
        inner = inner.watching(filter(None, [stop]))
        kept = self.needed(leaving) | inner.watched
        if not is_endless(node):
            kept |= self.live.before[orelse[0]] if orelse else self.live.after[node]
        live = kept | self.live.head[node]
        if isinstance(node, gast.While):
            live |= self.live.before[node.body[0]]
        self.unit.joins[node] = Join(live, kept, stop)

        writes = self.writes([node]) if exits else _NOTHING
        body = self.filled(node.body, inner.merging(writes & live))
        node.body = (self.lower_flag(skip, node) if skip else []) + body
        if stop is None:
            return [node, *self.block(orelse, place)]

        node.body.append(located(gast.If(load(stop), [gast.Break()], []), node))
        self.unit.plumbing.add(node.body[-1])
        done = assign([stop], constant(False), node)
        if not is_endless(node):
            on_entry = self.live.before[node] | self.live.head[node]
            done += self.blank((writes & leaving.needed) - on_entry, node)
        return [*done, node, *([self.guard(stop, leaving, orelse, place)] if orelse else [])]

    def attempt(self, node: Node, place: _Place) -> Block:
        outcome, tried = self.outcomes.of(node), self.outcomes.of_block(node.body)
        inner = replace(place, catches=place.catches or bool(node.handlers))
        if place.lowers and not tried.goes_on:
            node.orelse = []
        if place.lowers and tried.exits and node.orelse:
            flag = self.flag_for(tried, place)
            inner, node.orelse = (
                inner.watching([flag]),
                [self.guard(flag, tried, node.orelse, place)],
            )
        else:
            node.orelse = self.block(node.orelse, place)
        node.body = self.filled(node.body, inner)
        for handler in node.handlers:
            handler.body = self.filled(handler.body, place)
        if not node.finalbody:
            return [node]
        node.finalbody = self.filled(node.finalbody, place)
        return self.cancellable(node, outcome, place)

    def context(self, node: Node, place: _Place) -> Block:
        outcome, inner = self.outcomes.of(node), replace(place, catches=True)
        node.body = self.filled(node.body, inner)
        while place.lowers and outcome.exits and len(node.items) > 1:
            innermost = located(type(node)([node.items.pop()], node.body, None), node)
            node.body = self.cancellable(innermost, outcome, inner)
        return self.cancellable(node, outcome, place)

    def cancellable(self, node: Node, outcome: Outcome, place: _Place) -> Block:
        """An exit is called off when the clean-up that it runs raises, and that is caught."""
        flags = _NOTHING.union(*map(place.flags, outcome.exits))
        if not (flags and place.catches):
            return [node]
        undo = [*assign(flags, constant(False), node), gast.Raise(None, None)]
        wrapper = located(gast.Try([node], [gast.ExceptHandler(None, None, undo)], [], []), node)
        self.unit.plumbing.add(wrapper)
        return [wrapper]
