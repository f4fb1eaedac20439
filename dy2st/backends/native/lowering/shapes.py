"""The primitives that make, view and join tensors."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from ....graph.lower.decompose import Unsupported, Value
from ....graph.lower.decompose.arrays import number
from ....ir.sizes import Size, Sizes, linear_index, product, quotient, sizes_of, terms
from ..array_ops import INTEGER, LENGTH, axes
from .broadcasting import broadcast_sizes, broadcast_to
from .builder import ArrayBuilder, Implementation
from .dimensions import (
    are_equal,
    check_count,
    conform,
    is_packed,
    is_short,
    items_of,
    length,
    pack,
    spell,
)
from .layout import memory_order, permuted, restored


def constant_axes(given: Value, rank: int) -> list[int]:
    if given.constant is None:
        raise Unsupported("with axes that are known only at run time")
    return [int(axis) % max(rank, 1) for axis in given.constant.flat]


def shape(graph: ArrayBuilder, x: Value, *, start: int, end: int | None) -> Value:
    return pack(graph, [graph.scalar(size) for size in graph.sizes(x)[start:end]])


def transpose(graph: ArrayBuilder, x: Value, *, perm: Sequence[int]) -> Value:
    return permuted(graph, x, [axis % x.rank for axis in perm])


def squeeze(graph: ArrayBuilder, x: Value, dropped: Value) -> Value:
    gone, sizes = constant_axes(dropped, x.rank), graph.sizes(x)
    x = conform(graph, x, [1 if axis in gone else size for axis, size in enumerate(sizes)])
    return reshaped(graph, x, [size for axis, size in enumerate(sizes) if axis not in gone])


def unsqueeze(graph: ArrayBuilder, x: Value, added: Value) -> Value:
    rank = x.rank + len(constant_axes(added, 1))
    new, sizes = constant_axes(added, rank), iter(graph.sizes(x))
    return reshaped(graph, x, [1 if axis in new else next(sizes) for axis in range(rank)])


def expand(graph: ArrayBuilder, x: Value, target: Value) -> Value:
    wanted = tuple(length(graph, item) for item in items_of(graph, target))
    sizes = broadcast_sizes(graph, [graph.sizes(x), wanted])
    check_count(graph, sizes)
    broadcast_to(graph, graph.emit("array.index", [], "int64", wanted, index=0), sizes)  # checks
    return broadcast_to(graph, x, sizes)


def range_(graph: ArrayBuilder, start: Value, end: Value, step: Value) -> Value:
    graph.check(~graph.Equal(step, 0), ValueError, "the step of a range cannot be 0")
    if start.is_float:
        count = length(graph, graph.Max(graph.Ceil((end - start) / step).to("int64"), 0))
        steps = graph.emit("array.index", [], "int64", [count], index=axes(1)[0])
        return (start.to("float64") + steps.to("float64") * step.to("float64")).to(start.dtype)
    first, last, stride = (bound.to("int64") for bound in (start, end, step))
    count = length(graph, steps_between(first, last, stride))
    index = graph.size(first) + axes(1)[0] * graph.size(stride)
    return graph.emit("array.index", [], "int64", [count], index=index).to(start.dtype)


def steps_between(start: Value, end: Value, step: Value) -> Value:
    """`len(range(start, end, step))`, for a step that is not 0."""
    graph, forwards = start.graph, step > 0
    low, high = graph.Where(forwards, start, end), graph.Where(forwards, end, start)
    if number(step) in (1, -1):
        return graph.Max(high, low) - low
    return graph.Where(high > low, (high - low - 1) / graph.Abs(step) + 1, 0)


# Reshaping


def reshape(graph: ArrayBuilder, x: Value, target: Value, *, allowzero: int) -> Value:
    items, own = [item.to("int64") for item in items_of(graph, target)], graph.sizes(x)
    count = product(own)
    if (sizes := _evident_sizes([graph.known_size(item) for item in items], count)) is not None:
        return reshaped(graph, x, sizes)
    given = list(items)
    if not allowzero:
        has_elements = ~are_equal(graph, count, 0)
        for axis, size in enumerate(own[: len(items)]):
            copies = graph.Equal(items[axis], 0) & has_elements
            items[axis] = graph.Where(copies, graph.scalar(size), items[axis])
    is_open = [graph.Equal(item, -1) for item in items]
    known = [length(graph, graph.Where(o, 1, n)) for o, n in zip(is_open, items, strict=True)]
    check_count(graph, known)
    rest = _open_size(graph, own, known)
    pairs = zip(is_open, known, strict=True)
    sizes = [graph.size(graph.Where(o, rest, graph.scalar(n)), LENGTH) for o, n in pairs]
    opened = sum((one.to("int64") for one in is_open), graph.scalar(0))
    fits = are_equal(graph, product(sizes), count) & (opened <= 1)
    message = f"{spell(own)} cannot be reshaped to {spell(sizes)}"
    graph.check(fits, ValueError, message, *own, *given)
    return reshaped(graph, x, sizes)


def _open_size(graph: ArrayBuilder, old: Sequence[Size], others: Sequence[Size]) -> Value:
    """What -1 stands for beside the other sizes. Paddle lets a 0 on each side cancel."""
    products, zeros = [], []
    for sizes in old, others:
        lengths = [graph.scalar(size) for size in sizes]
        products.append(math.prod((graph.Max(n, 1) for n in lengths), start=graph.scalar(1)))
        zeros.append(sum((graph.Equal(n, 0).to("int64") for n in lengths), graph.scalar(0)))
    return graph.Where(graph.Equal(*zeros), products[0] / products[1], 0)


def _evident_sizes(items: Sequence[Size | None], count: Size) -> list[Size] | None:
    """The sizes that a shape stands for, if they are certain to hold `count` elements."""
    known = [item for item in items if item is not None and _is_length(item)]
    if len(known) == len(items):
        return known if product(known) == count else None
    rest = quotient(count, product(known))
    if len(known) + 1 != len(items) or -1 not in items or rest is None or not _is_length(rest):
        return None
    return [rest if item is None or item == -1 else item for item in items]


def _is_length(size: Size) -> bool:
    return all(n > 0 and INTEGER not in "".join(names) for names, n in terms(size))


def reshaped(graph: ArrayBuilder, x: Value, sizes: Sequence[Size]) -> Value:
    """`x` with other sizes, which hold as many elements.

    Splitting axes makes a view. Joining them would need a division for each element, so the
    operand is stored instead.
    """
    if _undoes_reshape(graph, x, tuple(sizes)):  # A view would be stored, and so copied.
        return graph.emit("array.reshape", [x], x.dtype, sizes)
    if (index := _split_index(graph.sizes(x), tuple(sizes))) is not None:
        return graph.view(x, sizes, index)
    if fill := graph.uniform(x):
        return graph.view(fill, sizes, ())
    maker = graph.maker(graph.var(x))
    if maker and maker.name == "array.reshape":
        return reshaped(graph, graph.value(maker.uses[0]), sizes)
    if (order := memory_order(graph, [x])) and (runs := _runs(graph.sizes(x), tuple(sizes))):
        runs.sort(key=lambda run: max(map(order.index, run[0]), default=0))
        old, new = ([axis for run in side for axis in run] for side in zip(*runs, strict=True))
        x = graph.emit("array.reshape", [permuted(graph, x, old)], x.dtype, [sizes[n] for n in new])
        return restored(graph, x, new)
    return graph.emit("array.reshape", [x], x.dtype, sizes)


def _runs(old: Sizes, new: Sizes) -> list[tuple[range, range]] | None:
    """The shortest runs of old and of new axes that hold the same elements, pair by pair."""
    if 0 in old:
        return None
    ends = {product(new[:n]): n for n in range(1, len(new) + 1)}
    starts = {product(old[:n]): n for n in range(1, len(old) + 1)}
    cuts = [(0, 0), *((n, ends[count]) for count, n in starts.items() if count in ends)]
    if cuts[-1] != (len(old), len(new)):
        return None
    return [(range(a, b), range(c, d)) for (a, c), (b, d) in itertools.pairwise(cuts)]


def _undoes_reshape(graph: ArrayBuilder, x: Value, sizes: Sizes) -> bool:
    """True if `x` is a reshape of a tensor with these sizes, and has been written to since."""
    write = None if x.constant is not None else graph.maker(graph.var(x))
    if write is None or write.name != "array.scatter":
        return False
    maker = graph.maker(write.uses[0])
    return maker is not None and maker.name == "array.reshape" and sizes_of(maker.uses[0]) == sizes


def _split_index(old: Sizes, new: Sizes) -> list[Size] | None:
    """The old position of each element, if every old axis is a run of new ones."""
    index, start, own = [], 0, axes(len(new))
    for size in old:
        end = next((n for n in range(start, len(new) + 1) if product(new[start:n]) == size), None)
        if end is None:
            return None
        index.append(linear_index(own[start:end], new[start:end]))
        start = end
    return index if all(size == 1 for size in new[start:]) else None


# Joining


def place(graph: ArrayBuilder, x: Value, values: Value, corner: Sequence[Size]) -> Value:
    """`x`, with `values` written at an offset."""
    index = tuple(map(operator.add, corner, axes(values.rank)))
    return graph.emit(
        "array.scatter", [x, values], x.dtype, graph.sizes(x), index=index, combine=None
    )


def concat(graph: ArrayBuilder, *parts: Value, axis: int) -> Value:
    first, axis = parts[0], axis % parts[0].rank
    if first.dtype == "int64" and all(_is_made_of_scalars(graph, part) for part in parts):
        return pack(graph, [item for part in parts for item in items_of(graph, part)])
    if (order := _order_for_growth(graph, first, axis)) is not None:
        turned = [permuted(graph, part, order) for part in parts]
        return restored(graph, joined(graph, turned, order.index(axis), in_place=True), order)
    if all(part.rank == first.rank for part in parts) and (order := memory_order(graph, parts)):
        turned = [permuted(graph, part, order) for part in parts]
        return restored(graph, joined(graph, turned, order.index(axis)), order)
    return joined(graph, parts, axis)


def _is_made_of_scalars(graph: ArrayBuilder, x: Value) -> bool:
    if graph.sizes(x) in ((0,), (1,)):
        return True
    return is_packed(graph, x) or (x.constant is not None and is_short(graph, x))


def _order_for_growth(graph: ArrayBuilder, x: Value, axis: int) -> list[int] | None:
    """How the axes of `x` lie in memory, if more can be appended along `axis` where it lies."""
    source, order, sizes = graph.as_view(x).source, graph.permutation(x), graph.sizes(x)
    maker = graph.maker(source)
    is_stored = maker is None or maker.name in ("array.scatter", "if", "while")
    if order is None or not is_stored or isinstance(sizes[axis], int):
        return None
    if any(sizes[before] != 1 for before in order[: order.index(axis)]):
        graph.appended.setdefault(source, order.index(axis))
        return None
    return order


def joined(
    graph: ArrayBuilder, parts: Sequence[Value], axis: int, *, in_place: bool = False
) -> Value:
    """Concatenate. With `in_place` the first part grows, so the axes before `axis` must be 1s."""

    def with_length(size: Size) -> list[Size]:
        return [size if n == axis else other for n, other in enumerate(sizes)]

    columns = zip(*(graph.sizes(part) for part in parts), strict=True)
    sizes = [column[0] if in_place else min(column, key=_is_symbolic) for column in columns]
    parts = [conform(graph, part, with_length(graph.sizes(part)[axis])) for part in parts]
    lengths = [graph.sizes(part)[axis] for part in parts]
    whole, dtype = with_length(functools.reduce(operator.add, lengths)), parts[0].dtype
    if in_place:
        result = graph.emit("array.resize", parts[:1], dtype, whole)
    else:
        result = graph.fresh("array.empty", dtype, whole)
    start: Size = 0
    for position, (part, size) in enumerate(zip(parts, lengths, strict=True)):
        if position or not in_place:
            result = place(graph, result, part, [start * (n == axis) for n in range(part.rank)])
        start += size
    return result


def _is_symbolic(size: Size) -> bool:
    return not isinstance(size, int)


def pad(
    graph: ArrayBuilder,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    padded: Value | None = None,
) -> Value:
    chosen = constant_axes(padded, x.rank) if padded else range(x.rank)
    widths, corner = items_of(graph, pads), list[Size]([0] * x.rank)
    sizes, kept, index = list(graph.sizes(x)), list(graph.sizes(x)), list(axes(x.rank))
    for axis, *both in zip(chosen, widths, widths[len(chosen) :], strict=False):
        added = [length(graph, graph.Max(width, 0)) for width in both]
        cropped = [length(graph, graph.Max(-width, 0)) for width in both]
        rest = sizes[axis] - sum(cropped)
        sizes[axis] = length(graph, graph.scalar(rest + sum(added)))
        kept[axis] = graph.size(graph.Max(graph.scalar(rest), 0), LENGTH)
        corner[axis], index[axis] = added[0], index[axis] + cropped[0]
    check_count(graph, sizes)
    [background] = items_of(graph, fill or graph.constant(0, x.dtype))
    order = memory_order(graph, [x]) or range(x.rank)
    canvas = graph.view(background, [sizes[axis] for axis in order], ())
    inside = permuted(graph, graph.view(x, kept, index), order)
    return restored(graph, place(graph, canvas, inside, [corner[axis] for axis in order]), order)


IMPLEMENTATIONS: dict[str, Implementation] = {
    "Shape": shape,
    "Reshape": reshape,
    "Squeeze": squeeze,
    "Unsqueeze": unsqueeze,
    "Transpose": transpose,
    "Expand": expand,
    "Range": range_,
    "Concat": concat,
    "Pad": pad,
}
