"""Run a computation on one piece of its operands after another, so that each stays in the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ....graph.lower.decompose import Value
from ....ir.sizes import Size, product
from ..array_ops import LENGTH, axes
from .builder import ArrayBuilder
from .control_flow import LoopFacts, loop
from .shapes import place

# From the result so far, where a piece starts, and that piece of each operand, to the next result.
_Step = Callable[[Value, Sequence[Size], Sequence[Value]], Value]


@dataclass(frozen=True)
class Pieces:
    """Pieces of about `points` positions, along adjacent axes that all operands have.

    The last of several such axes is never cut: a piece is some images, or some rows of one.
    """

    graph: ArrayBuilder
    operands: Sequence[Value]
    firsts: Sequence[int]  # the first of those axes in each operand
    lengths: Sequence[Size]  # of those axes
    points: int

    def joined(self, compute: Callable[..., Value], sizes: Sequence[Size]) -> Value:
        """What `compute` makes of the operands. Its `sizes` start with those of the cut axes."""
        graph = self.graph
        if not any(map(self._may_cut, self._axes)):
            return compute(*self.operands)

        def step(result: Value, corner: Sequence[Size], pieces: Sequence[Value]) -> Value:
            return place(
                graph, result, compute(*pieces), [*corner, *[0] * len(sizes[len(corner) :])]
            )

        return self._fold(step, graph.fresh("array.empty", self.operands[0].dtype, sizes))

    def summed(self, compute: Callable[..., Value], sizes: Sequence[Size]) -> Value:
        """Likewise, where `compute` sums along those axes."""
        if not any(map(self._may_cut, self._axes)):
            return compute(*self.operands)
        zeros = self.graph.view(self.graph.constant(0, self.operands[0].dtype), sizes, ())
        return self._fold(lambda total, _, pieces: total + compute(*pieces), zeros)

    @property
    def _axes(self) -> range:
        return range(max(len(self.lengths) - 1, 1))

    def _longest(self, axis: int) -> Value:
        graph = self.graph
        each = graph.Max(graph.scalar(product(self.lengths[axis + 1 :])), graph.scalar(1))
        return (each + self.points - 1) / each

    def _may_cut(self, axis: int) -> bool:
        return not (self.graph.scalar(self.lengths[axis]) <= self._longest(axis)).constant

    def _fold(self, step: _Step, initial: Value, corner: Sequence[Size] = ()) -> Value:
        """Cut the axes that `corner` lacks, each into the fewest parts of about one length."""
        graph, axis = self.graph, len(corner)
        if axis not in self._axes:
            return step(initial, corner, self.operands)
        if not self._may_cut(axis):
            return self._fold(step, initial, [*corner, 0])
        length, longest = graph.scalar(self.lengths[axis]), self._longest(axis)
        parts = graph.Max((length + longest - 1) / longest, graph.scalar(1))
        each = (length + parts - 1) / parts
        is_even = bool(graph.Equal(each * parts, length).constant)

        def body(carried: list[Value]) -> list[Value]:
            done, so_far = carried
            start = graph.size(done, LENGTH)
            count = graph.size(each if is_even else graph.Min(each, length - done), LENGTH)
            pairs = zip(self.operands, self.firsts, strict=True)
            pieces = [_slice(graph, x, first + axis, start, count) for x, first in pairs]
            result = replace(self, operands=pieces)._fold(step, so_far, [*corner, start])
            return [done + each < length, done + each, result]

        return loop(graph, length > 0, [graph.scalar(0), initial], body, LoopFacts())[-1]


def _slice(graph: ArrayBuilder, x: Value, axis: int, start: Size, count: Size) -> Value:
    sizes, index = [*graph.sizes(x)], [*axes(x.rank)]
    sizes[axis], index[axis] = count, start + index[axis]
    return graph.view(x, sizes, index)
