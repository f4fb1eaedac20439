"""In-place functions, as an out-of-place op and then a `write`.

In static mode Paddle's own versions only warn, and leave their target as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import paddle
import paddle.nn.functional as F

from ...errors import ConversionError
from ..state.graph_value import Value
from ..state.pytree import leaves
from ..state.registry import Function
from .creation import to_tensor
from .indexing import set_item
from .scalars import Scalar
from .values import (
    cast,
    constant,
    copy,
    detach,
    dims,
    dtype_of,
    emit,
    lift,
    may_match,
    overwrite,
    rebind,
)

# These change how a tensor reads its memory, and not the memory.
_RESHAPING = ("reshape", "squeeze", "unsqueeze", "flatten", "transpose", "t")
_FLATTENING = ("cumsum", "cumprod")  # given no axis
_OTHER_NAMES = {"clamp": "clip", "mul": "multiply", "sub": "subtract", "div": "divide"}


def store(target: Value, new: Value) -> Value:
    """Give `target` new contents, and their shape and dtype if those differ."""
    if dtype_of(target) == dtype_of(new) and may_match(dims(target), dims(new)):
        return overwrite(target, new)
    return rebind(target, copy(new))


def store_contents(target: Value, new: Value) -> Value:
    """Like `store`, but `target` keeps its history, as in eager under an op with no backward."""
    with paddle.no_grad():
        return store(target, new)


def in_place(name: str, function: Callable[..., Any]) -> Callable[..., Value]:
    """Make the in-place version of `function`, whose name is `name`."""

    def compute_and_store(*args: Any, **kwargs: Any) -> Value:
        position = int(name == "where")
        target: Any = (
            args[position] if len(args) > position else kwargs.get("input", kwargs.get("x"))
        )
        new = function(*args, **kwargs)
        if name in _RESHAPING:
            return rebind(target, new)
        if name not in _FLATTENING and not may_match(dims(target), dims(new)):
            raise ValueError(
                f"The shape of broadcast output {new.shape} is different from that of "
                f"inplace tensor {target.shape} in the Inplace operation."
            )
        return (store_contents if name == "floor_divide" else store)(target, new)

    return compute_and_store


def out_of_place(name: str) -> Function | None:
    """The function that computes what the in-place function `name` stores, if there is one."""
    stem = _OTHER_NAMES.get(name[:-1], name[:-1])
    found = _SOURCES.get(stem) or getattr(paddle, stem, None) or getattr(F, stem, None)
    return found if callable(found) else None


def _like(x: Value, make: Callable[..., Value], **options: object) -> Value:
    shape = emit("shape64", x) if None in dims(x) else x.shape
    return make(shape=shape, dtype=x.dtype, **options)


def _normal(x: Value, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Value:
    return _like(x, paddle.tensor.random.gaussian, mean=mean, std=std)


def _uniform(
    x: Value, min: float = 0, max: float = 1.0, seed: int = 0, name: str | None = None
) -> Value:
    return _like(x, paddle.uniform, min=min, max=max, seed=seed)


def _bernoulli(x: Value, p: float = 0.5, name: str | None = None) -> Value:
    return cast(_uniform(x, 0.0, 1.0) <= p, dtype_of(x))


def _log_normal(x: Value, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> object:
    return paddle.exp(_normal(x, mean, std))


def _cauchy(x: Value, loc: float = 0, scale: float = 1, name: str | None = None) -> object:
    return paddle.tan((_normal(x) - 0.5) * np.pi) * scale + loc


def _geometric(x: Value, probs: object, name: str | None = None) -> object:
    chances = cast(to_tensor(probs), dtype_of(x))
    return paddle.log(_uniform(x, float(np.finfo(dtype_of(x)).tiny))) / paddle.log1p(-chances)


def _fill_diagonal(x: Value, value: float, offset: int = 0, wrap: bool = False) -> Value:
    return emit("fill_diagonal", x, value, offset, wrap if x.ndim == 2 else True)


def fill_diagonal_tensor(
    x: Value, y: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    return emit(
        "fill_diagonal_tensor", x, y.reshape([1, -1]) if y.ndim == 1 else y, offset, dim1, dim2
    )


_SOURCES: dict[str, Function] = {
    "normal": _normal,
    "uniform": _uniform,
    "bernoulli": _bernoulli,
    "log_normal": _log_normal,
    "cauchy": _cauchy,
    "geometric": _geometric,
    "exponential": lambda x, lam=1.0, name=None: emit("exponential_", copy(x), lam),
    "fill_diagonal": _fill_diagonal,
    "fill_diagonal_tensor": fill_diagonal_tensor,
    "apply": lambda x, func: func(x),
}


def fill(x: Value, value: object) -> Value:
    if not isinstance(value, Scalar | int | float):
        raise TypeError(f"The type of 'value'  must be int or float, but received {type(value)}.")
    set_item(x, ..., value)
    return x


def copy_from(x: Value, source: Value, blocking: bool = True) -> Value:
    if dtype_of(x) != dtype_of(source):
        raise RuntimeError(f"a {dtype_of(source)} tensor cannot be copied to a {dtype_of(x)} one")
    return store_contents(x, source)


def set_value(x: Value, value: object) -> None:
    new = detach(value) if isinstance(value, Value) else constant(value)
    if not may_match(dims(x), dims(new)):
        raise AssertionError(f"Variable Shape not match: {x.shape} is set to {new.shape}")
    if dtype_of(x) != dtype_of(new):
        raise AssertionError(f"Variable dtype not match: {x.dtype} is set to {new.dtype}")
    store_contents(x, new)


def initialize(x: Value, number: float) -> None:
    with paddle.no_grad():
        fill(lift(x), number)


def refuse_initializer() -> NoReturn:
    raise ConversionError(
        "only the initializer `Constant` can be applied to a tensor in a graph",
        "Use the tensor's `normal_`, `uniform_` or `copy_`, or initialise it beforehand.",
    )


def detach_in_place(x: Value) -> Value:
    rebind(x, detach(x)).stop_gradient = True
    return x


def assign(x: object) -> Value:
    """The tensor that `paddle.assign` makes of `x`."""
    if isinstance(x, Value) and not isinstance(x, Scalar):
        return copy(x)
    items = x if isinstance(x, list | tuple | np.ndarray) else [x]
    return to_tensor(items, "float64" if any(map(_is_float, leaves(items))) else None)


def _is_float(item: object) -> bool:
    return isinstance(item, float) or (isinstance(item, Scalar) and item.kind is float)


def refused(name: str) -> Callable[..., NoReturn]:
    """Make a stand-in for a tensor method that no graph can have."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise ConversionError(
            f"`{name}` acts on a tensor's memory or autograd state, which a graph does not have",
            "Call it outside the converted function.",
        )

    return refuse


METHODS: dict[str, Function] = {
    "fill_": fill,
    "zero_": lambda x: fill(x, 0),
    "copy_": copy_from,
    "set_value": set_value,
    "detach_": detach_in_place,
}
