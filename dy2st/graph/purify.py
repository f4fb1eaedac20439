"""Remove every `write`, so that a variable stands for a value and no longer for a tensor object.

    y = x * 2                       y = x * 2
    row = y[0]                      row = y[0]
    if c:                           y1 = if c: set_value(y, 0, 5) else: y
        y[0] = 5                    row1 = y1[0]
    return row                      return row1

Eager autograd follows objects, not memory. A write gives a new history to the very tensor that it
names. Its base and its other views show the new contents and keep the gradient path they had.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from typing import NamedTuple

from ..errors import ConversionError, Site
from ..ir import Block, Graph, Op, Operand, Var, renamed
from .aliases import Aliases, Relation
from .timeline import Timeline
from .views import View, Views, replay, reshape_like, write_through


def purify(graph: Graph) -> list[int]:
    """Make `graph` pure, in place, and return the positions of the inputs that it overwrites.

    Their last values follow the graph's results, and each `raise` is given those of its moment.
    """
    body = graph.body
    if not any(op.name == "write" for op in body.walk()):
        return []
    effects = _Effects(graph)
    positions = [position for position, var in enumerate(body.args) if var in effects.changed]
    overwritten = [body.args[position] for position in positions]
    _Rewriter(effects, overwritten).rewrite(body, overwritten, {})
    body.ops[:0] = effects.aliases.constants
    return positions


class _Effects:
    """Which tensors each `write` changes, and so which must leave each `if` and loop."""

    def __init__(self, graph: Graph) -> None:
        self.views = Views(graph.body)
        if synonyms := self.views.synonyms():
            _rename(graph.body, synonyms)
            self.views = Views(graph.body)
        self.timeline = Timeline(graph.body, self.views.root)
        self.aliases = Aliases(graph.body, self.views, self.timeline)
        self.changed: set[Var] = set()
        # The other names of a write's memory, each with its flag unless it is certain.
        self.twins: dict[Op, list[tuple[Var, Var | None]]] = defaultdict(list)
        self.escaping: dict[Op, dict[Var, None]] = defaultdict(dict)
        self._names = dict(zip(graph.body.args, graph.inputs, strict=True))
        self._alive: dict[Var | None, list[Var]] = defaultdict(list)  # by family
        self._visit(graph.body)

    def _visit(self, block: Block) -> None:
        self._admit(block.args)
        for op in block.ops:
            if op.name == "write":
                self._spread(op)
            for inner in op.blocks:
                self._visit(inner)
            self._admit(op.results)

    def _admit(self, variables: list[Var]) -> None:
        for var in variables:
            if var not in self.views.of and (family := self.aliases.family(var)):
                self._alive[family].append(var)

    def _spread(self, write: Op) -> None:
        target = write.uses[0]
        root = self.views.root(target)
        self._change(target, write)
        self._change(root, write)
        family, survivors = self.aliases.family(root), []
        for other in self._alive[family]:
            use = self.timeline.next_use(other, write)
            if use is not None or self.timeline.is_used_below(other, write):
                survivors.append(other)
            if use is None or other is root:
                continue
            relation = self.aliases.relation(root, other)
            if Relation.OVERLAPPING in relation:
                raise self._refusal(write, other, use)
            if Relation.SAME in relation:
                flag = self.aliases.flag(root, other) if Relation.APART in relation else None
                self.twins[write].append((other, flag))
                self._change(other, write)
        self._alive[family] = survivors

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
            "view that depends on the path taken. Take a `.clone()` where the tensor is kept.",
            sites,
        )


class _Version(NamedTuple):
    value: Var
    root: Var | None = None  # for a view: the value of its root that `value` agrees with


class _Rewriter:
    """Replaces each use of a tensor by its latest value. Views catch up when they are used."""

    def __init__(self, effects: _Effects, overwritten: list[Var]) -> None:
        self._effects = effects
        self._views = effects.views.of
        self._overwritten = overwritten
        self._versions: ChainMap[Var, _Version] = ChainMap()
        self._histories: dict[Var, Var] = {}  # value -> the first one with its gradient path
        self._block = Block()

    def rewrite(self, block: Block, leaving: list[Var], entering: dict[Var, Var]) -> None:
        """Rewrite a block, and make it yield the last values of `leaving` too."""
        outer = self._block, self._versions
        self._block = block
        self._versions = self._versions.new_child({k: _Version(v) for k, v in entering.items()})
        ops, block.ops = block.ops, []
        for op in ops:
            if op.name == "write":
                self._write(op)
            else:
                self._keep(op)
        block.results = [*map(self._read, block.results), *map(self._latest, leaving)]
        self._block, self._versions = outer

    def _keep(self, op: Op) -> None:
        values = {var: self._read(var) for var in op.uses}
        op.inputs = [renamed(operand, values) for operand in op.inputs]
        if op.name == "raise":
            op.inputs[1:] = [tuple(map(self._latest, self._overwritten))]
        elif op.name == "grad":
            op.inputs[2] = renamed(op.inputs[2], self._histories)
        leaving, entering = list(self._effects.escaping.get(op, ())), {}
        if op.name == "while":
            entering = {var: Var(var.type) for var in leaving}
            op.inputs += map(self._latest, leaving)
            op.blocks[0].args += entering.values()
        for block in op.blocks:
            self.rewrite(block, leaving, entering)
        self._block.ops.append(op)
        for var in op.results:
            if var in self._views:
                self._versions[var] = _Version(var, self._latest(self._views[var].root))
        for var in leaving:
            value = Var(var.type)
            op.outputs.append(value)
            self._versions[var] = _Version(value)

    def _write(self, write: Op) -> None:
        target, new = write.uses
        root, mark = self._effects.views.root(target), len(self._block.ops)
        _check_fit(write, target, new)
        contents = new = self._fit(self._read(new), target)
        var = target
        while var in self._views:
            view = self._views[var]
            contents = write_through(self._block, view, self._read(view.base), contents)
            var, contents = view.base, self._fit(contents, view.base)
        if not write.differentiable:
            new = self._graft(target, new)
        contents = new if target is root else self._graft(root, contents)
        self._versions[root] = _Version(contents)
        self._versions[target] = _Version(new, contents)
        for twin, flag in self._effects.twins.get(write, ()):
            self._versions[twin] = _Version(self._choose(flag, contents, twin))
        for op in self._block.ops[mark:]:
            op.location = write.location

    def _latest(self, var: Var) -> Var:
        version = self._versions.get(var)
        return var if version is None else version.value

    def _read(self, var: Var) -> Var:
        """What `var` holds now."""
        if var in self._views:
            root = self._latest(self._views[var].root)
            stale: list[tuple[Var, View]] = []
            link = var
            while link in self._views and self._versions[link].root is not root:
                stale.append((link, self._views[link]))
                link = self._views[link].base
            for link, view in reversed(stale):
                contents = replay(self._block, view, self._latest(view.base))
                self._versions[link] = _Version(self._graft(link, self._fit(contents, link)), root)
        return self._latest(var)

    def _graft(self, var: Var, contents: Var) -> Var:
        """`contents`, with the gradient path that `var` has."""
        if not var.type.is_inexact:
            return contents
        old, value, gradient = self._latest(var), Var(var.type), Var(var.type)
        operands: list[Operand] = [(old,), (contents,)]
        backward = Block([gradient], [], [gradient])
        self._block.ops.append(Op("custom_gradient", operands, [value], {}, [backward]))
        self._histories[value] = self._histories.get(old, old)
        return value

    def _choose(self, flag: Var | None, contents: Var, twin: Var) -> Var:
        """What `twin` holds once `contents` are written to the tensor that it is, if `flag`."""
        if flag is None:
            return self._fit(contents, twin)
        outer, self._block = self._block, Block()
        self._block.results = [self._fit(contents, twin)]
        branches, self._block = [self._block, Block(results=[self._latest(twin)])], outer
        value = Var(twin.type)
        self._block.ops.append(Op("if", [flag], [value], {}, branches))
        return value

    def _fit(self, contents: Var, var: Var) -> Var:
        """`contents`, with a type that says all that the type of `var` does."""
        have, want = contents.tensor.shape, var.tensor.shape
        if len(have) == len(want) and all(n in (m, None) for m, n in zip(have, want, strict=True)):
            return contents
        return reshape_like(self._block, contents, self._latest(var))


def _rename(block: Block, names: dict[Var, Var]) -> None:
    for op in block.ops:
        op.inputs = [renamed(operand, names) for operand in op.inputs]
        for inner in op.blocks:
            _rename(inner, names)
    block.results = [names.get(var, var) for var in block.results]


def _check_fit(write: Op, target: Var, new: Var) -> None:
    old, fresh = target.tensor, new.tensor
    sizes = zip(old.shape, fresh.shape, strict=False)
    if old.dtype != fresh.dtype or any(None not in (m, n) and m != n for m, n in sizes):
        raise ConversionError(
            "an in-place op changes the dtype or the shape of a tensor",
            "Use the op that returns a new tensor.",
            [Site(write.location, f"{old} becomes {fresh}")],
        )
