"""Activations that a runtime recognises and fuses only in one form."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ...graph.lower.decompose.rules import activations
from ..builder import Builder
from ..registry import lowers


@lowers("pd_op.silu", "pd_op.swish")
def silu(graph: Builder, x: Value) -> Value:
    """The tail that the runtime's quick `Sigmoid` loses is under 1e-6 here."""
    return x * (graph.Sigmoid(x) if x.dtype == "float64" else graph.verbatim("Sigmoid", x))


@lowers("pd_op.sigmoid")
def sigmoid(graph: Builder, x: Value, *, keeps_tail: bool = True) -> Value:
    if keeps_tail or x.dtype != "float32":
        return activations.sigmoid(graph, x)
    return graph.verbatim("Sigmoid", x)


@lowers("pd_op.softmax")
def softmax(graph: Builder, x: Value, *, axis: int, keeps_tail: bool = True) -> Value:
    if keeps_tail or not x.rank:
        return activations.softmax(graph, x, axis=axis)
    return graph.verbatim("Softmax", x, axis=axis)
