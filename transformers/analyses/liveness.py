"""Liveness: which names may still be read, at each point of one function."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import gast

from ..nodes import EXITS, LOOPS, TRIES, WITHS, Block, Names, Node, children, is_endless
from .accesses import Use, accesses, named

_NOTHING: Names = frozenset()


class _Targets(NamedTuple):
    """What is live where each kind of jump would land."""

    on_return: Names = _NOTHING
    on_break: Names = _NOTHING
    on_continue: Names = _NOTHING
    on_raise: Names = _NOTHING

    def through(self, cleanup: Names) -> _Targets:
        return _Targets(*(live | cleanup for live in self))


class Liveness:
    """One backward walk. A name that a closure captures is live from then on."""

    def __init__(self, function: Node) -> None:
        self.before: dict[Node, Names] = {}
        self.after: dict[Node, Names] = {}  # for an exit: at its target
        self.head: dict[Node, Names] = {}  # before a loop's test, or its next item
        self._effects: dict[Node, tuple[Names, Names]] = {}
        self._captured: dict[Node, Names] = {}
        self._probing = False
        self._note_captures(function.body, _NOTHING)
        self._block(function.body, _NOTHING, _Targets())

    def _note_captures(self, nodes: Iterable[Node], captured: Names) -> Names:
        """Record what closures may hold by the end of each statement."""
        for node in nodes:
            if isinstance(node, LOOPS):  # One iteration's closures are there for all of the next.
                captured |= named(accesses([node]), Use.CAPTURE)
            if isinstance(node, (gast.If, gast.ExceptHandler, *LOOPS, *TRIES, *WITHS)):
                captured = self._note_captures(children(node), captured)
            elif more := self._note_effects(node):
                captured |= more
            self._captured[node] = captured
        return captured

    def _note_effects(self, node: Node) -> Names:
        """Record what `node` reads first and what it surely overwrites. Return its captures."""
        found = accesses([node])
        reads: set[str] = set()
        kills: set[str] = set()
        for use, name, _ in found:
            if use is Use.WRITE:
                kills.add(name)
            elif use in (Use.READ, Use.CAPTURE) and name not in kills:
                reads.add(name)
        self._effects[node] = frozenset(reads), frozenset(kills)
        return named(found, Use.CAPTURE)

    def _run(self, nodes: list[Node], live: Names) -> Names:
        for node in filter(None, reversed(nodes)):
            reads, kills = self._effects[node]
            live = (live - kills) | reads
        return live

    def _block(self, statements: Block, live: Names, targets: _Targets) -> Names:
        for node in reversed(statements):
            captured = self._captured[node]
            if isinstance(node, EXITS):
                kinds = dict(zip(EXITS, targets, strict=False))
                live = self.after[node] = kinds[type(node)] | captured
            else:
                live = self.after[node] = live | captured | targets.on_raise
            live = self.before[node] = self._statement(node, live, targets) | targets.on_raise
        return live

    def _probe(self, statements: Block, targets: _Targets) -> Names:
        """What a block needs for itself and its jumps. One walk, however deep its loops nest."""
        outer, self._probing = self._probing, True
        live = self._block(statements, _NOTHING, targets)
        self._probing = outer
        return live

    def _statement(self, node: Node, live: Names, targets: _Targets) -> Names:
        if isinstance(node, gast.If):
            taken = self._block(node.body, live, targets)
            return self._run([node.test], taken | self._block(node.orelse, live, targets))
        if isinstance(node, LOOPS):
            return self._loop(node, live, targets)
        if isinstance(node, TRIES):
            return self._try(node, live, targets)
        if isinstance(node, WITHS):
            inner = targets
            for _ in node.items:  # Leaving each one may raise, and each may swallow an exception.
                inner = inner.through(inner.on_raise)._replace(on_raise=inner.on_raise | live)
            entered = self._run(node.items[1:], self._block(node.body, live, inner))
            return self._run(node.items[:1], entered | live)
        return self._run([node], self._captured[node] if isinstance(node, gast.Raise) else live)

    def _loop(self, node: Node, live: Names, targets: _Targets) -> Names:
        done = self._block(node.orelse, live, targets)
        if is_endless(node):
            done = _NOTHING
        inner = targets._replace(on_break=live, on_continue=_NOTHING)
        iteration = self._probe(node.body, inner)
        if isinstance(node, gast.While):
            head = self._run([node.test], iteration | done)
        else:
            head = self._run([node.target], iteration) | done
        head = self.head[node] = head | self._captured[node] | targets.on_raise
        if not self._probing:
            self._block(node.body, head, inner._replace(on_continue=head))
        return head if isinstance(node, gast.While) else self._run([node.iter], head)

    def _try(self, node: Node, live: Names, targets: _Targets) -> Names:
        if node.finalbody:
            cleanup = self._probe(node.finalbody, targets)
            if not self._probing:
                self._block(node.finalbody, live.union(*targets), targets)
            live, targets = live | cleanup, targets.through(cleanup)
        caught = targets.on_raise
        for handler in reversed(node.handlers):
            # After one `except*` handler, the later ones may run as well.
            rest = live | caught if isinstance(node, gast.TryStar) else live
            inner = targets._replace(on_raise=caught) if rest is not live else targets
            caught |= self._run(
                [handler.type, handler.name], self._block(handler.body, rest, inner)
            )
        finished = self._block(node.orelse, live, targets)
        return self._block(node.body, finished, targets._replace(on_raise=caught))
