"""Write a kernel that has a `Product` as instructions.

    for each task: a matrix of the batch, a band of its rows, and a strip of its columns
        for each block of the shared dimension
            pack the block of the right factor, unless it is packed or dense already
            for each tile of the band
                add the block's product to the tile's sums
        apply the epilogue to the band's sums, and write them out

A block of the right factor stays in the cache while the tiles of a band read it, and they fetch the
next one meanwhile. To *pack* it is to copy it so that its rows are adjacent, and do not compete for
the same lines of the cache. The left factor is read where it lies, through a table of the offsets
of the band's rows. So it may be any view, such as the windows of a convolution.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ....ir import dtypes
from ....ir.sizes import Size, assign, coefficient, estimate, product, symbol
from ..kernels import Kernel, Product
from ..target import Target
from ..tiling import tile_for
from . import elements, vectors
from .code import BIT, I64, Code, Register, Variable, vector_of
from .parts import Part
from .steps import StepWriter
from .tiles import Block, Walk, multiply_tile, prefetch
from .vectors import Chunk

_BLOCK = 256  # steps of the shared dimension
_TILES_IN_A_BAND = 24
# The fewest rows of the result for which packing pays, if those of the right factor are over
# `_NEAR` bytes apart, and if they are nearer.
_FEWEST_PACKED_ROWS, _FEWEST_PACKED_IF_NEAR, _NEAR = 24, 96, 512
_FEWEST_FETCHED = 1 << 15  # results. Fewer are likely to be in the cache.
_LINE = 64  # bytes
_LARGE = 1 << 20  # what an unknown size is taken for


class ProductWriter:
    def __init__(
        self,
        code: Code,
        kernel: Kernel,
        target: Target,
        operands: Sequence[Register],
        parameters: Mapping[str, Register],
    ) -> None:
        assert isinstance(kernel.total, Product)
        self._code, self._kernel, self._product = code, kernel, kernel.total
        self._operands, self._symbols = operands, dict(parameters)
        dtype, self._column = kernel.total.dtype, len(kernel.extents) - 1
        self._row_axes = range(kernel.total.batch, self._column)
        self._rows = product(kernel.extents[axis] for axis in self._row_axes)
        self._columns = kernel.extents[-1]
        # The last two loops are a tile's. Those that the kernel lacks run once.
        self._depth = (1,) * (2 - len(kernel.inner)) + kernel.inner
        end = len(kernel.extents + kernel.inner)
        self._depth_names = [
            f"i{n}" if n > self._column else "unused" for n in range(end - len(self._depth), end)
        ]
        self._tile = tile_for(target, dtype, self._rows, kernel.total.panel or self._columns)
        if kernel.total.panel:
            self._tile = self._tile._replace(vectors=kernel.total.panel // self._tile.lanes)
        self._band = self._tile.rows * _TILES_IN_A_BAND
        self._element = elements.register_type(dtype)
        self._epilogue = StepWriter(code, kernel.element, self._column, operands, self._symbols)
        self._is_one_block = (
            len(self._depth) == 2 and estimate(product(self._depth), _LARGE) <= _BLOCK
        )
        # For each row of the band: its offset in the left factor, and then its loop variables.
        self._tables = [code.stack(I64, self._band) for _ in range(1 + len(self._row_axes))]
        self._sums = code.stack(self._element, self._band * self._tile.width, _LINE)
        self._writes_much = estimate(product(kernel.extents), _LARGE) >= _FEWEST_FETCHED

    @staticmethod
    def work_of(kernel: Kernel, target: Target) -> Size:
        return kernel.points

    def write(self, out: Register, part: Part | None = None) -> None:
        code, batch = self._code, self._kernel.extents[: self._product.batch]
        rows, columns = self._value(self._rows), self._value(self._columns)
        strips = _parts(columns, self._tile.width)
        tallest = self._band_height(rows, self._value(product(batch)) * strips, part)
        bands = _parts(rows, tallest)
        count = self._value(product(batch)) * bands * strips
        start, stop = part.of(count) if part else (0, count)
        with code.range(start, stop) as task:
            counts = [*map(self._value, batch), bands, strips]
            *matrix, band, strip = _digits(task, counts)
            self._symbols.update({f"i{axis}": at for axis, at in enumerate(matrix)})
            height = code.intrinsic("smin", rows - band * tallest, tallest)
            width = code.intrinsic("smin", columns - strip * self._tile.width, self._tile.width)
            with code.when(strip.equals(0) | task.equals(start)):
                self._list_rows(band * tallest, height)
            with self._blocks(strip, width) as (block, is_last):
                with code.range(0, height, self._tile.rows) as row:
                    if self._writes_much:
                        with code.when(is_last):
                            self._fetch_targets(out, row, strip)
                    self._multiply(block, row, height - row, width)
            self._finish(out, height, strip, width)

    def _band_height(self, rows: Register, tasks_each: Register, part: Part | None) -> Register:
        """Bands are of about one height, and so many that each thread has as many tasks."""
        code = self._code
        tiles = code.intrinsic("smax", _parts(rows, self._tile.rows), 1)
        bands = _parts(tiles, _TILES_IN_A_BAND)
        if part:
            is_even = (bands * tasks_each % part.total).equals(0)
            bands = code.select(is_even, bands, _parts(bands, part.total) * part.total)
        return _parts(tiles, bands) * self._tile.rows

    def _list_rows(self, first: Register, height: Register) -> None:
        """Fill the tables. Past the band's end, the last tile's rows repeat its last row."""
        code, names = self._code, [f"i{axis}" for axis in self._row_axes]
        extents = [self._value(self._kernel.extents[axis]) for axis in self._row_axes]
        counters = [Variable(digit) for digit in _digits(first, extents)]
        offset = sum((coefficient(self._product.left, n) * symbol(n) for n in names), 0)
        with code.range(0, _parts(height, self._tile.rows) * self._tile.rows) as row:
            position = [counter.get() for counter in counters]
            self._symbols.update(zip(names, position, strict=True))
            for table, value in zip(self._tables, [self._value(offset), *position], strict=True):
                table.store(value, row)
            carry = row + 1 < height
            for counter, at, extent in reversed([*zip(counters, position, extents, strict=True)]):
                following = at + carry.convert("zext", I64)
                carry = following.equals(extent)
                counter.set(code.select(carry, 0, following))

    # The shared dimension

    @contextlib.contextmanager
    def _blocks(self, strip: Register, width: Register) -> Iterator[tuple[Block, Register]]:
        """Loop over the blocks, of which there is at least one, and say which is the last."""
        code, kernel = self._code, self._product
        lengths = [*map(self._value, self._depth)]
        inner = _even_part(lengths[-1], code.integer(_BLOCK))
        steps = [
            *[code.integer(1)] * len(lengths[2:]),
            _even_part(lengths[-2], code.integer(_BLOCK) // inner),
            inner,
        ]
        is_first = is_last = code.typed(1, BIT)
        counts = []
        with contextlib.ExitStack() as loops:
            for name, length, step in zip(self._depth_names, lengths, steps, strict=True):
                if self._is_one_block:
                    start, step = code.integer(0), length
                else:
                    start = loops.enter_context(
                        code.range(0, code.intrinsic("smax", length, 1), step)
                    )
                self._symbols[name] = start
                counts.append(code.intrinsic("smin", length - start, step))
                is_first, is_last = is_first & start.equals(0), is_last & (start + step >= length)
            outer = code.select(self._value(product(self._depth)) > 0, counts[-2], 0)
            without_rows = assign(kernel.left, {f"i{axis}": 0 for axis in self._row_axes})
            left = self._walk(self._operands[0], without_rows)
            right, ahead = self._right(strip, counts, is_last)
            block = Block(outer, counts[-1], left, right, ahead, ~is_first)
            yield self._packed(block, width), is_last

    def _walk(self, buffer: Register, offset: Size) -> Walk:
        strides = (self._value(coefficient(offset, name)) for name in self._depth_names[-2:])
        return Walk(buffer.at(self._element, self._value(offset)), *strides)

    def _right(
        self, strip: Register, counts: Sequence[Register], is_last: Register
    ) -> tuple[Walk, Walk]:
        """This block of the right factor, and the one that is likely to be next."""
        kernel, element = self._product, self._element
        stride = self._value(kernel.panel_stride if kernel.panel else self._tile.width)
        columns = self._operands[1].at(element, strip * stride)
        block = self._walk(columns, kernel.right)
        top = self._value(assign(kernel.right, dict.fromkeys(self._depth_names, 0)))
        below = block.at(element, counts[-2] - 1, counts[-1])
        following = self._code.select(is_last, columns.at(element, stride + top), below)
        return block, block._replace(start=following)

    def _packed(self, block: Block, width: Register) -> Block:
        """Pack a block if that pays, or if its last vector would reach past the factor's end."""
        code, kernel, element, tile = self._code, self._product, self._element, self._tile
        stride = estimate(coefficient(kernel.right, self._depth_names[-1]), _LARGE)
        is_near = stride * dtypes.itemsize(kernel.dtype) <= _NEAR
        fewest = _FEWEST_PACKED_IF_NEAR if is_near else _FEWEST_PACKED_ROWS
        pays = stride > tile.width and estimate(self._rows, _LARGE) >= fewest
        if kernel.panel or not (pays or self._is_ragged):
            return block
        packs = (width & (tile.lanes - 1)).differs(0)
        if pays:
            packs |= self._value(self._rows) >= fewest
        room = code.stack(element, _BLOCK * tile.width, 64)
        packed = Walk(room, block.inner * tile.width, code.integer(tile.width))
        with code.when(packs), code.range(0, block.outer) as i, code.range(0, block.inner) as j:
            source, destination = block.right.at(element, i, j), packed.at(element, i, j)

            def copy(chunk: Chunk) -> None:
                part = vectors.load(source.at(element, chunk.start), element, chunk)
                destination.at(element, chunk.start).store(part)

            self._along_columns(width, copy)
        pairs = zip(packed, block.right, strict=True)
        return block._replace(right=Walk(*(code.select(packs, *pair) for pair in pairs)))

    # Tiles

    def _multiply(self, block: Block, row: Register, height: Register, width: Register) -> None:
        """Run the tile that starts at this row of the band."""
        tile, ahead = self._tile, block.ahead
        assert ahead is not None
        # The first few tiles each fetch one vector of every row.
        share = row // tile.rows % tile.vectors * tile.lanes
        ahead = ahead._replace(start=ahead.start.at(self._element, share))
        fetching, streamed = (
            functools.partial(self._run_tile, block._replace(ahead=one), row, height, width)
            for one in (ahead, None)
        )
        if not self._product.panel:
            fetching()
        elif isinstance(self._rows, int):
            (streamed if self._rows <= tile.rows else fetching)()
        else:
            self._code.branch(self._value(self._rows) > tile.rows, fetching, streamed)

    def _run_tile(self, block: Block, row: Register, height: Register, width: Register) -> None:
        """Run the smallest tile that covers the rest of the strip."""
        tile, element = self._tile, self._element
        sums = self._sums.at(element, row * tile.width)
        table = self._tables[0].at(I64, row)

        def run(rows: int, count: int) -> None:
            shape = tile._replace(rows=rows, vectors=count)
            multiply_tile(element, shape, tile.width, sums, table, block)

        def with_rows(rows: int) -> None:
            needed = -(-self._columns // tile.lanes) if isinstance(self._columns, int) else None
            # A tile may have rows to spare, but a vector to spare would be read from nowhere.
            choices = range(tile.vectors, 0, -1) if needed is None else _sizes(needed, tile.vectors)
            _smallest(_parts(width, tile.lanes), choices, functools.partial(run, rows))

        if isinstance(self._rows, int):
            _smallest(height, _sizes(self._rows, tile.rows), with_rows)
        else:
            _smallest(height, [tile.rows, tile.rows // 2, 1], with_rows)

    def _finish(self, out: Register, height: Register, strip: Register, width: Register) -> None:
        """Apply the epilogue down each few columns, so that what they share is loaded once."""
        code, tile, element = self._code, self._tile, self._element

        def store(chunk: Chunk) -> None:
            column = self._symbols[f"i{self._column}"] = strip * tile.width + chunk.start
            with code.range(0, height) as row:
                self._enter_row(row)
                sums = self._sums.at(element, row * tile.width + chunk.start)
                total = sums.load(vector_of(element, chunk.lanes))
                self._epilogue.store(self._kernel, out, replace(chunk, start=column), total)

        lanes = tile.lanes if tile.vectors % 2 else 2 * tile.lanes
        if not isinstance(self._columns, int):
            vectors.in_chunks(code, 0, width, tile.lanes, store)
            return
        whole, rest = width & -lanes, self._columns % lanes
        if self._columns >= lanes:
            with code.range(0, whole, lanes) as start:
                store(Chunk(start, lanes, lanes))
        if rest:
            with code.when(whole < width):
                store(Chunk(whole, vectors.lanes_for(rest), rest))

    def _enter_row(self, row: Register) -> None:
        for axis, table in zip(self._row_axes, self._tables[1:], strict=True):
            self._symbols[f"i{axis}"] = table.load(I64, row)

    def _fetch_targets(self, out: Register, first: Register, strip: Register) -> None:
        """The processor does not foresee where a tile's rows go, since they lie far apart."""
        code, tile = self._code, self._tile
        element = elements.memory_type(self._kernel.element.dtype)
        each = _LINE // dtypes.itemsize(self._kernel.element.dtype)
        self._symbols[f"i{self._column}"] = strip * tile.width
        with code.range(first, first + tile.rows) as row:
            self._enter_row(row)
            start = out.at(element, self._value(self._kernel.target))
            for offset in range(0, tile.width, each):
                prefetch(start.at(element, offset))

    def _along_columns(self, width: Register, body: Callable[[Chunk], None]) -> None:
        code, lanes = self._code, self._tile.lanes
        if self._is_ragged:
            vectors.in_chunks(code, 0, width, lanes, body)
        else:
            with code.range(0, width, lanes) as start:
                body(Chunk(start, lanes, lanes))

    @property
    def _is_ragged(self) -> bool:
        """Whether the columns may end inside a vector."""
        return not isinstance(self._columns, int) or self._columns % self._tile.lanes != 0

    def _value(self, size: Size) -> Register:
        return vectors.evaluate(self._code, size, self._symbols)


def _parts(count: Register, size: Register | int) -> Register:
    return (count + size - 1) // size


def _even_part(count: Register, most: Register) -> Register:
    """The size of the fewest equal parts that are no larger than `most`."""
    count = count.code.intrinsic("smax", count, 1)
    return _parts(count, _parts(count, most))


def _digits(number: Register, radices: Sequence[Register]) -> list[Register]:
    """The position of the element with that number, in row-major order."""
    digits = []
    for radix in radices[:0:-1]:
        digits.append(number % radix)
        number //= radix
    return [number, *digits[::-1]][: len(radices)]


def _sizes(total: int, most: int) -> list[int]:
    """The sizes of tile that cover an axis of that length, largest first."""
    return [size for size in (most, total % most) if 0 < size <= total] or [most]


def _smallest(needed: Register, choices: Sequence[int], write: Callable[[int], None]) -> None:
    """Write code for each choice, and run that of the smallest that is enough, or the largest."""
    first, *rest = choices
    if rest:
        otherwise = functools.partial(_smallest, needed, rest, write)
        needed.code.branch(needed > rest[0], lambda: write(first), otherwise)
    else:
        write(first)
