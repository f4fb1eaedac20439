"""NumPy's functions of run-time numbers, and of lists of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np
import paddle

from ....errors import user_location
from ... import tensors
from ...capture.environment import captured
from ...python import sequences, unconverted_calls
from ...python.calls import callee
from ...staging import dynamic_lists
from ...state.registry import Function, Overrides
from ...state.trace import current
from ...tensors.values import copy
from .arguments import as_value

OVERRIDES = Overrides()


def _of_numbers(function: Function, staged: Function) -> None:
    """Override a function with `staged`, for calls on numbers of which one is a Scalar."""

    def call(*args: object, **kwargs: object) -> object:
        items = [one for arg in args for one in (arg if isinstance(arg, (list, tuple)) else [arg])]
        others = [one for one in items if not isinstance(one, (int, float))]
        is_ufuncs = any(isinstance(arg, tensors.Array) for arg in args)
        if others and all(map(_is_staged_number, others)) and not kwargs and not is_ufuncs:
            return _as_numpys(staged(*args))
        return unconverted_calls.call_of(function)(*args, **kwargs)

    OVERRIDES.call(function)(call)


def _is_staged_number(item: object) -> bool:
    if isinstance(item, tensors.Array):
        return item.is_number and item.dtype.kind == "f"
    return isinstance(item, (tensors.Scalar, dynamic_lists.Segment))


def _as_numpys(result: object) -> object:
    """A float becomes NumPy's, whose dtype spreads to what it meets. An int or a bool does not."""
    if not isinstance(result, tensors.Scalar):
        return result
    current().events.approximations.add(line := user_location())
    if result.kind is not float:
        return result
    hints = captured().hints
    hints.numpy_floats[line] = None
    return result if hints.has_plain_floats else tensors.Array(result.tensor, is_number=True)


def _converter(kind: type[np.generic], python: type) -> None:
    """Override a class such as `np.float32`, for a call on a run-time number."""

    def call(*args: object) -> object:
        if len(args) != 1 or not tensors.is_staged(given := args[0]):
            return unconverted_calls.call_of(kind)(*args)
        if isinstance(given, tensors.Scalar):
            current().events.approximations.add(user_location())
            given = tensors.scalar(given, python)
        value = copy(as_value(given, kind))
        return tensors.Array(value, is_number=not value.shape)

    OVERRIDES.call(kind)(call)


def _elementwise(name: str) -> Callable[[object], tensors.Scalar]:
    """Make a function of a Scalar from Paddle's, which gives NaN as NumPy's does. `math` raises."""
    return lambda x: tensors.Scalar(getattr(paddle, name)(tensors.scalar(x, float).tensor))


for _name in "sqrt exp log log2 log10 sin cos tanh floor ceil".split():
    _of_numbers(getattr(np, _name), _elementwise(_name))
_converter(np.float32, float)
_converter(np.float64, float)
_converter(np.int64, int)
_of_numbers(np.abs, abs)
_of_numbers(np.isnan, lambda x: callee(math.isnan)(x))
_of_numbers(np.sum, sequences.summed)
_of_numbers(np.max, sequences.largest)
_of_numbers(np.min, sequences.smallest)
_of_numbers(np.prod, lambda items: sequences.reduced(operator.mul, items, 1))
_of_numbers(np.mean, lambda items: sequences.summed(items) / callee(len)(items))


@OVERRIDES.call(np.isscalar)
def _isscalar(element: object) -> bool:
    if isinstance(element, tensors.Array):
        return element.is_number
    return isinstance(element, tensors.Scalar) or np.isscalar(element)
