"""3x3 convolutions by Winograd's F(2x2, 3x3), with 16 products in place of 36.

Along each axis, a *tile* of four pixels gives two features:

    y0 = m0 + m1 + m2     m0 = (x0 - x2) w0     m2 = (x2 - x1) (w0 - w1 + w2) / 2
    y1 = m1 - m2 - m3     m3 = (x1 - x3) w2     m1 = (x1 + x2) (w0 + w1 + w2) / 2

Each feature reads only the pixels of its own window, and rounds about as a plain sum does. Larger
tiles would save more, and do neither. The weight's gradient is that of these formulas. An infinity
would cancel to a NaN, so operands that have one are convolved directly.
"""

from __future__ import annotations

import functools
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
from .pieces import joined_over_pieces, summed_over_pieces
from .products import contract
from .shapes import reshaped
from .windows import Slide, padded

# Each of the four factors of an image is `x[first] + sign * x[second]`.
_FIRST, _SECOND, _SIGN = (0, 1, 2, 1), (2, 2, 1, 3), (-1, 1, -1, -1)
_OF_WEIGHT = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_OF_PRODUCTS = ((1, 1, 1, 0), (0, 1, -1, -1))
# Outside these bounds, the transforms and their memory cost more than they save.
_FEWEST_PRODUCTS = 21  # for each element of an image or of its features
_FEWEST_PIXELS_IF_FROZEN, _FEWEST_PIXELS = 36, 400  # of a batch
_MOST_ELEMENTS = 1 << 21  # of one image and its features
# A piece of a batch has this many elements, or if that is more, this many pixels.
_ELEMENTS_OF_A_PIECE, _PIXELS_OF_A_PIECE = 1 << 17, 768
_LARGEST = 2.0**48  # No sum of products of such numbers overflows.


