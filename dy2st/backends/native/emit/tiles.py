"""The inner loops of a matrix product, which are written once for each shape of tile.

A *tile* of the result, a few rows by a few vectors, stays in registers while the shared dimension
runs: each step loads one row of the right factor, and adds it to every row of the tile times one
element of the left.

A packed factor that only one tile reads is *streamed*. Memory is then what the tile waits for, and
gives most when it is read at several places at once, with no hints.
"""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir

from ..tiling import Tile
from .code import ADDRESS, BIT, I32, I64, VOID, Code, Register, Variable, mangled, vector_of

_STREAMS = 2


class Walk(NamedTuple):
    """Where a factor's elements are in two nested loops over the shared dimension."""

    start: Register
    outer: Register
    inner: Register

    def at(self, element: ir.Type, outer: Register, inner: Register) -> Register:
        return self.start.at(element, outer * self.outer).at(element, inner * self.inner)


class Block(NamedTuple):
    """A stretch of the shared dimension, for one strip of columns."""

    outer: Register  # how many times each loop runs
    inner: Register
    left: Walk
    right: Walk
    ahead: Walk | None  # what to fetch into the cache meanwhile, or None to stream
    continues: Register  # whether it adds to the sums of an earlier block


def multiply_tile(
    element: ir.Type, tile: Tile, width: int, sums: Register, rows: Register, block: Block
) -> None:
    """Write a tile to `sums`, whose rows are `width` apart.

    `rows` is the address of each row's offset in the left factor.
    """
    code = sums.code
    name = f"dy2st.tile.{tile.rows}x{tile.vectors}.{mangled(vector_of(element, tile.lanes))}"
    name += "" if block.ahead else ".streamed"
    walks = [*block.left, *block.right, *(block.ahead or ())]
    if name not in code.module.globals:
        kinds = [ADDRESS, I64, ADDRESS, I64, I64, BIT, *(one.type for one in walks)]
        own = Code(code.module, name, VOID, kinds)
        own.parameters[0].value.add_attribute("noalias")
        _write(own, element, tile)
    function = code.module.globals[name]
    code.call(function, sums, width, rows, block.outer, block.inner, block.continues, *walks)


def _write(code: Code, element: ir.Type, tile: Tile) -> None:
    sums, width, table, outer_count, inner_count, continues, *rest = code.parameters
    left, right, *ahead = (Walk(*rest[at : at + 3]) for at in range(0, len(rest), 3))
    vector = vector_of(element, tile.lanes)
    rows = [
        left._replace(start=left.start.at(element, table.load(I64, n))) for n in range(tile.rows)
    ]
    totals = [[Variable(code.typed(0, vector)) for _ in range(tile.vectors)] for _ in rows]

    def step(outer: Register, inner: Register) -> None:
        line, offset = right.at(element, outer, inner), outer * left.outer + inner * left.inner
        parts = [line.at(element, n * tile.lanes).load(vector) for n in range(tile.vectors)]
        for row, own in zip(rows, totals, strict=True):
            factor = row.start.load(element, offset).spread(tile.lanes)
            for part, total in zip(parts, own, strict=True):
                total.set(_multiply_add(factor, part, total.get()))

    with code.range(0, outer_count) as outer:
        length = code.integer(0) if ahead else inner_count // _STREAMS
        if not ahead:
            with code.range(0, length) as inner:
                for stream in range(_STREAMS):
                    step(outer, inner + length * stream)
        with code.range(length * _STREAMS, inner_count) as inner:
            for walk in ahead:
                prefetch(walk.at(element, outer, inner))
            step(outer, inner)
    cells = [
        (sums.at(element, row * width + n * tile.lanes), total)
        for row, own in enumerate(totals)
        for n, total in enumerate(own)
    ]
    with code.when(continues):
        for address, total in cells:
            total.set(total.get() + address.load(vector))
    for address, total in cells:
        address.store(total.get())
    code.finish()


def _multiply_add(a: Register, b: Register, c: Register) -> Register:
    return a.code.intrinsic("fmuladd", a, b, c) if a.is_float else a * b + c


def prefetch(address: Register) -> None:
    """Fetch a line for reading, into the second cache. An address of nothing does no harm."""
    for_reading, second_cache, of_data = (address.code.typed(n, I32) for n in (0, 2, 1))
    address.code.call_external(
        "llvm.prefetch.p0", VOID, address, for_reading, second_cache, of_data
    )
