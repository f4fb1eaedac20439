"""What NumPy's functions make of their arguments, some of which are staged."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from numpy.typing import DTypeLike

from ....errors import ConversionError
from ... import tensors
from ...python import comprehensions, containers, control_flow, iteration, unconverted_calls
from ...python.calls import callee
from ...staging import dynamic_lists
from ...state.graph_value import Value
from ...state.pytree import leaves
from ...state.registry import Function
from ...tensors.ndarray import fits_a_tensor, refuse, to_array
from ...tensors.scalars import check
from ...tensors.values import cast, constant, dtype_of, emit, lift


def has_staged(*arguments: object) -> bool:
    return any(
        tensors.is_staged(leaf) or type(leaf) is dynamic_lists.Segment for leaf in leaves(arguments)
    )


def call_either(
    function: Function, staged: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    """Call one of NumPy's functions, or its staged version if an argument needs that."""
    if not has_staged(*args, *kwargs.values()):
        return unconverted_calls.call_of(function)(*args, **kwargs)
    try:
        inspect.signature(staged).bind(*args, **kwargs)
    except TypeError:
        refuse(f"this form of `np.{function.__name__}`")
    return staged(*args, **kwargs)


def dtype_name(dtype: DTypeLike) -> str:
    if not fits_a_tensor(found := np.dtype(dtype)):
        refuse(f"the dtype {found}")
    return found.name


def as_value(item: Any, dtype: DTypeLike | None = None) -> Value:
    """The graph value for `np.asarray(item, dtype)`. It shares the memory of a staged array."""
    if isinstance(item, tensors.Scalar):
        value = item.tensor
    elif tensors.is_staged(item):
        value = (item if isinstance(item, tensors.Array) else to_array(lift(item))).value
    elif dynamic_lists.is_dynamic(item):
        value = _of_dynamic_list(item, dtype)
    elif has_staged(item):
        value = emit("stack", promoted([as_value(one, dtype) for one in item]), 0)
    else:
        array = np.asarray(containers.prepare_read(item), dtype)
        value = constant(array, dtype_name(array.dtype))
    return value if dtype is None else cast(value, dtype_name(dtype))


def as_values(items: object) -> list[Value]:
    """Apply `as_value` to each of some arrays, whose number may be staged, and promote them."""
    found = iteration.as_list(comprehensions.each(items, as_value))
    return found if dynamic_lists.is_dynamic(found) else promoted(found)


def promoted(values: list[Value]) -> list[Value]:
    common = np.result_type(*map(dtype_of, values)).name
    return [cast(value, common) for value in values]


def _of_dynamic_list(items: Sequence[object], dtype: DTypeLike | None) -> Value:
    rows = as_values(items)
    [row] = dynamic_lists.item_types(dynamic_lists.abstract_item(rows))
    if row.shape or (dtype is None and row.dtype != "float64"):
        error = ConversionError(
            "`np.array` gives another dtype or rank for an empty list than for others",
            "Give it a `dtype` if the items are numbers, and otherwise test for the empty list.",
        )
        check(containers.length(rows) == 0, error)
    stacked: Value = control_flow.choose(
        rows,
        lambda: callee(paddle.stack)(rows),
        lambda: paddle.zeros([0] * (len(row.shape) + 1), row.dtype),
    )
    return stacked
