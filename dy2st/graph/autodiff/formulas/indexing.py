"""The gradients of reading and writing by slices and indices. Each is the other's gradient."""

from __future__ import annotations

from .notation import (
    Integers,
    NoFormula,
    Tensor,
    axis_of,
    ops,
    positions,
    reshape_like,
    size,
    unbroadcast,
    unsqueeze,
    zeros_like,
)
from .registry import define, gradient_of

define(
    {
        "index_select": lambda dy, y, x, index, *, axis: add_slices(x, index, dy, axis),
        "gather_nd": lambda dy, y, x, index: ops.scatter_nd_add(zeros_like(x), index, dy),
        "take_along_axis": lambda dy, y, x, index, *, axis: _add_along(x, index, dy, axis),
        "index_sample": lambda dy, y, x, index: _add_along(x, index, dy, 1),
        "topk argsort": lambda dy, y, x, *k, side, axis: _add_along(x, side, dy, axis),
        "cummax cummin": lambda dy, y, x, *, side, axis: _add_along(x, side, dy, axis),
        "scatter_nd_add": lambda dy, y, x, index, new: (dy, None, ops.gather_nd(dy, index)),
        "index_add": lambda dy, y, x, i, new, *, axis: (dy, None, ops.index_select(dy, i, axis)),
    }
)


def add_slices(like: Tensor, index: Tensor, slices: Tensor, axis: int = 0) -> Tensor:
    """Zeros, with slices added along an axis where a vector of indices says."""
    index = index if index.rank == 1 else ops.reshape(index, [-1])
    return ops.index_add(zeros_like(like), index, slices, axis_of(like, axis))


def _add_along(like: Tensor, index: Tensor, items: Tensor, axis: int) -> Tensor:
    if not like.rank:
        return reshape_like(items, like)
    return ops.put_along_axis(zeros_like(like), index, items, axis_of(like, axis), "add", True)


@gradient_of("slice", "strided_slice", takes_complex=True)
def slice_(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    starts: Integers,
    ends: Integers,
    steps: Integers = (),
    *,
    axes: list[int],
    decrease_axis: tuple[int, ...] = (),
) -> Tensor:
    if 0 in y.shape:
        return zeros_like(x)
    if not axes:
        return dy
    dy = unsqueeze(dy, *decrease_axis) if dy.rank < x.rank else dy
    axes, steps = [axis_of(x, axis) for axis in axes], steps or [1] * len(axes)
    return ops.set_value_with_tensor(zeros_like(x), dy, starts, ends, steps, axes, [], [])


@gradient_of("set_value", takes_complex=True)
def set_to_constant(dy: Tensor, y: Tensor, x: Tensor, *bounds: Integers, axes: list[int]) -> Tensor:
    return ops.set_value_with_tensor(dy, dy.number(0), *bounds, axes, [], [])


