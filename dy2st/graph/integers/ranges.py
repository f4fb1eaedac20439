"""Range analysis: the least and the greatest value that each integer variable can take.

It rests on three limits that no call reaches: a dimension fits in 31 bits, a tensor has at most
2**40 elements, and a call runs at most 2**40 ops, which would take eager mode weeks. The last
bounds every loop variable that changes only by adding small numbers.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ...ir import Block, Op, TensorType, Var, dtypes
from ...ir.constants import integers, literal
from ...ir.flow import closure, flows
from ...ir.ops import base_name, info

_DIMENSION = 2**31 - 1
_ELEMENTS = _STEPS = 2**40
_WIDEST_SHIFT = 128  # A wider one tells no more, and would make the bounds huge.


class Range(NamedTuple):
    low: int
    high: int

    def __or__(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: Range) -> Range:
        """What two ranges share. If that is nothing, no path gets here, and any answer does."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Range(low, high) if low <= high else other

    def covers(self, other: Range) -> bool:
        return self.low <= other.low and other.high <= self.high

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def is_power_of_two(self) -> bool:
        return self.low == self.high > 0 and self.low.bit_count() == 1


INT64 = Range(-(2**63), 2**63 - 1)
EXACT_IN_FLOAT = Range(-(2**53), 2**53)


class _Volume(NamedTuple):
    """Says that a number's magnitude is at most `factor` times a product of a tensor's sizes."""

    tensor: Var
    axes: frozenset[int]
    factor: int


class Ranges:
    """The ranges of a pure graph's variables, found on demand. `given` has those of inputs."""

    def __init__(self, body: Block, given: Mapping[Var, Range]) -> None:
        self._known = dict(given)
        self._volumes: dict[Var, _Volume] = {}
        self._makers: dict[Var, Op] = {}
        self._joins: dict[Var, list[Var]] = {}
        self._loops: dict[Var, Op] = {}  # by each of their variables
        self._users: dict[Var, list[Var]] = defaultdict(list)
        for op in body.walk():
            self._makers.update(dict.fromkeys(op.results, op))
            for var, sources in flows(op):
                is_final = len(sources) == 1  # It has failed the test that its variable passed.
                self._joins[var] = self._joins[sources[0]] if is_final else sources
                if op.name == "while" and not is_final:
                    self._loops[var] = op
        for var in {**self._makers, **self._loops}:
            for source in self._sources(var):
                self._users[source].append(var)

    def of(self, var: Var) -> Range:
        if var not in self._known:
            # Sources first, and with no recursion, since a chain of them may be long.
            pending = [var]
            while pending:
                last = pending[-1]
                sources = [] if last in self._loops else self._sources(last)
                if unknown := [one for one in sources if one not in self._known]:
                    pending += unknown
                elif pending.pop() not in self._known:
                    self._solve(last)
        return self._known[var]

    def unwrapped(self, op: Op) -> Range | None:
        """The range of an op's result if integers had no limit. None if nothing is known."""
        name, var = base_name(op), op.results[0]
        if (array := literal(op)) is not None:
            return Range(int(array.min().item()), int(array.max().item())) if array.size else None
        if name == "undefined":  # No path that is taken looks at it.
            return Range(0, 0)
        if name in ("numel", "argmax", "argmin", "list.length"):
            return Range(0, _ELEMENTS)
        if info(op).reads_shape:
            return Range(0, _DIMENSION)
        if not (sources := self._sources(var)):
            return None
        found = _TRANSFER[name](*map(self.of, sources))
        if volume := self._volume(op):
            self._volumes[var] = volume
            found &= Range(-volume.factor * _ELEMENTS, volume.factor * _ELEMENTS)
        return found

    def _sources(self, var: Var) -> list[Var]:
        """The variables from whose ranges that of `var` follows."""
        if not _is_integer(var):
            return []
        if var in self._joins:
            return self._joins[var]
        op = self._makers.get(var)
        if op is None or (name := base_name(op)) not in _TRANSFER:
            return []
        operands = op.uses[:1] if name in (*_MOVES, "sum") else op.uses[-2:]
        return operands if all(map(_is_integer, operands)) else []

    def _solve(self, var: Var) -> None:
        if not _is_integer(var):
            self._known[var] = INT64
        elif var in self._loops:
            self._solve_cycle(var)
        elif var in self._joins:
            self._known[var] = _hull(map(self.of, self._joins[var]))
        else:
            whole = _of_dtype(var)
            found = self.unwrapped(self._makers[var]) if var in self._makers else None
            self._known[var] = found if found and whole.covers(found) else whole

    def _solve_cycle(self, var: Var) -> None:
        """Bound a loop's variable, with all others that feed it and are fed by it."""
        cycle = closure([var], self._sources) & closure([var], self._users.__getitem__)
        carried = cycle & self._loops.keys()
        self._known.update(dict.fromkeys(carried, self._drift(cycle) or _of_dtype(var)))
        # That holds, so what follows from it by one more iteration holds too, and may be tighter.
        narrower = {one: self._on_entry(one) & self._known[one] for one in carried}
        for one in cycle:
            self._known.pop(one, None)
        self._known.update(narrower)

    def _drift(self, cycle: set[Var]) -> Range | None:
        """The range of a cycle of variables that only hand on a number and add to it."""
        entries, steps = list[Var](), Range(0, 0)
        for var in cycle:
            outside = [one for one in self._sources(var) if one not in cycle]
            name = "join" if var in self._joins else base_name(self._makers[var])
            if name == "add" and outside:
                steps |= self.of(outside[0])
            elif name == "subtract" and outside == self._sources(var)[1:]:
                steps |= _subtract(Range(0, 0), self.of(outside[0]))
            elif name in ("join", "where", "maximum", "minimum", *_MOVES):
                entries += outside
            else:
                return None
        if not entries:
            return None
        found = _add(_hull(map(self.of, entries)), _multiply(steps, Range(0, _STEPS)))
        return found if _of_dtype(entries[0]).covers(found) else None

    def _on_entry(self, var: Var) -> Range:
        """The range of a loop's variable at the top of the body, where the test has held."""
        loop = self._loops[var]
        tests = loop.uses[0], loop.blocks[0].results[0]
        return _hull(map(self._given, self._joins[var], tests))

    def _given(self, var: Var, test: Var) -> Range:
        """The range of a variable where a test is true."""
        found, op = self.of(var), self._makers.get(test)
        name = base_name(op) if op else ""
        if op and name == "logical_and":
            return self._given(var, op.uses[0]) & self._given(var, op.uses[1])
        if op and name in _ORDERINGS and var in op.uses and all(map(_is_integer, op.uses)):
            is_ascending, gap = _ORDERINGS[name]
            lesser, greater = op.uses if is_ascending else op.uses[::-1]
            if var is lesser:
                return Range(INT64.low, self.of(greater).high - gap) & found
            return Range(self.of(lesser).low + gap, INT64.high) & found
        return found

    def _volume(self, op: Op) -> _Volume | None:
        """Bound a result by sizes, since no product of one tensor's sizes exceeds its elements."""
        name, first = base_name(op), op.uses[0]
        shape = self._makers.get(first)
        if name == "slice" and shape and info(shape).reads_shape and op.results[0].size == 1:
            axis = integers(self._makers.get(op.uses[1]))
            return _Volume(shape.uses[0], frozenset(axis), 1) if axis else None
        if name not in ("add", "subtract", "multiply", "floor_divide"):
            return None
        left, right = map(self._volumes.get, op.uses)
        if left and right:
            is_product = name == "multiply" and left.tensor is right.tensor
            if is_product and left.axes.isdisjoint(right.axes):
                return _Volume(left.tensor, left.axes | right.axes, left.factor * right.factor)
        elif name == "floor_divide":
            return left
        elif volume := left or right:
            other = self.of(op.uses[1] if left else first).magnitude
            combine = operator.mul if name == "multiply" else operator.add
            return volume._replace(factor=combine(volume.factor, other))
        return None


