"""3x3 convolutions with frozen weights by Winograd's F(2x2, 3x3), with 16 products in place of 36.

Along each axis, a *tile* of four pixels gives two features:

    y0 = m0 + m1 + m2     m0 = (x0 - x2) w0     m2 = (x2 - x1) (w0 - w1 + w2) / 2
    y1 = m1 - m2 - m3     m3 = (x1 - x3) w2     m1 = (x1 + x2) (w0 + w1 + w2) / 2

Each feature reads only the pixels of its own window, and rounds about as a plain sum does. Larger
tiles would save more, and do neither. An infinity would cancel to a NaN, so an image that has one
is convolved directly.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from ....graph.lower.decompose import Value
from ....graph.lower.decompose.arrays import along, total
from ....ir.sizes import Size, product
from ..array_ops import LENGTH, axes
from .builder import ArrayBuilder
from .control_flow import branch
from .dimensions import everywhere
from .indexing import read
from .layout import permuted
from .products import contract
from .shapes import reshaped
from .windows import Slide, padded

# Each of the four factors of an image is `x[first] + sign * x[second]`.
_FIRST, _SECOND, _SIGN = (0, 1, 2, 1), (2, 2, 1, 3), (-1, 1, -1, -1)
_OF_WEIGHT = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
# Outside these bounds, the transforms and their memory cost more than they save.
_FEWEST_CHANNELS, _FEWEST_PIXELS, _MOST_ELEMENTS = 48, 36, 1 << 21
_LARGEST = 2.0**48  # No sum of products of such numbers overflows.


def where_quicker(
    graph: ArrayBuilder,
    image: Value,
    weight: Value,
    slides: Sequence[Slide],
    directly: Callable[[], Value],
) -> Value:
    """The features of a channels-last image. `weight` is [groups, features, channels, *taps]."""
    groups, *widths = graph.sizes(weight)[:3]
    is_suited = [(one.taps, one.stride, one.dilation) for one in slides] == [(3, 1, 1)] * 2
    if not (is_suited and groups == 1 and graph.is_frozen(weight)):
        return directly()
    if not all(isinstance(width, int) and width >= _FEWEST_CHANNELS for width in widths):
        return directly()
    pixels = graph.scalar(product([graph.sizes(image)[0], *(one.windows for one in slides)]))
    pays = (pixels >= _FEWEST_PIXELS) & (pixels * graph.scalar(sum(widths)) <= _MOST_ELEMENTS)
    is_tame = everywhere(graph.Abs(image) < _LARGEST) & everywhere(graph.Abs(weight) < _LARGEST)
    [features] = branch(
        graph,
        pays & is_tame,
        lambda: [_features(graph, image, weight, slides)],
        lambda: [directly()],
    )
    return features


def _features(graph: ArrayBuilder, image: Value, weight: Value, slides: Sequence[Slide]) -> Value:
    tiles = [graph.size(graph.scalar(one.windows + 1) / 2, LENGTH) for one in slides]
    whole = [
        one._replace(after=2 * count + 2 - one.before - one.length)
        for one, count in zip(slides, tiles, strict=True)
    ]
    factors = _of_image(graph, padded(graph, image, whole, 0), *tiles)
    features = _of_products(graph, contract(graph, factors, _of_weight(graph, weight), 2))
    batch, *_, channels = graph.sizes(features)
    return graph.view(features, [batch, *(one.windows for one in slides), channels], axes(4))


def _of_image(graph: ArrayBuilder, image: Value, rows: Size, columns: Size) -> Value:
    """[4, 4, batch, rows, columns, channels]. It is computed a row of tiles at a time."""
    batch, _, _, channels = graph.sizes(image)
    sizes, (n, row, a, b, column, channel) = [batch, rows, 4, 4, columns, channels], axes(6)
    tiles = graph.view(image, sizes, [n, 2 * row + a, 2 * column + b, channel])

    def table(numbers: Sequence[int], dtype: str, axis: int) -> Value:
        return along(graph.constant(numbers, dtype), axis, len(sizes))

    def pixel(down: Sequence[int], across: Sequence[int]) -> Value:
        place = table(down, "int64", 2), table(across, "int64", 3)
        return read(graph, tiles, sizes, [n, row, *place, column, channel])

    upper, lower = (
        pixel(down, _FIRST) + table(_SIGN, image.dtype, 3) * pixel(down, _SECOND)
        for down in (_FIRST, _SECOND)
    )
    return permuted(graph, upper + table(_SIGN, image.dtype, 2) * lower, [2, 3, 0, 1, 4, 5])


def _of_weight(graph: ArrayBuilder, weight: Value) -> Value:
    """[4, 4, channels, features]"""
    _, features, channels, _, _ = graph.sizes(weight)
    sizes, (a, b, channel, feature, p, q) = [4, 4, channels, features, 3, 3], axes(6)
    matrix = graph.constant(_OF_WEIGHT, weight.dtype)
    down, across = (graph.view(matrix, sizes, index) for index in ([a, p], [b, q]))
    return total(graph.view(weight, sizes, [0, feature, channel, p, q]) * down * across, [4, 5])


def _of_products(graph: ArrayBuilder, products: Value) -> Value:
    """[4, 4, batch, rows, columns, features] as an image with twice the rows and columns."""
    _, _, batch, rows, columns, features = graph.sizes(products)
    sizes, (n, row, i, column, j, feature) = [batch, rows, 2, columns, 2, features], axes(6)
    signs = graph.constant([1, -1], products.dtype)

    def combined(terms: Sequence[Value], axis: int) -> Value:
        return terms[0] + along(signs, axis, len(sizes)) * (terms[1] + terms[2])

    terms = [
        graph.view(products, sizes, [i + p, j + q, n, row, column, feature])
        for p, q in itertools.product(range(3), repeat=2)
    ]
    image = combined([combined(terms[at : at + 3], 4) for at in (0, 3, 6)], 2)
    return reshaped(graph, image, [batch, 2 * rows, 2 * columns, features])
