"""Short sequences of ONNX nodes that several rules and spellings write."""

from __future__ import annotations

from ..graph.lower.decompose import Value
from ..graph.lower.decompose.arrays import scalar, vector
from .builder import Builder


def top(
    graph: Builder, x: Value, k: Value | int, axis: int = -1, *, largest: bool = True
) -> list[Value]:
    """The first `k` in sorted order, and their positions, for an `x` that holds no NaN."""
    return graph.write("TopK", [x, vector(graph, [k])], {"axis": axis, "largest": int(largest)}, 2)


def fail(graph: Builder, index: Value, text: str) -> Value:
    """True for each `index` of 0. Any other fails at run time, in a node named for `text`."""
    passed = Value(graph, "bool", index.shape)
    return graph.emit("Gather", [graph.constant([True]), index], [passed], f"raise {text}")[0]


def hidden_zero(graph: Builder) -> Value:
    """A 0 that no runtime can fold. A failing node, once folded, stops the model from loading."""
    return scalar(graph.RandomUniform(high=0.5, shape=[1])).to("int64")
