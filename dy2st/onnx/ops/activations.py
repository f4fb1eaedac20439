"""Activations that a runtime recognises and fuses only in one form."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ..builder import Builder
from ..registry import lowers


@lowers("pd_op.silu", "pd_op.swish")
def silu(graph: Builder, x: Value) -> Value:
    """The tail that the runtime's quick `Sigmoid` loses is under 1e-6 here."""
    return x * (graph.Sigmoid(x) if x.dtype == "float64" else graph.verbatim("Sigmoid", x))
