"""`x[key]` and `x[key] = value`, as eager Paddle means them.

Ints, slices and None apply first, and give a view. Index tensors and masks then pick from that
view, and give a copy. Unlike in NumPy, an int never counts as an index tensor.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir.dtypes import is_exact
from ..state.graph_value import Value
from .creation import to_tensor
from .scalars import Integer, Scalar, as_dtype, check, in_range, kind_of, scalar
from .shapes import broadcast, dimension, reshaped, shape_of
from .values import (
    as_view,
    builder,
    cast,
    constant,
    copy,
    count,
    dims,
    dtype_of,
    emit,
    index_put,
    lift,
    overwrite,
    recorder,
    reshape,
    retype,
    value_of,
    whole_view,
)

_NO_GATHER = ("float16",)  # The CPU has no such kernel.
_END = 2**31 - 1  # Some kernels keep their bounds in 32 bits.

_Bounds = tuple[Integer | None, Integer | None, Integer]  # a slice's start, stop and step


@dataclass
class _Key:
    """A parsed index: ints are *points*, slices *ranges*, and index tensors or masks *picks*."""

    points: dict[int, int | Value] = field(default_factory=dict)  # axis of x -> int or 0-d value
    ranges: dict[int, _Bounds] = field(default_factory=dict)  # axis of x -> slice
    new_axes: list[int] = field(default_factory=list)  # axes of the view
    picks: dict[int, Value] = field(default_factory=dict)  # axis of the view -> indices or mask


@in_range()
def get_item(x: Value, key: object) -> Value:
    parsed = _parse(x, key)
    view = _view(x, parsed)
    if parsed.picks:
        return _pick(view, parsed.picks)
    return whole_view(x) if view is x else view


@in_range()
def set_item(x: Value, key: object, new: Any) -> None:
    parsed, new = _parse(x, key), _assigned(new, dtype_of(x))
    if parsed.picks:
        new = _put(_view(x, parsed), parsed.picks, new)
    elif parsed.new_axes and count(new) != 1:
        new = _spread(new, _view(x, parsed))
    if parsed.new_axes and new.ndim and count(new) != 1:
        new = emit("squeeze", new, parsed.new_axes)
    if parsed.points or parsed.ranges:
        new = _set_slices(x, parsed, new)
    elif not parsed.picks or new.ndim != x.ndim:
        new = _spread(new, x)
    overwrite(x, new)


def rows_of(x: Value) -> Iterator[Value]:
    """`iter(x)`, for code that is not converted."""
    if x.ndim and x.shape[0] < 0:
        raise ConversionError(
            "this tensor is unpacked or iterated by code that needs its length, which is not "
            "known until the graph runs",
            "Loop over it with `for`, index it, or give that dimension a fixed size.",
        )
    return (get_item(x, i) for i in range(x.shape[0] if x.ndim else 0))


def _parse(x: Value, key: object) -> _Key:
    items = [_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_width, items))
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of {x.ndim} dimensions")
    if sum(item is Ellipsis for item in items) > 1:
        raise ValueError("An index can only have a single ellipsis ('...')")
    parsed, axis, position = _Key(), 0, 0
    for item in items:
        width = kept = spare if item is Ellipsis else _width(item)
        if item is None or (_is_mask(item) and item.ndim == 0):
            parsed.new_axes.append(position)
            kept = 1
            if item is not None:
                parsed.picks[position] = reshape(item, [1])
        elif isinstance(item, slice):
            start, stop, step = map(_bound, (item.start, item.stop, item.step))
            if not isinstance(step, Value) and step == 0:
                raise ValueError("slice step cannot be zero")
            if not (_equals(start, None, 0) and stop is None and _equals(step, None, 1)):
                parsed.ranges[axis] = (start, stop, 1 if step is None else step)
        elif isinstance(item, Value) and item.ndim:
            parsed.picks[position] = item
        elif item is not Ellipsis:
            size, kept = dims(x)[axis], 0
            if isinstance(item, int) and size is not None:
                if not -size <= item < size:
                    raise IndexError(f"index {item} is out of bounds for axis {axis} of {size}")
                item %= size
            parsed.points[axis] = item
        axis, position = axis + width, position + kept
    if any(new < pick for pick in parsed.picks for new in {*parsed.new_axes} - {*parsed.picks}):
        raise ConversionError(
            "`None` comes before an index tensor, where eager Paddle picks from the wrong axis",
            "Index in two steps, or use `unsqueeze`.",
        )
    return parsed


def _equals(bound: object, *options: object) -> bool:
    return not isinstance(bound, Value) and bound in options


def _index(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple | range):
        item = to_tensor(list(item), None if len(item) else "int64")
    elif isinstance(item, bool | np.bool_):
        item = constant(item)
    elif isinstance(item, np.ndarray) and (item.ndim or item.dtype == bool):
        item = constant(item)
    if isinstance(item := lift(item), Value):
        if kind_of(item) not in (bool, int):
            raise ValueError(f"an index must hold integers or bools, not {dtype_of(item)}")
        return item.tensor if isinstance(item, Scalar) else item
    try:
        return operator.index(item)
    except TypeError:
        raise ValueError(f"a tensor cannot be indexed by {type(item).__name__}") from None


def _bound(bound: Any) -> Integer | None:
    if isinstance(bound := lift(bound), Value):
        if kind_of(bound) not in (bool, int):
            raise ValueError(f"the bounds of a slice must be integers, not {dtype_of(bound)}")
        return scalar(bound, int)
    return bound if bound is None else max(-_END, min(operator.index(bound), _END))


def _is_mask(item: object) -> TypeGuard[Value]:
    return isinstance(item, Value) and dtype_of(item) == "bool"


def _width(item: object) -> int:
    """How many axes of the indexed tensor an item stands for."""
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def _vector(items: Sequence[int | Value]) -> Sequence[int | Value]:
    """Spell ints and Scalars as the list of integers that an op takes."""
    if not any(isinstance(item, Value) for item in items):
        return items
    return [item.tensor if isinstance(item, Scalar) else item for item in items]


def _view(x: Value, key: _Key) -> Value:
    """Apply an index's points, ranges and new axes."""
    sizes = dims(x)
    fixed = {a: i for a, i in key.points.items() if isinstance(i, int) and sizes[a] is not None}
    staged = [axis for axis in key.points if axis not in fixed]
    for axis in reversed(staged):
        x = _select(x, axis, key.points[axis])

    def now(axis: int) -> int:
        return axis - sum(gone < axis for gone in staged)

    plain: dict[int, _Bounds] = {now(axis): (i, i + 1, 1) for axis, i in fixed.items()}
    for axis, bounds in key.ranges.items():
        if _equals(bounds[2], 1):
            plain[now(axis)] = bounds
        else:
            x = _stride(x, now(axis), bounds)
    if plain:
        axes, dropped, shape = sorted(plain), [now(axis) for axis in fixed], list(dims(x))
        starts, stops, _ = zip(*(_span(x, axis, plain[axis]) for axis in axes), strict=True)
        for axis in axes:
            shape[axis] = _extent(shape[axis], plain[axis])
        flags = [1 if shape[axis] is not None else -1 for axis in axes]
        x = emit("slice", x, axes, _vector([*starts]), _vector([*stops]), flags, dropped)
        x = retype(x, [n for axis, n in enumerate(shape) if axis not in dropped])
    return emit("unsqueeze", x, key.new_axes) if key.new_axes else x


