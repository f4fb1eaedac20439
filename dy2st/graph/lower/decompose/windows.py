"""What the backends' own rules for convolution and pooling have in common."""

from __future__ import annotations

from collections.abc import Sequence

from . import arrays
from .arrays import along, arange, size, take, total, unsqueeze
from .builder import Value


def pads_of(paddings: Sequence[int], spatial: int, algorithm: str = "EXPLICIT") -> list[int]:
    """All the leading pads, then all the trailing ones."""
    if algorithm == "VALID":
        return [0] * 2 * spatial
    return [*paddings] * 2 if len(paddings) == spatial else [*paddings[::2], *paddings[1::2]]


def adaptive_pool(x: Value, first: int, lengths: Sequence[int], *, is_max: bool) -> Value:
    """Pool the axes from `first` on to those lengths, with windows that may differ in size."""
    for axis, length in enumerate(lengths, first):
        n, count = size(x, axis), x.graph.constant(length)
        if is_max:
            x = arrays.reduce("ReduceMaxNum", _windows(x, axis, n, count)[0], [axis + 1])
        else:
            x = _divided(_sums(x, axis, n, count), axis, n, count)
    return x


def adaptive_argmax(x: Value, first: int, lengths: Sequence[int]) -> Value:
    """The first maximum in each of those windows, as a position among the axes from `first` on."""
    graph, places = x.graph, arange(arrays.count(x, range(first, x.rank)))
    places = arrays.expand_like(arrays.reshape(places, arrays.shape_of(x, first)), x)
    for axis, length in reversed(list(enumerate(lengths, first))):
        n, count = size(x, axis), graph.constant(length)
        both = [_windows(one, axis, n, count)[0] for one in (x, places)]
        best = graph.ArgMax(both[0], axis=axis + 1)
        picked = (graph.GatherElements(one, best, axis=axis + 1) for one in both)
        x, places = (arrays.squeeze(one, axis + 1) for one in picked)
    return places


def spread_means(dy: Value, axis: int, n: Value, count: Value) -> Value:
    """The adjoint of averaging `n` elements in `count` windows along an axis.

    Element i is in window j just if, with the two lengths swapped, element j is in window i.
    """
    return _sums(_divided(dy, axis, n, count), axis, count, n)


def _sums(x: Value, axis: int, n: Value, count: Value) -> Value:
    """A product with a matrix of shares would carry a NaN or an infinity into every window."""
    windows, is_own = _windows(x, axis, n, count)
    is_own = unsqueeze(is_own, *range(2, windows.rank - axis))
    return total(x.graph.Where(is_own, windows, 0), [axis + 1])


def _divided(x: Value, axis: int, n: Value, count: Value) -> Value:
    starts, ends = _bounds(n, count)
    return x / along((ends - starts).to(x.dtype), axis, x.rank)


def _windows(x: Value, axis: int, n: Value, count: Value) -> tuple[Value, Value]:
    """An axis as [count, taps], and which taps are a window's own. The rest repeat its last."""
    starts, ends = (unsqueeze(one, 1) for one in _bounds(n, count))
    index = starts + arange((n + count - 1) / count + 1)
    return take(x, x.graph.Min(index, ends - 1), axis), index < ends


def _bounds(n: Value, count: Value) -> tuple[Value, Value]:
    """Where each window starts and ends."""
    cells = arange(count)
    return cells * n / count, ((cells + 1) * n + count - 1) / count
