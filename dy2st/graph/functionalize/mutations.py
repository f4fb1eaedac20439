"""Find the tensors that each `write` changes, and so those that each `if` and loop must yield."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from ...errors import ConversionError, Site
from ...ir import Block, Graph, Op, Var
from .alias_flags import AliasFlags
from .aliases import SHARING, Aliases, Relation
from .liveness import Timeline
from .views import Views


class Alias(NamedTuple):
    """A variable that may share the memory which a `write` changes."""

    var: Var
    is_same: Var | None  # a flag, if it may be the very object that is written to
    overlap: tuple[Var, Var, Var] | None  # if it may be a view: a flag, its places, the root's


class Writes:
    """The live tensors that each `write` of a graph may change.

    Where that depends on the path taken, the graph gains alias flags that tell at run time.
    """

    def __init__(self, graph: Graph) -> None:
        self.views = Views(graph.body)
        if synonyms := self.views.synonyms():
            graph.body.rename(synonyms)
            self.views = Views(graph.body)
        self.timeline = Timeline(graph.body, self.views.root)
        self.aliases = Aliases(graph.body, self.views, self.timeline)
        self.changed: set[Var] = set()
        self.aliased: dict[Op, list[Alias]] = defaultdict(list)
        # Each variable that may be the very view which a write names, and the flag that tells.
        # It takes on the new gradient path too.
        self.same_views: dict[Op, list[tuple[Var, Var]]] = defaultdict(list)
        self.escaping: dict[Op, dict[Var, None]] = defaultdict(dict)
        self._names = dict(zip(graph.body.args, graph.inputs, strict=True))
        self._alive: dict[Var | None, list[Var]] = defaultdict(list)  # by family
        self._joined = {var for join in self.aliases.joins for var in self.aliases.sources[join]}
        self.flags = AliasFlags(self.views, self.aliases)
        self._visit(graph.body)
        self.flags.install(graph.body)
        reshaped = set(map(self.aliases.family, self.views.reshaped()))
        for position, var in enumerate(graph.body.args):
            if var in self.changed and self.aliases.family(var) in reshaped:
                graph.inputs[position] = replace(graph.inputs[position], needs_contiguity=True)

    def _visit(self, block: Block) -> None:
        self._admit(block.args)
        for op in block.ops:
            if op.name == "write":
                self._propagate(op)
            for inner in op.blocks:
                self._visit(inner)
            self._admit(op.results)

    def _admit(self, variables: list[Var]) -> None:
        for var in variables:
            family = self.aliases.family(var)
            if family and (var not in self.views.of or var in self._joined):
                self._alive[family].append(var)

    def _propagate(self, write: Op) -> None:
        target, views = write.uses[0], self.views.of
        root = self.views.root(target)
        self._change(target, write)
        self._change(root, write)
        family, survivors = self.aliases.family(root), []
        for other in self._alive[family]:
            use = self.timeline.next_use(other, write)
            if use is not None or self.timeline.is_used_below(other, write):
                survivors.append(other)
            if use is None or other is root or other is target:
                continue
            if other not in views:
                self._add_alias(write, root, other, use)
            is_same = Relation.SAME in self.aliases.relation(target, other)
            if is_same and (target in views or other in views) and other.type.is_inexact:
                flag = self.flags.flag(target, other, Relation.SAME)
                self.same_views[write].append((other, flag))
                self._change(other, write)
        self._alive[family] = survivors

    def _add_alias(self, write: Op, root: Var, other: Var, use: int) -> None:
        relation = self.aliases.relation(root, other)
        if Relation.UNKNOWN in relation:
            raise self._refusal(write, other, use)
        flag, places = self.flags.flag, self.flags.places
        same = flag(root, other, Relation.SAME) if Relation.SAME in relation else None
        overlap = None
        if Relation.OVERLAPPING in relation:
            overlap = flag(root, other, SHARING), places(other), places(root)
        if same or overlap:
            self.aliased[write].append(Alias(other, same, overlap))
            self._change(other, write)

    def _change(self, var: Var, write: Op) -> None:
        self.changed.add(var)
        for op in self.timeline.around(write):
            if self.timeline.birth[var] > self.timeline.start[op]:
                break
            if op.name == "custom_gradient":
                raise ConversionError(
                    "a custom backward function overwrites a tensor from outside it",
                    "Work on a `.clone()` of the tensor.",
                    [Site(write.location)],
                )
            if op.name == "while" or self.timeline.next_use(var, op) is not None:
                self.escaping[op][var] = None

    def _refusal(self, write: Op, other: Var, use: int) -> ConversionError:
        sites, user = [Site(write.location, "overwrites the memory")], self.timeline.user(use)
        if user is not None:
            holder = "a tensor that may share it is used afterwards"
            sites.append(Site(user.location, "uses what may be the same memory"))
        elif other in self._names:
            holder = f"`{self._names[other].name}`, which outlives the call, may share it"
        else:
            holder = "a result of the function may share it"
        return ConversionError(
            f"memory is overwritten in place, and {holder}",
            "A graph cannot follow memory through a list of tensor-dependent length, or through a\n"
            "view of unknown strides. Take a `.clone()` where the tensor is kept.",
            sites,
        )
