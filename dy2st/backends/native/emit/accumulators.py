"""The running state of a reduction or a scan, with one total in each lane."""

from __future__ import annotations

from collections.abc import Sequence

from . import elements
from .code import F64, I32, I64, Code, Register, Variable, vector_of
from .vectors import Chunk

# Past this many terms, float32 is summed in float64. A float32 total would lose digits, and in
# the end stop growing.
_LONGEST_SINGLE_SUM = 2048

_State = Sequence[Register]


class Accumulator:
    """Combines values with an elementwise primitive."""

    def __init__(self, code: Code, combine: str, dtype: str, lanes: int, terms: int | None) -> None:
        """`terms` is how many values a lane will be given, if that is known."""
        self._code, self._combine, self._dtype = code, combine, dtype
        is_long = terms is None or terms > _LONGEST_SINGLE_SUM
        self.is_widened = is_long and combine in ("Add", "LogAddExp") and dtype == "float32"
        self._state = [Variable(value) for value in self._start(lanes)]

    def add(self, value: Register, position: Register, chunk: Chunk | None = None) -> None:
        """Take in a value. The lanes that `chunk` does not use stay as they are."""
        old = self._get()
        self._set(self._step(old, value, position), old, chunk)

    def add_product(self, a: Register, b: Register, chunk: Chunk | None = None) -> None:
        old = self._get()
        self._set([self._code.intrinsic("fmuladd", a, b, old[0])], old, chunk)

    def by_lane(self) -> Register:
        return self._finish(self._get())

    def over_lanes(self) -> Register:
        """The lanes' totals, combined half with half."""
        state = self._get()
        while (half := state[0].lanes // 2) > 0:
            low, high = ([x.pick(range(at, at + half)) for x in state] for at in (0, half))
            state = self._merge(low, high)
        return self._finish(state)

    def _get(self) -> _State:
        return [variable.get() for variable in self._state]

    def _set(self, new: _State, old: _State, chunk: Chunk | None) -> None:
        mask = chunk.mask if chunk else None
        for variable, value, before in zip(self._state, new, old, strict=True):
            variable.set(value if mask is None else self._code.select(mask, value, before))

    def _start(self, lanes: int) -> _State:
        element = F64 if self.is_widened else elements.register_type(self._dtype)
        start = elements.identity(self._combine.removeprefix("Arg"), self._dtype)
        return [self._code.typed(start, vector_of(element, lanes))]

    def _step(self, state: _State, value: Register, position: Register) -> _State:
        return self._merge(state, [value.convert("fpext", F64) if self.is_widened else value])

    def _merge(self, earlier: _State, later: _State) -> _State:
        dtype = "float64" if self.is_widened else self._dtype
        return [elements.apply(self._combine, [later[0], earlier[0]], dtype, dtype)]

    def _finish(self, state: _State) -> Register:
        if self.is_widened:
            return elements.apply("Cast", [state[0]], "float64", self._dtype)
        return state[0]


class ArgAccumulator(Accumulator):
    """Finds the position of the first extreme value. Lowering has replaced each NaN."""

    def __init__(self, code: Code, combine: str, dtype: str, lanes: int, terms: int | None) -> None:
        self._index = I32 if terms is not None and terms * lanes < 2**31 else I64
        super().__init__(code, combine, dtype, lanes, terms)

    def _start(self, lanes: int) -> _State:
        return [*super()._start(lanes), self._code.typed(0, vector_of(self._index, lanes))]

    def _step(self, state: _State, value: Register, position: Register) -> _State:
        index = position if self._index == I64 else position.convert("trunc", I32)
        return self._choose(self._beats(value, state[0]), [value, index], state)

    def _merge(self, earlier: _State, later: _State) -> _State:
        is_first = ~self._beats(earlier[0], later[0]) & (later[1] < earlier[1])
        return self._choose(self._beats(later[0], earlier[0]) | is_first, later, earlier)

    def _finish(self, state: _State) -> Register:
        return state[1] if self._index == I64 else state[1].convert("zext", I64)

    def _beats(self, a: Register, b: Register) -> Register:
        beyond = "Greater" if self._combine == "ArgMax" else "Less"
        return elements.apply(beyond, [a, b], self._dtype, "bool")

    def _choose(self, test: Register, then: _State, otherwise: _State) -> _State:
        return [self._code.select(test, a, b) for a, b in zip(then, otherwise, strict=True)]
