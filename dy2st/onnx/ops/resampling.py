"""Interpolation, and sampling at given coordinates."""

from __future__ import annotations

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import (
    along,
    arange,
    channels_first,
    flatten,
    shape_of,
    size,
    take,
    vector,
)
from ..builder import Builder
from ..registry import lowers

_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")


def _resample(
    x: Value, axis: int, length: Value, scale: Value | None, method: str, corners: str
) -> Value:
    """Resize one axis by gathering, with the very arithmetic by which Paddle picks its pixels."""
    graph, dtype = x.graph, "float64" if x.dtype == "float64" else "float32"
    last, target = size(x, axis) - 1, arange(length).to(dtype)
    if corners == "align_corners":
        ratio = last.to(dtype) / graph.Max(length - 1, 1).to(dtype)
    else:
        ratio = 1 / scale.to(dtype) if scale else (last + 1).to(dtype) / length.to(dtype)
        ratio = graph.Where(length > 1, ratio, 0)
    if method == "nearest":
        source = target * ratio + (0.5 if corners == "align_corners" else 0)
        return take(x, graph.Min(source.to("int64"), last), axis)
    source = (target + 0.5) * ratio - 0.5 if corners == "pytorch_half_pixel" else target * ratio
    floor = graph.Floor(source)
    t = (source - floor).to(x.dtype)
    weights = {0: 1 - t, 1: t}
    if method == "bicubic":
        near = {tap: (1.25 * d - 2.25) * d * d + 1 for tap, d in ((0, t), (1, 1 - t))}
        far = {tap: ((3.75 - 0.75 * d) * d - 6) * d + 3 for tap, d in ((-1, t + 1), (2, 2 - t))}
        weights = near | far
    terms = [
        take(x, graph.Clip(floor.to("int64") + tap, 0, last), axis) * along(weight, axis, x.rank)
        for tap, weight in weights.items()
    ]
    return sum(terms[1:], terms[0])


@lowers(*(f"pd_op.{method}_interp" for method in _METHODS))
def interpolate(
    graph: Builder,
    x: Value,
    out_size: Value | None,
    size_tensor: list[Value] | None,
    scale_tensor: Value | None,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Value:
    spatial, is_nearest = x.rank - 2, interp_method == "nearest"
    corners = "align_corners" if align_corners else "pytorch_half_pixel"
    if not align_corners and (is_nearest or (align_mode == 1 and interp_method != "bicubic")):
        corners = "asymmetric"
    given, scales = size_tensor or out_size, None
    if not given and (scale_tensor or (scale and min(scale) > 0)):
        scales = flatten(scale_tensor or graph.constant(scale)).to("float32")
        scales = arrays.expand(scales, [spatial])

    # `Resize` is much faster, but elsewhere it may round to another pixel than Paddle does.
    if scales:
        factors = {0} if scales.constant is None else set(scales.constant.tolist())
        is_native = factors <= {1, 2, 4, 8, 16} and not align_corners
    else:
        is_native = interp_method.endswith("linear")

    def compute(x: Value) -> Value:
        if scales:
            lengths = (shape_of(x, 2).to("float32") * scales).to("int64")
        else:
            lengths = vector(graph, given or [out_d, out_h, out_w][-spatial:])
        if is_native and x.dtype != "float64":
            if scales:
                targets: list[Value | None] = [graph.Concat([1, 1], scales, axis=0)]
            else:
                targets = [None, vector(graph, [shape_of(x, 0, 2), lengths])]
            mode = interp_method.removeprefix("bi").removeprefix("tri")
            attrs = {"coordinate_transformation_mode": corners, "nearest_mode": "floor"}
            return graph.Resize(x, None, *targets, mode=mode, **attrs)
        for i in range(spatial):
            factor = scales and take(scales, i)
            x = _resample(x, i + 2, take(lengths, i), factor, interp_method, corners)
        return x

    return channels_first(x, data_format, compute)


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
