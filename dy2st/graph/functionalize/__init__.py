"""Functionalization: remove every `write`, so that a variable is a value and not a tensor object.

Each later use of the target gets the new value, as do its views and its aliases. Control flow
yields what was changed inside it. Here `%y` is overwritten in one branch:

>>> from dy2st.ir.text import show
>>> show(functionalize, '''
... (%test: bool[], %x: float32[2]) {
...   %y: float32[2] = pd_op.sin(%x)
...   if(%test)
...   () {
...     %new: float32[2] = pd_op.cos(%y)
...     write(%y, %new)
...   } ->
...   () {
...   } ->
... } -> %y''')
(%test: bool[], %x: float32[2]) {
  %y: float32[2] = pd_op.sin(%x)
  %0: float32[2] = if(%test)
  () {
    %new: float32[2] = pd_op.cos(%y)
  } -> %new
  () {
  } -> %y
} -> %0

Eager autograd follows objects, not memory. A write gives a new history to the very tensor that it
names. Its base and its other views show the new contents and keep the gradient path they had,
which a `custom_gradient` expresses.

`views` and `aliases` find what shares memory, `liveness` what is still read, and `mutations` puts
them together. `alias_flags` tests at run time what depends on the path taken.
"""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import ConversionError, Site
from ...ir import Block, Graph, Op, Operand, Var, renamed
from ...ir.flow import thread
from ...ir.passes import after_pass
from ..marks import Mark
from .mutations import Alias, Writes
from .views import View, overlay, replay, reshape_like, write_through


def functionalize(graph: Graph) -> list[int]:
    """Make `graph` pure, in place, and return the positions of the inputs that it overwrites.

    Their last values follow the graph's results, and each `raise` is given those of its moment.
    """
    body = graph.body
    positions: list[int] = []
    if any(op.name == "write" for op in body.walk()):
        writes = Writes(graph)
        positions = [position for position, var in enumerate(body.args) if var in writes.changed]
        overwritten = [body.args[position] for position in positions]
        last_values = _Rewriter(writes, overwritten).rewrite(body, overwritten, {})
        body.results += last_values
    after_pass("functionalize", graph)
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

    def rewrite(self, block: Block, leaving: list[Var], entering: dict[Var, Var]) -> list[Var]:
        """Rewrite a block, and return the values that the tensors in `leaving` have at its end."""
        outer = self._block, self._versions
        self._block = block
        self._versions = self._versions.new_child({k: _Version(v) for k, v in entering.items()})
        ops, block.ops = block.ops, []
        for op in ops:
            if op.name == "write":
                self._write(op)
            else:
                self._keep(op)
        block.results = list(map(self._read, block.results))
        last_values = list(map(self._latest, leaving))
        self._block, self._versions = outer
        return last_values

    def _keep(self, op: Op) -> None:
        values = {var: self._read(var) for var in op.uses}
        op.inputs = [renamed(operand, values) for operand in op.inputs]
        if op.name == "raise":
            op.inputs[1:] = [tuple(map(self._latest, self._overwritten))]
        elif op.name == "grad":
            op.inputs[2] = renamed(op.inputs[2], self._histories)
        changed = self._rewrite_blocks(op) if op.blocks else {}
        self._block.ops.append(op)
        for var in op.results:
            if var in self._views:
                self._versions[var] = _Version(var, self._latest(self._views[var].root))
        self._versions.update({var: _Version(value) for var, value in changed.items()})

    def _rewrite_blocks(self, op: Op) -> dict[Var, Var]:
        """Rewrite an op's blocks. Returns the new result for each outer tensor that they change."""
        leaving = list(self._writes.escaping.get(op, ()))

        def visit(block: Block, inside: list[Var]) -> list[Var]:
            entering = dict(zip(leaving, inside, strict=True)) if op.name == "while" else {}
            return self.rewrite(block, leaving, entering)

        values = thread(op, [*map(self._latest, leaving)], visit, [var.type for var in leaving])
        return dict(zip(leaving, values, strict=True))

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
            new = self._with_history(target, new)
        contents = new if target is root else self._with_history(root, contents)
        self._versions[root] = _Version(contents)
        self._versions[target] = _Version(new, contents)
        for alias in self._writes.aliased.get(write, ()):
            self._update(alias, contents)
        for other, flag in self._writes.same_views.get(write, ()):
            self._read(other)
            self._replace_if(flag, other, new)
        for op in self._block.ops[mark:]:
            op.location = write.location

    def _latest(self, var: Var) -> Var:
        version = self._versions.get(var)
        return var if version is None else version.value

    def _read(self, var: Var) -> Var:
        """The value that `var` holds now. A stale view is taken again from its base."""
        if var in self._views:
            root = self._latest(self._views[var].root)
            stale: list[tuple[Var, View]] = []
            link = var
            while link in self._views and self._versions[link].root is not root:
                stale.append((link, self._views[link]))
                link = self._views[link].base
            for link, view in reversed(stale):
                contents = replay(self._block, view, self._latest(view.base))
                self._versions[link] = _Version(
                    self._with_history(link, self._fit(contents, link)), root
                )
        return self._latest(var)

    def _with_history(self, var: Var, contents: Var) -> Var:
        """A variable that equals `contents`, and sends its gradient where `var` does."""
        if not var.type.is_inexact:
            return contents
        old, value, gradient = self._latest(var), Var(var.type), Var(var.type)
        operands: list[Operand] = [(old,), (contents,)]
        backward = Block([gradient], [], [gradient])
        attrs = {"mark": Mark.REWRITTEN}
        self._block.ops.append(Op("custom_gradient", operands, [value], attrs, [backward]))
        self._histories[value] = self._histories.get(old, old)
        return value

    def _update(self, alias: Alias, contents: Var) -> None:
        var = alias.var
        if alias.overlap:
            is_sharing, own, theirs = alias.overlap
            with self._only_if(is_sharing, var):
                mixed = overlay(self._block, self._latest(var), own, contents, theirs)
                self._versions[var] = _Version(self._with_history(var, self._fit(mixed, var)))
        if alias.is_same:
            self._replace_if(alias.is_same, var, contents)

    def _replace_if(self, is_same: Var, var: Var, contents: Var) -> None:
        """If the sizes differ, the op that made `contents` fails wherever `is_same` holds."""
        sizes = {var.tensor.size, contents.tensor.size}
        if None in sizes or len(sizes) == 1:
            with self._only_if(is_same, var):
                self._versions[var] = _Version(self._fit(contents, var))

    @contextlib.contextmanager
    def _only_if(self, flag: Var, var: Var) -> Iterator[None]:
        """Put the ops of the `with` block, which change `var`, under `if flag`."""
        if self._writes.flags.is_certain(flag):
            yield
            return
        outer, otherwise = self._block, Block(results=[self._latest(var)])
        self._block = then = Block()
        yield
        then.results, self._block = [self._latest(var)], outer
        self._versions[var] = _Version(Var(var.type))
        outer.ops.append(Op("if", [flag], [self._latest(var)], {}, [then, otherwise]))

    def _fit(self, contents: Var, var: Var) -> Var:
        """Reshape `contents` if its type knows fewer dimensions than that of `var`."""
        if var.tensor.admits_shape(contents.tensor):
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
