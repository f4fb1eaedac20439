"""NumPy's functions of run-time numbers, and of lists of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np
import paddle

from ....errors import user_location
from ... import tensors
from ...python import sequences, unconverted_calls
from ...python.calls import callee
from ...staging import dynamic_lists
from ...state.registry import Function, Overrides
from ...state.trace import current

OVERRIDES = Overrides()


def _of_numbers(function: Function, staged: Function) -> None:
    """Override a function with `staged`, for calls on numbers of which one is a Scalar."""

    def call(*args: object, **kwargs: object) -> object:
        items = [one for arg in args for one in (arg if isinstance(arg, (list, tuple)) else [arg])]
        numbers = (int, float, tensors.Scalar, dynamic_lists.Segment)
        if not kwargs and all(isinstance(one, numbers) for one in items):
            if any(isinstance(one, (tensors.Scalar, dynamic_lists.Segment)) for one in items):
                if isinstance(result := staged(*args), tensors.Scalar):  # NumPy's has its own type.
                    current().events.approximations.add(user_location())
                return result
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
