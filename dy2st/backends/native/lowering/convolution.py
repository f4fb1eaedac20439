"""Convolutions, transposed ones, and their gradients, as contractions of windows.

Each of the six is one of three maps between an *image*, a *weight* and the *features* that a plain
convolution makes of them. A transposed convolution makes the image from the other two.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ....graph.lower.decompose import Rule, Value
from ....graph.lower.decompose.arrays import Integers, move_axis, total, vector
from ....graph.lower.decompose.builder import Attrs
from ....graph.lower.decompose.registry import registrar
from ....ir.sizes import Size
from ..array_ops import LENGTH, axes
from .builder import ArrayBuilder
from .dimensions import are_equal, conform, items_of, length
from .layout import permuted
from .products import contract, contract_deep
from .shapes import reshaped
from .windows import (
    Slide,
    Sliding,
    added_up,
    channels_last,
    holding_all,
    in_format,
    positions,
    sum_of_windows,
    windows_of,
)
from .winograd import Winograd

RULES: dict[str, Rule] = {}
_lowers = functools.partial(registrar, RULES)
_PLAIN = ("pd_op.conv2d", "pd_op.conv3d", "pd_op.depthwise_conv2d")
_TRANSPOSED = tuple(f"{name}_transpose" for name in _PLAIN)


@_lowers(*_PLAIN)
def conv(
    graph: ArrayBuilder, x: Value, weight: Value, *, groups: int, data_format: str, attrs: Attrs
) -> Value:
    image, weight = channels_last(x, data_format), _grouped(graph, weight, groups)
    slides = _sliding(attrs).over(graph, graph.sizes(image)[1:-1], graph.sizes(weight)[3:])
    return in_format(_features(graph, image, weight, slides), data_format)


@_lowers(*(f"{name}_grad" for name in _PLAIN))
def conv_gradients(
    graph: ArrayBuilder,
    x: Value,
    weight: Value,
    dy: Value,
    *,
    groups: int,
    data_format: str,
    attrs: Attrs,
) -> tuple[Value, Value]:
    image, features = channels_last(x, data_format), channels_last(dy, data_format)
    grouped = _grouped(graph, weight, groups)
    slides = _sliding(attrs).over(graph, graph.sizes(image)[1:-1], graph.sizes(grouped)[3:])
    dx = in_format(_image(graph, features, grouped, slides), data_format)
    return dx, conform(graph, _weight(graph, image, features, grouped, slides), graph.sizes(weight))


@_lowers(*_TRANSPOSED)
def conv_transpose(
    graph: ArrayBuilder,
    x: Value,
    weight: Value,
    given_size: Integers = (),
    *,
    output_size: Integers = (),
    output_padding: list[int],
    groups: int,
    data_format: str,
    attrs: Attrs,
) -> Value:
    features, weight = channels_last(x, data_format), _grouped(graph, weight, groups)
    wanted = items_of(graph, vector(graph, given_size or output_size))
    slides = _sliding(attrs).unplaced(graph, graph.sizes(features)[1:-1], graph.sizes(weight)[3:])
    for axis, one in enumerate(slides):
        least = graph.scalar((one.length - 1) * one.stride + one.span - one.before - one.after)
        size = wanted[axis] if wanted else least + (output_padding[axis] if output_padding else 0)
        fits = (size >= least) & (size < least + max(one.stride, one.dilation)) & (size > 0)
        graph.check(fits, ValueError, "a transposed convolution cannot have a length of {}", size)
        slides[axis] = _transposed(graph, one, length(graph, size))
    return in_format(_image(graph, features, weight, slides), data_format)


@_lowers(*(f"{name}_grad" for name in _TRANSPOSED))
def conv_transpose_gradients(
    graph: ArrayBuilder,
    x: Value,
    weight: Value,
    dy: Value,
    given_size: Integers = (),
    *,
    groups: int,
    data_format: str,
    attrs: Attrs,
) -> tuple[Value, Value]:
    features, image = channels_last(x, data_format), channels_last(dy, data_format)
    grouped = _grouped(graph, weight, groups)
    slides = _sliding(attrs).unplaced(graph, graph.sizes(features)[1:-1], graph.sizes(grouped)[3:])
    slides = [
        _transposed(graph, *pair) for pair in zip(slides, graph.sizes(image)[1:], strict=False)
    ]
    dx = in_format(_features(graph, image, grouped, slides), data_format)
    dweight = _weight(graph, image, features, grouped, slides)
    return conform(graph, dx, graph.sizes(x)), conform(graph, dweight, graph.sizes(weight))


def _sliding(attrs: Attrs) -> Sliding:
    return Sliding(*(attrs[name] for name in Sliding._fields[:4]))


def _transposed(graph: ArrayBuilder, slide: Slide, length: Size) -> Slide:
    """The slide that has a window for each element of another's image."""
    return holding_all(graph, slide._replace(length=length, windows=slide.length))


# The three maps. Images and features are channels-last.


def _features(graph: ArrayBuilder, image: Value, weight: Value, slides: Sequence[Slide]) -> Value:
    """`weight` is [groups, features of a group, channels of a group, *taps]."""
    groups, _, channels, *_ = graph.sizes(weight)
    image = _with_channels(graph, image, groups * channels)
    directly = functools.partial(_features_of_windows, graph, weight)
    return Winograd(graph, image, weight, slides).features(directly)


