"""Run a computation on one piece of its operands after another, so that each stays in the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....graph.lower.decompose import Value
from ....ir.sizes import Size
from ..array_ops import LENGTH, axes
from .builder import ArrayBuilder
from .control_flow import LoopFacts, loop
from .shapes import place

# A tensor, and the axis along which it is cut.
Cut = tuple[Value, int]


def joined_over_pieces(
    graph: ArrayBuilder, x: Value, most: Value, compute: Callable[[Value], Value], sizes: list[Size]
) -> Value:
    """`compute(x)`, which has `sizes`, and treats the items along the first axis apart."""
    if _is_one_piece(graph, (x, 0), most):
        return compute(x)

    def step(result: Value, start: Size, pieces: list[Value]) -> Value:
        return place(graph, result, compute(*pieces), [start, *[0] * len(sizes[1:])])

    return _fold(graph, [(x, 0)], most, step, graph.fresh("array.empty", x.dtype, sizes))


def summed_over_pieces(
    graph: ArrayBuilder,
    cuts: Sequence[Cut],
    most: Value,
    compute: Callable[..., Value],
    sizes: list[Size],
) -> Value:
    """What `compute` makes of some tensors: a sum along their cut axes, which has `sizes`."""
    if _is_one_piece(graph, cuts[0], most):
        return compute(*(x for x, _ in cuts))
    zeros = graph.view(graph.constant(0, cuts[0][0].dtype), sizes, ())
    return _fold(graph, cuts, most, lambda total, _, pieces: total + compute(*pieces), zeros)


def _is_one_piece(graph: ArrayBuilder, cut: Cut, most: Value) -> bool:
    return bool((graph.scalar(graph.sizes(cut[0])[cut[1]]) <= most).constant)


def _fold(
    graph: ArrayBuilder,
    cuts: Sequence[Cut],
    most: Value,
    step: Callable[[Value, Size, list[Value]], Value],
    initial: Value,
) -> Value:
    """The pieces are the fewest of about one length that have no more than `most` items."""
    length = graph.scalar(graph.sizes(cuts[0][0])[cuts[0][1]])
    parts = graph.Max((length + most - 1) / most, graph.scalar(1))
    each = (length + parts - 1) / parts
    is_even = bool(graph.Equal(each * parts, length).constant)

    def body(carried: list[Value]) -> list[Value]:
        done, so_far = carried
        start = graph.size(done, LENGTH)
        count = graph.size(each if is_even else graph.Min(each, length - done), LENGTH)
        pieces = [_piece(graph, *cut, start, count) for cut in cuts]
        return [done + each < length, done + each, step(so_far, start, pieces)]

    return loop(graph, length > 0, [graph.scalar(0), initial], body, LoopFacts())[-1]


def _piece(graph: ArrayBuilder, x: Value, axis: int, start: Size, count: Size) -> Value:
    sizes, index = [*graph.sizes(x)], [*axes(x.rank)]
    sizes[axis], index[axis] = count, start + index[axis]
    return graph.view(x, sizes, index)
