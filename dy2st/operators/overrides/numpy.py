"""The NumPy functions that model code applies to sizes and tensors, kept in the graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from .. import tensors
from ..python import sequences, unconverted_calls
from ..python.calls import callee
from ..staging import dynamic_lists
from ..state.registry import Function, Overrides

OVERRIDES = Overrides()


def _of_numbers(function: Function, staged: Function) -> None:
    """Override a function with `staged`, for calls on numbers of which one is a Scalar."""

    def call(*args: object, **kwargs: object) -> object:
        items = [one for arg in args for one in (arg if isinstance(arg, (list, tuple)) else [arg])]
        numbers = (int, float, tensors.Scalar, dynamic_lists.Segment)
        if not kwargs and all(isinstance(one, numbers) for one in items):
            if any(isinstance(one, (tensors.Scalar, dynamic_lists.Segment)) for one in items):
                return staged(*args)
        return unconverted_calls.call_of(function)(*args, **kwargs)

    OVERRIDES.call(function)(call)


def _elementwise(name: str) -> Callable[[object], tensors.Scalar]:
    """Make a function of a Scalar from Paddle's, which gives NaN as NumPy's does. `math` raises."""
    return lambda x: tensors.Scalar(getattr(paddle, name)(tensors.scalar(x, float).tensor))


for _name in "sqrt exp log log2 log10 sin cos tanh floor ceil".split():
    _of_numbers(getattr(np, _name), _elementwise(_name))
_of_numbers(np.abs, abs)
_of_numbers(np.isscalar, lambda x: isinstance(x, tensors.Scalar))
_of_numbers(np.isnan, lambda x: callee(math.isnan)(x))
_of_numbers(np.sum, sequences.summed)
_of_numbers(np.max, sequences.largest)
_of_numbers(np.min, sequences.smallest)
_of_numbers(np.prod, lambda items: sequences.reduced(operator.mul, items, 1))
_of_numbers(np.mean, lambda items: sequences.summed(items) / callee(len)(items))


def _of_a_tensor(function: Function) -> Function:
    """Wrap `np.array` or its like, so that a tensor stays in the graph as with `.numpy()`."""

    def make(value: object, *args: Any, **kwargs: Any) -> object:
        if not tensors.is_staged(value) or kwargs.keys() - {"dtype"} or len(args) > 1:
            return unconverted_calls.call_of(function)(value, *args, **kwargs)
        tensor = value.value if isinstance(value, tensors.Array) else value
        tensor = tensor.tensor if isinstance(tensor, tensors.Scalar) else tensor
        array, dtype = tensor.numpy(), kwargs.get("dtype", args[0] if args else None)
        return array if dtype is None else array.astype(dtype)

    return make


for _maker in (np.array, np.asarray):
    OVERRIDES.call(_maker)(_of_a_tensor(_maker))
