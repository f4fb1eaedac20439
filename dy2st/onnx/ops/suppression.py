"""Non-maximum suppression, plain, by matrix and by class."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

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


class _Candidates(NamedTuple):
    """What one class has in one image. `places` are the positions of its boxes among all."""

    boxes: Value
    scores: Value
    places: Value


class _Batch(NamedTuple):
    boxes: Value
    images: Value
    classes: Value
    candidates: Callable[[Value, Value], _Candidates]  # of an image and a label


def _dense(boxes: Value, scores: Value) -> _Batch:
    """The classes share the boxes [images, n, 4], and have the scores [images, classes, n]."""

    def candidates(image: Value, label: Value) -> _Candidates:
        places = arange(size(boxes, 1)) + image * size(boxes, 1)
        pair = unsqueeze(stack([image, label], 0), 0)
        return _Candidates(take(boxes, image), take(boxes.graph.GatherND(scores, pair), 0), places)

    return _Batch(boxes, size(scores, 0), size(scores, 1), candidates)


def _regions(boxes: Value, scores: Value, counts: Value) -> _Batch:
    """Each region has a box and a score for each class, and each image has a count of regions."""
    graph, counts, classes = boxes.graph, counts.to("int64"), size(scores, 1)
    ends, all_boxes = graph.CumSum(counts, 0), arrays.reshape(boxes, [-1, 4])

    def candidates(image: Value, label: Value) -> _Candidates:
        end = take(ends, image)
        places = graph.Range(end - take(counts, image), end, 1) * classes + label
        return _Candidates(take(all_boxes, places), take(arrays.flatten(scores), places), places)

    return _Batch(boxes, size(counts, 0), classes, candidates)


def _ascending(index: Value) -> Value:
    return top(builder_of(index), index, size(index, 0), largest=False)[0]


def _detections(
    batch: _Batch, suppress: Suppress, background: int, limit: int, by_class: bool
) -> tuple[Value, Value, Value]:
    """Rows of (label, score, box), their positions among all boxes, and a count for each image."""
    graph, dtype = builder_of(batch.boxes), batch.boxes.dtype
    no_rows, no_ints = arrays.full(graph, [0, 6], 0, dtype), graph.constant([], "int64")

    def add_image(image: Value, *done: Value) -> list[Value]:
        def add_class(label: Value, *found: Value) -> list[Value]:
            own = batch.candidates(image, label)
            index, score = suppress(own.boxes, own.scores)
            kept = arange(graph.Where(graph.Equal(label, background), 0, size(index, 0)))
            index, heads = take(index, kept), [(kept * 0 + label).to(dtype), take(score, kept)]
            new = concat([stack(heads, 1), take(own.boxes, index)], 1), take(own.places, index)
            return [concat(pair, 0) for pair in zip(found, new, strict=True)]

        rows, places = graph.loop(add_class, [no_rows, no_ints], trips=batch.classes)
        chosen = best(take(rows, 1, 1), limit)
        chosen = _ascending(chosen) if by_class else chosen
        new = take(rows, chosen), take(places, chosen), arrays.shape_of(chosen)
        return [concat(pair, 0) for pair in zip(done, new, strict=True)]

    rows, places, counts = graph.loop(add_image, [no_rows, no_ints, no_ints], trips=batch.images)
    return rows, unsqueeze(places, 1), counts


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

    return _detections(_dense(boxes, scores), decay, background_label, keep_top_k, by_class=False)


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
    if nms_eta < 1 or boxes.shape[-1] not in (4, None):
        raise Unsupported("with `nms_eta` below 1, or on polygons")
    if scores.rank == 2 and not rois_num:
        raise Unsupported("on regions, without `rois_num`")
    regions = _regions(boxes, scores, rois_num) if rois_num and scores.rank == 2 else None

    def suppress(boxes: Value, scores: Value) -> tuple[Value, Value]:
        index = best(scores, nms_top_k, score_threshold)
        index = take(index, survivors(take(boxes, index), nms_threshold, not normalized))
        index = _ascending(index) if regions else index
        return index, take(scores, index)

    batch = regions or _dense(boxes, scores)
    return _detections(batch, suppress, background_label, keep_top_k, by_class=True)
