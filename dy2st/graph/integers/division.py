"""Round `int / int` once, as Python does, where an operand may not fit in a float.

A trace divides the operands' floats, which is right if `ranges` keeps both within 2**53. Otherwise
the graph tests them, and takes larger ones through a long division.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

import numpy as np

from ...ir import FLAG, INDEX, Graph, Op, TensorType, Var
from ...ir.builder import Builder
from ...ir.passes import after_pass
from .ranges import EXACT_IN_FLOAT, Range, Ranges

_FLOAT = TensorType("float64", ())
_ENOUGH = 2**55  # A quotient this large has a float's bits, one to round by and one to break a tie.


def round_quotients(graph: Graph, quotients: Collection[Var], given: Mapping[Var, Range]) -> None:
    """Mend the ops that give `quotients`, each of which divides two casts of ints."""
    ranges = Ranges(graph.body, given)
    makers = {var: op for op in graph.body.walk() for var in op.results}
    for block in list(graph.body.all_blocks()):
        ops, block.ops = block.ops, []
        for op in ops:
            block.ops.append(op)
            if op.outputs and op.outputs[0] in quotients:
                ints = [makers[var].uses[0] for var in op.uses]
                large = [var for var in ints if not EXACT_IN_FLOAT.covers(ranges.of(var))]
                if large and not ranges.of(ints[1]).is_power_of_two:
                    _Division(Builder(block, op.location), *ints).mend(op, large)
    after_pass("round_quotients", graph)


class _Division:
    """Appends the ops for one `dividend / divisor`."""

    def __init__(self, build: Builder, dividend: Var, divisor: Var) -> None:
        self._build, self._dividend, self._divisor = build, dividend, divisor

    def mend(self, op: Op, large: list[Var]) -> None:
        """Give the result of `op`, the last one in the block, to an `if` on its `large` ints."""
        build, [result], rough = self._build, op.results, Var(_FLOAT)
        op.outputs = [rough]
        floats = [op.uses[var is self._divisor] for var in large]
        size = functools.reduce(
            functools.partial(self._op, "maximum"), [self._op("abs", var) for var in floats]
        )
        is_exact = build.less(size, build.constant(np.float64(EXACT_IN_FLOAT.high)))
        with build.block() as short:
            short.results = [rough]
        with build.block() as long:
            # A zero has to keep its sign, and the processor cannot divide the least int by -1.
            tests = self._differs(self._dividend, 0), self._differs(self._divisor, -1)
            is_usual = self._op("logical_and", *tests)
            long.results = [build.choose(is_usual, _FLOAT, self._rounded, lambda: rough)]
        build.extend([Op("if", [is_exact], [result], {}, [short, long], op.location)])

    def _rounded(self) -> Var:
        """Take more bits until there are enough, and set the last if anything is left over."""
        build, kinds = self._build, [INDEX, INDEX, _FLOAT]
        start = [
            self._op(name, self._dividend, self._divisor) for name in ("floor_divide", "remainder")
        ]
        start.append(build.constant(np.float64(1)))
        with build.block(*kinds) as body:
            following = self._next_bit(*body.args)
            body.results = [self._needs_more(*following[:2]), *following]
        test = self._needs_more(*start[:2])
        quotient, rest, scale = build.add("while", [test, *start], kinds, [body])
        odd = self._op("bitwise_or", quotient, self._cast(self._differs(rest, 0), INDEX))
        return self._op("divide", self._cast(odd, _FLOAT), scale)

    def _next_bit(self, quotient: Var, rest: Var, scale: Var) -> list[Var]:
        """`rest` has the divisor's sign, and twice it may not fit."""
        build, gap = self._build, self._op("subtract", self._divisor, rest)
        is_set = build.op(
            "pd_op.greater_equal", [self._op("abs", rest), self._op("abs", gap)], FLAG
        )
        options = [self._op("subtract", rest, gap), self._op("add", rest, rest)]
        return [
            self._op("add", self._op("add", quotient, quotient), self._cast(is_set, INDEX)),
            build.op("pd_op.where", [is_set, *options], INDEX),
            self._op("add", scale, scale),
        ]

    def _needs_more(self, quotient: Var, rest: Var) -> Var:
        is_short = self._build.less(self._op("abs", quotient), self._build.index(_ENOUGH))
        return self._op("logical_and", is_short, self._differs(rest, 0))

    def _differs(self, var: Var, number: int) -> Var:
        return self._build.op("pd_op.not_equal", [var, self._build.index(number)], FLAG)

    def _cast(self, var: Var, kind: TensorType) -> Var:
        return self._build.op("pd_op.cast", [var], kind, dtype=kind.dtype)

    def _op(self, name: str, *operands: Var) -> Var:
        return self._build.op(f"pd_op.{name}", operands, operands[0].type)
