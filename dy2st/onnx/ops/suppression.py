"""Non-maximum suppression, plain, by matrix and by class."""

from __future__ import annotations

from collections.abc import Callable

from ...graph.lower.decompose import Unsupported, Value, arrays
from ...graph.lower.decompose.arrays import (
    arange,
    concat,
    nonzero,
    reduce,
    size,
    stack,
    take,
    unsqueeze,
)
from ..builder import Builder, builder_of
from ..idioms import top
from ..registry import lowers
from .detection import halves

# (boxes, scores) of one class -> the positions that are kept, and their final scores
Suppress = Callable[[Value, Value], tuple[Value, Value]]


def _overlaps(boxes: Value, pixel: int = 0) -> Value:
    """Intersection over union, between all the boxes along the last axis but one."""
    graph, (low, high) = boxes.graph, halves(boxes)

    def area(sides: Value) -> Value:
        return reduce("ReduceProd", graph.Where(sides < 0, 0, sides + pixel), [-1])

    rows, columns = ([unsqueeze(one, axis) for one in (low, high)] for axis in (-2, -3))
    shared = area(graph.Min(rows[1], columns[1]) - graph.Max(rows[0], columns[0]))
    own = area(high - low)
    return graph.Where(shared > 0, shared / (unsqueeze(own, -1) + unsqueeze(own, -2) - shared), 0)


def survivors(boxes: Value, threshold: float, pixel: int = 0) -> Value:
    """The positions that greedy suppression keeps, among boxes in order of merit."""
    graph = builder_of(boxes)
    boxes = (graph.Add(boxes, [0, 0, pixel, pixel]) if pixel else boxes).to("float32")
    merit = unsqueeze(-arange(size(boxes, 0)).to("float32"), 0, 1)
    limits = arrays.vector(graph, [size(boxes, 0)]), graph.constant([threshold], "float32")
    return take(graph.NonMaxSuppression(unsqueeze(boxes, 0), merit, *limits), 2, 1)


def best(scores: Value, limit: int, floor: float | None = None) -> Value:
    """The positions of the highest scores, best first: those above `floor`, `limit` at most."""
    graph = builder_of(scores)
    found = size(scores, 0) if floor is None else arrays.total((scores > floor).to("int64"))
    return top(graph, scores, found if limit < 0 else graph.Min(found, limit))[1]


@lowers("pd_op.nms")
def nms(graph: Builder, boxes: Value, *, threshold: float) -> Value:
    return survivors(boxes, threshold)


def _detections(
    boxes: Value, scores: Value, suppress: Suppress, background: int, limit: int, by_class: bool
) -> tuple[Value, Value, Value]:
    """Rows of (label, score, box), their positions among all boxes, and a count for each image."""
    graph = builder_of(boxes)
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
        chosen = best(found[1], limit)
        if by_class:
            chosen = top(graph, chosen, size(chosen, 0), largest=False)[0]
        index, score, label = (take(one, chosen) for one in found)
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
        index = best(scores, nms_top_k, score_threshold)
        rank = arange(size(index, 0))
        is_better = rank < unsqueeze(rank, 1)
        overlap = graph.Where(is_better, _overlaps(take(boxes, index), not normalized), 0)
        worst = reduce("ReduceMaxNum", overlap, [1])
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
        index = best(scores, nms_top_k, score_threshold)
        index = take(index, survivors(take(boxes, index), nms_threshold, not normalized))
        return index, take(scores, index)

    return _detections(boxes, scores, suppress, background_label, keep_top_k, by_class=True)
