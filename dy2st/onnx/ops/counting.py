"""`unique` along an axis, for which ONNX has an operator."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ...graph.lower.decompose.rules import counting
from ..builder import Builder
from ..registry import lowers


@lowers("pd_op.unique")
def unique(graph: Builder, x: Value, *, axis: list[int]) -> tuple[Value, ...]:
    if not axis or x.rank <= 1:  # The runtime takes a NaN to equal any number.
        return counting.unique(graph, x, axis=axis)
    return tuple(graph.node("Unique", x, outputs=4, rank=x.rank, axis=axis[0]))
