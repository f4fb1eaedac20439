"""The shape of the tile of a matrix product that stays in registers."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import dtypes
from ...ir.sizes import Size
from .target import Target

_MOST_ROWS, _MOST_VECTORS = 8, 8
_FEWEST_ROWS = 6  # Each row uses every vector that is loaded, so fewer would wait for memory.


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def tile_for(target: Target, dtype: str, rows: Size, columns: Size) -> Tile:
    """Beside the tile, the registers hold one row of the right factor and an element of the left.

    >>> avx512 = Target("x86_64", "", "+avx512f")
    >>> tile_for(avx512, "float32", 100, 256), tile_for(avx512, "float32", 100, 96)
    (Tile(rows=6, vectors=4, lanes=16), Tile(rows=8, vectors=3, lanes=16))
    """
    lanes, free = target.vector_bytes // max(dtypes.itemsize(dtype), 4), target.vector_registers - 1
    most_rows = max(min(rows, _MOST_ROWS), 1) if isinstance(rows, int) else _MOST_ROWS
    fitting = min(free // (min(most_rows, _FEWEST_ROWS) + 1), _MOST_VECTORS)
    vectors = 1 << (fitting.bit_length() - 1)
    if isinstance(columns, int) and columns:  # As many strips, but of about one width.
        needed = -(-columns // lanes)
        vectors = -(-needed // -(-needed // vectors))
    return Tile(min(free // vectors - 1, most_rows), vectors, lanes)
