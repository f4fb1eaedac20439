"""Interpolation, and sampling at given coordinates."""

from __future__ import annotations

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import (
    along,
    arange,
    channels_first,
    shape_of,
    take,
    vector,
)
from ...graph.lower.decompose.builder import Attrs
from ...graph.lower.decompose.resampling import OPS, Resampling
from ..builder import Builder
from ..registry import lowers


@lowers(*OPS)
def interpolate(
    graph: Builder,
    x: Value,
    sizes: Value | None,
    listed: list[Value] | None,
    scales: Value | None,
    *,
    data_format: str,
    attrs: Attrs,
) -> Value:
    def compute(x: Value) -> Value:
        how = Resampling(shape_of(x, 2), (sizes, listed, scales), attrs)
        if _suits_resize(how) and x.dtype != "float64":
            if how.scales:
                targets: list[Value | None] = [graph.Concat([1, 1], how.scales, axis=0)]
            else:
                targets = [None, vector(graph, [shape_of(x, 0, 2), how.new])]
            mode = how.method.removeprefix("bi").removeprefix("tri")
            options = {"coordinate_transformation_mode": how.corners, "nearest_mode": "floor"}
            return graph.Resize(x, None, *targets, mode=mode, **options)
        for number in range(how.rank):
            x = how.resize(x, number + 2, number)
        return x

    return channels_first(x, data_format, compute)


def _suits_resize(how: Resampling) -> bool:
    """`Resize` is much faster, but elsewhere it may round to another pixel than Paddle does."""
    if how.scales is None:
        return bool(how.method.endswith("linear"))
    factors = {0} if how.scales.constant is None else set(how.scales.constant.tolist())
    return factors <= {1, 2, 4, 8, 16} and how.corners != "align_corners"


@lowers("pd_op.grid_sample")
def grid_sample(
    graph: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool
) -> Value:
    attrs = {"padding_mode": padding_mode, "align_corners": int(align_corners)}
    return graph.GridSample(x, grid, mode="linear" if mode == "bilinear" else mode, **attrs)


@lowers("pd_op.affine_grid")
def affine_grid(
    graph: Builder, theta: Value, shape: arrays.Integers, *, align_corners: bool
) -> Value:
    lengths = arrays.narrow(vector(graph, shape), 0, 2)
    spatial = lengths.shape[0] or 0
    coordinates = [graph.constant(1, theta.dtype)]
    for axis in range(spatial):
        index, n = arange(take(lengths, axis)).to(theta.dtype), take(lengths, axis).to(theta.dtype)
        unit = index / graph.Max(n - 1, 1) if align_corners else (index + 0.5) / n
        coordinates.insert(0, along(unit * 2 - 1, axis, spatial))
    points = arrays.stack([arrays.expand(one, lengths) for one in coordinates], -1)
    return points @ arrays.unsqueeze(arrays.transpose(theta, [0, 2, 1]), *range(1, spatial))


@lowers("pd_op.deformable_conv")
def deformable_conv(
    graph: Builder,
    x: Value,
    offset: Value,
    weight: Value,
    mask: Value | None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
) -> Value:
    attrs = {"strides": strides, "pads": paddings * 2, "dilations": dilations, "group": groups}
    return graph.DeformConv(x, weight, offset, None, mask, offset_group=deformable_groups, **attrs)
