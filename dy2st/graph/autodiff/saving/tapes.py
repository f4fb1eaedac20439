"""Bring the values that the backward pass reads out of the forward pass's inner blocks.

A value made in a branch becomes one more result of its `if`. A value made under a loop is appended
to a list, its tape, which is carried through every block up to the outermost loop and is then
joined into one tensor. So only tensors ever pass from the forward ops to the backward ones.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import paddle

from ....errors import ConversionError, Site
from ....ir import INDEX, Block, ListType, Op, TensorType, Var
from ..builder import Builder
from .packing import bundles, pack, unpack
from .residuals import Residuals


@dataclass(slots=True)
class _Tape:
    before: Var  # on either side of the op that it has been carried through so far
    after: Var
    initial: Var  # on either side of the outermost loop
    final: Var


class Tapes:
    """Rewrites pairs of forward and backward ops, so that the latter use only what they can see."""

    def __init__(
        self, build: Builder, residuals: Residuals, mirrors: Mapping[Op, Op], *, create_graph: bool
    ) -> None:
        self._build, self._residuals, self._mirrors = build, residuals, mirrors
        self._create_graph = create_graph
        self._homes = {op: block for block in residuals.body.all_blocks() for op in block.ops}
        self._opening, self._closing = Block(), Block()  # around the current outermost loop

    def supply(self, backward: Block) -> None:
        """Bring its residuals to a backward block that is under no loop, and to those in it."""
        for op, source in self._pairs(backward):
            if op.name == "while":
                self._opening, self._closing = Block(), Block()
                self._carry(op, source, outermost=True)
                self._surround(source, self._opening, self._closing)
            else:
                self._export(op, source)

    def _pairs(self, backward: Block) -> list[tuple[Op, Op]]:
        return [(op, self._mirrors[op]) for op in backward.ops if op in self._mirrors]

    def _surround(self, op: Op, before: Block, after: Block) -> None:
        ops = self._homes[op].ops
        position = ops.index(op)
        for added in (*before.ops, *after.ops):
            added.scope = op.scope
        ops[position : position + 1] = [*before.ops, op, *after.ops]

    def _needs(self, backward: Block, forward: Block) -> list[Var]:
        """The variables of `forward` that must be saved for `backward`."""
        rematerializer = self._residuals.rematerializer
        rematerializer.supply(backward, forward)
        if not self._create_graph:
            rematerializer.supply_untaped(backward, forward, self._residuals.literals)
        self._residuals.repeat_literals(backward)
        defined = {*forward.args, *(var for op in forward.ops for var in op.results)}
        needed = [var for var in backward.captures() if var in defined]
        require_tensors(needed, backward)
        return needed

    def _export(self, op: Op, source: Op) -> None:
        for backward, forward in zip(op.blocks, source.blocks, strict=True):
            self.supply(backward)
            names = {var: Var(var.type) for var in self._needs(backward, forward)}
            backward.rename(names)
            source.outputs += names.values()
            for branch in source.blocks:
                with self._build.inside(branch):
                    branch.results += [
                        var if branch is forward else self._build.undefined(var.type)
                        for var in names
                    ]

    def _carry(self, op: Op, source: Op, *, outermost: bool = False) -> list[_Tape]:
        """Tape what the blocks of `op` need, and carry those tapes through `source`."""
        build, tapes = self._build, []
        for backward, forward in zip(op.blocks, source.blocks, strict=True):
            inner = [tape for pair in self._pairs(backward) for tape in self._carry(*pair)]
            own: list[_Tape] = []
            # Every tape starts with a blank row, and a backward loop counts down to 1.
            start = Var(INDEX)
            with build.block() as reads:
                row = backward.args[0] if backward.args else start
                if backward.args and not outermost:
                    row = build.call(paddle.add, start, row)
                names = self._save_all(self._needs(backward, forward), forward, own, row)
            for tape in inner + own:
                self._pass_through(source, forward, tape, outermost)
            if own and not outermost:
                with build.block() as note:
                    length = build.length(own[0].before)  # That tape has one item a row.
                    names[start] = build.shift(length, -1) if backward.args else length
                self._surround(source, note, Block())
            backward.ops[:0] = reads.ops if own else []
            backward.rename(names)
            tapes += inner + own
        return tapes

    def _save_all(
        self, needed: list[Var], forward: Block, tapes: list[_Tape], row: Var
    ) -> dict[Var, Var]:
        """Have `forward` tape those variables, and read each back from `row`."""
        build, names = self._build, dict[Var, Var]()
        ragged, shares = defaultdict[object, list[Var]](list), build.tuning.shares_ragged_tapes
        for var in needed:
            if not var.tensor.is_static:
                ragged[self._stored(var).dtype if shares else var].append(var)
        for bundle in bundles(build.tuning, [var for var in needed if var.tensor.is_static], -1):
            with build.inside(forward):
                packed = pack(build, bundle, -1)
            parts = unpack(build, self._save(packed, forward, tapes, row), bundle, -1)
            names.update(zip(bundle, parts, strict=True))
        for bundle in ragged.values():
            names.update(zip(bundle, self._save_ragged(bundle, forward, tapes, row), strict=True))
        return names

    def _save(self, var: Var, forward: Block, tapes: list[_Tape], row: Var) -> Var:
        build = self._build
        with build.inside(forward):
            items = self._tape([build.fit(var, self._stored(var))], tapes)
        with build.inside(self._closing):
            table = build.stack(items)
        return build.fit(build.row(table, row), var.type)

    def _save_ragged(
        self, bundle: list[Var], forward: Block, tapes: list[_Tape], row: Var
    ) -> list[Var]:
        """Tensors of unknown size go on one tape, flattened and in turn."""
        build, found = self._build, []
        with build.inside(forward):
            items = [build.fit(var, self._stored(var)) for var in bundle]
            shapes = [build.call(paddle.shape, item) for item in items]
        shapes = [self._save(shape, forward, tapes, row) for shape in shapes]
        with build.inside(forward):
            elements = self._tape([build.call(paddle.reshape, one, [-1]) for one in items], tapes)
            sizes = self._tape([build.call(paddle.numel, one) for one in items], tapes)
        with build.inside(self._closing):
            whole = build.op("list.concat", [elements], elements.tensor, axis=0)
            # The blank item holds one element, though its size reads 0.
            ends = build.shift(build.call(paddle.cumsum, build.stack(sizes), 0), 1)
        last = build.call(paddle.multiply, row, build.index(len(bundle))) if bundle[1:] else row
        for back, var, shape in zip(range(1 - len(bundle), 1), bundle, shapes, strict=True):
            piece = build.piece(whole, ends, build.shift(last, back) if back else last)
            found.append(build.fit(build.call(paddle.reshape, piece, shape), var.type))
        return found

    def _stored(self, var: Var) -> TensorType:
        dtype, shape = var.tensor.dtype, var.tensor.shape
        return TensorType(self._build.tuning.tape_dtypes.get(dtype, dtype), shape)

    def _tape(self, items: list[Var], tapes: list[_Tape]) -> Var:
        """Append `items` to a new tape, and return it as it is after the outermost loop."""
        build, kind = self._build, items[0].tensor
        before, final = Var(ListType(kind)), Var(ListType(kind))
        with build.inside(self._opening):
            initial = build.new_list(kind, build.filler(kind))
        tapes.append(_Tape(before, functools.reduce(build.append, items, before), initial, final))
        return final

    @staticmethod
    def _pass_through(op: Op, block: Block, tape: _Tape, outermost: bool) -> None:
        for each in op.blocks:
            each.results.append(tape.after if each is block else tape.before)
        if op.name == "while":
            block.args.append(tape.before)
            tape.before = tape.initial if outermost else Var(tape.before.type)
            op.inputs.append(tape.before)
        tape.after = tape.final if outermost else Var(tape.after.type)
        op.outputs.append(tape.after)


def require_tensors(needed: list[Var], backward: Block) -> None:
    """Refuse a list as a residual. Only a PyLayer's own `backward` can ask for one."""
    lists = {var for var in needed if isinstance(var.type, ListType)}
    for op in backward.walk() if lists else ():
        if lists.intersection(op.uses):
            raise ConversionError(
                "a PyLayer's `backward` uses a list whose length depends on a tensor",
                "Stack the list in `forward`, and save the result.",
                [Site(op.location)],
            )
