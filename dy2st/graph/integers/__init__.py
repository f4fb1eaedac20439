"""Make arithmetic on Python's ints raise `OverflowError` where 64 bits would give another answer.

An op gets no check if `ranges` shows that its result fits, as for sizes and counters. Nor does it
if only its low 64 bits matter, as in `(h * 31 + c) % 2**32`. Here the sum is checked:

>>> from dy2st.ir.text import show
>>> show(lambda graph: check_overflow(graph, graph.body.results, {}), '''
... (%n: int64[]) {
...   %one: int64[] = constant(value=1)
...   %next: int64[] = pd_op.add(%n, %one)
... } -> %next''')  # doctest: +ELLIPSIS
(%n: int64[]) {
  %one: int64[] = constant(value=1)
  %0: int64[] = constant(value=9223372036854775806)
  %1: bool[] = pd_op.greater_than(%n, %0)
  if(%1)
  () {
    raise([], [], text='OverflowError: ...')
  } ->
  () {
  } ->
  %next: int64[] = pd_op.add(%n, %one)
} -> %next
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import NoReturn

import numpy as np

from ...errors import Location
from ...ir import FLAG, Block, Graph, Op, TensorType, Var
from ...ir.builder import Builder
from ...ir.flow import closure, flows
from ...ir.ops import base_name
from ...ir.passes import after_pass
from ..simplify.dead_code import live_parts
from .ranges import EXACT_IN_FLOAT, INT64, Range, Ranges

_RULE = "an int that depends on a tensor has outgrown the 64 bits that a program has for it"
_FLOAT = TensorType("float64", ())
# The low 64 bits of their result follow from the low 64 bits of these operands.
_MODULAR = {
    **dict.fromkeys(["add", "subtract", "multiply"], slice(2)),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], slice(2)),
    "bitwise_left_shift": slice(1),
}


def check_overflow(graph: Graph, ints: Collection[Var], given: Mapping[Var, Range]) -> None:
    """Check the ops of a pure graph that give `ints`. `given` has the ranges of inputs."""
    body = graph.body
    ranges = Ranges(body, given)
    doubtful = [
        op
        for op in body.walk()
        if op.outputs and op.outputs[0] in ints and not _limits(op).covers(_range(ranges, op))
    ]
    if not doubtful:
        return
    live = live_parts(body)
    whole = _needed_whole(body, live, ranges)
    checked = {op for op in doubtful if op.results[0] in (whole if _is_modular(op) else live)}
    for block in body.all_blocks():
        ops, block.ops = block.ops, []
        for op in ops:
            _Checker(block, op, ranges).emit() if op in checked else block.ops.append(op)
    after_pass("check_overflow", graph)


def _range(ranges: Ranges, op: Op) -> Range:
    return ranges.unwrapped(op) or INT64


def _limits(op: Op) -> Range:
    # The kernel for powers goes through a float.
    return EXACT_IN_FLOAT if base_name(op) == "elementwise_pow" else INT64


def _is_modular(op: Op) -> bool:
    return base_name(op) in _MODULAR


def _needed_whole(body: Block, live: set[Var | Op], ranges: Ranges) -> set[Var]:
    """The variables of which more than the low 64 bits may show in a result or an effect."""
    roots, passed = list(body.results), dict[Var, list[Var]]()
    for op in filter(live.__contains__, body.walk()):
        if op.name in ("if", "while"):
            passed.update(flows(op))
        elif _is_modular(op):
            passed[op.results[0]] = operands = op.uses[_MODULAR[base_name(op)]]
            roots += op.uses[len(operands) :]
            if base_name(op) == "bitwise_and":  # A mask that is not negative drops the high bits.
                masks = [one for one in operands if ranges.of(one).low >= 0]
                passed[op.results[0]] = masks[:1] or operands
        elif base_name(op) != "remainder" or not ranges.of(op.uses[1]).is_power_of_two:
            roots += [*op.uses, *(var for block in op.blocks for var in block.results)]
    return closure(roots, lambda var: passed.get(var, ()))


class _Checker:
    """Appends one op to a block, with its check."""

    def __init__(self, block: Block, op: Op, ranges: Ranges) -> None:
        self._build, self._op, self._ranges = Builder(block, op.location), op, ranges

    def emit(self) -> None:
        if tests := self._tests_of_operands():
            self._raise_if(functools.reduce(functools.partial(self._flag, "logical_or"), tests))
            self._build.extend([self._op])
        else:
            self._build.extend([self._op])
            self._raise_if(self._test_of_result())

    def _tests_of_operands(self) -> list[Var]:
        """The tests for overflow, if comparing an operand with constants is enough."""
        name, operands = base_name(self._op), self._op.uses
        if name == "abs":
            return self._outside(operands[0], Range(-INT64.high, INT64.high))
        if name == "floor_divide":  # The processor would end the process.
            pairs = zip(operands, (INT64.low, -1), strict=True)
            equal = [self._flag("equal", var, self._build.index(n)) for var, n in pairs]
            return [self._flag("logical_and", *equal)]
        for side, (var, other) in enumerate([operands, operands[::-1]]):
            low, number = self._ranges.of(other)
            if low != number:
                continue
            if name == "add" or (name == "subtract" and side == 0):
                step = number if name == "add" else -number
                return self._outside(var, Range(INT64.low - step, INT64.high - step))
            if name == "multiply":
                least, most = INT64 if number > 0 else INT64[::-1]
                return self._outside(var, Range(-(-least // number), most // number))
        return []

    def _outside(self, var: Var, allowed: Range) -> list[Var]:
        found, index = self._ranges.of(var), self._build.index
        tests = [("less_than", allowed.low)] * (found.low < allowed.low)
        tests += [("greater_than", allowed.high)] * (found.high > allowed.high)
        return [self._flag(name, var, index(limit)) for name, limit in tests]

    def _test_of_result(self) -> Var:
        name, (left, right), [result] = base_name(self._op), self._op.uses, self._op.results
        if name in ("add", "subtract"):  # A result that has wrapped lies on the wrong side.
            moved = self._flag("less_than" if name == "add" else "greater_than", result, left)
            if self._ranges.of(right).low >= 0:
                return moved
            return self._flag("logical_xor", moved, self._build.less(right, self._build.index(0)))
        first, second = self._as_float(left), self._as_float(right)
        if name == "elementwise_pow":
            return self._exceeds(self._float(name, first, second), EXACT_IN_FLOAT.high)
        if name == "bitwise_left_shift":
            second = self._float("elementwise_pow", self._build.constant(np.float64(2)), second)
        # Wrapping moves a product by a multiple of 2**64, and rounding by far less.
        error = self._float(
            "subtract", self._float("multiply", first, second), self._as_float(result)
        )
        return self._exceeds(error, 2**62)

    def _exceeds(self, number: Var, limit: int) -> Var:
        bound = self._build.constant(np.float64(limit))
        return self._flag("greater_than", self._float("abs", number), bound)

    def _as_float(self, var: Var) -> Var:
        return self._build.op("pd_op.cast", [var], _FLOAT, dtype="float64")

    def _float(self, name: str, *operands: Var) -> Var:
        return self._build.op(f"pd_op.{name}", operands, _FLOAT)

    def _flag(self, name: str, *operands: Var) -> Var:
        return self._build.op(f"pd_op.{name}", operands, FLAG)

    def _raise_if(self, test: Var) -> None:
        action = functools.partial(_overflow, self._op.location)
        with self._build.block() as then:
            self._build.add("raise", [(), ()], action=action, text=f"OverflowError: {_RULE}")
        self._build.add("if", [test], (), [then, Block()])


def _overflow(location: Location | None, *operands: object) -> NoReturn:
    where = f"\n  {location}  {location.text.strip()}" if location else ""
    raise OverflowError(f"{_RULE}{where}\nUse a float, or keep it small with `%` or `&`.")
