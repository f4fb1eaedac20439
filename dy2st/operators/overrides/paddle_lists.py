"""Paddle's functions of lists, for lists whose length depends on a tensor."""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import paddle

from ...errors import ConversionError
from .. import tensors
from ..python import (
    comprehensions,
    containers,
    control_flow,
    iteration,
    sequences,
    unconverted_calls,
)
from ..python.calls import callee
from ..staging import abstract_values, choice, dynamic_lists
from ..state.graph_value import Value
from ..state.pytree import leaves
from ..state.registry import Function, Overrides
from ..tensors.creation import to_tensor
from ..tensors.indexing import get_item
from ..tensors.scalars import Integer, check
from ..tensors.shapes import dimension
from ..tensors.values import copy, dims, lift

OVERRIDES = Overrides()

_SECTIONS = ("indices_or_sections", "indices", "sections")  # what `tensor_split` takes its cuts by


def _joining(function: Function, op: str) -> Function:
    def call(*args: Any, **kwargs: Any) -> object:
        named = dict(zip(("x", "axis"), args, strict=False), **kwargs)
        items = named.get("x", named.get("tensors"))
        if not dynamic_lists.is_dynamic(items):
            return unconverted_calls.paddle_call(function)(*args, **kwargs)
        return _join(op, items, named.get("axis", named.get("dim", 0)))

    return call


def _join(op: str, items: Sequence[object], axis: int) -> Value:
    segment = dynamic_lists.pack(items)
    if isinstance(
        segment.item, abstract_values.OneOf
    ):  # `a if best is None else best` still looks optional.
        only = functools.partial(choice.only_option, action="join")
        segment = dynamic_lists.pack(_collected([segment], only))
    error = ValueError(f"cannot {op.removeprefix('list.')} an empty list")
    if segment.item is abstract_values.BOTTOM:
        raise error
    if (
        not isinstance(segment.item, (abstract_values.Tensor, abstract_values.Number))
        or type(axis) is not int
    ):
        containers.require(segment.at(0), TypeError)
        raise ConversionError(f"only a list of tensors can be joined, not one of {segment.item}")
    check(segment.length == 0, error)
    return dynamic_lists.joined(op, segment, axis)


for _function, _op in ((paddle.stack, "list.stack"), (paddle.concat, "list.concat")):
    OVERRIDES.call(_function)(_joining(_function, _op))


def _stacking(function: Function, least: Function, axis: int) -> Function:
    def call(x: object, name: str | None = None) -> object:
        if not dynamic_lists.is_dynamic(x):
            return unconverted_calls.paddle_call(function)(x)
        parts = _collected(x, unconverted_calls.paddle_call(least))
        [item] = dynamic_lists.item_types(dynamic_lists.abstract_item(parts))
        return _join("list.concat", parts, min(axis, len(item.shape) - 1))

    return call


OVERRIDES.call(paddle.hstack)(_stacking(paddle.hstack, paddle.atleast_1d, 1))
OVERRIDES.call(paddle.vstack)(_stacking(paddle.vstack, paddle.atleast_2d, 0))


def _fixed_to_tensor(
    data: object, dtype: object = None, place: object = None, stop_gradient: bool = True
) -> object:
    return to_tensor(data, dtype, stop_gradient)


@OVERRIDES.call(paddle.to_tensor)
def _to_tensor(data: object, *args: object, **kwargs: object) -> object:
    convert = unconverted_calls.paddle_call(paddle.to_tensor, using=_fixed_to_tensor)
    if not dynamic_lists.is_dynamic(data):
        return convert(data, *args, **kwargs)
    is_tensor = isinstance(dynamic_lists.abstract_item(data), abstract_values.Tensor)
    rows = _collected(data, lambda item: convert(item, *args, **kwargs))
    [item] = dynamic_lists.item_types(dynamic_lists.abstract_item(rows))
    if is_tensor or item.shape:
        return _join("list.stack", rows, 0)
    empty = functools.partial(paddle.zeros, [0], item.dtype)
    return control_flow.choose(rows, lambda: _join("list.stack", rows, 0), empty)