def _is_integer(var: Var) -> bool:
    return isinstance(var.type, TensorType) and dtypes.is_exact(var.type.dtype)


def _of_dtype(var: Var) -> Range:
    bits = 8 * dtypes.itemsize(dtype := var.tensor.dtype)
    if dtype in ("bool", "uint8"):
        return Range(0, 1 if dtype == "bool" else 255)
    return Range(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


def _add(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high)


def _subtract(a: Range, b: Range) -> Range:
    return Range(a.low - b.high, a.high - b.low)


def _multiply(a: Range, b: Range) -> Range:
    corners = [x * y for x, y in itertools.product(a, b)]
    return Range(min(corners), max(corners))


def _floor_divide(a: Range, b: Range) -> Range:
    divisors = [n for n in (b.low, -1, 1, b.high) if n and b.low <= n <= b.high] or [1]
    corners = [x // y for x, y in itertools.product(a, divisors)]
    return Range(min(corners), max(corners))


def _powers_of_two(count: Range) -> Range:
    return Range(*(2 ** min(max(n, 0), _WIDEST_SHIFT) for n in count))


def _bitwise_and(a: Range, b: Range) -> Range:
    limits = [one.high for one in (a, b) if one.low >= 0]
    return Range(0, min(limits)) if limits else _bitwise(a, b)


def _bitwise(a: Range, b: Range) -> Range:
    limit = 2 ** max(n.bit_length() for n in (*a, *b))
    return Range(0 if min(a.low, b.low) >= 0 else -limit, limit - 1) & INT64


def _power(base: Range, exponent: Range) -> Range:
    limit = max(base.magnitude, 1) ** min(max(exponent.high, 0), _WIDEST_SHIFT)
    return Range(0 if base.low >= 0 else -limit, limit)


# Whether the first operand is the lesser, and by how much at least.
_ORDERINGS = {
    "less_than": (True, 1),
    "less_equal": (True, 0),
    "greater_than": (False, 1),
    "greater_equal": (False, 0),
}
# Each element of their result is one of their first operand's.
_MOVES = ("assign", "cast", "detach", "gather", "reshape", "slice", "squeeze", "unsqueeze")
_TRANSFER: dict[str, Callable[..., Range]] = {
    **dict.fromkeys(_MOVES, lambda a: a),
    "abs": lambda a: Range(0, a.magnitude),
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: Range(min(b.low + 1, 0), max(b.high - 1, 0)),
    "elementwise_pow": _power,
    "bitwise_left_shift": lambda a, b: _multiply(a, _powers_of_two(b)),
    "bitwise_right_shift": lambda a, b: _floor_divide(a, _powers_of_two(b)),
    "bitwise_and": _bitwise_and,
    "bitwise_or": _bitwise,
    "bitwise_xor": _bitwise,
    "maximum": lambda a, b: Range(*map(max, a, b)),
    "minimum": lambda a, b: Range(*map(min, a, b)),
    "sum": lambda a: _multiply(a, Range(0, _ELEMENTS)),
    "where": operator.or_,
}
