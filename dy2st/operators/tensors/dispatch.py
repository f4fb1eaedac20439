"""Calls into Paddle's own functions, which are not converted."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from typing import Any

import paddle

from ...bridge import patches
from ...bridge.ops import producer
from ...concurrency import interrupts
from ...errors import ConversionError
from ...ir.dtypes import is_exact
from ..state.graph_value import Value
from ..state.pytree import leaves
from ..state.registry import REGISTRY, Function, Kind
from . import eager_errors, inplace
from .ndarray import Array, as_graph_values
from .scalars import Scalar, kind_of, scalars_as_tensors
from .shapes import product
from .values import cast, dims, dtype_of, recorder, value_of

# The patches that `eager_behaviour` installs come from this module, and take Scalars as they are.
_PATCHES = patches.__name__


# Functions in which a number is an operand, and so takes the dtype of the tensor beside it.
_ELEMENTWISE = frozenset(
    "add subtract multiply divide pow remainder mod floor_divide maximum minimum equal not_equal "
    "less_than less_equal greater_than greater_equal masked_fill clip clamp lerp "
    "index_fill".split()
)
_SEE_NUMPYS_DTYPE = ("to_tensor", "tensor", "where")


def call_library(
    function: Function,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    using: Function | None = None,
) -> object:
    """Call one of Paddle's functions or tensor methods on arguments that may be staged.

    `using` takes the place of a `paddle_function` override, for a function that has a `call` one.
    """
    if isinstance(owner := getattr(function, "__self__", None), paddle.Size):
        return product(owner) if function.__name__ == "numel" else function(*args, **kwargs)
    sees_dtype = getattr(function, "__name__", None) in _SEE_NUMPYS_DTYPE
    args = [_argument(arg, sees_dtype) for arg in args]
    kwargs = {key: _argument(arg, sees_dtype) for key, arg in kwargs.items()}
    unbound, operands = function, args
    if isinstance(function, types.MethodType) and isinstance(function.__self__, Value):
        if isinstance(function.__func__, types.FunctionType):
            unbound, operands = function.__func__, [function.__self__, *args]
    try:
        if (out := kwargs.get("out")) is None:
            return call_function(unbound, operands, kwargs, using)
        del kwargs["out"]  # Static mode would ignore it.
        return _stored(out, call_function(unbound, operands, kwargs, using))
    except ConversionError:
        raise
    except Exception as error:
        if eager_errors.would_raise_too(error, function, args, kwargs):
            raise
        name = getattr(function, "__name__", type(function).__name__)
        cause = " ".join(str(error).split())[:300]
        if any(
            type(leaf) is Value and None in dims(leaf)
            for leaf in leaves([*operands, *kwargs.values()])
        ):
            cause += " (Paddle takes a size that is not known until the graph runs for -1.)"
        raise ConversionError(
            f"Paddle cannot put this call of `{name}` in a graph: {cause}",
            "It may need a fixed size for a dimension, or a Python number for a run-time one. "
            "Otherwise write the step with other functions, or do it in `dy2st.in_python`.",
        ) from error
    finally:
        recorder().release_program()


def _argument(item: object, sees_dtype: bool = False) -> object:
    """Most of Paddle's functions take `np.float64` for the Python float that it also is."""
    if isinstance(item, Array) and item.is_number and item.dtype == "float64" and not sees_dtype:
        return Scalar(item.value)
    if type(item) is list or type(item) is tuple:
        return type(item)(map(_argument, item))
    return as_graph_values(item)


def _stored(out: Any, result: Any) -> Any:
    if isinstance(out, Value):
        return inplace.store(out, result)
    return tuple(_stored(*pair) for pair in zip(out, result, strict=True))


@interrupts.gate
def call_function(
    function: Function,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    using: Function | None = None,
) -> object:
    """Call one of Paddle's functions, or its override, on graph values and Scalars."""
    if override := using or REGISTRY.find(function, Kind.PADDLE_FUNCTION):
        return _opaque(override(*args, **kwargs))
    if getattr(function, "__module__", None) == _PATCHES:
        return function(*args, **kwargs)
    given = [*args, *kwargs.values()]
    tensors = [arg for arg in given if type(arg) is Value and dtype_of(arg) != "bool"]
    name = getattr(function, "__name__", "").strip("_")

    def adapted(arg: object) -> object:
        if isinstance(arg, Scalar) and tensors and name not in ("allclose", "isclose"):
            dtype = dtype_of(tensors[0])
            if not is_exact(dtype) if arg.kind is float else name in _ELEMENTWISE:
                return cast(arg.tensor, dtype)
        return scalars_as_tensors(arg)

    result = function(*map(adapted, args), **{key: adapted(arg) for key, arg in kwargs.items()})
    return _opaque(result)


def _opaque(result: object) -> object:
    """Hide how an integer was made: Paddle would infer shapes from it even after a write."""
    if type(result) is Value and kind_of(result) is int and result.ndim < 2:
        if producer(result) == "pd_op.full":
            return value_of(recorder().var(result))
    return result
