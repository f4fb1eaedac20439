"""The order in which a value's axes lie in memory.

A convolution gives a channels-last tensor, and a view that shows it channels-first. An op whose
operand is such a view works in the order of memory, and gives such a view again. So the layout
passes through a whole network, and nothing is transposed but its inputs and results.

>>> from dy2st.backends.native.lowering import lower
>>> from dy2st.ir.text import parse
>>> print(lower(parse('''
... (%x: float32[2, 3]) {
...   %turned: float32[3, 2] = pd_op.transpose(%x, perm=(1, 0))
...   %y: float32[3, 2] = pd_op.exp(%turned)
... } -> %y''')).graph)
(%0: float32[2, 3]) {
  %1: float32[3, 2] = array.gather(%0, index=(i1, i0))
  %2: float32[2, 3] = array.map(%0, function='Exp')
  %3: float32[3, 2] = array.gather(%2, index=(i1, i0))
} -> %3
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ....graph.lower.decompose import Value
from ....ir.sizes import Size, coefficient, estimate, linear_index, sizes_of
from ..array_ops import axes
from .builder import ArrayBuilder

_TYPICAL_SIZE = 64


def strides_of(graph: ArrayBuilder, x: Value) -> list[Size]:
    """How far apart the neighbours along each axis are, in the tensor that `x` is a view of."""
    source, index = graph.as_view(x)
    offset = linear_index(index, sizes_of(source))
    return [coefficient(offset, f"i{axis}") for axis in range(x.rank)]


def memory_order(graph: ArrayBuilder, xs: Iterable[Value]) -> list[int] | None:
    """The axes, outermost first, of the first of `xs` that is transposed and not broadcast."""
    for x in xs:
        if x.constant is None and x.rank > 1 and graph.as_view(x).source is not graph.var(x):
            long = [axis for axis, size in enumerate(graph.sizes(x)) if size != 1]
            strides = [abs(estimate(stride, _TYPICAL_SIZE)) for stride in strides_of(graph, x)]
            order = sorted(long, key=lambda axis: -strides[axis])
            if order != long and all(strides[axis] for axis in long):
                moved = iter(order)
                return [next(moved) if axis in long else axis for axis in range(x.rank)]
    return None


def permuted(graph: ArrayBuilder, x: Value, order: Sequence[int]) -> Value:
    own, sizes = axes(x.rank), [graph.sizes(x)[axis] for axis in order]
    return graph.view(x, sizes, [own[order.index(axis)] for axis in range(x.rank)])


def restored(graph: ArrayBuilder, x: Value, order: Sequence[int]) -> Value:
    """Undo `permuted`."""
    return permuted(graph, x, [order.index(axis) for axis in range(x.rank)])