@OVERRIDES.call(paddle.add_n)
def _add_n(inputs: object, name: str | None = None) -> object:
    if dynamic_lists.is_dynamic(inputs):
        return sequences.reduced(paddle.add, inputs)
    return unconverted_calls.paddle_call(paddle.add_n)(inputs)


# Taking a tensor apart


def _collected(items: object, function: Function) -> list[object]:
    return iteration.as_list(comprehensions.each(items, function))


@OVERRIDES.call(paddle.tolist)
def _tolist(x: Value | tensors.Array) -> object:
    """Only converted code may get this list: Paddle's own would take a segment for one item."""
    x = choice.only_option(x, "make a list of")
    if None not in dims(lift(tensors.held_value(x))):
        return x.tolist()
    return _collected(x, _tolist)


@OVERRIDES.family
def _tolist_method(target: object) -> Function | None:
    if type(target) is types.MethodType and tensors.is_staged(target.__self__):
        if getattr(target, "__name__", "") == "tolist":
            return functools.partial(_tolist, target.__self__)
    return None


def _dividing(function: Function) -> Callable[[Function], Function]:
    """Override a function of a tensor and an axis. The override may return NotImplemented."""

    def register(replacement: Function) -> Function:
        def call(*args: object, **kwargs: object) -> object:
            result = replacement(*args, **kwargs)
            is_done = result is not NotImplemented
            return result if is_done else unconverted_calls.paddle_call(function)(*args, **kwargs)

        OVERRIDES.call(function)(call)
        return replacement

    return register


def _along(x: Value, axis: int, index: object) -> Value:
    return get_item(x, (*[slice(None)] * (axis % x.ndim), index))


def _has_axis(x: object, axis: object) -> TypeGuard[Value]:
    return tensors.is_tensor(x) and type(axis) is int and -x.ndim <= axis < x.ndim


@_dividing(paddle.split)
def _split(
    x: object = None,
    num_or_sections: object = None,
    axis: int = 0,
    name: object = None,
    **others: object,
) -> object:
    if others or not _has_axis(x, axis):
        return NotImplemented
    if isinstance(num_or_sections, tensors.Scalar) and len(num_or_sections.candidates) < 2:
        count, x = num_or_sections, lift(x)
        error = ValueError("the size of the axis must be a multiple of the number of sections")
        check(count <= 0, error)
        check(dimension(x, axis) % count != 0, error)
        return _split_evenly(x, count, axis)
    if not dynamic_lists.is_dynamic(num_or_sections):
        return NotImplemented
    x, size = lift(x), dimension(lift(x), axis)
    error = ValueError("the sections of `split` must add up to the size of the axis")
    check(containers.length(num_or_sections) == 0, error)
    given = _join("list.stack", _collected(num_or_sections, containers.as_index), 0)
    is_rest = given == -1  # One section may take what the others leave.
    lengths = paddle.where(is_rest, size - given.clip(0).sum(), given)
    check((is_rest.sum() > 1) | (lengths < 0).any() | (lengths.sum() != size), error)
    ends = lengths.cumsum()
    return _pieces(x, axis, sequences.zipped(ends - lengths, ends))


def _pieces(x: Value, axis: int, bounds: object, finish: Function = copy) -> list[object]:
    """Slice `x` by each pair of a start and an end."""
    return _collected(bounds, lambda pair: finish(_along(x, axis, slice(*pair))))


def _split_evenly(x: Value, count: tensors.Scalar, axis: int) -> list[object]:
    """The first pieces each take one of the items that are left over."""
    step, spare = divmod(dimension(x, axis), count)

    def start(n: Integer) -> Integer:
        return n * step + spare + (n < spare) * (n - spare)

    bounds = comprehensions.each(sequences.staged_range(count), lambda n: (start(n), start(n + 1)))
    return _pieces(x, axis, bounds)


