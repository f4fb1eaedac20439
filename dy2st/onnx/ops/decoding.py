"""Ops that decode sequences."""

from __future__ import annotations

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import concat, narrow, reduce, size, squeeze, take, unsqueeze
from ..builder import Builder
from ..registry import lowers


@lowers("pd_op.gather_tree")
def gather_tree(graph: Builder, ids: Value, parents: Value) -> Value:
    """Follow each beam back from the last step."""
    steps = size(ids, 0)

    def step_back(trip: Value, beams: Value, path: Value) -> list[Value]:
        token, parent = (
            graph.GatherElements(take(x, steps - 1 - trip), beams, axis=1) for x in (ids, parents)
        )
        return [parent.to("int64"), concat([unsqueeze(token, 0), path], 0)]

    beams = arrays.expand(arrays.arange(size(ids, 2)), arrays.shape_of(ids, 1))
    return graph.loop(step_back, [beams, narrow(ids, 0, 0, 0)], trips=steps)[1]


@lowers("pd_op.viterbi_decode")
def viterbi_decode(
    graph: Builder,
    emissions: Value,
    transitions: Value,
    lengths: Value,
    *,
    include_bos_eos_tag: bool,
) -> tuple[Value, Value]:
    steps, lengths = reduce("ReduceMaxNum", lengths, [0]), unsqueeze(lengths, 1)

    def closed(scores: Value, step: Value | int) -> Value:
        if not include_bos_eos_tag:
            return scores
        return scores + take(transitions, -2) * graph.Equal(lengths - 1, step).to(scores.dtype)

    def advance(trip: Value, scores: Value, history: Value) -> list[Value]:
        candidates, running = unsqueeze(scores, 2) + transitions, trip + 1 < lengths
        best = reduce("ReduceMaxNum", candidates, [1]) + take(emissions, trip + 1, 1)
        origins = graph.Where(running, graph.ArgMax(candidates, axis=1, keepdims=0), tags)
        scores = closed(graph.Where(running, best, scores), trip + 1)
        return [scores, concat([unsqueeze(origins, 0), history], 0)]

    def step_back(trip: Value, path: Value) -> list[Value]:
        tag = graph.GatherElements(take(history, trip), narrow(path, 1, 0, 1), axis=1)
        return [concat([tag, path], 1)]

    first, tags = take(emissions, 0, 1), arrays.arange(size(emissions, 2))
    first = closed(first + take(transitions, -1) if include_bos_eos_tag else first, 0)
    no_history = arrays.full(graph, [0, arrays.shape_of(first)], 0, "int64")
    scores, history = graph.loop(advance, [first, no_history], trips=steps - 1)
    (path,) = graph.loop(step_back, [graph.ArgMax(scores, axis=1)], trips=steps - 1)
    best = squeeze(reduce("ReduceMaxNum", scores, [1], True), 1)
    return best, graph.Where(arrays.arange(steps) < lengths, path, 0)
