"""Run-time errors and output."""

from __future__ import annotations

from ..arrays import fail, scalar
from ..builder import Builder, Value
from ..registry import lowers


@lowers("print", "raise", takes_complex=True)
def leave_out(graph: Builder, *operands: list[Value]) -> None:
    """A file has nowhere to print, and a `raise` is left only in a graph with no results."""


@lowers("raise.fail")
def fail_here(graph: Builder, token: Value, *, text: str) -> Value:
    # A runtime would evaluate a constant index while loading, whichever branch it is in.
    index = scalar(graph.RandomUniform(low=1.0, high=2.0, shape=[1])).to("int64")
    return fail(index + token.to("int64"), text)


@lowers("raise.after", elementwise=True)
def after(graph: Builder, x: Value, token: Value) -> Value:
    return graph.Reshape(x, graph.Shape(x) * token.to("int64"), allowzero=1, rank=x.rank)
