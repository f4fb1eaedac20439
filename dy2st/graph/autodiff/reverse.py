"""Walk forward ops in reverse and emit their gradients: an `if` for an `if`, a loop for a loop."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import paddle

from ...bridge.vjp import recording_gradients
from ...ir import FLAG, INDEX, Block, ListType, Op, Var
from ..tuning import Tuning
from .builder import Builder
from .cotangents import Algebra, Cotangent, Cotangents, flag_type
from .deferred_matmul import sum_products
from .lists import LIST_RULES
from .rules import pull_back
from .saving.residuals import Residuals
from .saving.tapes import Tapes


class Reversal:
    """Writes backward ops that use forward variables freely, even those of inner blocks."""

    def __init__(self, algebra: Algebra, active: set[Var]) -> None:
        self.mirrors: dict[Op, Op] = {}  # a backward `if` or loop -> the forward one
        self.algebra, self._build, self._active = algebra, algebra.build, active
        # For each loop, the variables whose gradient goes round it, and whether with a flag.
        # This only grows, so an inner loop keeps its fixed point from one try at an outer one to
        # the next.
        self._carried: dict[Op, dict[Var, bool]] = {}

    def walk(self, ops: Sequence[Op], seeds: Sequence[tuple[Var, Cotangent | None]]) -> Cotangents:
        """The gradients that `seeds` give to the variables that `ops` define and use."""
        found = Cotangents(self.algebra, self._active)
        for var, seed in seeds:
            found.add(var, seed)
        for op in reversed(ops):
            if not any(var in found for var in op.results):
                continue
            if op.name == "if":
                self._branch(found, op)
            elif op.name == "while":
                self._loop(found, op)
            elif op.name in LIST_RULES:
                LIST_RULES[op.name](found, op, found[op.results[0]])
            else:
                pull_back(found, op)
        return found

    def _captures(self, op: Op) -> list[Var]:
        used = dict.fromkeys(var for block in op.blocks for var in block.captures())
        return [var for var in used if var in self._active]

    def _branch(self, found: Cotangents, op: Op) -> None:
        build = self._build
        outer = {var: found.get(var) for var in self._captures(op)}
        blocks, sides = [], []
        for branch in op.blocks:
            seeds = zip(branch.results, map(found.get, op.results), strict=True)
            with build.block() as block:
                sides.append(self.walk(branch.ops, [*outer.items(), *seeds]))
            blocks.append(block)

        results: list[Var] = []
        shared: dict[tuple[object, ...], Var] = {}  # the parameters of a branch share one flag
        for var, before in outer.items():
            ends = [side.get(var) for side in sides]
            if all(end == before for end in ends):
                continue
            key = (
                isinstance(var.type, ListType) and var,
                *(end and (end.present,) for end in ends),
            )
            needs_flag = key not in shared and any(end is None or end.present for end in ends)
            results.append(value := Var(var.type))
            if needs_flag:
                results.append(shared.setdefault(key, Var(flag_type(var.type))))
            for block, end in zip(blocks, ends, strict=True):
                with build.inside(block):
                    block.results += self._parts(end, var, var, needs_flag)
            clean = all(end is None or end.clean or end.present is None for end in ends)
            found[var] = Cotangent(value, shared.get(key), clean)
        self._emit(Op("if", [op.uses[0]], [*results], blocks=blocks), op)

    def _loop(self, found: Cotangents, op: Op) -> None:
        build, algebra, [body] = self._build, self.algebra, op.blocks
        trips = algebra.residuals.trips(op)
        captures = self._captures(op)
        # An outer list is updated item by item, so its gradient goes round as a carried one does.
        lists = {var: var for var in captures if isinstance(var.type, ListType)}
        finals = dict(zip(body.args, op.results, strict=True)) | lists
        initials = dict(zip(body.args, op.uses[1:], strict=True)) | lists
        yields = dict(zip(body.args, body.results[1:], strict=True)) | lists

        carried = self._carried.setdefault(op, {})
        self._widen(carried, {var: found.get(final) for var, final in finals.items()})
        while True:
            with build.block(INDEX) as block:
                seeds = [
                    (yields[var], self._declare(block.args, var, flagged))
                    for var, flagged in carried.items()
                ]
                iteration = self.walk(body.ops, seeds)
            changed = self._widen(carried, {var: iteration.get(var) for var in finals})
            changed |= self._widen(carried, {var: found.get(finals[var]) for var in carried})
            if not changed:
                break

        zero = build.index(0)
        ran = build.call(paddle.greater_than, trips, zero)
        loop = Op("while", [ran, trips], [Var(INDEX)], blocks=[block])
        with build.inside(block):
            left = build.shift(block.args[0], -1)
            block.results = [build.call(paddle.greater_than, left, zero), left]
            for var, flagged in carried.items():
                block.results += self._parts(iteration.get(var), var, var, flagged)
        outputs: list[Var] = []
        terms = []
        for var, flagged in carried.items():
            loop.inputs += self._parts(found.get(finals[var]), finals[var], var, flagged)
            terms.append((initials[var], self._declare(outputs, var, flagged)))
        loop.outputs += outputs
        outer = {var: iteration[var] for var in captures if var in iteration and var not in lists}
        certain = {var: term.value for var, term in outer.items() if term.present is None}
        after, weights = sum_products(build, loop, certain if build.tuning.defers_matmul else {})
        for var, total in zip(weights, after.results, strict=True):
            terms.append((var, Cotangent(total, ran, clean=True)))
        terms += [(var, self._total(loop, var, outer[var])) for var in outer if var not in weights]
        self._emit(loop, op)
        build.extend(after.ops)
        for var in lists.keys() & carried.keys():
            found.pop(var, None)
        for var, term in terms:
            found.add(var, term)

    def _total(self, loop: Op, var: Var, term: Cotangent) -> Cotangent:
        """Have a backward loop sum what each iteration gives to an outer tensor."""
        build, [block] = self._build, loop.blocks

        total, seen = Var(var.type), Var(FLAG)
        with build.inside(block):
            more = build.call(paddle.add, total, self.algebra.or_zeros(term))
            now = term.present and build.call(paddle.logical_or, seen, term.present)
        value = loop.carry(self.algebra.zeros(var), total, more)
        present = loop.carry(build.flag(False), seen, now) if now else loop.uses[0]
        return Cotangent(value, present, clean=True)

    @staticmethod
    def _widen(carried: dict[Var, bool], arriving: Mapping[Var, Cotangent | None]) -> bool:
        """Add these gradients to those that a loop carries. Returns whether that changed any."""
        before = dict(carried)
        for var, term in arriving.items():
            if term is not None or var in carried:
                uncertain = term is None or term.present is not None
                carried[var] = carried.get(var, False) or uncertain
        return carried != before

    @staticmethod
    def _declare(variables: list[Var], var: Var, flagged: bool) -> Cotangent:
        """A cotangent for `var` in new variables, which join `variables`."""
        value, present = Var(var.type), Var(flag_type(var.type)) if flagged else None
        variables += [value, present] if present else [value]
        return Cotangent(value, present)

    def _parts(self, term: Cotangent | None, source: Var, var: Var, flagged: bool) -> list[Var]:
        """The gradient of `source`, if any, as the values that `_declare` makes for `var`."""
        term = term or self.algebra.missing(source)
        value = self._build.fit(term.value, var.type)
        return [value, self.algebra.flags(term, source)] if flagged else [value]

    def _emit(self, backward: Op, forward: Op) -> None:
        if backward.outputs:
            backward.location = forward.location
            self.mirrors[backward] = forward
            self._build.extend([backward])


@contextlib.contextmanager
def reversing(
    body: Block, active: set[Var], backward: Block, tuning: Tuning, *, create_graph: bool = False
) -> Iterator[Reversal]:
    """Record into `backward`, then make the ops of `body` save what it needs of their blocks."""
    with recording_gradients(backward) as recorder:
        build = Builder(recorder, tuning)
        residuals = Residuals(build, body)
        reversal = Reversal(Algebra(build, residuals, create_graph), active)
        yield reversal
        recorder.flush()
        residuals.insert_notes()
        Tapes(build, residuals, reversal.mirrors, create_graph=create_graph).supply(backward)
        residuals.rematerializer.supply(backward, body)
        if not create_graph:
            residuals.rematerializer.supply_cheap(backward, body)
        residuals.repeat_literals(backward)