class Winograd:
    """One convolution. `weight` is [groups, features, channels, *taps], and images are
    channels-last. Each method takes what to do where this way is no quicker.
    """

    def __init__(self, graph: ArrayBuilder, weight: Value, slides: Sequence[Slide]) -> None:
        self._graph, self._weight, self._slides = graph, weight, slides
        self._groups, self._features, self._channels = graph.sizes(weight)[:3]

    def features(self, image: Value, directly: Callable[[], Value]) -> Value:
        graph, batch, width = self._graph, self._graph.sizes(image)[0], self._features

        def quickly(most: Value) -> Value:
            factors, (rows, columns) = _of_weight(graph, self._weight), self._tiles()

            def convolve(images: Value) -> Value:
                return _of_products(graph, contract(graph, self._factors(images), factors, 2))

            sizes = [batch, rows, 2, columns, 2, width]
            tiles = joined_over_pieces(graph, image, most, convolve, sizes)
            whole = reshaped(graph, tiles, [batch, 2 * rows, 2 * columns, width])
            return graph.view(whole, [batch, *(n.windows for n in self._slides), width], axes(4))

        stored = graph.value(graph.as_view(self._weight).source)  # It is quicker to read.
        fewest = _FEWEST_PIXELS_IF_FROZEN if graph.is_frozen(stored) else _FEWEST_PIXELS
        return self._choose(image, stored, fewest, quickly, directly)

    def weight_gradient(
        self, image: Value, features: Value, directly: Callable[[], Value]
    ) -> Value:
        """[features, channels, *taps]"""
        graph, sizes = self._graph, [4, 4, self._channels, self._features]

        def correlate(images: Value, features: Value) -> Value:
            even = [
                one._replace(length=one.windows, before=0, after=2 * count - one.windows)
                for one, count in zip(self._slides, self._tiles(), strict=True)
            ]
            products = _to_products(graph, padded(graph, features, even, 0), *self._tiles())
            left, right = (_by_tile(graph, x) for x in (self._factors(images), products))
            return contract(graph, graph.copy(permuted(graph, left, [0, 1, 3, 2])), right, 2)

        def quickly(most: Value) -> Value:
            cuts = (image, 0), (features, 0)
            return _to_weight(graph, summed_over_pieces(graph, cuts, most, correlate, sizes))

        return self._choose(image, features, _FEWEST_PIXELS, quickly, directly)

    def _choose(
        self,
        image: Value,
        other: Value,
        fewest_pixels: int,
        quickly: Callable[[Value], Value],
        directly: Callable[[], Value],
    ) -> Value:
        """`quickly` is given the most images that a piece of the batch may have."""
        graph, features, channels = self._graph, self._features, self._channels
        steps = [(one.taps, one.stride, one.dilation) for one in self._slides]
        if not (isinstance(features, int) and isinstance(channels, int)):
            return directly()
        width = features + channels
        is_wide = features * channels > _FEWEST_PRODUCTS * width
        if not (is_wide and self._groups == 1 and steps == [(3, 1, 1)] * 2):
            return directly()
        pixels = graph.scalar(product(one.windows for one in self._slides))
        pays = pixels * graph.scalar(graph.sizes(image)[0]) >= fewest_pixels
        pays &= pixels * width <= _MOST_ELEMENTS
        if pays.constant is not None and not pays.constant:
            return directly()
        piece = graph.scalar(max(_ELEMENTS_OF_A_PIECE // width, _PIXELS_OF_A_PIECE))
        first, second = (everywhere(graph.Abs(x) < _LARGEST) for x in (image, other))
        [result] = branch(
            graph,
            pays & first & second,
            lambda: [quickly((piece + pixels - 1) / pixels)],
            lambda: [directly()],
        )
        return result

    def _tiles(self) -> list[Size]:
        graph = self._graph
        return [graph.size(graph.scalar(one.windows + 1) / 2, LENGTH) for one in self._slides]

    def _factors(self, images: Value) -> Value:
        whole = [
            one._replace(after=2 * count + 2 - one.before - one.length)
            for one, count in zip(self._slides, self._tiles(), strict=True)
        ]
        return _of_image(self._graph, padded(self._graph, images, whole, 0), *self._tiles())


# The three transforms, and the transposes of the last two


def _of_image(graph: ArrayBuilder, image: Value, rows: Size, columns: Size) -> Value:
    """[4, 4, batch, rows, columns, channels]. It is computed a row of tiles at a time."""
    batch, _, _, channels = graph.sizes(image)
    sizes, (n, row, a, b, column, channel) = [batch, rows, 4, 4, columns, channels], axes(6)
    tiles = graph.view(image, sizes, [n, 2 * row + a, 2 * column + b, channel])
    table = functools.partial(_table, graph)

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
    by_tap = graph.copy(permuted(graph, weight, [0, 3, 4, 2, 1]))
    return _on_both_sides(graph, _OF_WEIGHT, reshaped(graph, by_tap, [3, 3, channels, features]))


def _to_weight(graph: ArrayBuilder, factors: Value) -> Value:
    by_tap = _on_both_sides(graph, [*zip(*_OF_WEIGHT, strict=True)], factors)
    return permuted(graph, by_tap, [3, 2, 0, 1])


def _of_products(graph: ArrayBuilder, products: Value) -> Value:
    """[4, 4, batch, rows, columns, features] as [batch, rows, 2, columns, 2, features]."""
    _, _, batch, rows, columns, features = graph.sizes(products)
    sizes, (n, row, i, column, j, feature) = [batch, rows, 2, columns, 2, features], axes(6)

    def combined(terms: Sequence[Value], axis: int) -> Value:
        return terms[0] + _table(graph, (1, -1), products.dtype, axis) * (terms[1] + terms[2])

    terms = [
        graph.view(products, sizes, [i + p, j + q, n, row, column, feature])
        for p, q in itertools.product(range(3), repeat=2)
    ]
    return combined([combined(terms[at : at + 3], 4) for at in (0, 3, 6)], 2)


def _to_products(graph: ArrayBuilder, image: Value, rows: Size, columns: Size) -> Value:
    batch, _, _, features = graph.sizes(image)
    sizes, (n, row, _, _, column, feature) = [batch, rows, 4, 4, columns, features], axes(6)

    def combined(terms: Sequence[Value], axis: int) -> Value:
        first, second = (_table(graph, signs, image.dtype, axis) for signs in _OF_PRODUCTS)
        return first * terms[0] + second * terms[1]

    terms = [
        graph.view(image, sizes, [n, 2 * row + i, 2 * column + j, feature])
        for i, j in itertools.product(range(2), repeat=2)
    ]
    products = combined([combined(terms[at : at + 2], 3) for at in (0, 2)], 2)
    return permuted(graph, products, [2, 3, 0, 1, 4, 5])


def _by_tile(graph: ArrayBuilder, x: Value) -> Value:
    """[4, 4, batch, rows, columns, width] as [4, 4, tiles, width]."""
    *tiles, width = graph.sizes(x)[2:]
    return reshaped(graph, graph.copy(x), [4, 4, product(tiles), width])


def _on_both_sides(graph: ArrayBuilder, rows: Sequence[Sequence[float]], x: Value) -> Value:
    """`matrix @ x @ matrix.T`, on the first two of four axes."""
    matrix, (depth, _, height, width) = graph.constant(rows, x.dtype), graph.sizes(x)
    sizes, (i, a, b, j, p, q) = [height, len(rows), len(rows), width, depth, depth], axes(6)
    down, across = (graph.view(matrix, sizes, index) for index in ([a, p], [b, q]))
    sums = total(graph.view(x, sizes, [p, q, i, j]) * down * across, [4, 5])
    return permuted(graph, sums, [1, 2, 0, 3])


def _table(graph: ArrayBuilder, numbers: Sequence[int], dtype: str, axis: int) -> Value:
    """Some numbers along one of six axes."""
    return along(graph.constant(numbers, dtype), axis, 6)
