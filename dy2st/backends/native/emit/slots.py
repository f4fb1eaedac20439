"""The slots of a memory plan, inside the function that is being written."""

from __future__ import annotations

from ..memory import Plan
from .code import ADDRESS, I8, Code, Register, Variable
from .heap import ALIGNMENT, SLOT, Heap


class Slots:
    """A slot in the frame is just an address. The others are a table that `heap` fills."""

    def __init__(self, code: Code, plan: Plan, heap: Heap) -> None:
        self._code, self._heap = code, heap
        self._in_frame = {
            slot: Variable(code.stack(I8, max(size, 1), ALIGNMENT))
            for slot, size in plan.frame.items()
        }
        on_heap = [slot for slot in range(plan.slot_count) if slot not in plan.frame]
        self._rows = {slot: row for row, slot in enumerate(on_heap)}
        self._table = code.stack(SLOT, max(len(on_heap), 1))
        self._table.fill(0, 16 * len(on_heap))

    def address(self, slot: int) -> Register:
        if slot in self._in_frame:
            return self._in_frame[slot].get()
        return self._row(slot).load(ADDRESS)

    def reserve(self, slot: int, size: Register, kept: Register | int) -> Register:
        """Make room for `size` bytes in a slot on the heap. The address is null on failure."""
        return self._code.call(self._heap.reserve, self._row(slot), size, kept)

    def swap(self, first: int, second: int) -> None:
        if first in self._in_frame:
            a, b = self.address(first), self.address(second)
            self._in_frame[first].set(b)
            self._in_frame[second].set(a)
        else:
            a, b = self._row(first).load(SLOT), self._row(second).load(SLOT)
            self._row(first).store(b)
            self._row(second).store(a)

    def release_all(self) -> None:
        if self._rows:
            self._code.call(self._heap.release_all, self._table, len(self._rows))

    def _row(self, slot: int) -> Register:
        return self._table.at(SLOT, self._rows[slot])
