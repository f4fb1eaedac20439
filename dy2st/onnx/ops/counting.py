"""`unique`, for which ONNX has an operator."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ...graph.lower.decompose.arrays import flatten
from ..builder import Builder
from ..registry import lowers


@lowers("pd_op.unique")
def unique(graph: Builder, x: Value, *, axis: list[int]) -> tuple[Value, ...]:
    x = x if axis else flatten(x)
    attrs = {"axis": axis[0]} if x.rank > 1 else {}
    return tuple(graph.node("Unique", x, outputs=4, rank=x.rank, **attrs))