def _tensor_split(
    x: Any = None, num_or_indices: Any = None, axis: int = 0, name: object = None, **named: Any
) -> object:
    x, axis = lift(named.get("input", x)), operator.index(named.get("dim", axis))
    cuts = next((named[key] for key in _SECTIONS if key in named), num_or_indices)
    if not _has_axis(x, axis):
        return paddle.tensor_split(x, cuts, axis)
    size, keep = dimension(x, axis), lambda view: view
    if dynamic_lists.is_dynamic(cuts):
        return _pieces(x, axis, sequences.zipped([0, *cuts], [*cuts, size]), keep)
    if type(size) is int and not any(map(tensors.is_staged, leaves(cuts))):
        return paddle.tensor_split(x, cuts, axis)
    if isinstance(cuts, list | tuple):
        return _pieces(x, axis, [*itertools.pairwise([0, *cuts, None])], keep)
    if isinstance(cuts, tensors.Scalar):
        check(cuts <= 0, ValueError("num_or_indices must be larger than 0."))
        return _split_evenly(x, cuts, axis)
    if type(cuts) is not int or cuts <= 0:
        return paddle.tensor_split(x, cuts, axis)
    step, spare = divmod(size, cuts)
    return callee(paddle.split)(x, [step + (spare > n) for n in range(cuts)], axis)


def _cutting(function: Function, replacement: Function) -> None:
    """`paddle_call` would refuse a list of cuts whose length depends on a tensor."""

    @unconverted_calls.for_each_option
    def call(*args: object, **kwargs: object) -> object:
        if any(map(dynamic_lists.is_dynamic, (*args, *kwargs.values()))):
            return replacement(*args, **kwargs)
        return unconverted_calls.paddle_call(function, using=replacement)(*args, **kwargs)

    OVERRIDES.call(function)(call)


_cutting(paddle.tensor_split, _tensor_split)
_cutting(paddle.hsplit, lambda x, num_or_indices: _tensor_split(x, num_or_indices, int(x.ndim > 1)))
_cutting(paddle.vsplit, lambda x, num_or_indices: _tensor_split(x, num_or_indices, 0))
_cutting(paddle.dsplit, lambda x, num_or_indices: _tensor_split(x, num_or_indices, 2))


@_dividing(paddle.compat.split)
def _split_as_torch(tensor: object, split_size_or_sections: object, dim: int = 0) -> object:
    if not _has_axis(tensor, dim):
        return NotImplemented
    x, step = lift(tensor), split_size_or_sections
    if dynamic_lists.is_dynamic(step):
        return tuple(iteration.as_list(_split(x, step, dim)))
    size = dimension(x, dim)
    if not isinstance(step, int | tensors.Scalar) or type(step) is type(size) is int:
        return NotImplemented
    check(step <= 0, AssertionError("split_size_or_sections must be greater than 0."))
    bounds = comprehensions.each(sequences.staged_range(0, size, step), lambda n: (n, n + step))
    return tuple(_pieces(x, dim, bounds))


@_dividing(paddle.chunk)
def _chunk(
    x: object = None,
    chunks: object = None,
    axis: int = 0,
    *,
    input: object = None,
    dim: int | None = None,
    name: str | None = None,
) -> object:
    return _split(x if input is None else input, chunks, axis if dim is None else dim)


@_dividing(paddle.unbind)
def _unbind(input: object, axis: int = 0, *, dim: int | None = None) -> object:
    return _rows(input, axis if dim is None else dim, lambda row: row)


@_dividing(paddle.unstack)
def _unstack(x: object, axis: int = 0, num: object = None) -> object:
    return _rows(x, axis, copy) if num is None else NotImplemented


def _rows(x: object, axis: int, finish: Function) -> object:
    if not _has_axis(x, axis) or isinstance(count := dimension(x := lift(x), axis), int):
        return NotImplemented
    return _collected(sequences.staged_range(count), lambda n: finish(_along(x, axis, n)))


# In eager mode a tensor array is a list.


@OVERRIDES.call(paddle.tensor.create_array)
def _create_array(dtype: object, initialized_list: object = None) -> list[object]:
    return iteration.as_list(initialized_list or ())


@OVERRIDES.call(paddle.tensor.array_write)
def _array_write(x: object, i: object, array: list[object] | None = None) -> list[object]:
    items: list[object] = [] if array is None else array
    control_flow.choose(
        containers.as_index(i) == containers.length(items),
        lambda: containers.append(items, x),
        lambda: containers.set_list_item(items, i, x),
    )
    return items


OVERRIDES.call(paddle.tensor.array_read)(lambda array, i: containers.sequence_item(array, i))
OVERRIDES.call(paddle.tensor.array_length)(lambda array: containers.length(array))
