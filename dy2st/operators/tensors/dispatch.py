"""Calls into Paddle's own functions, which are not converted."""

from __future__ import annotations

import re
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import paddle
import paddle.nn.functional as F

from ...bridge import patches
from ...bridge.ops import producer
from ...bridge.recorder import Value
from ...errors import ConversionError
from . import functions, inplace, sizes
from . import math as numeric
from .ndarray import unwrapped
from .scalars import Scalar, kind_of
from .shapes import product
from .values import cast, dims, dtype_of, is_exact, recorder

# The stand-ins that `eager_behaviour` installs know Scalars.
_PATCHES = patches.__name__

_PLAIN_CALLABLES = (types.FunctionType, types.BuiltinFunctionType, type)

# What Paddle's errors say when the same call would have worked in eager mode.
_STATIC_ONLY = re.compile(
    r"\bValue\b(?! type error)|[Ss]tatic|[Dd]ygraph|[Dd]ynamic (graph|mode)"
    r"|\b(pir|PIR)\b|Variable\b"
)

# Functions in which a number is an operand, and so takes the dtype of the tensor beside it.
_ELEMENTWISE = frozenset(
    "add subtract multiply divide pow remainder mod floor_divide maximum minimum equal not_equal "
    "less_than less_equal greater_than greater_equal masked_fill clip clamp lerp "
    "index_fill put_along_axis".split()
)


def in_place_functions() -> dict[Any, Callable[..., Any]]:
    found = {}
    for owner in (paddle.Tensor, paddle.tensor, paddle, F):
        for name, function in vars(owner).items():
            if name.endswith("_") and name[0] != "_" and isinstance(function, types.FunctionType):
                found[function] = in_place_version(name)
    return found


def in_place_version(name: str) -> Callable[..., Any]:
    if name in inplace.METHODS:
        return inplace.METHODS[name]
    if (source := inplace.out_of_place(name)) is None:
        return inplace.refused(name)
    return inplace.in_place(name[:-1], lambda *args, **kwargs: _call(source, args, kwargs))


def override(function: Any) -> Callable[..., Any] | None:
    """What to call while tracing in place of `function`, if it needs a stand-in."""
    if not isinstance(function, _PLAIN_CALLABLES):
        return None
    if function in _REPLACEMENTS:
        return lambda *args, **kwargs: call_library(function, args, kwargs)
    return numeric.REPLACEMENTS.get(function)


def call_library(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call one of Paddle's functions or tensor methods on staged arguments."""
    if isinstance(function, types.MethodType) and isinstance(function.__self__, Value):
        if isinstance(function.__func__, types.FunctionType):
            function, args = function.__func__, (function.__self__, *args)
    if function is paddle.is_tensor:
        return _REPLACEMENTS[function](*args, **kwargs)
    if isinstance(getattr(function, "__self__", None), paddle.Size):
        is_numel = function.__name__ == "numel"
        return product(function.__self__) if is_numel else function(*args, **kwargs)
    args = [unwrapped(arg) for arg in args]
    kwargs = {key: unwrapped(arg) for key, arg in kwargs.items()}
    try:
        if (out := kwargs.get("out")) is None:
            return _call(function, args, kwargs)
        del kwargs["out"]  # Static mode would ignore it.
        return _stored(out, _call(function, args, kwargs))
    except ConversionError:
        raise
    except Exception as error:
        if not _is_static_modes_doing(error, [*args, *kwargs.values()]):
            raise
        name = getattr(function, "__name__", type(function).__name__)
        cause = " ".join(str(error).split())[:300]
        raise ConversionError(
            f"Paddle cannot put this call of `{name}` in a graph: {cause}",
            "It may need a fixed size for a dimension, or a Python number for a run-time one. "
            "Otherwise write the step with other functions, or do it outside the converted code.",
        ) from error


def _is_static_modes_doing(error: Exception, args: list[Any]) -> bool:
    """Whether a call that failed might have worked in eager mode."""
    if isinstance(error, IndexError):
        return False
    given = [item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
    text = str(error)
    if any(isinstance(item, Scalar) for item in given) or _STATIC_ONLY.search(text):
        return True
    # A wrapper's own check may have met a -1. The errors of ops begin with their kind in brackets.
    is_dynamic = any(isinstance(item, Value) and None in dims(item) for item in given)
    return is_dynamic and ("-1" in text or not text.startswith("("))


def _stored(out: Any, result: Any) -> Any:
    if isinstance(out, Value):
        return inplace.store(out, result)
    return tuple(_stored(*pair) for pair in zip(out, result, strict=True))


def _call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if isinstance(function, _PLAIN_CALLABLES) and function in _REPLACEMENTS:
        return _opaque(_REPLACEMENTS[function](*args, **kwargs))
    if getattr(function, "__module__", None) == _PATCHES:
        return function(*args, **kwargs)
    given = [*args, *kwargs.values()]
    tensors = [arg for arg in given if type(arg) is Value and dtype_of(arg) != "bool"]
    name = getattr(function, "__name__", "").strip("_")

    def adapted(arg: Any) -> Any:
        if isinstance(arg, Scalar) and tensors and not name.endswith("close"):
            dtype = dtype_of(tensors[0])
            if not is_exact(dtype) if arg.kind is float else name in _ELEMENTWISE:
                return cast(arg.tensor, dtype)
        return functions.scalars_as_tensors(arg)

    result = function(*map(adapted, args), **{key: adapted(arg) for key, arg in kwargs.items()})
    return _opaque(result)


def _opaque(result: Any) -> Any:
    """Hide how an integer was made: Paddle would infer shapes from it even after a write."""
    if type(result) is Value and kind_of(result) is int and result.ndim < 2:
        if producer(result) == "pd_op.full":
            return recorder().value(recorder().var(result))
    return result


_REPLACEMENTS = in_place_functions() | functions.REPLACEMENTS | sizes.REPLACEMENTS
