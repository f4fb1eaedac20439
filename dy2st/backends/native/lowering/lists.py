"""Lists as tensors that grow in place.

If a list's items all have one known shape, it is a single tensor with a row for each. Otherwise it
is *ragged*: a vector of all the elements, item after item, and a table whose rows hold each item's
start in that vector and then its sizes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....graph.lower.decompose import Value
from ....ir import TensorType
from ....ir.sizes import Size, linear_index, product
from ..array_ops import LENGTH, axes
from .builder import ArrayBuilder
from .control_flow import LoopFacts, branch, loop
from .dimensions import are_equal, conform, everywhere, pack
from .indexing import checked, read, write
from .shapes import joined, place, reshaped, transpose

_UNEQUAL = "the tensors of a list differ in shape, and cannot be joined"


class Rows:
    """A list of items of one known shape. The methods are the `list.*` ops."""

    def __init__(self, graph: ArrayBuilder, item: TensorType, parts: Sequence[Value]) -> None:
        self._graph, self._item, self.parts = graph, item, list(parts)
        self._rows = self.parts[-1]
        self._count, *self._sizes = graph.sizes(self._rows)

    def append(self, x: Value) -> list[Value]:
        graph = self._graph
        row = reshaped(graph, conform(graph, x, self._sizes), [1, *self._sizes])
        return [joined(graph, [self._rows, row], 0, in_place=True)]

    def pop(self) -> list[Value]:
        self._require_items()
        count = self._count - 1 if self._count != 0 else 0
        sizes = [count, *self._sizes]
        return [self._graph.emit("array.resize", [self._rows], self._rows.dtype, sizes)]

    def get(self, index: Value) -> list[Value]:
        position = [self._position(index), *axes(len(self._sizes))]
        return [self._graph.view(self._rows, self._sizes, position)]

    def set(self, index: Value, x: Value) -> list[Value]:
        graph, position = self._graph, [self._position(index), *axes(len(self._sizes))]
        return [write(graph, self._rows, conform(graph, x, self._sizes), position)]

    def length(self) -> list[Value]:
        return [self._graph.scalar(self._count)]

    def stack(self, *, axis: int) -> list[Value]:
        self._require_items()
        return [_move_first(self._graph, self._rows, axis)]

    def concat(self, *, axis: int) -> list[Value]:
        sizes = [n * self._count if at == axis else n for at, n in enumerate(self._sizes)]
        return [reshaped(self._graph, self.stack(axis=axis)[0], sizes)]

    def _position(self, index: Value) -> Size:
        return self._graph.size(checked(self._graph, index, self._count, IndexError))

    def _require_items(self) -> None:
        self._graph.check(~are_equal(self._graph, self._count, 0), IndexError, "the list is empty")


class Ragged(Rows):
    """A list whose items may differ in size. Its rows are the table."""

    def append(self, x: Value) -> list[Value]:
        graph, data = self._graph, self.parts[0]
        table = super().append(self._entry(graph.sizes(data)[0], x))
        return [joined(graph, [data, self._flat(x)], 0, in_place=True), *table]

    def pop(self) -> list[Value]:
        graph, data, table = self._graph, self.parts[0], super().pop
        self._require_items()
        start, _ = self._locate(graph.scalar(self._count - 1))
        return [graph.emit("array.resize", [data], data.dtype, [start]), *table()]

    def get(self, index: Value) -> list[Value]:
        return [self._piece(*self._locate(index))]

    def set(self, index: Value, x: Value) -> list[Value]:
        graph, data, flat = self._graph, self.parts[0], self._flat(x)
        start, sizes = self._locate(index)
        [size], old = graph.sizes(flat), product(sizes)
        [table] = super().set(index, self._entry(start, x))

        def moving_the_rest() -> list[Value]:
            rest = self._piece(start + old, [graph.sizes(data)[0] - start - old])
            row, column = (self._positions(table, axis) for axis in range(2))
            moves = graph.Equal(column, 0) & (row > graph.scalar(self._position(index)))
            starts = graph.Where(moves, table + graph.scalar(size - old), table)
            return [joined(graph, [self._piece(0, [start]), flat, rest], 0), starts]

        def in_place() -> list[Value]:
            return [place(graph, data, flat, [start]), table]

        return branch(graph, are_equal(graph, size, old), in_place, moving_the_rest)

    def stack(self, *, axis: int) -> list[Value]:
        sizes = self._common_sizes(None)
        return [_move_first(self._graph, self._piece(0, [self._count, *sizes]), axis)]

    def concat(self, *, axis: int) -> list[Value]:
        graph, sizes = self._graph, self._common_sizes(axis)
        lengths = graph.view(self._rows, [self._count], [axes(1)[0], 1 + axis])
        sizes[axis] = graph.size(graph.ReduceSum(lengths, [0]), LENGTH)
        if product(sizes[:axis]) == 1:
            return [self._piece(0, sizes)]

        def copy_item(carried: list[Value]) -> list[Value]:
            number, offset, result = carried
            [item] = self.get(number)
            corner = [graph.size(offset) * (at == axis) for at in range(len(sizes))]
            following = offset + graph.scalar(graph.sizes(item)[axis])
            more = number + 1 < graph.scalar(self._count)
            return [more, number + 1, following, place(graph, result, item, corner)]

        start = [
            graph.scalar(0),
            graph.scalar(0),
            graph.fresh("array.empty", self._item.dtype, sizes),
        ]
        return loop(graph, graph.constant(True), start, copy_item, LoopFacts())[-1:]

    def _entry(self, start: Size, x: Value) -> Value:
        graph, own = self._graph, self._graph.sizes(x)
        conform(
            graph,
            x,
            [n if n is not None else m for n, m in zip(self._item.shape, own, strict=True)],
        )
        return pack(graph, [graph.scalar(size) for size in (start, *own)])

    def _locate(self, index: Value) -> tuple[Size, list[Size]]:
        """Where an item starts, and its sizes."""
        graph, [entry] = self._graph, super().get(index)

        def field(column: int) -> Size:
            return graph.size(graph.view(entry, (), [column]), LENGTH)

        shape = enumerate(self._item.shape, 1)
        return field(0), [field(column) if n is None else n for column, n in shape]

    def _common_sizes(self, but: int | None) -> list[Size]:
        """The sizes of the first item, which the others are checked to have too."""
        graph = self._graph
        self._require_items()
        _, sizes = self._locate(graph.scalar(0))
        for axis, size in enumerate(sizes):
            if axis != but and not isinstance(size, int):
                column = graph.view(self._rows, [self._count], [axes(1)[0], 1 + axis])
                graph.check(
                    everywhere(graph.Equal(column, graph.scalar(size))), ValueError, _UNEQUAL
                )
        return sizes

    def _piece(self, start: Size, sizes: Sequence[Size]) -> Value:
        return self._graph.view(
            self.parts[0], sizes, [start + linear_index(axes(len(sizes)), sizes)]
        )

    def _flat(self, x: Value) -> Value:
        return reshaped(self._graph, x, [product(self._graph.sizes(x))])

    def _positions(self, x: Value, axis: int) -> Value:
        sizes = self._graph.sizes(x)
        return self._graph.emit("array.index", [], "int64", sizes, index=axes(x.rank)[axis])


def part_shapes(item: TensorType) -> list[TensorType]:
    """The tensors that hold a list of such items. Their first dimensions are its lengths."""
    if item.is_static:
        return [TensorType(item.dtype, (None, *item.shape))]
    return [TensorType(item.dtype, (None,)), TensorType("int64", (None, 1 + len(item.shape)))]


def held_in(graph: ArrayBuilder, item: TensorType, parts: Sequence[Value]) -> Rows:
    return (Rows if item.is_static else Ragged)(graph, item, parts)


def new_list(graph: ArrayBuilder, item: TensorType, items: Sequence[Value]) -> list[Value]:
    kinds = part_shapes(item)
    parts = [graph.fresh("array.empty", one.dtype, [n or 0 for n in one.shape]) for one in kinds]
    for x in items:
        parts = held_in(graph, item, parts).append(x)
    return parts


def _move_first(graph: ArrayBuilder, x: Value, axis: int) -> Value:
    return transpose(graph, x, perm=[*range(1, axis + 1), 0, *range(axis + 1, x.rank)])


def _as_rows(graph: ArrayBuilder, data: Value, table: Value, *, sizes: Sequence[Size]) -> Value:
    """A ragged list as rows of `sizes`.

    An item of other sizes stands for a gradient that is absent, and its row is unspecified.
    """
    whole = [graph.sizes(table)[0], *sizes]
    row, *within = axes(len(whole))
    starts = graph.view(table, whole, [row, 0])
    offsets = graph.emit("array.index", [], "int64", whole, index=linear_index(within, sizes))
    slack = graph.fresh("array.empty", data.dtype, [product(sizes)])
    return read(graph, joined(graph, [data, slack], 0), whole, [starts + offsets])


def convert(
    graph: ArrayBuilder, parts: Sequence[Value], old: TensorType, new: TensorType
) -> list[Value]:
    """A list of `old` items as one of `new` items. Either type may say less of their sizes."""
    if new.is_static == old.is_static:
        return list(parts)
    if new.is_static:
        return [_as_rows(graph, *parts, sizes=[n or 0 for n in new.shape])]
    [rows] = parts
    count, *sizes = graph.sizes(rows)
    starts = graph.emit("array.index", [], "int64", [count, 1], index=axes(1)[0] * product(sizes))
    shape = graph.view(graph.constant(np.array(sizes, "int64")), [count, len(sizes)], axes(2)[1:])
    return [reshaped(graph, rows, [count * product(sizes)]), joined(graph, [starts, shape], 1)]
