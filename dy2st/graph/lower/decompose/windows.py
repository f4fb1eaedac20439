"""What the backends' own rules for convolution and pooling have in common."""

from __future__ import annotations

from collections.abc import Sequence

from . import arrays
from .arrays import arange, move_axis, size, take, unsqueeze
from .builder import Value


def pads_of(paddings: Sequence[int], spatial: int, algorithm: str = "EXPLICIT") -> list[int]:
    """All the leading pads, then all the trailing ones."""
    if algorithm == "VALID":
        return [0] * 2 * spatial
    return [*paddings] * 2 if len(paddings) == spatial else [*paddings[::2], *paddings[1::2]]


def adaptive_pool(x: Value, first: int, lengths: Sequence[int], *, is_max: bool) -> Value:
    """Pool the axes from `first` on to those lengths, with windows that may differ in size."""
    graph = x.graph
    for axis, length in enumerate(lengths, first):
        n, cells = size(x, axis), unsqueeze(arange(graph.constant(length)), 1)
        starts, ends = cells * n / length, ((cells + 1) * n + length - 1) / length
        if is_max:  # Short windows repeat their last element.
            index = graph.Min(starts + arange((n + length - 1) / length + 1), ends - 1)
            x = arrays.reduce("ReduceMaxNum", take(x, index, axis), [axis + 1])
        else:
            inside = (arange(n) >= starts) & (arange(n) < ends)
            weights = arrays.transpose(inside.to(x.dtype) / (ends - starts).to(x.dtype), [1, 0])
            x = move_axis(move_axis(x, axis, -1) @ weights, -1, axis)
    return x
