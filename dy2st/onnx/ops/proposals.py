"""Anchors and region proposals: the first stage of a two-stage detector."""

from __future__ import annotations

import math

import numpy as np

from ...graph.lower.decompose import Unsupported, Value, arrays
from ...graph.lower.decompose.arrays import (
    arange,
    concat,
    flatten,
    narrow,
    nonzero,
    reshape,
    size,
    take,
    unsqueeze,
    unstack,
)
from ..builder import Builder
from ..idioms import top
from ..registry import lowers
from .detection import cell_grid, halves
from .suppression import best, survivors


@lowers("pd_op.prior_box")
def prior_box(
    graph: Builder,
    features: Value,
    image: Value,
    *,
    min_sizes: list[float],
    max_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Value, Value]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sides = []
    for i, side in enumerate(min_sizes):
        square, *others = ([side * math.sqrt(r), side / math.sqrt(r)] for r in ratios)
        large = [[math.sqrt(side * max_sizes[i])] * 2] if max_sizes else []
        sides += [square, *(large + others if min_max_aspect_ratios_order else others + large)]
    dtype = features.dtype
    cells, extent = (
        arrays.vector(graph, [size(x, 3), size(x, 2)]).to(dtype) for x in (features, image)
    )
    step = graph.constant([step_w, step_h], dtype) if step_w and step_h else extent / cells
    centres = unsqueeze((cell_grid(features) + offset) * step, 2)
    half = graph.constant(np.divide(sides, 2), dtype)
    boxes = concat([(centres - half) / extent, (centres + half) / extent], -1)
    boxes = graph.Clip(boxes, 0, 1) if clip else boxes
    return boxes, arrays.expand_like(graph.constant(variances, dtype), boxes)


@lowers("pd_op.generate_proposals")
def generate_proposals(
    graph: Builder,
    scores: Value,
    deltas: Value,
    image_sizes: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
) -> tuple[Value, ...]:
    if eta < 1:
        raise Unsupported("with `eta` below 1")
    pixel = int(pixel_offset)

    def add_image(image: Value, *found: Value) -> list[Value]:
        own_scores, own_deltas = (arrays.move_axis(take(x, image), 0, -1) for x in (scores, deltas))
        index = best(flatten(own_scores), pre_nms_top_n or -1)
        delta, anchor, variance = (
            take(reshape(x, [-1, 4]), index) for x in (own_deltas, anchors, variances)
        )
        (shift, growth), (low, high) = halves(delta * variance), halves(anchor)
        sides = high - low + pixel
        centre, sides = (
            low + sides / 2 + shift * sides,
            graph.Exp(graph.Min(growth, math.log(1000 / 16))) * sides,
        )
        extent = take(take(image_sizes, image), [1, 0])
        low, high = (
            graph.Max(graph.Min(x, extent - pixel), 0)
            for x in (centre - sides / 2, centre + sides / 2 - pixel)
        )
        fits = high - low + pixel >= max(min_size, 1)
        fits = fits & ((low + high + pixel) / 2 <= extent) if pixel else fits
        kept, boxes = nonzero(take(fits, 0, 1) & take(fits, 1, 1)), concat([low, high], 1)
        if nms_thresh > 0:
            kept = take(kept, survivors(take(boxes, kept), nms_thresh, pixel))
            kept = narrow(kept, 0, 0, post_nms_top_n) if post_nms_top_n > 0 else kept
        rows = concat(
            [take(boxes, kept), unsqueeze(take(flatten(own_scores), take(index, kept)), 1)], 1
        )
        # An image with no proposal gets one of zeros.
        rows = graph.Pad(rows, arrays.vector(graph, [0, graph.Equal(size(kept, 0), 0)]), None, [0])
        return [
            concat(pair, 0) for pair in zip(found, (rows, arrays.shape_of(rows, 0, 1)), strict=True)
        ]

    empty = arrays.full(graph, [0, 5], 0, scores.dtype), graph.constant([], "int64")
    rows, counts = graph.loop(add_image, empty, trips=size(scores, 0))
    return narrow(rows, 1, 0, 4), narrow(rows, 1, 4), counts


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
    restore = top(graph, concat(members, 0), size(boxes, 0), largest=False)[1]
    return [take(boxes, one) for one in members], counts, unsqueeze(restore, 1)
