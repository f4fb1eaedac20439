"""Paddle's functions of lists, for lists whose length depends on a tensor."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import paddle

from ...errors import ConversionError
from ..python import (
    comprehensions,
    containers,
    control_flow,
    iteration,
    sequences,
    unconverted_calls,
)
from ..staging import abstract_values, choice, dynamic_lists
from ..state.graph_value import Value
from ..state.registry import Function, Overrides
from ..tensors.creation import to_tensor
from ..tensors.scalars import check

OVERRIDES = Overrides()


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
        segment = dynamic_lists.pack(iteration.as_list(comprehensions.each([segment], only)))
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
        parts = iteration.as_list(comprehensions.each(x, unconverted_calls.paddle_call(least)))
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
    rows = iteration.as_list(comprehensions.each(data, lambda item: convert(item, *args, **kwargs)))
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
