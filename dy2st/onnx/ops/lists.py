"""Lists whose length is known only at run time, as sequences."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ...ir import TensorType
from ..builder import Builder, TensorSequence
from ..registry import lowers
from ..schemas import element_type


def _sequence(graph: Builder, op: str, *inputs: Value, **attrs: int) -> Value:
    result = TensorSequence(graph, inputs[0].dtype, ())
    return graph.emit(op, inputs, [result], op, **attrs)[0]


def _tensor(graph: Builder, op: str, kind: TensorType, *inputs: Value, **attrs: int) -> Value:
    return graph.emit(op, inputs, [Value(graph, kind.dtype, kind.shape)], op, **attrs)[0]


@lowers("list.new")
def new(graph: Builder, items: list[Value] | None = None, *, result: TensorType) -> Value:
    empty = TensorSequence(graph, result.dtype, ())
    graph.emit("SequenceEmpty", [], [empty], dtype=element_type(result.dtype))
    return _sequence(graph, "SequenceConstruct", *items) if items else empty


@lowers("list.append")
def append(graph: Builder, items: Value, x: Value) -> Value:
    return _sequence(graph, "SequenceInsert", items, x)


@lowers("list.pop")
def pop(graph: Builder, items: Value) -> Value:
    return _sequence(graph, "SequenceErase", items)


@lowers("list.get")
def get(graph: Builder, items: Value, index: Value, *, result: TensorType) -> Value:
    return _tensor(graph, "SequenceAt", result, items, index)


@lowers("list.set")
def set_item(graph: Builder, items: Value, index: Value, x: Value) -> Value:
    inserted = _sequence(graph, "SequenceInsert", items, x, index)
    return _sequence(graph, "SequenceErase", inserted, index + 1)


@lowers("list.length")
def length(graph: Builder, items: Value, *, result: TensorType) -> Value:
    return _tensor(graph, "SequenceLength", result, items)


@lowers("list.stack")
def stack(graph: Builder, items: Value, *, axis: int, result: TensorType) -> Value:
    return _tensor(graph, "ConcatFromSequence", result, items, axis=axis, new_axis=1)


@lowers("list.concat")
def concat(graph: Builder, items: Value, *, axis: int, result: TensorType) -> Value:
    return _tensor(graph, "ConcatFromSequence", result, items, axis=axis)
