"""Decide where values must be copied, so that kernels may overwrite and results are new.

Our graph has value semantics. Paddle's executor shares buffers across `if` and `while`, and has
kernels that overwrite an operand. A variable is *owned* when nothing else sees its buffer. An op
that needs a buffer to itself *takes* its operand: an owned variable moves at its last use, and any
other is copied. Ownership is kept across control flow only where something later takes it, so
ordinary loops copy nothing, and neither does `out[i] = x` or `items.append(x)` in a loop.

Here the first in-place op needs a copy of its operand, which is an input, and the second does not:

>>> from dy2st.ir.text import parse
>>> body = parse('''
... (%x: float32[2]) {
...   %exp: float32[2] = pd_op.exp_(%x)
...   %y: float32[2] = pd_op.tanh_(%exp)
... } -> %y''').body
>>> for op in body.ops:
...     op.reuses = {0: 0}
>>> [(op.name, position) for op, position in plan_copies(body, exclusive=False).copies]
[('pd_op.exp_', 0)]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...ir import Block, ListType, Op, Var, flat
from ...ir.flow import closure, flows
from ...ir.ops import allocates, info, keeps_state


@dataclass
class Plan:
    """What the writer must do. A place is an op's operand, or a block's result, by position."""

    copies: set[tuple[Op | Block, int]] = field(default_factory=set)
    # Paddle may free a loop's initial value as the loop starts, whoever else holds it. These need
    # a variable of their own, though not a buffer.
    lent: set[tuple[Op | Block, int]] = field(default_factory=set)
    # List results of `if` and `while` that are an outer array, changed in place, on every path.
    # Paddle copies a carried array on each iteration, so these are not handed to it.
    in_place: set[Var] = field(default_factory=set)


def plan_copies(body: Block, *, exclusive: bool) -> Plan:
    """With `exclusive`, no two variables ever share a buffer, as Paddle's own passes assume."""
    planner = _Planner(body, exclusive)
    planner.block(body, owned=set(), taken=[True] * len(body.results))
    return planner.plan


def overwritten(op: Op) -> Iterable[int]:
    """The positions of the operands that an op's kernel changes."""
    return (0,) if info(op).updates_list else () if _only_reads(op) else op.reuses.values()


def _only_reads(op: Op) -> bool:
    """Batch normalisation hands back its running statistics even when it leaves them alone."""
    return op.name == "pd_op.batch_norm_" and keeps_state(op)


def _wanted(body: Block, exclusive: bool) -> set[Var]:
    """The variables that something takes, directly or beyond some control flow."""
    sources: dict[Var, list[Var]] = {}
    branched, overwrites = set[Var](), list[Var]()
    for op in body.walk():
        overwrites += flat(op.inputs[position] for position in overwritten(op))
        sources.update(flows(op))
        if op.name == "if" or op.attrs.get("once"):
            branched.update(target for target, _ in flows(op))
    if exclusive:
        return set(sources)
    # One copy after a loop beats one in each iteration, so results reach back through `if` alone.
    for_kernels = closure(overwrites, lambda var: sources.get(var, ())) & sources.keys()
    for_results = closure(body.results, lambda var: sources[var] if var in branched else ())
    return for_kernels | (for_results & branched)


class _Planner:
    def __init__(self, body: Block, exclusive: bool) -> None:
        self.plan = Plan()
        self._exclusive = exclusive
        self._wanted = _wanted(body, exclusive)
        self._shared: set[Var] = set()
        self._arrays: dict[Var, Var] = {}  # a list -> the first variable to live in its array
        self._captures: dict[Op, list[Var]] = {}
        for op in reversed([op for op in body.walk() if op.blocks]):
            self._captures[op] = list({v: None for b in op.blocks for v in self._outer_uses(b)})

    def _reads(self, op: Op) -> list[Var]:
        return op.uses + self._captures[op] if op.blocks else op.uses

    def _outer_uses(self, block: Block) -> list[Var]:
        defined = {*block.args, *(var for op in block.ops for var in op.results)}
        used = [var for op in block.ops for var in self._reads(op)] + block.results
        return [var for var in used if var not in defined]

    def block(self, block: Block, owned: set[Var], taken: Sequence[bool]) -> None:
        """Plan a block that starts out owning `owned`, and whose `taken` results must be owned."""
        remaining = Counter(var for op in block.ops for var in self._reads(op))
        remaining.update(block.results)

        def movable(var: Var) -> bool:
            return var in owned and remaining[var] == 1 and var not in self._shared

        for op in block.ops:
            if op.name == "if":
                moved = set(filter(movable, self._captures[op]))
                keeps = [var in self._wanted for var in op.results]
                for branch in op.blocks:
                    self.block(branch, set(moved), keeps)
                self._after_if(op)
                owned.update(self._wanted.intersection(op.results))
            elif op.name == "while":
                [loop] = op.blocks
                # Paddle overwrites the variable of a loop's first test, and reuses the buffer of
                # the body's.
                keeps = [True, *(arg in self._wanted for arg in loop.args)]
                moves = list(map(movable, op.uses))
                self._hand_over(op, op.uses, keeps, moves)
                self.plan.lent.update((op, at) for at, move in enumerate(moves) if not move)
                self.block(loop, self._wanted.intersection(loop.args), keeps)
                self._after_while(op)
                owned.update(var for var, kept in zip(op.results, keeps[1:], strict=True) if kept)
            else:
                for position in overwritten(op):
                    if not all(map(movable, flat([op.inputs[position]]))):
                        self.plan.copies.add((op, position))
                if info(op).updates_list:
                    self._arrays[op.results[0]] = self._array(op, 0, op.uses[0]) or op.results[0]
                if _only_reads(op):
                    self._shared.update(flat(op.inputs[at] for at in op.reuses.values()))
                    owned.add(op.results[0])
                elif allocates(op):
                    owned.update(op.results)
                else:
                    self._shared.update(op.uses)
                    owned.update(flat(op.outputs[position] for position in op.reuses))
            for var in self._reads(op):
                remaining[var] -= 1
        self._hand_over(block, block.results, taken, list(map(movable, block.results)))

    def _hand_over(
        self, user: Op | Block, given: list[Var], taken: Sequence[bool], movable: Sequence[bool]
    ) -> None:
        for position, var in enumerate(given):
            if not taken[position]:
                self._shared.add(var)
            elif not movable[position]:
                self.plan.copies.add((user, position))

    def _array(self, user: Op | Block, position: int, var: Var) -> Var | None:
        """Which array a list is in when it reaches a place. None if in a new one."""
        if self._exclusive or not isinstance(var.type, ListType):
            return None
        return None if (user, position) in self.plan.copies else self._arrays.get(var, var)

    def _after_if(self, op: Op) -> None:
        for position, result in enumerate(op.results):
            one, other = (self._array(b, position, b.results[position]) for b in op.blocks)
            if one and one is other:
                self.plan.in_place.add(result)
                self._arrays[result] = one

    def _after_while(self, op: Op) -> None:
        [loop] = op.blocks
        for position, (result, arg) in enumerate(zip(op.results, loop.args, strict=True), 1):
            if self._array(loop, position, loop.results[position]) is arg:
                self.plan.in_place.add(result)
                self._arrays[result] = self._array(op, position, op.uses[position]) or result
