"""Compute values again in the backward pass instead of saving them.

That is done where it is `cheap`, and where `recompute` asks. The ops of one call of `recompute`
share a `scope`. What leaves a scope is saved as usual, and so is what an op with an effect gives.
Of a dropout that is only the mask, at one bit an element.
"""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import paddle

from ....ir import Block, ListType, Op, Var
from ....ir.constants import literal
from ....ir.ops import has_effect, is_random
from ..builder import Builder
from .cheap import cheap_cones, cheap_steps

_WEIGHTS = 2.0 ** np.arange(7, -1, -1, dtype="float32")  # of the bits in a byte
_BITS = np.unpackbits(np.arange(256, dtype="uint8")[:, None], axis=1)  # of each byte


class Rematerializer:
    """Make one before the forward ops gain notes and tapes, whose uses do not count."""

    def __init__(self, build: Builder, body: Block) -> None:
        self._build = build
        self._scopes = {var: op.scope for op in body.walk() if op.scope for var in op.results}
        self._makers = {var: op for op in body.walk() for var in op.results}
        self._leaving: set[Var] = set()
        for block in body.all_blocks() if self._scopes else ():
            self._leaving.update(block.results)
            own = {var for op in block.ops for var in op.results}
            for op in block.ops:
                used = own.intersection(Block(ops=[op]).captures())
                self._leaving.update(var for var in used if self._scopes.get(var) != op.scope)

    def supply(self, backward: Block, forward: Block) -> None:
        """Give `backward` copies of the scoped ops of `forward`, each just before it is needed."""
        for scope in dict.fromkeys(op.scope for op in forward.ops if op.scope):
            ops = [op for op in forward.ops if op.scope == scope]
            needed, chosen = set(backward.captures()), list[Op]()
            for op in reversed(self._repeatable(ops)):
                if needed.intersection(self._repeated(op)):
                    chosen.insert(0, op)
                    needed.update(Block(ops=[op]).captures(), op.results[1:] * is_random(op))
            names: dict[Var, Var] = {}
            with self._build.block() as copies:
                for op in filter(is_random, ops):
                    if op.name == "pd_op.dropout" and op.results[1] in needed:
                        names[op.results[1]] = self._through_bits(op, forward)
                for op in chosen:
                    fresh = self._copy(op, names)
                    names.update({var: fresh[var] for var in self._repeated(op)})
            _substitute(backward, names, copies)

    def supply_cheap(self, backward: Block, forward: Block) -> None:
        """Likewise for the large residuals that a few fused ops make from others."""
        build, fewest = self._build, self._build.tuning.recomputed_elements
        if fewest is None:
            return
        for cone in list(cheap_cones(backward, forward, fewest, self._is_pure)):
            # An optimizer may step before the backward pass, so a weight that eager's would not
            # read is saved as it is now.
            inputs = set(forward.args).intersection(Block(ops=cone).captures())
            small = [var for var in forward.args if var in inputs and (var.size or fewest) < fewest]
            with build.block() as snapshots:
                names = {var: build.call(paddle.assign, var) for var in small}
            forward.ops[:0] = snapshots.ops
            with build.block() as copies:
                for op in cone:
                    names[op.results[0]] = self._copy(op, names)[op.results[0]]
            residual = cone[-1].results[0]
            _substitute(backward, {residual: names[residual]}, copies)

    def supply_untaped(self, backward: Block, forward: Block, literals: Container[Var]) -> None:
        """Likewise in an inner block, for any size, since a tape grows with each iteration."""
        if self._build.tuning.recomputed_elements is not None:
            names: dict[Var, Var] = {}
            copies = Block(ops=cheap_steps(backward, forward, literals)).copy(names)
            for op in copies.ops:
                op.scope = None
            _substitute(backward, names, copies)

    def _is_pure(self, op: Op) -> bool:
        """Whether an op gives the same again. A dropout does, from its mask."""
        return self._kept_share(op) is not None or not any(map(has_effect, Block(ops=[op]).walk()))

    def _repeatable(self, ops: list[Op]) -> list[Op]:
        """The ops that can run again. A list cannot be saved, so theirs must be made again too."""
        found, made = [], set[Var]()
        for op in ops:
            lists = [var for var in Block(ops=[op]).captures() if isinstance(var.type, ListType)]
            if self._is_pure(op) and made.issuperset(lists):
                found.append(op)
                made.update(self._repeated(op))
        return found

    def _repeated(self, op: Op) -> list[Var]:
        results = op.results[:1] if is_random(op) else op.results
        return [var for var in results if var not in self._leaving]

    def _copy(self, op: Op, names: dict[Var, Var]) -> dict[Var, Var]:
        """Run an op again, on operands that `names` renames. Returns those and its results'."""
        build, fresh = self._build, dict(names)
        if share := self._kept_share(op):
            x, mask = (names.get(var, var) for var in (op.uses[0], op.results[1]))
            dtype = x.tensor.dtype
            kept = build.call(paddle.multiply, x, build.call(paddle.cast, mask, dtype))
            scaled = build.call(paddle.divide, kept, build.call(paddle.full, [], share, dtype))
            fresh[op.results[0]] = build.fit(scaled, op.results[0].type)
        else:
            [copy] = Block(ops=[op]).copy(fresh).ops
            copy.scope = None
            build.extend([copy])
        return fresh

    def _kept_share(self, op: Op) -> float | None:
        """For a dropout, what it divides the elements that it keeps by."""
        if op.name != "pd_op.dropout" or not is_random(op) or op.uses[-1] not in self._makers:
            return None
        if (chance := literal(self._makers[op.uses[-1]])) is None or chance == 1:
            return None
        return float((1 - chance).item()) if op.attrs["mode"] == "upscale_in_train" else 1.0

    def _through_bits(self, dropout: Op, forward: Block) -> Var:
        """Have `forward` pack a dropout's mask, if it fills whole bytes, and unpack it."""
        build, mask = self._build, dropout.results[1]
        shape = mask.tensor.shape
        if not mask.tensor.is_rank_exact or not any(n and n % 8 == 0 for n in shape) or 0 in shape:
            return mask
        with build.block() as packing:
            rows = build.call(paddle.reshape, build.call(paddle.cast, mask, "float32"), [-1, 8])
            sums = build.call(paddle.matmul, rows, build.constant(_WEIGHTS))
            packed = build.call(paddle.cast, sums, "uint8")
            dims = list(shape) if mask.tensor.is_static else build.call(paddle.shape, mask)
        position = forward.ops.index(dropout) + 1
        forward.ops[position:position] = packing.ops
        bits = build.row(build.constant(_BITS), build.call(paddle.cast, packed, "int32"))
        return build.fit(build.call(paddle.reshape, bits, dims), mask.type)


def _substitute(backward: Block, names: dict[Var, Var], copies: Block) -> None:
    """Use the values of `names`, which `copies` defines just before the first use."""
    reads = (Block(ops=[op]).captures() for op in backward.ops)
    users = (at for at, used in enumerate(reads) if not names.keys().isdisjoint(used))
    position = next(users, len(backward.ops))
    backward.rename(names)
    backward.ops[position:position] = copies.ops
