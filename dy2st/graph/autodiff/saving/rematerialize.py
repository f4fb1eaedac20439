"""Compute values again in the backward pass instead of saving them, as `recompute` asks.

The ops of one call of `recompute` share a `scope`. What leaves a scope is saved as usual, and so is
what an op with an effect gives. Of a dropout that is only the mask, at one bit an element.
"""

from __future__ import annotations

import numpy as np
import paddle

from ....ir import Block, ListType, Op, Var
from ....ir.constants import literal
from ....ir.ops import has_effect, is_random
from ..builder import Builder

_WEIGHTS = 2.0 ** np.arange(7, -1, -1, dtype="float32")  # of the bits in a byte
_BITS = np.unpackbits(np.arange(256, dtype="uint8")[:, None], axis=1)  # of each byte


class Rematerializer:
    """Make one before the forward ops gain notes and tapes, whose uses do not count."""

    def __init__(self, build: Builder, body: Block) -> None:
        self._build = build
        self._scopes = {var: op.scope for op in body.walk() if op.scope for var in op.results}
        self._makers = {var: op for op in body.walk() for var in op.results if self._scopes}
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
                    self._repeat(op, names)
            users = (at for at, op in enumerate(backward.ops) if _uses_any(op, names))
            position = next(users, len(backward.ops))
            backward.rename(names)
            backward.ops[position:position] = copies.ops

    def _repeatable(self, ops: list[Op]) -> list[Op]:
        """The ops that can run again. A list cannot be saved, so theirs must be made again too."""
        found, made = [], set[Var]()
        for op in ops:
            whole = Block(ops=[op])
            is_pure = self._kept_share(op) is not None or not any(map(has_effect, whole.walk()))
            lists = [var for var in whole.captures() if isinstance(var.type, ListType)]
            if is_pure and made.issuperset(lists):
                found.append(op)
                made.update(self._repeated(op))
        return found

    def _repeated(self, op: Op) -> list[Var]:
        results = op.results[:1] if is_random(op) else op.results
        return [var for var in results if var not in self._leaving]

    def _repeat(self, op: Op, names: dict[Var, Var]) -> None:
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
        names.update({var: fresh[var] for var in self._repeated(op)})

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


def _uses_any(op: Op, variables: dict[Var, Var]) -> bool:
    return not variables.keys().isdisjoint(Block(ops=[op]).captures())
