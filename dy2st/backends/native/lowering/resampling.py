"""Interpolation, its gradient, and that of padding from the edges, an axis at a time.

Each gathers whole slices, and its gradient adds them back. Both keep the order of memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ....graph.lower.decompose import Rule, Unsupported, Value
from ....graph.lower.decompose.arrays import Integers, arange, put_slices, shape_of, take, vector
from ....graph.lower.decompose.builder import Attrs
from ....graph.lower.decompose.registry import registrar
from ....graph.lower.decompose.resampling import OPS, Resampling, Tap, Wanted
from ....ir.sizes import Size
from .builder import ArrayBuilder
from .dimensions import conform, everywhere
from .layout import memory_order, permuted, restored

RULES: dict[str, Rule] = {}
_lowers = functools.partial(registrar, RULES)


@_lowers(*OPS)
def interpolate(
    graph: ArrayBuilder,
    x: Value,
    sizes: Value | None,
    listed: list[Value] | None,
    scales: Value | None,
    *,
    attrs: Attrs,
) -> Value:
    spatial, how = _resampling(graph, x, (sizes, listed, scales), attrs)
    return _by_axis(graph, x, spatial, how.resize, outermost_first=False)


@_lowers(*(f"{name}_grad" for name in OPS))
def interpolate_gradient(
    graph: ArrayBuilder,
    x: Value,
    sizes: Value | None,
    listed: list[Value] | None,
    scales: Value | None,
    dy: Value,
    *,
    attrs: Attrs,
) -> Value:
    spatial, how = _resampling(graph, x, (sizes, listed, scales), attrs)

    def step(dy: Value, axis: int, number: int) -> Value:
        return _added_back(
            graph, dy, axis, graph.sizes(x)[spatial[number]], how.taps(number, x.dtype)
        )

    return conform(graph, _by_axis(graph, dy, spatial, step), graph.sizes(x))


@_lowers("pd_op.pad3d_grad")
def pad_gradient(
    graph: ArrayBuilder, x: Value, dy: Value, paddings: Integers, *, mode: str, data_format: str
) -> Value:
    if mode == "constant":
        raise Unsupported("with a constant")  # Its formula serves unless the widths are unknown.
    spatial, mode = (
        _spatial(x, data_format),
        {"replicate": "edge", "circular": "wrap"}.get(mode, mode),
    )

    def step(dy: Value, axis: int, number: int) -> Value:
        length = graph.sizes(x)[spatial[number]]
        pads = take(vector(graph, paddings), [4 - 2 * number, 5 - 2 * number])
        if pads.constant is not None and not pads.constant.any():
            return dy
        sources = graph.PadFromEdges(arange(graph.scalar(length)), pads, [0], mode=mode)
        return _added_back(graph, dy, axis, length, [Tap(sources, None)])

    return conform(graph, _by_axis(graph, dy, spatial, step), graph.sizes(x))


def _spatial(x: Value, data_format: str) -> range:
    return range(1, x.rank - 1) if data_format.endswith("C") else range(2, x.rank)


def _resampling(
    graph: ArrayBuilder, x: Value, wanted: Wanted, attrs: Attrs
) -> tuple[range, Resampling]:
    if not x.is_float:
        raise Unsupported("on integers")
    spatial = _spatial(x, attrs["data_format"])
    how = Resampling(shape_of(x, spatial.start, spatial.stop), wanted, attrs)
    has_pixels = everywhere(how.new > 0) & everywhere(how.old > 0)
    graph.check(has_pixels, ValueError, "an interpolated image cannot be empty")
    return spatial, how


def _by_axis(
    graph: ArrayBuilder,
    x: Value,
    spatial: range,
    step: Callable[[Value, int, int], Value],
    *,
    outermost_first: bool = True,
) -> Value:
    """Call `step(x, axis, number)` for each spatial axis, with `x` in the order of memory.

    The innermost axis is the slow one, so it is done while the image is at its smallest.
    """
    order = memory_order(graph, [x]) or [*range(x.rank)]
    x = permuted(graph, x, order)
    for number, axis in [*enumerate(spatial)][:: 1 if outermost_first else -1]:
        x = step(x, order.index(axis), number)
    return restored(graph, x, order)


def _added_back(
    graph: ArrayBuilder, dy: Value, axis: int, length: Size, taps: Sequence[Tap]
) -> Value:
    sizes = [length if n == axis else size for n, size in enumerate(graph.sizes(dy))]
    dx = graph.view(graph.constant(0, dy.dtype), sizes, ())
    for tap in taps:
        dx = put_slices(dx, tap.pixels, tap.weighed(dy, axis), axis, "add")
    return dx
