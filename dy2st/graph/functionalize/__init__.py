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

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import ConversionError, Site
from ...ir import Block, Graph, Op, Operand, Var, renamed
from .mutations import Twin, Writes
from .views import View, overlay, replay, reshape_like, write_through


def purify(graph: Graph) -> list[int]:
    """Make `graph` pure, in place, and return the positions of the inputs that it overwrites.

    Their last values follow the graph's results, and each `raise` is given those of its moment.
    """
    body = graph.body
    if not any(op.name == "write" for op in body.walk()):
        return []
    writes = Writes(graph)
    positions = [position for position, var in enumerate(body.args) if var in writes.changed]
    overwritten = [body.args[position] for position in positions]
    _Rewriter(writes, overwritten).rewrite(body, overwritten, {})
    return positions


class _Version(NamedTuple):
    value: Var
    root: Var | None = None  # for a view: the value of its root that `value` agrees with


class _Rewriter:
    """Replaces each use of a tensor by its latest value. Views catch up when they are used."""

    def __init__(self, writes: Writes, overwritten: list[Var]) -> None:
        self._writes = writes
        self._views = writes.views.of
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
        leaving, entering = list(self._writes.escaping.get(op, ())), {}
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
        root, mark = self._writes.views.root(target), len(self._block.ops)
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
        for twin in self._writes.twins.get(write, ()):
            self._update(twin, contents)
        for heir, flag in self._writes.heirs.get(write, ()):
            self._read(heir)
            with self._only_if(flag, heir):
                self._versions[heir] = _Version(self._fit(new, heir))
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

    def _update(self, twin: Twin, contents: Var) -> None:
        var = twin.var
        if twin.overlap:
            is_sharing, own, theirs = twin.overlap
            with self._only_if(is_sharing, var):
                mixed = overlay(self._block, self._latest(var), own, contents, theirs)
                self._versions[var] = _Version(self._graft(var, self._fit(mixed, var)))
        if twin.is_same:
            with self._only_if(twin.is_same, var):
                self._versions[var] = _Version(self._fit(contents, var))

    @contextlib.contextmanager
    def _only_if(self, flag: Var, var: Var) -> Iterator[None]:
        """Make the change to `var` inside conditional on `flag`."""
        if self._writes.witnesses.is_certain(flag):
            yield
            return
        outer, otherwise = self._block, Block(results=[self._latest(var)])
        self._block = then = Block()
        yield
        then.results, self._block = [self._latest(var)], outer
        self._versions[var] = _Version(Var(var.type))
        outer.ops.append(Op("if", [flag], [self._latest(var)], {}, [then, otherwise]))

    def _fit(self, contents: Var, var: Var) -> Var:
        """`contents`, with a type that says all that the type of `var` does."""
        have, want = contents.tensor.shape, var.tensor.shape
        if len(have) == len(want) and all(n in (m, None) for m, n in zip(have, want, strict=True)):
            return contents
        return reshape_like(self._block, contents, self._latest(var))


def _check_fit(write: Op, target: Var, new: Var) -> None:
    old, fresh = target.tensor, new.tensor
    sizes = zip(old.shape, fresh.shape, strict=False)
    if old.dtype != fresh.dtype or any(None not in (m, n) and m != n for m, n in sizes):
        raise ConversionError(
            "an in-place op changes the dtype or the shape of a tensor",
            "Use the op that returns a new tensor.",
            [Site(write.location, f"{old} becomes {fresh}")],
        )
