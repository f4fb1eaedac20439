"""Matrix products, as contractions of views."""

from __future__ import annotations

from ....graph.lower.decompose import Value
from ....graph.lower.decompose.arrays import move_axis
from ....ir.sizes import Size, estimate, product
from ..array_ops import axes
from ..tiling import tile_for
from .broadcasting import broadcast_sizes, broadcast_to
from .builder import ArrayBuilder, Implementation
from .dimensions import are_equal, spell
from .layout import strides_of
from .pieces import Pieces
from .shapes import place, reshaped

# With so few rows, dot products are quicker than first transposing the right operand.
_MOST_DOTTED_ROWS = 4
_FEWEST_UNCACHED = 1 << 17  # elements
# Each strip of columns reads all of the left operand. With so many, transposing that first pays.
_FEWEST_REREADING = 128
_DEPTH_OF_A_PIECE, _TYPICAL_BATCH = 512, 16
# A few rows read a large, wide operand in slabs of so many of its rows, each from left to right.
# Going down its columns would touch another page at every step.
_SLAB, _MOST_SLABBED_ROWS, _FEWEST_SLABBED_COLUMNS, _FEWEST_SLABBED = 32, 6, 512, 1 << 21


def matmul(graph: ArrayBuilder, a: Value, b: Value) -> Value:
    left, right = graph.sizes(a), graph.sizes(b)
    a = a if a.rank > 1 else reshaped(graph, a, [1, *left])
    b = b if b.rank > 1 else reshaped(graph, b, [*right, 1])
    (*a_batch, rows, depth), (*b_batch, inner, columns) = graph.sizes(a), graph.sizes(b)
    message = f"{spell(left)} cannot be multiplied by {spell(right)}"
    graph.check(are_equal(graph, depth, inner), ValueError, message, *left, *right)
    depth = inner if isinstance(inner, int) else depth
    batch = broadcast_sizes(graph, [tuple(a_batch), tuple(b_batch)])
    sizes = [*batch, *[rows] * (len(left) > 1), *[columns] * (len(right) > 1)]
    a = graph.view(a, [*a_batch, rows, depth], axes(a.rank))
    b = graph.view(b, [*b_batch, depth, columns], axes(b.rank))
    if product(b_batch) == 1:  # The batch is more rows.
        batch, b = (), reshaped(graph, b, [depth, columns])
    return reshaped(graph, _product(graph, a, b, batch), sizes)


def _product(graph: ArrayBuilder, a: Value, b: Value, batch: tuple[Size, ...]) -> Value:
    (*rows, depth), columns = graph.sizes(a)[-2 if batch else 0 :], graph.sizes(b)[-1]
    is_at_hand = strides_of(graph, b)[-1] == 1 or graph.is_frozen(b) or graph.can_hoist(b)
    height = product(rows)
    if columns == 1 or (not is_at_hand and isinstance(height, int) and height <= _MOST_DOTTED_ROWS):
        return _dot_products(graph, a, b)
    if not (batch or graph.is_frozen(b)) and strides_of(graph, b)[-1] == 1:
        if _suits_slabs(height, depth, columns):
            slabs = estimate(depth, 0) // _SLAB
            a = move_axis(reshaped(graph, a, [height, slabs, _SLAB]), 1, 0)
            b = reshaped(graph, b, [slabs, _SLAB, columns])
            return graph.ReduceSum(contract(graph, a, b, 1), [0], keepdims=0)
    multiply = contract if strides_of(graph, a)[-1] == 1 else contract_deep
    a = broadcast_to(graph, a, [*batch, *rows, depth])
    return multiply(graph, a, broadcast_to(graph, b, [*batch, depth, columns]), len(batch))


