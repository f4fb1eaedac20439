"""Run-time errors and output."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ..builder import Builder
from ..idioms import fail, hidden_zero
from ..registry import lowers, lowers_complex


@lowers("print", "raise")
@lowers_complex("print", "raise")
def leave_out(graph: Builder, *operands: list[Value]) -> None:
    """Write nothing: a file cannot print, and a `raise` remains only if no result awaits it."""


@lowers("raise.fail")
def fail_here(graph: Builder, token: Value, *, text: str) -> Value:
    return fail(graph, hidden_zero(graph) + token.to("int64"), text)


@lowers("raise.after")
def after(graph: Builder, x: Value, token: Value) -> Value:
    return graph.Reshape(x, graph.Shape(x) * token.to("int64"), allowzero=1, rank=x.rank)
