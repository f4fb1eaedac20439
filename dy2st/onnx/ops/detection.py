"""Boxes: suppressing, decoding and pooling them."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import arrays
from ..arrays import (
    arange,
    concat,
    flatten,
    narrow,
    nonzero,
    reduce,
    reshape,
    size,
    stack,
    take,
    top,
    unsqueeze,
    unstack,
)
from ..builder import Builder, Value
from ..registry import Unsupported, lowers

# (boxes, scores) of one class -> the positions that are kept, and their final scores
Suppress = Callable[[Value, Value], tuple[Value, Value]]


def _overlaps(boxes: Value, pixel: int = 0) -> Value:
    """Intersection over union, between all the boxes along the last axis but one."""
    graph, low, high = boxes.graph, narrow(boxes, -1, 0, 2), narrow(boxes, -1, 2, 4)

    def area(sides: Value) -> Value:
        return reduce("ReduceProd", graph.Where(sides < 0, 0, sides + pixel), [-1])

    rows, columns = ([unsqueeze(one, axis) for one in (low, high)] for axis in (-2, -3))
    shared = area(graph.Min(rows[1], columns[1]) - graph.Max(rows[0], columns[0]))
    own = area(high - low)
    return graph.Where(shared > 0, shared / (unsqueeze(own, -1) + unsqueeze(own, -2) - shared), 0)


def _survivors(boxes: Value, threshold: float, pixel: int = 0) -> Value:
    """The positions that greedy suppression keeps, among boxes in order of merit."""
    graph = boxes.graph
    boxes = (graph.Add(boxes, [0, 0, pixel, pixel]) if pixel else boxes).to("float32")
    merit = unsqueeze(-arange(size(boxes, 0)).to("float32"), 0, 1)
    limits = arrays.vector(graph, [size(boxes, 0)]), graph.constant([threshold], "float32")
    return take(graph.NonMaxSuppression(unsqueeze(boxes, 0), merit, *limits), 2, 1)


def _best(scores: Value, limit: int, floor: float | None = None) -> Value:
    """The positions of the highest scores, best first: those above `floor`, `limit` at most."""
    graph = scores.graph
    found = size(scores, 0) if floor is None else arrays.total((scores > floor).to("int64"))
    return top(scores, found if limit < 0 else graph.Min(found, limit))[1]


@lowers("pd_op.nms")
def nms(graph: Builder, boxes: Value, *, threshold: float) -> Value:
    return _survivors(boxes, threshold)


def _detections(
    boxes: Value, scores: Value, suppress: Suppress, background: int, limit: int, by_class: bool
) -> tuple[Value, Value, Value]:
    """Rows of (label, score, box), their positions among all boxes, and a count for each image."""
    graph = boxes.graph
    no_rows, no_ints = arrays.full(graph, [0, 6], 0, boxes.dtype), graph.constant([], "int64")

    def add_image(image: Value, rows: Value, indices: Value, counts: Value) -> list[Value]:
        own_boxes, own_scores = take(boxes, image), take(scores, image)

        def add_class(label: Value, *found: Value) -> list[Value]:
            index, score = suppress(own_boxes, take(own_scores, label))
            kept = arange(graph.Where(graph.Equal(label, background), 0, size(index, 0)))
            new = take(index, kept), take(score, kept), kept * 0 + label
            return [concat(pair, 0) for pair in zip(found, new, strict=True)]

        empty = [no_ints, no_ints.to(scores.dtype), no_ints]
        found = graph.loop(add_class, empty, trips=size(scores, 1))
        best = _best(found[1], limit)
        if by_class:
            best = top(best, size(best, 0), largest=False)[0]
        index, score, label = (take(one, best) for one in found)
        new_rows = concat([stack([label.to(score.dtype), score], 1), take(own_boxes, index)], 1)
        new = new_rows, index + image * size(boxes, 1), arrays.shape_of(index)
        return [concat(pair, 0) for pair in zip((rows, indices, counts), new, strict=True)]

    rows, indices, counts = graph.loop(add_image, [no_rows, no_ints, no_ints], trips=size(boxes, 0))
    return rows, unsqueeze(indices, 1), counts


@lowers("pd_op.matrix_nms")
def matrix_nms(
    graph: Builder,
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Value, Value, Value]:
    def decay(boxes: Value, scores: Value) -> tuple[Value, Value]:
        index = _best(scores, nms_top_k, score_threshold)
        rank = arange(size(index, 0))
        is_better = rank < unsqueeze(rank, 1)
        overlap = graph.Where(is_better, _overlaps(take(boxes, index), not normalized), 0)
        worst = reduce("ReduceMax", overlap, [1])
        if use_gaussian:
            factors = graph.Exp((worst * worst - overlap * overlap) * gaussian_sigma)
        else:
            factors = (1 - overlap) / (1 - worst)
        factor = reduce("ReduceMin", graph.Where(is_better & (factors < 1), factors, 1), [1])
        decayed = take(scores, index) * factor
        kept = nonzero(decayed > post_threshold)
        return take(index, kept), take(decayed, kept)

    return _detections(boxes, scores, decay, background_label, keep_top_k, by_class=False)


@lowers("pd_op.multiclass_nms3")
def multiclass_nms(
    graph: Builder,
    boxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Value, Value, Value]:
    if scores.rank != 3 or nms_eta < 1:
        raise Unsupported("with `rois_num` or `nms_eta`")

    def suppress(boxes: Value, scores: Value) -> tuple[Value, Value]:
        index = _best(scores, nms_top_k, score_threshold)
        index = take(index, _survivors(take(boxes, index), nms_threshold, not normalized))
        return index, take(scores, index)

    return _detections(boxes, scores, suppress, background_label, keep_top_k, by_class=True)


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
    def halves(x: Value) -> tuple[Value, Value]:
        return narrow(x, -1, 0, 2), narrow(x, -1, 2, 4)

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
    grid = stack(arrays.broadcast([arange(width), unsqueeze(arange(height), 1)]), -1).to(x.dtype)
    extent = stack([width, height], 0).to(x.dtype)
    image = unsqueeze(take(image_sizes, [1, 0], 1), 1, 2, 3).to(x.dtype)
    offset = graph.Sigmoid(narrow(cells, -1, 0, 2)) * scale_x_y - (scale_x_y - 1) / 2
    centre = (grid + offset) * image / extent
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


@lowers("pd_op.distribute_fpn_proposals")
def distribute_fpn_proposals(
    graph: Builder,
    boxes: Value,
    boxes_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[list[Value], list[Value], Value]:
    left, upper, right, lower = unstack(arrays.known_as(boxes, [None, 4]), 1)
    area = (right - left + pixel_offset) * (lower - upper + pixel_offset)
    scale = graph.Sqrt(graph.Where((right < left) | (lower < upper), 0, area))
    level = graph.Floor(graph.Log(scale / refer_scale + 1e-6) / math.log(2) + refer_level)
    level = graph.Clip(level, min_level, max_level)
    members = [nonzero(graph.Equal(level, one)) for one in range(min_level, max_level + 1)]
    boxes_num = boxes_num or flatten(size(boxes, 0))
    image, images = arrays.owners(boxes_num), unsqueeze(arange(size(boxes_num, 0)), 1)
    counts = [
        arrays.total(graph.Equal(take(image, one), images).to("int64"), [1]) for one in members
    ]
    restore = top(concat(members, 0), size(boxes, 0), largest=False)[1]
    return [take(boxes, one) for one in members], counts, unsqueeze(restore, 1)
