"""Write a `Product` kernel as instructions.

A *tile* of the result, a few rows by a few vectors, stays in registers while the shared dimension
runs: each step loads one row of the right operand, and adds it to every row of the tile times one
element of the left. The shared dimension goes in blocks, so that the strip of the right operand
that a column of tiles reads stays in the cache. If many tiles read it, the strip is first *packed*:
copied so that its rows are adjacent, and do not compete for the same lines of the cache.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ....ir import dtypes
from ....ir.sizes import Size, assign, coefficient, estimate, linear_index, product
from ..array_ops import axes
from ..kernels import Product
from ..target import Target
from . import elements, vectors
from .code import Code, Register, Variable, vector_of
from .vectors import Chunk

_BLOCK = 256  # steps of the shared dimension
_MOST_ROWS, _MOST_VECTORS = 6, 8
_FEWEST_PACKED_ROWS = 24
_WIDEST_UNPACKED = 512  # bytes from one row of the right operand to the next

_Matrix: TypeAlias = Callable[[Register, Register], Register]  # (row, column) -> address


class ProductWriter:
    def __init__(
        self,
        code: Code,
        kernel: Product,
        target: Target,
        operands: Sequence[Register],
        parameters: Mapping[str, Register],
    ) -> None:
        self._code, self._kernel, self._operands = code, kernel, operands
        self._symbols = dict(parameters)
        self._element = elements.register_type(kernel.dtype)
        self._itemsize = dtypes.itemsize(kernel.dtype)
        self._lanes = target.vector_bytes // max(self._itemsize, 4)
        rows = kernel.rows if isinstance(kernel.rows, int) else _MOST_ROWS
        self._rows = max(min(rows, _MOST_ROWS), 1)
        # A quarter of the registers is left for the operands.
        fitting = min(target.vector_registers * 3 // 4 // self._rows, _MOST_VECTORS)
        self._vectors = 1 << (fitting.bit_length() - 1)
        self._stride = coefficient(kernel.right, f"i{len(kernel.batch)}")
        is_short = isinstance(kernel.rows, int) and kernel.rows < _FEWEST_PACKED_ROWS
        is_dense = estimate(self._stride, 1 << 20) * self._itemsize <= _WIDEST_UNPACKED
        self._packed = None
        if not (is_short or is_dense):
            self._packed = code.stack(self._element, _BLOCK * self._vectors * self._lanes, 64)

    @property
    def work(self) -> Size:
        kernel = self._kernel
        return product([*kernel.batch, kernel.rows, kernel.depth, kernel.columns])

    def write(self, out: Register) -> None:
        code, kernel = self._code, self._kernel
        rank = len(kernel.batch)
        with contextlib.ExitStack() as loops:
            for axis, extent in enumerate(kernel.batch):
                self._symbols[f"i{axis}"] = loops.enter_context(code.range(0, self._value(extent)))
            result = linear_index(axes(rank + 2), [*kernel.batch, kernel.rows, kernel.columns])
            offsets = kernel.left, kernel.right, result
            self._left, self._right, self._out = map(self._matrix, [*self._operands, out], offsets)
            if isinstance(kernel.depth, int) and kernel.depth <= _BLOCK:
                self._block(code.integer(0), self._value(kernel.depth), None)
            else:
                depth = self._value(kernel.depth)
                # Even with no depth at all, one block must write the zeros.
                with code.range(0, code.intrinsic("smax", depth, 1), _BLOCK) as start:
                    self._block(start, code.intrinsic("smin", start + _BLOCK, depth), start > 0)

    def _matrix(self, buffer: Register, offset: Size) -> _Matrix:
        """The current matrix of the batch."""
        names = [f"i{len(self._kernel.batch) + axis}" for axis in range(2)]
        corner = buffer.at(self._element, self._value(assign(offset, dict.fromkeys(names, 0))))
        down, across = (self._value(coefficient(offset, name)) for name in names)
        return lambda row, column: corner.at(self._element, row * down).at(
            self._element, column * across
        )

    def _block(self, start: Register, end: Register, continues: Register | None) -> None:
        def strip(chunks: list[Chunk]) -> None:
            right = self._strip(chunks, start, end)

            def tile(first: Register, count: int) -> None:
                rows = [first + row for row in range(count)]
                self._tile(rows, chunks, right, (start, end), continues)

            rest, done = self._in_groups(self._kernel.rows, self._rows, tile)
            if isinstance(rest, Register):
                with self._code.range(done, done + rest) as row:
                    tile(row, 1)
            elif rest:
                tile(done, rest)

        def chunks(first: Register, count: int) -> None:
            counts = {at: min(count - at, self._lanes) for at in range(0, count, self._lanes)}
            strip([Chunk(first + at, vectors.lanes_for(n), n) for at, n in counts.items()])

        rest, done = self._in_groups(self._kernel.columns, self._vectors * self._lanes, chunks)
        if isinstance(rest, Register):
            with self._code.range(done, done + rest, self._lanes) as column:
                strip([Chunk(column, self._lanes, done + rest - column)])
        elif rest:
            chunks(done, rest)

    def _strip(self, chunks: list[Chunk], start: Register, end: Register) -> _Matrix:
        """Some rows and columns of the right operand, packed if that pays."""
        if self._packed is None:
            return self._right
        code, element, first = self._code, self._element, chunks[0].start
        packs, width = (
            self._value(self._kernel.rows) >= _FEWEST_PACKED_ROWS,
            len(chunks) * self._lanes,
        )
        corner = code.select(packs, self._packed, self._right(start, first))
        stride = code.select(packs, width, self._value(self._stride))

        def strip(row: Register, column: Register) -> Register:
            return corner.at(element, (row - start) * stride).at(element, column - first)

        with code.when(packs), code.range(start, end) as row:
            for chunk in chunks:
                part = vectors.load(self._right(row, chunk.start), element, chunk)
                strip(row, chunk.start).store(part)
        return strip

    def _in_groups(
        self, extent: Size, group: int, body: Callable[[Register, int], None]
    ) -> tuple[int | Register, Register]:
        """Write `body` for the whole groups. Return how many are left, and where they start."""
        count = extent if isinstance(extent, int) else self._value(extent)
        rest = count % group
        done = count - rest
        if not isinstance(done, int) or done:
            with self._code.range(0, done, group) as first:
                body(first, group)
        return rest, self._code.integer(done)

    def _tile(
        self,
        rows: list[Register],
        chunks: list[Chunk],
        right: _Matrix,
        steps: tuple[Register, Register],
        continues: Register | None,
    ) -> None:
        code, element = self._code, self._element
        zeros = [code.typed(0, vector_of(element, chunk.lanes)) for chunk in chunks]
        sums = [[Variable(zero) for zero in zeros] for _ in rows]
        with code.range(*steps) as step:
            parts = [vectors.load(right(step, c.start), element, c) for c in chunks]
            for row, totals in zip(rows, sums, strict=True):
                left = self._left(row, step).load(element)
                for part, total in zip(parts, totals, strict=True):
                    total.set(_multiply_add(left, part, total.get()))
        cells = [
            (self._out(row, chunk.start), chunk, total)
            for row, totals in zip(rows, sums, strict=True)
            for chunk, total in zip(chunks, totals, strict=True)
        ]
        if continues is not None:
            with code.when(continues):
                for address, chunk, total in cells:
                    total.set(total.get() + vectors.load(address, element, chunk))
        for address, chunk, total in cells:
            vectors.store(address, total.get(), chunk)

    def _value(self, size: Size) -> Register:
        return vectors.evaluate(self._code, size, self._symbols)


def _multiply_add(a: Register, b: Register, c: Register) -> Register:
    return a.code.intrinsic("fmuladd", a, b, c) if a.is_float else a * b + c
