"""Find the results that eager would give as views, so that the caller can take them again.

A pure graph gives new tensors. An *anchor* is a tensor that the caller holds: an input, or another
result. A result's *trail* says which anchor it is a view of, and by which ops, as numbers into a
table of *links*. Where control flow or a run-time index decides that, the trail is one more result:

>>> from dy2st.ir.text import show
>>> show(lambda graph: Trails(graph.body, inputs=[1], results=[0]), '''
... (%test: bool[], %x: float32[2]) {
...   %y: float32[2] = if(%test)
...   () {
...     %sin: float32[2] = pd_op.sin(%x)
...   } -> %sin
...   () {
...   } -> %x
... } -> %y''')
(%test: bool[], %x: float32[2]) {
  %0: int64[] = constant(value=-1)
  %1: int64[] = constant(value=0)
  %y: float32[2], %2: int64[] = if(%test)
  () {
    %sin: float32[2] = pd_op.sin(%x)
  } -> %sin, %0
  () {
  } -> %x, %1
} -> %y, %2

A trail's first number is NO_VIEW or a link whose parents lead to an anchor. Each later link has no
parent, and is followed by the values of those of its op's operands that are not constants.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import paddle

from ...bridge.recorder import recording
from ...ir import INDEX, Block, Op, TensorType, Var
from ...ir.builder import Builder
from ...ir.constants import Array, literal
from ...ir.flow import closure, flows
from ...ir.ops import ViewKind, moved, view_of
from ..marks import Mark, mark_of
from .alias_flags import AliasFlags
from .aliases import Aliases, Relation
from .liveness import Timeline
from .overlap import are_apart
from .views import Views

NO_VIEW = -1

_LONG = TensorType("int64", (None,))


class Anchor(NamedTuple):
    position: int
    is_input: bool
    is_detached: bool = False  # It is a result only to be an anchor, and has no history.


class Link(NamedTuple):
    """Result number `position` of a view op, taken of the tensor that the trail has led to."""

    op: Op
    position: int
    constants: dict[Var, Array]  # the values of the operands after the first, where known
    parent: int | None = None


class Trail(NamedTuple):
    """How to find the tensor whose memory one result shares."""

    result: int
    number: int  # a link, or else the position of the result that holds the trail
    kind: TensorType | None  # that of the result which holds it, if one does
    is_flagged: bool  # The function has asked for its gradient, so it must keep its own object.


class Trails:
    """The trails of some of a recorded graph's results. `inputs` and `results` are positions.

    The graph gains the results that they need.
    """

    def __init__(self, body: Block, inputs: Iterable[int], results: Iterable[int]) -> None:
        self.links: list[Anchor | Link] = []
        self.trails: list[Trail] = []  # An anchor's own trail comes before those that lead to it.
        # The results that may overlap another, by views taken inside a block. No trail leads there.
        self.parted: set[Var] = set()
        self._body = body
        self._makers: dict[Var, Op] = {}
        self._bases: dict[Var, Var] = {}
        self._unfollowed: dict[Var, list[Var]] = {}
        self._joins: dict[Var, tuple[Op, list[Var]]] = {}
        self._users: dict[Var, list[Var]] = defaultdict(list)
        self._flagged: set[Var] = set()
        self._survey()
        self._reached: set[Var] = set()  # may be an anchor, or a view of one
        self._known: dict[tuple[Var, bool], int | Var] = {}
        self._anchors: dict[Var, int] = {}
        self._inputs = {body.args[position] for position in inputs}
        self._numbers: dict[tuple[int, bool], Var] = {}
        self._opening, self._sequels = Block(), defaultdict[Var, Block](Block)
        self._unwired: list[tuple[Op, list[Var], bool]] = []
        self._finals: dict[Var, Var] = {}  # a loop's variable -> its value after the loop
        self._exposed: set[Var] = set()
        # For a result, each earlier one that it may be, with the flag that tells.
        self._twins: dict[Var, list[tuple[Var, Var]]] = defaultdict(list)
        for position in inputs:
            self._add_anchor(body.args[position], Anchor(position, is_input=True))
        wanted = {body.results[position]: position for position in results}
        self._expose_shared_roots(wanted)
        in_order = [var for op in body.ops for var in op.results if var in wanted]
        self._find_twins(in_order)
        for var in in_order:
            self._follow(var, wanted[var])
        if self._sequels:
            body.insert_after_definitions({var: one.ops for var, one in self._sequels.items()})
        body.ops[:0] = self._opening.ops

    def is_lost(self, var: Var) -> bool:
        """Whether a list or a tensor may have an input's memory, by a way that no trail follows."""

        def sources(var: Var) -> list[Var]:
            return self._sources(var) or self._unfollowed.get(var, [])

        if not self._unfollowed:
            return False
        breaks = closure([var], self._sources) & self._unfollowed.keys()
        return not closure(breaks, sources).isdisjoint(self._inputs)

    def sharing(self, variables: list[Var]) -> set[Var]:
        """Those of some variables that may share memory with an input, or with each other."""
        found = {one for one in variables if closure([one], self._sources) & self._inputs}
        for pair in combinations(variables, 2):
            if self._may_overlap(*pair):
                found.update(pair)
        return found

    def _survey(self) -> None:
        for op in self._body.walk():
            self._joins.update({var: (op, sources) for var, sources in flows(op)})
            for position, var in enumerate(op.results):
                self._makers[var] = op
                if moved(op):
                    self._unfollowed[var] = moved(op)
                elif view_of(op) is ViewKind.OPAQUE and op.attrs.get("view"):
                    self._unfollowed[var] = op.uses[:1]  # The op only stands for a view.
                elif view_of(op):
                    self._bases[var] = op.uses[position - len(op.results) if op.blocks else 0]
            if mark_of(op) in (Mark.LEAF, Mark.RETAINED):
                self._flagged.add(op.uses[0])
        for var in (*self._bases, *self._joins):
            for source in self._sources(var):
                self._users[source].append(var)

    def _sources(self, var: Var) -> list[Var]:
        if var in self._joins:
            return self._joins[var][1]
        return [self._bases[var]] if var in self._bases else []

    def _options(self, var: Var) -> set[Var]:
        """The tensors that a variable may be, as control flow decides."""
        found = closure([var], lambda one: self._joins[one][1] if one in self._joins else [])
        return found - self._joins.keys()

    def _may_overlap(self, first: Var, second: Var, held: Collection[Var] = ()) -> bool:
        """Whether two variables may be different views that overlap, in a tensor not `held`."""

        def roots(var: Var) -> set[Var]:
            found = closure([var], lambda one: [] if one in held else self._sources(one))
            return {one for one in found if one not in held and not self._sources(one)}

        return any(
            a is not b
            and not all(map(self._is_undefined, roots(a) & roots(b)))
            and not are_apart(a, b, self._bases, self._makers)
            for a, b in product(self._options(first), self._options(second))
        )

    def _is_undefined(self, var: Var) -> bool:
        return var in self._makers and self._makers[var].name == "undefined"

    def _expose_shared_roots(self, wanted: dict[Var, int]) -> None:
        """Make a result of each tensor that several results may be, or be views of."""
        roots, results = closure(wanted, self._sources) - self._bases.keys(), self._body.results

        def users(var: Var) -> list[Var]:
            return [] if var in wanted else self._users[var]

        for var in [var for op in reversed(self._body.ops) for var in op.results if var in roots]:
            if len(closure([var], users) & wanted.keys()) > 1 and not self._is_undefined(var):
                wanted[var] = len(results)
                results.append(Builder(self._body).op("detach", [var], var.type))
                self._exposed.add(var)

    def _find_twins(self, wanted: list[Var]) -> None:
        """Flag the pairs of results that may be one tensor, which a branch or a loop has made."""
        held = {*wanted, *self._body.args}

        def way(var: Var, sources: Callable[[Var], list[Var]]) -> set[Var]:
            found = closure(sources(var), lambda one: [] if one in held else sources(one))
            return {one for one in found - held if not self._is_undefined(one)}

        def is_view_of(view: Var, var: Var) -> bool:
            whole = way(var, lambda one: self._joins[one][1] if one in self._joins else [])
            return any(self._bases.get(one) in whole for one in ways[view])

        ways = {var: found for var in wanted if (found := way(var, self._sources))}
        pairs = [(a, b) for a, b in combinations(ways, 2) if not ways[a].isdisjoint(ways[b])]
        if not pairs:
            return
        views = Views(self._body)
        aliases = Aliases(self._body, views, Timeline(self._body, views.root))
        flags = AliasFlags(views, aliases)
        for early, late in pairs:
            relation = aliases.relation(early, late)
            if Relation.SAME in relation:
                self._twins[late].append((early, flags.flag(early, late, Relation.SAME)))
            if Relation.OVERLAPPING in relation:
                both = (early, late), (late, early)
                self.parted.update(view for view, var in both if is_view_of(view, var))
                if self._may_overlap(early, late, held):
                    self.parted.add(late)
        flags.install(self._body)

    def _add_anchor(self, var: Var, anchor: Anchor) -> None:
        self._anchors[var] = self._add(anchor)
        self._reached |= closure(
            [var], lambda one: () if one in self._reached else self._users.get(one, ())
        )

    def _add(self, link: Anchor | Link) -> int:
        self.links.append(link)
        return len(self.links) - 1

    def _follow(self, var: Var, position: int) -> None:
        if var in self._reached or var in self._twins:
            way = closure([var], self._sources_before_anchors)
            is_long = any(map(self._lengthens, way))
            trail = self._trail(var, is_long)
            while self._unwired:
                self._wire(*self._unwired.pop(0))
            for twin, flag in self._twins.get(var, ()):
                trail = self._choose(self._body, flag, self._anchors[twin], trail, is_long)
            is_flagged = not self._flagged.isdisjoint(way - self._anchors.keys())
            if isinstance(trail, Var):
                number = len(self._body.results)
                self._body.results.append(trail)
                self.trails.append(Trail(position, number, trail.tensor, is_flagged))
            else:
                self.trails.append(Trail(position, trail, None, is_flagged))
        self._add_anchor(var, Anchor(position, is_input=False, is_detached=var in self._exposed))

    def _sources_before_anchors(self, var: Var) -> list[Var]:
        return [] if var in self._anchors or var not in self._reached else self._sources(var)

    def _lengthens(self, var: Var) -> bool:
        """Whether the trail of `var` takes more than one number, because of the op that made it."""
        if var not in self._bases or not self._sources_before_anchors(var):
            return False
        base = self._bases[var]
        return bool(self._staged_operands(var)) or (
            base in self._joins and base not in self._anchors
        )

    def _constants(self, var: Var) -> dict[Var, Array]:
        made = filter(self._makers.__contains__, parameters(self._makers[var]))
        values = {one: literal(self._makers[one]) for one in made}
        return {one: value for one, value in values.items() if value is not None}

    def _staged_operands(self, var: Var) -> list[Var]:
        return [one for one in parameters(self._makers[var]) if one not in self._constants(var)]

    def _trail(self, var: Var, is_long: bool) -> int | Var:
        """The trail of a variable: a link if that is known now, else a variable that holds it."""
        if var in self._anchors or var not in self._reached:
            return self._anchors.get(var, NO_VIEW)
        if (var, is_long) not in self._known:
            make = self._after_join if var in self._joins else self._after_view
            self._known[var, is_long] = make(var, is_long)
        return self._known[var, is_long]

    def _after_view(self, var: Var, is_long: bool) -> int | Var:
        op, before = self._makers[var], self._trail(self._bases[var], is_long)
        link, staged = (
            Link(op, op.results.index(var), self._constants(var)),
            self._staged_operands(var),
        )
        if isinstance(before, int) and not staged:
            return self._add(link._replace(parent=before))
        parts = [self._as_var(before, True), self._as_var(self._add(link), True), *staged]
        with recording(self._sequels[var]) as recorder:
            vectors = [recorder.value(one).astype("int64").reshape([-1]) for one in parts]
            return recorder.var(paddle.concat(vectors))

    def _after_join(self, var: Var, is_long: bool) -> int | Var:
        op, sources = self._joins[var]
        if len(sources) == 1:  # a loop's result
            inside = self._trail(sources[0], is_long)
            assert isinstance(inside, Var)
            return self._finals[inside]
        trail = result = Var(_LONG if is_long else INDEX)
        if op.name == "while":
            op.blocks[0].args.append(trail)
            result = self._finals[trail] = Var(trail.type)
        op.outputs.append(result)
        self._unwired.append((op, sources, is_long))  # later, since a loop's sources lead back here
        return trail

    def _wire(self, op: Op, sources: Sequence[Var], is_long: bool) -> None:
        first, second = (self._as_var(self._trail(one, is_long), is_long) for one in sources)
        (op.blocks[0].results if op.name == "if" else op.inputs).append(first)
        op.blocks[-1].results.append(second)

    def _choose(self, block: Block, test: Var, then: int, other: int | Var, is_long: bool) -> Var:
        branches = [Block(results=[self._as_var(one, is_long)]) for one in (then, other)]
        return Builder(block).add("if", [test], [_LONG if is_long else INDEX], branches)[0]

    def _as_var(self, trail: int | Var, is_long: bool) -> Var:
        if isinstance(trail, Var):
            return trail
        if (trail, is_long) not in self._numbers:
            value = np.array([trail] if is_long else trail, "int64")
            self._numbers[trail, is_long] = Builder(self._opening).constant(value)
        return self._numbers[trail, is_long]


def parameters(view: Op) -> list[Var]:
    """The operands of a view op that say which part it looks at."""
    return [] if view_of(view) in (ViewKind.IDENTITY, ViewKind.CONTIGUOUS) else view.uses[1:]
