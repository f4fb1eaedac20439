"""Broadcasting, as views. An unknown size may turn out to be 1, so its stride is a run-time bit."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ....graph.lower.decompose import Unsupported, Value
from ....ir.sizes import Size, Sizes
from ..array_ops import BIT, LENGTH, axes
from .builder import ArrayBuilder
from .dimensions import are_equal, spell


def broadcast_sizes(graph: ArrayBuilder, shapes: Sequence[Sizes]) -> Sizes:
    """What the shapes broadcast to, if they do. `broadcast_to` checks that."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(sizes)) + sizes for sizes in shapes]
    wider = functools.partial(_wider, graph)
    return tuple(functools.reduce(wider, column) for column in zip(*padded, strict=True))


def _wider(graph: ArrayBuilder, a: Size, b: Size) -> Size:
    if b in (1, a) or b in graph.covers.get(a, ()) or (isinstance(a, int) and a != 1):
        return a
    if a == 1 or a in graph.covers.get(b, ()) or isinstance(b, int):
        return b
    a, b = sorted([a, b], key=str)
    size = graph.size(graph.Where(are_equal(graph, a, 1), graph.scalar(b), graph.scalar(a)), LENGTH)
    graph.covers.setdefault(size, set()).update({a, b}, *(graph.covers.get(n, ()) for n in (a, b)))
    return size


def broadcast_to(graph: ArrayBuilder, x: Value, sizes: Sequence[Size]) -> Value:
    own = graph.sizes(x)
    if own == tuple(sizes):
        return x
    if x.rank > len(sizes):
        raise Unsupported("on operands of these ranks")
    index: list[Size] = []
    lead = len(sizes) - x.rank
    for size, wanted, at in zip(own, sizes[lead:], axes(len(sizes))[lead:], strict=True):
        if size not in (1, wanted):
            is_one = are_equal(graph, size, 1)
            message = f"{spell(own)} cannot be broadcast to {spell(sizes)}"
            graph.check(is_one | are_equal(graph, size, wanted), ValueError, message, *own, *sizes)
            at = at * graph.size(~is_one, BIT)
        index.append(0 if size == 1 else at)
    return graph.view(x, sizes, index)
