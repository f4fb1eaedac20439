"""Messages along the edges of a graph."""

from __future__ import annotations

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import Integers, not_negative, scalar, size, take, vector
from ...graph.lower.decompose.rules.updates import pooled
from ..builder import Builder
from ..registry import lowers


def _message(x: Value, y: Value, op: str) -> Value:
    """The axes after the first are broadcast against each other."""
    rank = max(x.rank, y.rank)
    x, y = (arrays.unsqueeze(one, *range(1, 1 + rank - one.rank)) for one in (x, y))
    return x + y if op == "ADD" else x * y


def _received(x: Value, messages: Value, targets: Value, out_size: Integers, how: str) -> Value:
    wanted = scalar(vector(x.graph, out_size))
    nodes = x.graph.Where(wanted > 0, wanted, size(x, 0))
    return pooled(messages, not_negative(targets), nodes, how)


@lowers("pd_op.send_u_recv")
def send_u_recv(
    graph: Builder, x: Value, sources: Value, targets: Value, out_size: Integers, *, reduce_op: str
) -> Value:
    sent = take(x, not_negative(arrays.flatten(sources)))
    return _received(x, sent, arrays.flatten(targets), out_size, reduce_op)


@lowers("pd_op.send_ue_recv")
def send_ue_recv(
    graph: Builder,
    x: Value,
    edges: Value,
    sources: Value,
    targets: Value,
    out_size: Integers,
    *,
    message_op: str,
    reduce_op: str,
) -> Value:
    sent = _message(take(x, not_negative(arrays.flatten(sources))), edges, message_op)
    return _received(x, sent, arrays.flatten(targets), out_size, reduce_op)


@lowers("pd_op.send_uv")
def send_uv(
    graph: Builder, x: Value, y: Value, sources: Value, targets: Value, *, message_op: str
) -> Value:
    sources, targets = (not_negative(arrays.flatten(one)) for one in (sources, targets))
    return _message(take(x, sources), take(y, targets), message_op)
