"""3x3 convolutions by Winograd's F(2x2, 3x3), with 16 products in place of 36.

Along each axis, a *tile* of four pixels gives two features:

    y0 = m0 + m1 + m2     m0 = (x0 - x2) w0     m2 = (x2 - x1) (w0 - w1 + w2) / 2
    y1 = m1 - m2 - m3     m3 = (x1 - x3) w2     m1 = (x1 + x2) (w0 + w1 + w2) / 2

Each feature reads only the pixels of its own window, and rounds about as a plain sum does. Larger
tiles would save more, and do neither. The weight's gradient is that of these formulas. An infinity
would cancel to a NaN, so operands that have one are convolved directly. So is a weight with a
masked tap, whose pixels must have no effect at all.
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
from .pieces import Pieces
from .products import contract
from .shapes import reshaped
from .windows import Slide, padded

# Each of the four factors of an image is `x[first] + sign * x[second]`.
_FIRST, _SECOND, _SIGN = (0, 1, 2, 1), (2, 2, 1, 3), (-1, 1, -1, -1)
_OF_WEIGHT = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_OF_PRODUCTS = ((1, 1, 1, 0), (0, 1, -1, -1))
# Below these bounds, the transforms cost more than they save.
_FEWEST_PRODUCTS = 21  # for each element of an image or of its features
_FEWEST_PIXELS_IF_FROZEN, _FEWEST_PIXELS = 36, 400  # of a batch
# A piece's factors and products have this many elements, unless that leaves it too few tiles.
_ELEMENTS_OF_A_PIECE, _FEWEST_TILES = 1 << 19, 192
_LARGEST = 2.0**48  # No sum of products of such numbers overflows.

# The other way to a result, given the image and its slides.
Directly = Callable[[Value, Sequence[Slide]], Value]


class Winograd:
    """One convolution of a channels-last image, by a weight [groups, features, channels, *taps]."""

    def __init__(
        self, graph: ArrayBuilder, image: Value, weight: Value, slides: Sequence[Slide]
    ) -> None:
        self._graph, self._image, self._weight, self._slides = graph, image, weight, slides
        self._batch, self._windows = graph.sizes(image)[0], [one.windows for one in slides]
        self._groups, self._features, self._channels = graph.sizes(weight)[:3]

    def features(self, directly: Directly) -> Value:
        graph, batch, width = self._graph, self._batch, self._features

        def quickly(tiles: Value, points: int) -> Value:
            factors, (rows, columns) = _of_weight(graph, self._weight), self._tile_counts()

            def convolve(tiles: Value) -> Value:
                return _of_products(graph, contract(graph, _of_image(graph, tiles), factors, 2))

            pieces = Pieces(graph, [tiles], [0], [batch, rows, columns], points)
            by_tile = pieces.joined(convolve, [batch, rows, 2, columns, 2, width])
            whole = reshaped(graph, by_tile, [batch, 2 * rows, 2 * columns, width])
            return graph.view(whole, [batch, *self._windows, width], axes(4))

        stored = graph.value(graph.as_view(self._weight).source)  # It is quicker to read.
        fewest = _FEWEST_PIXELS_IF_FROZEN if graph.is_frozen(stored) else _FEWEST_PIXELS

        def is_fit() -> Value:
            first_filter = graph.view(self._weight, [self._channels, 3, 3], [0, 0, *axes(3)])
            has_all_taps = everywhere(total(graph.Abs(first_filter), [0]) > 0)
            return _is_tame(graph, stored) & has_all_taps

        return self._choose(is_fit, fewest, quickly, directly)

    def weight_gradient(self, features: Value, directly: Directly) -> Value:
        """[features, channels, *taps]"""
        graph = self._graph

        def correlate(tiles: Value, features: Value) -> Value:
            left = permuted(graph, _by_tile(graph, _of_image(graph, tiles)), [0, 1, 3, 2])
            right = _by_tile(graph, _to_products(graph, features))
            return contract(graph, graph.copy(left), right, 2)

        def quickly(tiles: Value, points: int) -> Value:
            counts = self._tile_counts()
            even = [
                one._replace(length=one.windows, before=0, after=2 * count - one.windows)
                for one, count in zip(self._slides, counts, strict=True)
            ]
            operands = tiles, _tiles(graph, padded(graph, features, even, 0), counts, 2)
            pieces = Pieces(graph, operands, [0, 0], [self._batch, *counts], points)
            sums = pieces.summed(correlate, [4, 4, self._channels, self._features])
            return _to_weight(graph, sums)

        return self._choose(lambda: _is_tame(graph, features), _FEWEST_PIXELS, quickly, directly)

    def _choose(
        self,
        is_other_fit: Callable[[], Value],
        fewest_pixels: int,
        quickly: Callable[[Value, int], Value],
        directly: Directly,
    ) -> Value:
        """`quickly` is given the image's tiles, and how many of them make a piece."""
        graph, features, channels = self._graph, self._features, self._channels
        steps = [(one.taps, one.stride, one.dilation) for one in self._slides]
        if not (
            isinstance(features, int)
            and isinstance(channels, int)
            and features * channels > _FEWEST_PRODUCTS * (features + channels)
            and (self._groups, steps) == (1, [(3, 1, 1)] * 2)
        ):
            return directly(self._image, self._slides)
        pays = self._has_enough_pixels(fewest_pixels)
        if pays.constant is not None and not pays.constant:
            return directly(self._image, self._slides)
        points = max(_ELEMENTS_OF_A_PIECE // (16 * (features + channels)), _FEWEST_TILES)
        whole = [
            one._replace(after=2 * count + 2 - one.before - one.length)
            for one, count in zip(self._slides, self._tile_counts(), strict=True)
        ]
        image = padded(graph, self._image, whole, 0)
        within = [one._replace(length=one.padded, before=0, after=0) for one in whole]
        [result] = branch(
            graph,
            pays & _is_tame(graph, image) & is_other_fit(),
            lambda: [quickly(_tiles(graph, image, self._tile_counts(), 4), points)],
            lambda: [directly(image, within)],
        )
        return result

    def _has_enough_pixels(self, fewest: int) -> Value:
        """In a single row or column of features, half of each tile would go to waste."""
        graph = self._graph
        batch, rows, columns = map(graph.scalar, (self._batch, *self._windows))
        return (batch * rows * columns >= fewest) & (rows > 1) & (columns > 1)

    def _tile_counts(self) -> list[Size]:
        graph = self._graph
        return [graph.size(graph.scalar(count + 1) / 2, LENGTH) for count in self._windows]


def _is_tame(graph: ArrayBuilder, x: Value) -> Value:
    return everywhere(graph.Abs(x) < _LARGEST)


def _tiles(graph: ArrayBuilder, image: Value, counts: Sequence[Size], side: int) -> Value:
    """[batch, rows, side, side, columns, channels]. A tile starts at every second pixel."""
    (batch, _, _, channels), (n, row, a, b, column, channel) = graph.sizes(image), axes(6)
    sizes = [batch, counts[0], side, side, counts[1], channels]
    return graph.view(image, sizes, [n, 2 * row + a, 2 * column + b, channel])


# The three transforms, and the transposes of the last two


def _of_image(graph: ArrayBuilder, tiles: Value) -> Value:
    """[4, 4, batch, rows, columns, channels]. It is computed a row of tiles at a time."""
    n, row, _, _, column, channel = axes(6)
    table = functools.partial(_table, graph)

    def pixel(down: Sequence[int], across: Sequence[int]) -> Value:
        place = table(down, "int64", 2), table(across, "int64", 3)
        return read(graph, tiles, graph.sizes(tiles), [n, row, *place, column, channel])

    upper, lower = (
        pixel(down, _FIRST) + table(_SIGN, tiles.dtype, 3) * pixel(down, _SECOND)
        for down in (_FIRST, _SECOND)
    )
    return permuted(graph, upper + table(_SIGN, tiles.dtype, 2) * lower, [2, 3, 0, 1, 4, 5])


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


def _to_products(graph: ArrayBuilder, tiles: Value) -> Value:
    batch, rows, _, _, columns, features = graph.sizes(tiles)
    sizes, (n, row, _, _, column, feature) = [batch, rows, 4, 4, columns, features], axes(6)

    def combined(terms: Sequence[Value], axis: int) -> Value:
        first, second = (_table(graph, signs, tiles.dtype, axis) for signs in _OF_PRODUCTS)
        return first * terms[0] + second * terms[1]

    terms = [
        graph.view(tiles, sizes, [n, row, i, j, column, feature])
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
