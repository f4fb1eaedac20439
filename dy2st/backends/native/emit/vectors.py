"""Run a loop a vector at a time, and move vectors between registers and memory."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from llvmlite import ir

from ....ir.sizes import Size, terms
from .code import BIT, I64, VOID, Code, Register, mangled, vector_of

WIDEST_SHUFFLE = 4  # Up to this stride, loading the gaps too is quicker than a gather.


@dataclass(frozen=True, slots=True)
class Chunk:
    """The iterations that run together, one in each of the first `count` lanes."""

    start: Register
    lanes: int
    count: int | Register

    @property
    def mask(self) -> Register | None:
        """Which lanes are in use, unless all are."""
        code = self.start.code
        if isinstance(self.count, Register):
            return code.constants(I64, range(self.lanes)) < self.count
        if self.count == self.lanes:
            return None
        return code.constants(BIT, [lane < self.count for lane in range(self.lanes)])

    @property
    def positions(self) -> Register:
        """The loop variable in each lane."""
        if self.lanes == 1:
            return self.start
        return self.start + self.start.code.constants(I64, range(self.lanes))


def evaluate(code: Code, size: Size, symbols: Mapping[str, Register]) -> Register:
    parts = []
    for names, n in terms(size):
        factors = [symbols[name] for name in names] + [code.integer(n)] * (n != 1 or not names)
        parts.append(functools.reduce(operator.mul, factors))
    return functools.reduce(operator.add, parts) if parts else code.integer(0)


def lanes_for(count: int) -> int:
    """The narrowest vector that holds that many elements."""
    return 1 << max(count - 1, 0).bit_length()


def in_chunks(
    code: Code,
    start: int | Register,
    stop: int | Register,
    lanes: int,
    body: Callable[[Chunk], None],
    *,
    narrow_tail: bool = True,
) -> None:
    """Write `body` for the full vectors of a loop, and again for what they leave over."""
    rest = (stop - start) & (lanes - 1)
    whole = stop - rest
    if isinstance(whole, int) and whole == start + lanes:
        body(Chunk(code.integer(start), lanes, lanes))
    elif not isinstance(whole, int) or whole != start:
        with code.range(start, whole, lanes) as first:
            body(Chunk(first, lanes, lanes))
    if isinstance(rest, Register) and lanes > 1:
        with code.when(rest > 0):
            body(Chunk(code.integer(whole), lanes, rest))
    elif isinstance(rest, int) and rest:
        body(Chunk(code.integer(whole), lanes_for(rest) if narrow_tail else lanes, rest))


def load(address: Register, element: ir.Type, chunk: Chunk, stride: int = 1) -> Register:
    """The elements that lie `stride` apart. Nothing beyond those of the lanes in use is read."""
    code, kind = address.code, vector_of(element, chunk.lanes)
    if stride == 1 or chunk.lanes == 1:
        if (mask := chunk.mask) is None:
            return address.load(kind)
        name = f"llvm.masked.load.{mangled(kind)}.p0"
        return code.call_external(name, kind, address, mask, code.typed(0, kind))
    if isinstance(chunk.count, int) and abs(stride) <= WIDEST_SHUFFLE:
        span = (chunk.count - 1) * abs(stride) + 1
        first = 0 if stride > 0 else span - 1
        wide = Chunk(chunk.start, max(lanes_for(span), 2), span)
        picked = [first + min(lane, chunk.count - 1) * stride for lane in range(chunk.lanes)]
        return load(address.at(element, -first), element, wide).pick(picked)
    offsets = code.constants(I64, [lane * stride for lane in range(chunk.lanes)])
    return gather(address.at(element, offsets), element, chunk)


def store(address: Register, value: Register, chunk: Chunk) -> None:
    """Write the lanes in use next to one another."""
    value = value.spread(chunk.lanes)
    if (mask := chunk.mask) is None:
        address.store(value)
    elif isinstance(chunk.count, int):  # Without AVX-512, a masked store takes a dozen cycles.
        done = 0
        for bit in reversed(range(chunk.count.bit_length())):
            if width := chunk.count & 1 << bit:
                address.at(value.element, done).store(value.pick(range(done, done + width)))
                done += width
    else:
        name = f"llvm.masked.store.{mangled(value.type)}.p0"
        address.code.call_external(name, VOID, value, address, mask)


def gather(addresses: Register, element: ir.Type, chunk: Chunk) -> Register:
    code, kind = addresses.code, vector_of(element, chunk.lanes)
    name = f"llvm.masked.gather.{mangled(kind)}.v{chunk.lanes}p0"
    return code.call_external(name, kind, addresses, _explicit_mask(chunk), code.typed(0, kind))


def scatter(addresses: Register, value: Register, chunk: Chunk) -> None:
    value = value.spread(chunk.lanes)
    name = f"llvm.masked.scatter.{mangled(value.type)}.v{chunk.lanes}p0"
    addresses.code.call_external(name, VOID, value, addresses, _explicit_mask(chunk))


def transposed(rows: Sequence[Register]) -> list[Register]:
    """The columns of a square of vectors. Each round swaps the blocks beside a diagonal."""
    rows, count = list(rows), len(rows)
    for bit in (1 << n for n in reversed(range(count.bit_length() - 1))):
        low = [count + lane - bit if lane & bit else lane for lane in range(count)]
        for at in (n for n in range(count) if not n & bit):
            a, b = rows[at], rows[at + bit]
            rows[at], rows[at + bit] = a.pick(low, b), a.pick([lane + bit for lane in low], b)
    return rows


def _explicit_mask(chunk: Chunk) -> Register:
    mask = chunk.mask
    return chunk.start.code.typed(1, vector_of(BIT, chunk.lanes)) if mask is None else mask