def _dot_products(graph: ArrayBuilder, a: Value, b: Value) -> Value:
    """If `b` is large, each of its columns meets all the rows of `a` in turn, and is read once."""
    (*batch, depth, columns), rows = graph.sizes(b), graph.sizes(a)[:-1]
    b = move_axis(b, -2, -1)
    if not batch and columns != 1 and estimate(depth * columns, 64) >= _FEWEST_UNCACHED:
        terms = reshaped(graph, b, [columns, 1, depth]) * reshaped(graph, a, [product(rows), depth])
        return graph.copy(move_axis(graph.ReduceSum(terms, [-1], keepdims=0), 0, 1))
    terms = reshaped(graph, a, [*rows, 1, depth]) * reshaped(graph, b, [*batch, 1, columns, depth])
    return graph.ReduceSum(terms, [-1], keepdims=0)


def _suits_slabs(height: Size, depth: Size, columns: Size) -> bool:
    if not (isinstance(height, int) and isinstance(depth, int) and isinstance(columns, int)):
        return False
    is_large = columns >= _FEWEST_SLABBED_COLUMNS and depth * columns >= _FEWEST_SLABBED
    return is_large and height <= _MOST_SLABBED_ROWS and depth % _SLAB == 0


def contract_deep(graph: ArrayBuilder, a: Value, b: Value, batch: int = 0) -> Value:
    """`contract` for the gradient of a weight, whose `a` is transposed and may be very deep."""
    *depth, columns = graph.sizes(b)[batch:]
    first = a.rank - len(depth)
    is_reread = len(depth) == 1 and estimate(columns, 0) >= _FEWEST_REREADING

    def multiply(a: Value, b: Value) -> Value:
        return contract(graph, graph.copy(a) if is_reread else a, b, batch)

    if estimate(product(depth), _TYPICAL_BATCH) < 2 * _DEPTH_OF_A_PIECE or graph.is_frozen(b):
        return multiply(a, b)
    pieces = Pieces(graph, (a, b), (first, batch), depth, _DEPTH_OF_A_PIECE)
    return pieces.summed(multiply, [*graph.sizes(a)[:first], columns])


def contract(graph: ArrayBuilder, a: Value, b: Value, batch: int = 0) -> Value:
    """[*batch, *rows, *depth] times [*batch, *depth, columns], as [*batch, *rows, columns]."""
    kept, columns = graph.sizes(a)[: a.rank - (b.rank - batch - 1)], graph.sizes(b)[-1]
    is_packed, is_dense = False, columns == 1 or strides_of(graph, b)[-1] == 1
    is_small = estimate(product(graph.sizes(b)), _FEWEST_UNCACHED) < _FEWEST_UNCACHED
    if graph.is_frozen(b) or not is_dense or (is_small and graph.can_hoist(b)):
        width = tile_for(graph.target, a.dtype, product(kept[batch:]), columns).width
        is_packed = isinstance(columns, int)
        with graph.hoisted(b):
            b = graph.view(b, graph.sizes(b), axes(b.rank))
            b = _packed(graph, b, batch, width) if is_packed else graph.copy(b)
    sizes = [*kept, columns]
    return graph.emit("array.contract", [a, b], a.dtype, sizes, batch=batch, is_packed=is_packed)


def _packed(graph: ArrayBuilder, b: Value, batch: int, width: int) -> Value:
    """`b` in panels of `width` columns, of which the last may end in zeros."""
    *sizes, columns = graph.sizes(b)
    assert isinstance(columns, int)
    own, (whole, rest) = axes(b.rank + 1), divmod(columns, width)

    def shape(panels: int, count: int) -> list[Size]:
        return [*sizes[:batch], panels, *sizes[batch:], count]

    def part(first: int, panels: int, count: int) -> Value:
        column = (first + own[batch]) * width + own[-1]
        return graph.view(b, shape(panels, count), [*own[:batch], *own[batch + 1 : -1], column])

    if not rest:
        return graph.copy(part(0, whole, width))
    packed = graph.view(graph.constant(0, b.dtype), shape(whole + 1, width), ())
    for first, panels, count in [(0, whole, width), (whole, 1, rest)][not whole :]:
        corner = [first * (axis == batch) for axis in range(packed.rank)]
        packed = place(graph, packed, part(first, panels, count), corner)
    return packed


IMPLEMENTATIONS: dict[str, Implementation] = {"MatMul": matmul}