def _select(x: Value, axis: int, index: int | Value) -> Value:
    """Index one axis by a run-time int.

    One `gather` counts from the end and checks its index, where a `slice` needs more ops.
    """
    index = constant(index) if isinstance(index, int) else _integers(index)
    # The gradient kernel of `gather` mishandles a 0-d index on any axis but the first.
    needs_gradient = paddle.is_grad_enabled() and not is_exact(dtype_of(x))
    if dtype_of(x) in _NO_GATHER or (axis and needs_gradient):
        start = _in_range(x, axis, reshape(index, [1]))
        row = emit("slice", x, [axis], start, start + 1, [-1], [axis])
    else:
        row = as_view(emit("gather", x, index, axis))
    return retype(row, dims(x)[:axis] + dims(x)[axis + 1 :])


def _integers(indices: Value) -> Value:
    return indices if dtype_of(indices) == "int32" else cast(indices, "int64")


def _stride(x: Value, axis: int, bounds: _Bounds) -> Value:
    start, stop, step = (_vector([part]) for part in _span(x, axis, bounds))
    shape = list(dims(x))
    shape[axis] = _extent(shape[axis], bounds)
    return retype(emit("strided_slice", x, [axis], start, stop, step), shape)


def _extent(size: int | None, bounds: _Bounds) -> int | None:
    if size is None or any(isinstance(part, Value) for part in bounds):
        return None
    return len(range(size)[slice(*bounds)])


