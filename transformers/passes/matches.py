"""`match` statements."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

import gast

from .. import nodes
from ..analyses.accesses import written
from ..nodes import Block, Node, constant, load, located, store
from .base import Pass


@dataclass
class _Case:
    """A pattern taken apart."""

    tests: list[Node] = field(default_factory=list)
    captures: list[tuple[str, Node]] = field(default_factory=list)
    definitions: Block = field(default_factory=list)


class LowerMatches(Pass):
    """Turn `match` into an `if` chain. Python itself matches only a subject's structure.

    >>> from ..pipeline import show
    >>> show(LowerMatches, '''
    ... def describe(x):
    ...     match x:
    ...         case 0 | 1: small()
    ...         case [2, y]: pair(y)
    ...         case other: large(other)''')
    def describe(x):
        def case_4(subject_4):
            match subject_4:
                case [part_4, y]:
                    return [part_4, y]
        if x == 0 or x == 1:
            small()
        elif (parts_4 := case_4(d2s.inspected(x))) is not None and parts_4[0] == 2:
            y = parts_4[1]
            pair(y)
        else:
            other = x
            large(other)
    """

    triggers = (gast.Match,)

    def visit_Match(self, node: Node) -> Block:
        self.descend(node)
        self.unit.kinds |= {gast.If, gast.BoolOp, gast.NamedExpr}
        subject, prelude = node.subject, []
        heads = [part for case in node.cases for part in (case.pattern, case.guard)]
        if getattr(subject, "id", None) not in self.scope.variables - written(heads):
            name = self.variable("subject", node)
            subject, prelude = load(name), nodes.assign([name], subject, node)

        rest: Block = []
        definitions: Block = []
        for case in reversed(node.cases):
            origin, taken = case.pattern, _Case()
            self.destructure(case.pattern, subject, taken)
            definitions[:0] = taken.definitions
            body = case.body
            if case.guard:
                # The guard sees the captures. A list of them is true whatever they hold.
                bindings = [gast.NamedExpr(store(name), value) for name, value in taken.captures]
                taken.tests += [gast.List(bindings, gast.Load())] if bindings else []
                taken.tests.append(case.guard)
            else:
                body = [s for n, v in taken.captures for s in nodes.assign([n], v, origin)] + body
            if taken.tests:
                body = [located(gast.If(nodes.conjunction(taken.tests), body, rest), origin)]
            rest = body
        return prelude + definitions + rest

    def variable(self, stem: str, origin: Node) -> str:
        name = self.unit.fresh(stem, origin)
        self.scope.variables.add(name)
        return name

    def destructure(self, pattern: Node, subject: Node, case: _Case) -> None:
        if isinstance(pattern, gast.MatchAs):
            if pattern.pattern:
                self.destructure(pattern.pattern, subject, case)
            if pattern.name:
                case.captures.append((pattern.name, copy.deepcopy(subject)))
        elif _is_comparison(pattern):
            case.tests.append(_comparison(pattern, subject))
        else:
            self.match_structure(pattern, subject, case)

    def match_structure(self, pattern: Node, subject: Node, case: _Case) -> None:
        """Let Python match in a function that returns the parts, then compare and bind those."""
        parts: dict[str, Node] = {}
        self.hollow(pattern, parts)
        found, given = self.variable("parts", pattern), self.unit.fresh("subject", pattern)
        answer = gast.Return(gast.List([load(name) for name in parts], gast.Load()))
        matching = gast.Match(load(given), [gast.match_case(pattern, None, [answer])])
        function = nodes.define(self.unit.fresh("case", pattern), [given], [matching])
        self.unit.plumbing.add(function)
        case.definitions.append(located(function, pattern))

        inspected = self.unit.call("inspected", pattern, copy.deepcopy(subject))
        attempt = gast.NamedExpr(store(found), nodes.call(load(function.name), inspected))
        case.tests.append(gast.Compare(attempt, [gast.IsNot()], [constant(None)]))
        for index, part in enumerate(parts.values()):
            self.destructure(part, nodes.item(load(found), index), case)

    def hollow(self, pattern: Node, parts: dict[str, Node]) -> None:
        """Put captures in place of the comparisons in `pattern`, which may meet tensors."""
        if not isinstance(pattern, gast.MatchOr):
            for inner in (getattr(pattern, name, []) for name in ("patterns", "kwd_patterns")):
                for index, part in enumerate(inner):
                    if _is_comparison(part):
                        name = self.unit.fresh("part", part)
                        parts[name], inner[index] = part, located(gast.MatchAs(None, name), part)
                    else:
                        self.hollow(part, parts)
        for name in sorted(written([pattern]) - parts.keys()):
            parts[name] = gast.MatchAs(None, name)


def _is_comparison(pattern: Node) -> bool:
    if isinstance(pattern, gast.MatchOr):
        return all(map(_is_comparison, pattern.patterns))
    return isinstance(pattern, (gast.MatchValue, gast.MatchSingleton))


def _comparison(pattern: Node, subject: Node) -> Node:
    if isinstance(pattern, gast.MatchOr):
        return gast.BoolOp(gast.Or(), [_comparison(option, subject) for option in pattern.patterns])
    if isinstance(pattern, gast.MatchSingleton):
        return gast.Compare(copy.deepcopy(subject), [gast.Is()], [constant(pattern.value)])
    return gast.Compare(copy.deepcopy(subject), [gast.Eq()], [pattern.value])
