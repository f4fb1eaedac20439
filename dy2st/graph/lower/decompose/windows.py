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
        n = size(x, axis)
        if is_max:  # Short windows repeat their last element.
            starts, ends = _cells(n, length)
            index = graph.Min(starts + arange((n + length - 1) / length + 1), ends - 1)
            x = arrays.reduce("ReduceMaxNum", take(x, index, axis), [axis + 1])
        else:
            x = times_along(x, arrays.transpose(averaging(n, length, x.dtype), [1, 0]), axis)
    return x


def averaging(n: Value, length: int, dtype: str) -> Value:
    """[length, n]: the share of each element in the mean of each window."""
    starts, ends = _cells(n, length)
    return ((arange(n) >= starts) & (arange(n) < ends)).to(dtype) / (ends - starts).to(dtype)


def times_along(x: Value, matrix: Value, axis: int) -> Value:
    return move_axis(move_axis(x, axis, -1) @ matrix, -1, axis)


def _cells(n: Value, length: int) -> tuple[Value, Value]:
    """Columns of where each window starts and ends."""
    cells = unsqueeze(arange(n.graph.constant(length)), 1)
    return cells * n / length, ((cells + 1) * n + length - 1) / length