def _span(x: Value, axis: int, bounds: _Bounds) -> tuple[Integer, Integer, Integer]:
    """Fill in the defaults of a slice along one axis."""
    start, stop, step = bounds
    size = dims(x)[axis]
    if size is not None and (extent := _extent(size, bounds)) is not None:
        start, stop, step = slice(*bounds).indices(size)
        return (start, stop if stop >= 0 else -size - 1, step) if extent else (0, 0, 1)
    if isinstance(step, Scalar):
        check(step == 0, ValueError("slice step cannot be zero"))
    first, last = (step < 0) * -1, _END - (step < 0) * 2 * _END
    return first if start is None else start, last if stop is None else stop, step


def _columns(view: Value, picks: dict[int, Value]) -> dict[int, Value]:
    """An index tensor for each picked axis: a mask becomes the coordinates of its true items."""
    columns = {}
    for axis, item in picks.items():
        if _is_mask(item):
            found = emit("nonzero", _checked_mask(view, axis, item))
            for k in range(item.ndim):
                columns[axis + k] = get_item(found, (slice(None), k))
        else:
            columns[axis] = cast(item, "int64")
    return columns


def _checked_mask(view: Value, axis: int, mask: Value) -> Value:
    for k in range(mask.ndim):
        error = IndexError(f"the shape of a boolean index does not match axis {axis + k}")
        check(dimension(mask, k) != dimension(view, axis + k), error)
    return mask


def _to_front(x: Value, axes: list[int]) -> tuple[Value, list[int]]:
    order = axes + [axis for axis in range(x.ndim) if axis not in axes]
    return _transposed(x, order), order


