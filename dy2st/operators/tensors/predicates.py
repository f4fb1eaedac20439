"""Telling staged values, which are known only at run time, from others, and testing their truth."""

from __future__ import annotations

from typing import TypeGuard

import paddle

from ..state.graph_value import Predicate, Value
from .ndarray import Array
from .scalars import Boolean, Scalar, scalar
from .values import TENSORS, cast, constant, dtype_of, emit, lift, only_element

_STAGED = (*TENSORS, Array)


def is_staged(item: object) -> TypeGuard[Value | Array]:
    """True for a tensor, and for a number or an array that is known only at run time."""
    return isinstance(item, _STAGED)


def predicate(item: Value | Array) -> Value:
    """The truth of a staged value, as a bool value of one element."""
    if isinstance(item, Scalar):
        return cast(item.tensor, "bool")
    if isinstance(item, Array):
        error = ValueError(
            "The truth value of an array with more than one element is ambiguous. "
            "Use a.any() or a.all()"
        )
        return cast(only_element(item.value, error), "bool")
    text = "When Variable is used as the condition of if/while , "
    text += "Variable can only contain one element."
    value = only_element(lift(item), AssertionError(text))
    if (dtype := dtype_of(value)) == "bool":
        return value
    return emit("greater_than", value, constant(0, dtype))  # A negative tensor is false in Paddle.


def as_predicate(flag: object) -> Predicate:
    """The truth of a Python or run-time bool."""
    return predicate(flag) if is_staged(flag) else bool(flag)


def negation(holds: Predicate) -> Boolean:
    """`not holds`, as a Python or run-time bool."""
    return not holds if isinstance(holds, bool) else scalar(paddle.logical_not(holds), bool)
