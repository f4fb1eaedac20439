"""Decoding boxes, and pooling features inside them."""

from __future__ import annotations

import math

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import (
    arange,
    concat,
    narrow,
    reduce,
    reshape,
    size,
    stack,
    take,
    unsqueeze,
)
from ..builder import Builder
from ..registry import lowers


def halves(boxes: Value) -> tuple[Value, Value]:
    return narrow(boxes, -1, 0, 2), narrow(boxes, -1, 2, 4)


def cell_grid(features: Value) -> Value:
    """The (column, row) of each cell of a feature map."""
    indices = [arange(size(features, 3)), unsqueeze(arange(size(features, 2)), 1)]
    return stack(arrays.broadcast(indices), -1).to(features.dtype)


@lowers("pd_op.roi_align")
def roi_align(
    graph: Builder,
    x: Value,
    boxes: Value,
    boxes_num: Value,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    return graph.RoiAlign(
        x,
        boxes,
        arrays.owners(boxes_num),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=spatial_scale,
    )


@lowers("pd_op.box_coder")
def box_coder(
    graph: Builder,
    priors: Value,
    variances: Value | None,
    targets: Value,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: list[float],
) -> Value:
    pixel, spread = (
        int(not box_normalized),
        variances or graph.constant(variance or 1, priors.dtype),
    )
    if axis == 1 and code_type.startswith("decode"):
        priors, spread = unsqueeze(priors, 1), unsqueeze(spread, 1) if variances else spread
    low, high = halves(priors)
    sides = high - low + pixel
    centre = low + sides / 2
    if code_type.startswith("encode"):
        low, high = halves(unsqueeze(targets, 1))
        growth = graph.Log(graph.Abs((high - low + pixel) / sides))
        return concat([((low + high) / 2 - centre) / sides, growth], -1) / spread
    shift, growth = halves(targets * spread)
    centre, sides = centre + shift * sides, graph.Exp(growth) * sides
    return concat([centre - sides / 2, centre + sides / 2 - pixel], -1)


@lowers("pd_op.yolo_box")
def yolo_box(
    graph: Builder,
    x: Value,
    image_sizes: Value,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Value, Value]:
    batch, kinds, height, width = size(x, 0), len(anchors) // 2, size(x, 2), size(x, 3)
    cells = reshape(narrow(x, 1, kinds * iou_aware), [batch, kinds, class_num + 5, height, width])
    cells = arrays.move_axis(cells, 2, -1)
    confidence = graph.Sigmoid(narrow(cells, -1, 4, 5))
    if iou_aware:
        iou = graph.Sigmoid(unsqueeze(narrow(x, 1, 0, kinds), -1))
        confidence = graph.Pow(confidence, 1 - iou_aware_factor) * graph.Pow(iou, iou_aware_factor)
    extent = stack([width, height], 0).to(x.dtype)
    image = unsqueeze(take(image_sizes, [1, 0], 1), 1, 2, 3).to(x.dtype)
    offset = graph.Sigmoid(narrow(cells, -1, 0, 2)) * scale_x_y - (scale_x_y - 1) / 2
    centre = (cell_grid(x) + offset) * image / extent
    priors = reshape(graph.constant(anchors, x.dtype), [kinds, 1, 1, 2])
    sides = graph.Exp(narrow(cells, -1, 2, 4)) * priors * image / (extent * downsample_ratio)
    low, high = centre - sides / 2, centre + sides / 2
    corners = [graph.Max(low, 0), graph.Min(high, image - 1)] if clip_bbox else [low, high]
    found = concat(corners, -1), confidence * graph.Sigmoid(narrow(cells, -1, 5))
    boxes, scores = (
        reshape(graph.Where(confidence < conf_thresh, 0, one), [batch, -1, size(one, -1)])
        for one in found
    )
    return boxes, scores


@lowers("pd_op.roi_pool")
def roi_pool(
    graph: Builder,
    x: Value,
    boxes: Value,
    boxes_num: Value,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> Value:
    scaled, images = boxes * spatial_scale, arrays.owners(boxes_num)
    corners = graph.Sign(scaled) * graph.Floor(graph.Abs(scaled) + 0.5)

    def add_box(i: Value, pooled: Value) -> list[Value]:
        y, box = take(x, take(images, i)), take(corners, i)
        for axis, bins in ((1, pooled_height), (2, pooled_width)):
            low, high = take(box, 2 - axis), take(box, 4 - axis)
            edges = arange(graph.constant(bins + 1)).to(x.dtype) * (
                graph.Max(high - low + 1, 1) / bins
            )
            starts = unsqueeze(graph.Floor(narrow(edges, 0, 0, -1)) + low, 1)
            ends = unsqueeze(graph.Ceil(narrow(edges, 0, 1)) + low, 1)
            index = arange(size(y, axis)).to(x.dtype)
            inside = unsqueeze((index >= starts) & (index < ends), *range(2, 4 - axis))
            y = reduce(
                "ReduceMaxNum", graph.Where(inside, unsqueeze(y, axis), -math.inf), [axis + 1]
            )
        return [concat([pooled, unsqueeze(graph.Where(y > -math.inf, y, 0), 0)], 0)]

    empty = arrays.full(graph, [0, size(x, 1), pooled_height, pooled_width], 0, x.dtype)
    return graph.loop(add_box, [empty], trips=size(boxes, 0))[0]