def _transposed(x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else emit("transpose", x, order)


def _place(axes: list[int]) -> int:
    """Where the picked dimensions go: in place if the axes are adjacent, else first."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


def _pick(view: Value, picks: dict[int, Value]) -> Value:
    """Gather from a view by index tensors and masks."""
    if dtype_of(view) in _NO_GATHER:
        return cast(_pick(cast(view, "float32"), picks), dtype_of(view))
    (axis, item), *others = picks.items()
    if not others and _is_mask(item):
        axes = list(range(axis, axis + item.ndim))
        points = emit("nonzero", _checked_mask(view, axis, item))
    elif not others and item.ndim == 1:
        return emit("gather", view, _integers(item), axis)
    else:
        columns = _columns(view, picks)
        axes, points = list(columns), emit("stack", broadcast([*columns.values()]), -1)
    picked = emit("gather_nd", _to_front(view, axes)[0], points)
    rank, place = points.ndim - 1, _place(axes)
    order = [*range(rank, rank + place), *range(rank), *range(rank + place, picked.ndim)]
    return _transposed(picked, order)


def _assigned(new: object, dtype: str) -> Value:
    if isinstance(new, Value) and not isinstance(new, Scalar):
        return cast(new, dtype)
    if not isinstance(new, Scalar | int | float | complex | np.ndarray | np.generic):
        raise ValueError(f"a {type(new).__name__} cannot be assigned to the items of a tensor")
    return as_dtype(new, dtype)


def _fitted(new: Value, rank: int) -> Value:
    """Drop the leading 1s that an assigned value may have."""
    extra = new.ndim - rank
    if extra > 0 and set(dims(new)[:extra]) - {1, None}:
        raise ValueError(f"a value of shape {new.shape} cannot be assigned to {rank} dimensions")
    return reshaped(new, shape_of(new)[extra:]) if extra > 0 else new


def _check_fits(new: Value, shape: list[int | None]) -> None:
    for have, want in zip(reversed(dims(new)), reversed(shape), strict=False):
        if have not in (1, None, want) and want is not None:
            raise ValueError(f"a value of shape {new.shape} cannot be assigned to shape {shape}")


def _spread(new: Value, like: Value) -> Value:
    """Broadcast an assigned value to the shape of its target."""
    new = _fitted(new, like.ndim)
    _check_fits(new, list(dims(like)))
    if dims(new) == dims(like) and None not in dims(like):
        return new
    return retype(emit("expand", new, _vector(list(shape_of(like)))), dims(like))


def _in_range(x: Value, axis: int, indices: Value) -> Value:
    """Check indices and count them from the start. Kernels that write do neither."""
    size = dimension(x, axis)
    positions = paddle.arange(size.tensor if isinstance(size, Scalar) else size, dtype="int64")
    if indices.ndim < 2:
        return emit("gather", positions, _integers(indices), 0)
    return emit("gather_nd", positions, emit("unsqueeze", indices, [-1]))


def _set_slices(x: Value, key: _Key, new: Value) -> Value:
    spans = {axis: _span(x, axis, bounds) for axis, bounds in key.ranges.items()}
    for axis, index in key.points.items():
        if not isinstance(index, int) or dims(x)[axis] is None:
            index = Scalar(_in_range(x, axis, constant(index) if isinstance(index, int) else index))
        spans[axis] = (index, index + 1, 1)
    shape = [
        _extent(size, key.ranges[axis]) if axis in key.ranges else size
        for axis, size in enumerate(dims(x))
        if axis not in key.points
    ]
    new = _fitted(new, len(shape))
    _check_fits(new, shape)
    if 0 in shape:
        return x
    axes = sorted(spans)
    bounds = [_vector([spans[axis][part] for axis in axes]) for part in range(3)]
    operands = (x, new, *bounds, axes, sorted(key.points), [])
    if count(new) is not None:
        return emit("set_value_with_tensor", *operands) if count(new) else x
    # The kernel rejects a value without items, where eager mode does nothing.
    var = recorder().var
    result = builder().choose(
        var(cast(emit("numel", new), "bool")),
        var(x).type,
        lambda: var(emit("set_value_with_tensor", *operands)),
        lambda: var(copy(x)),
    )
    return value_of(result, stop_gradient=x.stop_gradient and new.stop_gradient)


def _put(view: Value, picks: dict[int, Value], new: Value) -> Value:
    """Return a copy of a view in which the picked items are `new`."""
    (axis, item), *others = picks.items()
    if not others and _is_mask(item) and count(new) == 1:
        mask, after = _checked_mask(view, axis, item), view.ndim - axis - item.ndim
        mask = emit("unsqueeze", mask, list(range(item.ndim, item.ndim + after))) if after else mask
        return emit("where", _spread(mask, view), _spread(reshape(new, []), view), view)
    columns = _columns(view, picks)
    axes = list(columns)
    indices = broadcast([_in_range(view, axis, column) for axis, column in columns.items()])
    rank, place = indices[0].ndim, _place(axes)
    total = rank + view.ndim - len(axes)
    new = _fitted(new, total)
    if place and count(new) != 1:
        new = emit("unsqueeze", new, list(range(total - new.ndim))) if new.ndim < total else new
        new = _to_front(new, list(range(place, place + rank)))[0]
    front, order = _to_front(view, axes)
    _check_fits(new, [*dims(indices[0]), *dims(front)[len(axes) :]])
    updated = index_put(front, indices, new)
    return _transposed(updated, [order.index(axis) for axis in range(view.ndim)])
