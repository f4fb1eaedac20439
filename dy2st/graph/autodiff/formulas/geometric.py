"""The gradients of `paddle.geometric`.

An edge reads a row of its source node, perhaps combines it with another, and sends that *message*
to its target node, which pools those that it gets. A segment is a target of consecutive rows.
"""

from __future__ import annotations

from .indexing import add_slices
from .notation import Tensor, filled, ops, total, unsqueeze, where
from .registry import gradient_of


def _rows(x: Tensor, index: Tensor) -> Tensor:
    return ops.index_select(x, index, 0)


def _unpool(dy: Tensor, y: Tensor, messages: Tensor, targets: Tensor, pooling: str) -> Tensor:
    """The gradient of each message. As in eager mode, equal extremes each get all of it."""
    gradient = _rows(dy, targets)
    if pooling == "MEAN":
        return gradient / _rows(add_slices(y, targets, filled(gradient, 1)), targets)
    return gradient if pooling == "SUM" else where(messages.equals(_rows(y, targets)), gradient)


def _widened(rows: Tensor, rank: int) -> Tensor:
    """Rows are broadcast against each other after their first axis."""
    return unsqueeze(rows, *range(1, 1 + rank - rows.rank))


def _uncombine(dy: Tensor, a: Tensor, b: Tensor, combine: str) -> list[Tensor]:
    """The gradients of two sets of rows, from that of their sums or products."""
    gradients = []
    for own, other in ((a, b), (b, a)):
        gradient = dy * _widened(other, dy.rank) if combine == "MUL" else dy
        gradient = total(gradient, range(1, 1 + dy.rank - own.rank))
        stretched = [axis for axis in range(1, own.rank) if own.shape[axis] == 1]
        gradients.append(total(gradient, stretched, keepdim=True))
    return gradients


@gradient_of("segment_pool")
def segment_pool(dy: Tensor, y: Tensor, x: Tensor, segments: Tensor, *, pooltype: str) -> Tensor:
    return _unpool(dy, y, x, segments, pooltype)


@gradient_of("send_u_recv")
def send_u_recv(
    dy: Tensor, y: Tensor, x: Tensor, sources: Tensor, targets: Tensor, _: Tensor, *, reduce_op: str
) -> Tensor:
    return add_slices(x, sources, _unpool(dy, y, _rows(x, sources), targets, reduce_op))


@gradient_of("send_ue_recv")
def send_ue_recv(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    edges: Tensor,
    sources: Tensor,
    targets: Tensor,
    _: Tensor,
    *,
    message_op: str,
    reduce_op: str,
) -> tuple[Tensor, Tensor]:
    rows = _rows(x, sources)
    a, b = _widened(rows, y.rank), _widened(edges, y.rank)
    dmessages = _unpool(dy, y, a * b if message_op == "MUL" else a + b, targets, reduce_op)
    drows, dedges = _uncombine(dmessages, rows, edges, message_op)
    return add_slices(x, sources, drows), dedges


@gradient_of("send_uv")
def send_uv(
    dy: Tensor,
    y: Tensor,
    a: Tensor,
    b: Tensor,
    sources: Tensor,
    targets: Tensor,
    *,
    message_op: str,
) -> tuple[Tensor, Tensor]:
    da, db = _uncombine(dy, _rows(a, sources), _rows(b, targets), message_op)
    return add_slices(a, sources, da), add_slices(b, targets, db)
