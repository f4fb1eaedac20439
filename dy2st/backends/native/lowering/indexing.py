"""The primitives that read and write by slices and indices. Indices are checked first."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from ....graph.lower.decompose import Unsupported, Value
from ....ir.sizes import Size, Sizes, product
from ..array_ops import LENGTH, axes, index_operand
from .broadcasting import broadcast_to
from .builder import ArrayBuilder, Implementation
from .dimensions import conform, everywhere, is_packed, items_of, pack, spell
from .shapes import constant_axes, joined, reshaped, steps_between, transpose

# For each axis of a tensor: a size, or a tensor of int64 that is broadcast over all positions.
Index = Sequence[Size | Value]

# What an index out of range raises, or None if the rule vouches for it.
Error = type[Exception] | None

_COMBINE = {"none": None, "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def read(graph: ArrayBuilder, x: Value, sizes: Sequence[Size], index: Index) -> Value:
    position, operands = _resolved(graph, sizes, index)
    if not operands:
        return graph.view(x, sizes, position)
    return graph.emit("array.gather", [x, *operands], x.dtype, sizes, index=position)


def write(
    graph: ArrayBuilder, x: Value, values: Value, index: Index, combine: str | None = None
) -> Value:
    if (order := graph.permutation(x)) and order != sorted(order):  # Storing it would copy it all.
        source = graph.value(graph.as_view(x).source)
        written = write(graph, source, values, [index[axis] for axis in order], combine)
        return transpose(graph, written, perm=[order.index(axis) for axis in range(x.rank)])
    position, operands = _resolved(graph, graph.sizes(values), index)
    inputs, sizes = [x, values, *operands], graph.sizes(x)
    return graph.emit("array.scatter", inputs, x.dtype, sizes, index=position, combine=combine)


def _resolved(
    graph: ArrayBuilder, sizes: Sequence[Size], index: Index
) -> tuple[Sizes, list[Value]]:
    position, operands = list[Size](), list[Value]()
    for at in index:
        if not isinstance(at, Value):
            position.append(at)
        elif product(graph.sizes(at)) == 1:
            position.append(graph.size(at))
        else:
            position.append(index_operand(len(operands)))
            operands.append(broadcast_to(graph, at, sizes))
    return tuple(position), operands


def checked(graph: ArrayBuilder, index: Value, size: Size, error: Error = IndexError) -> Value:
    """Check indices into an axis of that size, and count the negative ones from its start."""
    index, end = index.to("int64"), graph.scalar(size)
    if error is None:
        return index
    wrapped = graph.Where(index < 0, index + end, index)
    fits = everywhere((wrapped >= 0) & (wrapped < end))
    if product(graph.sizes(index)) == 1:
        message = "index {} is out of range for a dimension of size {}"
        graph.check(fits, error, message, graph.view(index, (), [0] * index.rank), size)
        # Its symbol says that it is not negative, which spares most of any later check.
        return graph.view(graph.scalar(graph.size(wrapped, LENGTH)), graph.sizes(index), ())
    graph.check(fits, error, "an index is out of range for a dimension of size {}", size)
    return wrapped


def _counts_from_zero(graph: ArrayBuilder, x: Value) -> bool:
    """True for `arange(n)`, from which tracing gathers in order to check an index."""
    if x.constant is not None:
        return x.dtype == "int64" and np.array_equal(x.constant, np.arange(x.constant.size))
    maker = graph.maker(graph.var(x))
    return (
        maker is not None
        and maker.name == "array.index"
        and (maker.attrs["index"],) == axes(x.rank)
    )


def _trailing(graph: ArrayBuilder, x: Value, count: int) -> Value:
    """`x` with that many more axes of size 1."""
    return reshaped(graph, x, graph.sizes(x) + (1,) * count)


# Slices


def _region(
    graph: ArrayBuilder,
    x: Value,
    starts: Value,
    ends: Value,
    sliced: Value,
    steps: Value | None,
    indexed: Collection[int] = (),
) -> tuple[list[Size], list[Size]]:
    """The sizes of a slice, and the index of each of its elements."""
    sizes, index = list(graph.sizes(x)), list(axes(x.rank))
    chosen = constant_axes(sliced, x.rank)
    bounds = starts, ends, steps or graph.constant([1] * len(chosen), "int64")
    rows = zip(chosen, *(items_of(graph, bound.to("int64")) for bound in bounds), strict=True)
    for axis, start, end, step in rows:
        if axis in indexed:
            sizes[axis], index[axis] = 1, graph.size(checked(graph, start, sizes[axis]))
            continue
        graph.check(~graph.Equal(step, 0), ValueError, "the step of a slice cannot be 0")
        size, forwards = graph.scalar(sizes[axis]), step > 0
        start, end = (graph.Where(bound < 0, bound + size, bound) for bound in (start, end))
        # A bound that lies beyond the other end needs no limit, since the slice is then empty.
        start = graph.Where(forwards, graph.Max(start, 0), graph.Min(start, size - 1))
        end = graph.Where(forwards, graph.Min(end, size), graph.Max(end, -1))
        sizes[axis] = graph.size(steps_between(start, end, step), LENGTH)
        index[axis] = graph.size(start) + index[axis] * graph.size(step)
    return sizes, index


def slice_(
    graph: ArrayBuilder,
    x: Value,
    starts: Value,
    ends: Value,
    sliced: Value,
    steps: Value | None = None,
) -> Value:
    return graph.view(x, *_region(graph, x, starts, ends, sliced, steps))


def update_slice(
    graph: ArrayBuilder,
    x: Value,
    values: Value,
    starts: Value,
    ends: Value,
    sliced: Value,
    steps: Value,
    *,
    indexed: Collection[int],
) -> Value:
    sizes, index = _region(graph, x, starts, ends, sliced, steps, indexed)
    return write(graph, x, broadcast_to(graph, values, sizes), index)


# Indices


def gather(graph: ArrayBuilder, x: Value, index: Value, *, axis: int, error: Error) -> Value:
    if not x.rank:
        raise Unsupported("on a tensor with no dimensions")
    axis, sizes = axis % x.rank, graph.sizes(x)
    index = checked(graph, index, sizes[axis], error)
    if _counts_from_zero(graph, x):
        return index
    if index.rank == 1 and index.constant is not None and is_packed(graph, x):
        items = items_of(graph, x)
        return pack(graph, [items[at % len(items)] for at in index.constant])
    result = [*sizes[:axis], *graph.sizes(index), *sizes[axis + 1 :]]
    own, behind = axes(len(result)), x.rank - axis - 1
    position = [*own[:axis], _trailing(graph, index, behind), *own[len(own) - behind :]]
    return read(graph, x, result, position)


def _along(graph: ArrayBuilder, x: Value, index: Value, axis: int, error: Error) -> Index:
    """The position that each element of `index` picks: its own, except along `axis`."""
    if index.rank != x.rank or not x.rank:
        raise Unsupported("on operands of these ranks")
    sizes, reach = graph.sizes(x), graph.sizes(index)
    position: list[Size | Value] = list(axes(x.rank))
    for other in set(range(x.rank)) - {axis % x.rank}:
        fits = graph.scalar(reach[other]) <= graph.scalar(sizes[other])
        message = f"indices of {spell(reach)} reach beyond {spell(sizes)}"
        graph.check(fits, ValueError, message, *reach, *sizes)
    position[axis] = checked(graph, index, sizes[axis], error)
    return position


def gather_elements(
    graph: ArrayBuilder, x: Value, index: Value, *, axis: int, error: Error
) -> Value:
    return read(graph, x, graph.sizes(index), _along(graph, x, index, axis, error))


def scatter_elements(
    graph: ArrayBuilder,
    x: Value,
    index: Value,
    values: Value,
    *,
    axis: int,
    reduction: str,
    error: Error,
) -> Value:
    position = _along(graph, x, index, axis, error)
    values = conform(graph, values, graph.sizes(index))
    return write(graph, x, values, position, _COMBINE[reduction])


def _by_rows(graph: ArrayBuilder, x: Value, index: Value, error: Error) -> tuple[Sizes, Index]:
    """The sizes of what the rows of `index` pick from `x`, and the position of each element."""
    *batch, depth = graph.sizes(index)
    if not isinstance(depth, int) or depth > x.rank:
        raise Unsupported("with an index whose depth is known only at run time")
    sizes = (*batch, *graph.sizes(x)[depth:])
    columns = [graph.view(index, batch, [*axes(len(batch)), at]) for at in range(depth)]
    pairs = zip(columns, graph.sizes(x), strict=False)
    picked = [
        _trailing(graph, checked(graph, at, size, error), x.rank - depth) for at, size in pairs
    ]
    return sizes, [*picked, *axes(len(sizes))[len(batch) :]]


def gather_nd(graph: ArrayBuilder, x: Value, index: Value, *, error: Error) -> Value:
    return read(graph, x, *_by_rows(graph, x, index, error))


def scatter_nd(
    graph: ArrayBuilder,
    x: Value,
    index: Value,
    values: Value,
    *,
    reduction: str,
    error: Error,
) -> Value:
    sizes, position = _by_rows(graph, x, index, error)
    return write(graph, x, conform(graph, values, sizes), position, _COMBINE[reduction])


def nonzero(graph: ArrayBuilder, x: Value) -> Value:
    """Write each position at the count of true elements before it. A true one is written last."""
    sizes = graph.sizes(x)
    marks = reshaped(graph, x.to("bool"), [product(sizes)]).to("int64")
    count = graph.size(graph.ReduceSum(marks, [0]), LENGTH)
    positions = graph.emit("array.index", [], "int64", [product(sizes)], index=axes(1)[0])
    room = graph.fresh("array.empty", "int64", [count + 1])
    filled = write(graph, room, positions, [graph.Scan(marks) - marks])
    rest = graph.emit("array.resize", [filled], "int64", [1, count])
    rows: list[Value] = []
    for size in sizes[:0:-1]:
        width = graph.Max(graph.scalar(size), 1)
        rows.insert(0, graph.Mod(rest, width, fmod=1))
        rest = rest / width
    if not sizes:
        return graph.view(rest, [0, count], axes(2))
    return joined(graph, [rest, *rows], 0) if rows else rest


IMPLEMENTATIONS: dict[str, Implementation] = {
    "Slice": slice_,
    "UpdateSlice": update_slice,
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "NonZero": nonzero,
}