@gradient_of("set_value_with_tensor", takes_complex=True)
def set_slice(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    new: Tensor,
    *bounds: Integers,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> tuple[Tensor, Tensor]:
    part = ops.strided_slice(dy, axes, *bounds) if axes else dy
    if decrease_axes:
        shape = [1 if axis in decrease_axes else n for axis, n in enumerate(part.shape)]
        part = ops.squeeze(part.known_as(shape), decrease_axes)
    if none_axes:
        raise NoFormula
    part = unsqueeze(part, *range(new.rank - part.rank))
    return set_to_constant(dy, y, x, *bounds, axes=axes), unbroadcast(part, new)


@gradient_of("gather")
def gather(dy: Tensor, y: Tensor, x: Tensor, index: Tensor, axis: Tensor) -> Tensor:
    along = axis_of(x, axis)
    index = index + (index < 0).to(index.dtype) * size(x, along)
    return add_slices(x, index, dy if index.rank else unsqueeze(dy, along), along)


@gradient_of("embedding")
def embedding(
    dy: Tensor, y: Tensor, index: Tensor, table: Tensor, *, padding_idx: int
) -> tuple[None, Tensor]:
    index = unsqueeze(index, -1)
    dy = dy if padding_idx < 0 else dy * ~index.equals(padding_idx)
    return None, ops.scatter_nd_add(zeros_like(table), index, dy)


@gradient_of("kthvalue")
def kthvalue(dy: Tensor, y: Tensor, x: Tensor, *, side: Tensor, axis: int) -> Tensor:
    if dy.rank < x.rank:
        dy, side = unsqueeze(dy, axis), unsqueeze(side, axis)
    return _add_along(x, side, dy, axis)


@gradient_of("masked_select")
def masked_select(dy: Tensor, y: Tensor, x: Tensor, mask: Tensor) -> Tensor:
    if not x.rank:
        raise NoFormula
    zeros = zeros_like(x) * mask
    return unbroadcast(ops.scatter_nd_add(zeros, ops.nonzero(zeros + mask), dy), x, [mask.shape])


@gradient_of("diagonal")
def diagonal(dy: Tensor, y: Tensor, x: Tensor, *, offset: int, axis1: int, axis2: int) -> Tensor:
    if 0 in y.shape:
        return zeros_like(x)
    # Each row of a matrix takes the gradient of its own element of the diagonal, if it has one.
    rows = ops.reshape(positions(x, axis1), [-1]) - max(-offset, 0)
    rows = ops.index_select(dy, rows * ((rows >= 0) & (rows < size(y, -1))), dy.rank - 1)
    axes = [axis_of(x, axis1), axis_of(x, axis2)]
    order = [axis for axis in range(x.rank) if axis not in axes] + axes
    spread = ops.transpose(unsqueeze(rows, -1), [order.index(axis) for axis in range(x.rank)])
    return spread * _is_on_diagonal(x, offset, axis1, axis2)


@gradient_of("trace")
def trace(dy: Tensor, y: Tensor, x: Tensor, *, offset: int, axis1: int, axis2: int) -> Tensor:
    return unsqueeze(dy, axis1, axis2) * _is_on_diagonal(x, offset, axis1, axis2)


def _is_on_diagonal(x: Tensor, offset: int, rows: int, columns: int) -> Tensor:
    return (positions(x, columns) - positions(x, rows)).equals(offset)


@gradient_of("scatter")
def scatter(
    dy: Tensor, y: Tensor, x: Tensor, index: Tensor, new: Tensor
) -> tuple[Tensor, None, Tensor]:
    """As in eager mode, every row written to one place gets its gradient, and not only the last."""
    if index.rank != 1 or index.shape[0] != new.shape[0]:
        raise NoFormula
    return ops.scatter(dy, index, zeros_like(new), True), None, ops.gather(dy, index, 0)


@gradient_of("index_put")
def index_put(
    dy: Tensor, y: Tensor, x: Tensor, indices: list[Tensor], new: Tensor, *, accumulate: bool
) -> tuple[Tensor, None, Tensor]:
    if len(indices) == 1 and indices[0].dtype == "bool":
        points = ops.nonzero(indices[0])
    elif all(index.dtype != "bool" and index.rank for index in indices):
        spread = sum(indices[1:], indices[0]) * 0
        points = ops.stack([index + spread for index in indices], -1)
    else:
        raise NoFormula
    part = ops.gather_nd(dy, points)
    kept = dy if accumulate else ops.index_put(dy, indices, zeros_like(new), False)
    return kept, None, unbroadcast(unsqueeze(part, *range(new.rank - part.rank)), new)


@gradient_of("put_along_axis")
def put_along_axis(
    dy: Tensor,
    y: Tensor,
    x: Tensor,
    index: Tensor,
    new: Tensor,
    *,
    axis: int,
    reduce: str,
    include_self: bool,
) -> tuple[Tensor, None, Tensor]:
    if reduce != "add" or not include_self or index.shape != new.shape:
        raise NoFormula
    return dy, None, ops.take_along_axis(dy, index, axis)
