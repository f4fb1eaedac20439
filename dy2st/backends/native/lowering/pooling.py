"""Pooling and its gradients, as reductions over windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ....graph.lower.decompose import Rule, Unsupported, Value
from ....graph.lower.decompose.arrays import (
    Integers,
    along,
    integers,
    put_along,
    reduce,
    total,
    unsqueeze,
)
from ....graph.lower.decompose.builder import Attrs
from ....graph.lower.decompose.registry import registrar
from ....graph.lower.decompose.windows import adaptive_pool, spread_means
from ....ir.sizes import Size, assign, linear_index, product
from ..array_ops import axes
from .broadcasting import broadcast_to
from .builder import ArrayBuilder
from .dimensions import conform
from .shapes import reshaped
from .windows import Slide, Sliding, channels_last, in_format, positions, sum_of_windows, windows_of

RULES: dict[str, Rule] = {}
_lowers = functools.partial(registrar, RULES)


@_lowers("pd_op.pool2d", "pd_op.pool3d")
def pool(
    graph: ArrayBuilder,
    x: Value,
    given_size: Integers = (),
    *,
    kernel_size: Integers = (),
    pooling_type: str,
    data_format: str,
    attrs: Attrs,
) -> Value:
    image, size = channels_last(x, data_format), integers(graph, given_size or kernel_size)
    slides = _slides(graph, image, size, attrs)
    if slides is None:
        return in_format(adaptive_pool(image, 1, size, is_max=pooling_type == "max"), data_format)
    if pooling_type == "max":
        return in_format(_maxima(graph, image, slides), data_format)
    sums = total(windows_of(graph, image, slides), _tap_axes(slides))
    return in_format(sums / _divisors(graph, slides, attrs).to(x.dtype), data_format)


@_lowers("pd_op.pool2d_grad", "pd_op.pool3d_grad")
def pool_gradient(
    graph: ArrayBuilder,
    x: Value,
    y: Value,
    dy: Value,
    given_size: Integers = (),
    *,
    kernel_size: Integers = (),
    pooling_type: str,
    data_format: str,
    attrs: Attrs,
) -> Value:
    image, size = channels_last(x, data_format), integers(graph, given_size or kernel_size)
    if (slides := _slides(graph, image, size, attrs)) is None:
        if pooling_type == "max":
            raise Unsupported("with windows of several sizes")
        dx = channels_last(dy, data_format)
        for axis, (length, count) in enumerate(zip(graph.sizes(image)[1:], size, strict=False), 1):
            dx = spread_means(dx, axis, graph.scalar(length), graph.scalar(count))
        return in_format(conform(graph, dx, graph.sizes(image)), data_format)
    batch, *_, channels = graph.sizes(image)
    pooled = [batch, *(one.windows for one in slides), channels]
    y, dy = (conform(graph, channels_last(one, data_format), pooled) for one in (y, dy))
    if pooling_type == "max":
        places = _places(graph, slides)
        chosen = _first_maxima(graph, image, y, slides, places)
        parts = graph.Where(graph.Equal(places, _spread(chosen, slides)), _spread(dy, slides), 0)
    else:
        share = _spread(dy / _divisors(graph, slides, attrs).to(x.dtype), slides)
        parts = broadcast_to(graph, share, [*pooled[:-1], *(one.taps for one in slides), channels])
    return in_format(sum_of_windows(graph, parts, slides), data_format)


@_lowers("pd_op.max_pool2d_with_index", "pd_op.max_pool3d_with_index")
def max_pool_with_index(
    graph: ArrayBuilder, x: Value, *, kernel_size: list[int], attrs: Attrs
) -> tuple[Value, ...]:
    """Unlike a plain pooling, this kernel passes over NaNs. An index counts within one channel."""
    image, attrs = channels_last(x, "NCHW"), {**attrs, "padding_algorithm": "EXPLICIT"}
    slides, lowest = _slides(graph, image, kernel_size, attrs), float(np.finfo(x.dtype).min)
    image = graph.Where(image > lowest, image, lowest)
    if slides is None:
        return (in_format(adaptive_pool(image, 1, kernel_size, is_max=True), "NCHW"),)
    maxima = _maxima(graph, image, slides)
    sizes = [*(one.windows for one in slides), *(one.taps for one in slides), 1]
    at = positions(slides, axes(len(sizes)), axes(len(sizes))[len(slides) :])
    inside = [place - one.before for place, one in zip(at, slides, strict=True)]
    places = _index(graph, sizes, linear_index(inside, [one.length for one in slides]))
    first = _first_maxima(graph, image, maxima, slides, places.to("int32"))
    return in_format(maxima, "NCHW"), in_format(graph.Where(maxima > lowest, first, -1), "NCHW")


@_lowers("pd_op.max_pool2d_with_index_grad", "pd_op.max_pool3d_with_index_grad")
def max_pool_with_index_gradient(graph: ArrayBuilder, x: Value, index: Value, dy: Value) -> Value:
    def flat(one: Value) -> Value:
        batch, channels, *lengths = graph.sizes(one)
        return reshaped(graph, one, [batch, channels, product(lengths)])

    zeros, index = flat(graph.view(graph.constant(0, x.dtype), graph.sizes(x), ())), flat(index)
    dx = put_along(zeros, graph.Max(index, 0), graph.Where(index < 0, 0, flat(dy)), 2, "add")
    return reshaped(graph, dx, graph.sizes(x))


def _slides(graph: ArrayBuilder, image: Value, size: list[int], attrs: Attrs) -> list[Slide] | None:
    """None if the pooling is adaptive, and its windows may differ in size."""
    lengths = graph.sizes(image)[1:-1]
    if not image.is_float:
        raise Unsupported("on integers")
    if not (attrs["adaptive"] or attrs["global_pooling"]):
        names = "strides", "paddings", "padding_algorithm", "ceil_mode"
        sliding = Sliding(**{name: attrs[name] for name in names})
        return sliding.over(graph, lengths, size)
    slides = []
    for length, count in zip(lengths, size, strict=True):
        graph.check(graph.scalar(length) > 0, ValueError, "an empty dimension cannot be pooled")
        if count == 1 or attrs["global_pooling"]:
            slides.append(Slide(length, 0, 0, 1, 1, length, 1))
        elif isinstance(length, int) and length and count > 0 and length % count == 0:
            slides.append(Slide(length, 0, 0, count, length // count, length // count, 1))
        else:
            return None
    return slides


def _tap_axes(slides: Sequence[Slide]) -> range:
    return range(1 + len(slides), 1 + 2 * len(slides))


def _spread(pooled: Value, slides: Sequence[Slide]) -> Value:
    """A value for each window, shaped to broadcast over its taps."""
    return unsqueeze(pooled, *_tap_axes(slides))


def _divisors(graph: ArrayBuilder, slides: Sequence[Slide], attrs: Attrs) -> Value:
    """How many elements each window averages. Paddle takes both paddings to be the first."""
    counts = []
    for axis, one in enumerate(slides):
        if one.before == one.after == 0:
            counts.append(graph.scalar(one.taps))
            continue
        start = _index(graph, [one.windows], axes(1)[0] * one.stride - one.before)
        margin = graph.scalar(0 if attrs["exclusive"] else one.before)
        stop = graph.Min(start + graph.scalar(one.taps), graph.scalar(one.length) + margin)
        counts.append(along(stop - graph.Max(start, -margin), axis, len(slides) + 1))
    return math.prod(counts[1:], start=counts[0])


# Maxima


def _maxima(graph: ArrayBuilder, image: Value, slides: Sequence[Slide]) -> Value:
    """Paddle starts from the lowest finite number, so that is the maximum of minus infinities."""
    lowest = float(np.finfo(image.dtype).min)
    maxima = reduce("ReduceMax", windows_of(graph, image, slides, lowest), _tap_axes(slides))
    return graph.Where(maxima < lowest, lowest, maxima)


def _places(graph: ArrayBuilder, slides: Sequence[Slide]) -> Value:
    """The number of each tap, shaped to broadcast against windows."""
    taps = [*(one.taps for one in slides), 1]
    return _index(graph, taps, linear_index(axes(len(taps)), taps)).to("int32")


def _first_maxima(
    graph: ArrayBuilder, image: Value, maxima: Value, slides: Sequence[Slide], places: Value
) -> Value:
    """Of the taps that hold each window's maximum, the least of `places`."""
    is_maximum = graph.Equal(windows_of(graph, image, slides, math.nan), _spread(maxima, slides))
    found = graph.Where(is_maximum, places, 2**31 - 1)
    return reduce("ReduceMin", found, _tap_axes(slides))


def _index(graph: ArrayBuilder, sizes: Sequence[Size], index: Size) -> Value:
    units = {f"i{axis}": 0 for axis, size in enumerate(sizes) if size == 1}
    return graph.emit("array.index", [], "int64", sizes, index=assign(index, units))