def _features_of_windows(
    graph: ArrayBuilder, weight: Value, image: Value, slides: Sequence[Slide]
) -> Value:
    (groups, _, channels, *_), windows = graph.sizes(weight), windows_of(graph, image, slides)
    if _is_depthwise(graph, weight):
        taps = range(1 + len(slides), windows.rank - 1)
        return total(windows * _by_tap(graph, weight), taps)
    columns = permuted(graph, weight, [0, *range(3, weight.rank), 2, 1])
    by_group = move_axis(
        contract(graph, _split(graph, windows, groups, channels), columns, 1), 0, -2
    )
    *pixels, _, each = graph.sizes(by_group)
    return reshaped(graph, by_group, [*pixels, groups * each])


def _image(graph: ArrayBuilder, features: Value, weight: Value, slides: Sequence[Slide]) -> Value:
    (groups, each, channels, *taps), rank = graph.sizes(weight), len(slides)
    pixels = [graph.sizes(features)[0], *(one.windows for one in slides)]
    features = conform(graph, features, [*pixels, groups * each])
    if reversed_slides := _reversed(slides):
        own = axes(weight.rank)
        index = [own[0], own[2], own[1], *(n - 1 - at for n, at in zip(taps, own[3:], strict=True))]
        turned = graph.view(weight, [groups, channels, each, *taps], index)
        return _features(graph, features, turned, reversed_slides)
    if _is_depthwise(graph, weight):
        spread = reshaped(graph, features, [*pixels, *[1] * rank, groups])
        return sum_of_windows(graph, spread * _by_tap(graph, weight), slides)
    # One product for each tap, which is added to the image where that tap reads.
    group, *middle, channel = axes(2 * rank + 3)
    index = [*middle[rank:], group * each + channel]
    rows = graph.view(features, [groups, *taps, *pixels, each], index)
    columns = permuted(graph, weight, [0, *range(3, weight.rank), 1, 2])
    at = [middle[rank], *positions(slides, middle[rank + 1 :], middle), group * channels + channel]
    parts = contract(graph, rows, columns, 1 + rank)
    return added_up(graph, parts, at, [pixels[0], groups * channels], slides)


def _weight(
    graph: ArrayBuilder, image: Value, features: Value, like: Value, slides: Sequence[Slide]
) -> Value:
    """The gradient of the weight `like`, with its groups joined again."""
    groups, each, channels, *_ = graph.sizes(like)
    pixels = [graph.sizes(image)[0], *(one.windows for one in slides)]
    features = conform(graph, features, [*pixels, groups * each])
    image = _with_channels(graph, image, groups * channels)
    directly = functools.partial(_weight_of_windows, graph, features, like)
    return Winograd(graph, image, like, slides).weight_gradient(features, directly)


def _weight_of_windows(
    graph: ArrayBuilder, features: Value, like: Value, image: Value, slides: Sequence[Slide]
) -> Value:
    (groups, each, channels, *taps), rank = graph.sizes(like), len(slides)
    pixels, windows = graph.sizes(features)[:-1], windows_of(graph, image, slides)
    if _is_depthwise(graph, like):
        terms = windows * reshaped(graph, features, [*pixels, *[1] * rank, groups])
        return reshaped(graph, move_axis(total(terms, range(1 + rank)), -1, 0), [groups, 1, *taps])
    order = [0, *range(2 + rank, 3 + 2 * rank), *range(1, 2 + rank)]
    rows = permuted(graph, _split(graph, windows, groups, channels), order)
    sums = contract_deep(graph, rows, _split(graph, features, groups, each), 1)
    by_group = permuted(graph, sums, [0, rank + 2, rank + 1, *range(1, rank + 1)])
    return reshaped(graph, by_group, [groups * each, channels, *taps])


def _reversed(slides: Sequence[Slide]) -> list[Slide] | None:
    """With a stride of 1, the image is a plain convolution of the features, with these slides."""
    found = []
    for one in slides:
        before, after = one.span - 1 - one.before, one.length + one.before - one.windows
        if one.stride != 1 or not all(isinstance(n, int) and n >= 0 for n in (before, after)):
            return None
        found.append(Slide(one.windows, before, after, one.length, 1, one.taps, one.dilation))
    return found


# Groups


def _grouped(graph: ArrayBuilder, weight: Value, groups: int) -> Value:
    count, *rest = graph.sizes(weight)
    each = graph.size(graph.scalar(count) / groups, LENGTH)
    message = f"{{}} filters cannot be divided into {groups} groups"
    graph.check(are_equal(graph, each * groups, count), ValueError, message, count)
    group, member, *own = axes(weight.rank + 1)
    return graph.view(weight, [groups, each, *rest], [group * each + member, *own])


def _split(graph: ArrayBuilder, x: Value, groups: Size, each: Size) -> Value:
    """[..., groups * each] as [groups, ..., each]."""
    group, *own, member = axes(x.rank + 1)
    return graph.view(x, [groups, *graph.sizes(x)[:-1], each], [*own, group * each + member])


def _with_channels(graph: ArrayBuilder, image: Value, channels: Size) -> Value:
    *pixels, found = graph.sizes(image)
    message = "the convolution takes {} channels, and is given {}"
    graph.check(are_equal(graph, found, channels), ValueError, message, channels, found)
    return graph.view(image, [*pixels, channels], axes(image.rank))


def _is_depthwise(graph: ArrayBuilder, weight: Value) -> bool:
    """Then no product has columns to fill a vector with, and the groups fill it."""
    return graph.sizes(weight)[1:3] == (1, 1)


def _by_tap(graph: ArrayBuilder, weight: Value) -> Value:
    """A depthwise weight, stored as [*taps, groups]."""
    groups, _, _, *taps = graph.sizes(weight)
    *own, group = axes(len(taps) + 1)
    return graph.copy(graph.view(weight, [*taps, groups], [group, 0, 0, *own]))
