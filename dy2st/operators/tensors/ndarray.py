"""NumPy arrays whose items are known only at run time."""

from __future__ import annotations

import functools
import operator
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir.dtypes import is_exact
from ..state.caveats import in_any_order, in_row_major, note_array_reshape
from ..state.graph_value import Value
from ..state.pytree import leaves
from ..state.registry import Function
from ..state.staged_strings import hole_for
from .creation import to_tensor
from .indexing import get_item, set_item
from .scalars import (
    COMPARISONS,
    Integer,
    Scalar,
    apply,
    check,
    define_operators,
    python_operator,
    scalar,
)
from .shapes import length_of, reshaped, shape_of, size_of
from .values import TENSORS, cast, constant, copy, detach, dtype_of, emit, lift, refuse_python_value
from .wrappers import staged_size

_REDUCTIONS = ("sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin")
_UFUNC_OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "power": "pow",
    "matmul": "matmul",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}
_UFUNCS = {"absolute": "abs"} | {
    name: name
    for name in """sqrt exp log log2 log10 tanh sin cos floor ceil isnan isinf isfinite maximum
    minimum logical_and logical_or logical_xor logical_not""".split()
}


class Array:
    """What `.numpy()` gives while tracing: a graph value that acts as NumPy would, or refuses."""

    __slots__ = ("is_number", "is_snapshot", "value")

    def __init__(self, value: Value, *, is_number: bool = False, is_snapshot: bool = False) -> None:
        self.value = value
        self.is_number = is_number  # a NumPy scalar, which meets tensors unlike a 0-d array
        self.is_snapshot = is_snapshot  # a copy, where NumPy has a view: no write may pass

    @property
    def shape(self) -> tuple[Integer, ...]:
        return tuple(shape_of(self))

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(dtype_of(self.value))

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> Integer:
        return size_of(self.value)

    @property
    def T(self) -> Array:
        return self.transpose()

    def __len__(self) -> int:
        return operator.index(length_of(self))

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: object) -> Array:
        found = get_item(self.value, items := _key(key))
        if not found.shape and all(item is not ... for item in items):
            return _result(copy(found))
        if not any(map(_rank, (picks := _picks(items)).values())):
            return Array(copy(found)) if self.is_number else self._view(found)
        return Array(found if 0 in picks else in_any_order(found))  # The picked axis goes first.

    def __setitem__(self, key: object, new: object) -> None:
        if self.is_number:
            raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")
        if self.is_snapshot:
            refuse("writing through this view")
        if isinstance(new, Scalar) and self.dtype.kind in "iu":
            new, limits = scalar(new, int), np.iinfo(self.dtype.name)
            if limits.bits < 64:
                error = OverflowError(f"Python integer out of bounds for {self.dtype}")
                check((new < limits.min) | (new > limits.max), error)
        set_item(self.value, _key(key), detach(_operand(new, self.dtype.name)))

    def _view(self, value: Value) -> Array:
        if self.is_number:  # It has no memory to share.
            return _result(copy(value))
        return Array(value, is_snapshot=self.is_snapshot)

    def __neg__(self) -> Array:
        return typing.cast(Array, array_operator("mul", self, -np.ones((), self.dtype)))

    def __pos__(self) -> Array:
        return _result(copy(self.value))

    def __abs__(self) -> Array:
        return _result(_through_int64(lambda value: emit("abs", value), self.value))

    def __invert__(self) -> Array:
        return _result(emit("bitwise_not", self.value))

    def __round__(self, ndigits: int | None = None) -> Array | Scalar:
        if not self.is_number:
            raise TypeError("type numpy.ndarray doesn't define __round__ method")
        if ndigits is None:
            return round(self.item())
        if self.dtype.kind != "f" or ndigits < 0:
            refuse("this form of `round`")
        scale = constant(10.0**ndigits, self.dtype.name)  # NumPy rounds the product as it is.
        return _result(emit("round", self.value * scale, 0) / scale)

    def item(self, *position: object) -> Scalar:
        source = self.ravel() if len(position) == 1 else self
        return scalar((source[position] if position else source).value)

    def tolist(self) -> object:
        return [row.tolist() for row in self] if self.ndim else self.item()

    def astype(self, dtype: np.typing.DTypeLike) -> Array:
        return Array(copy(self.value, np.dtype(dtype).name), is_number=self.is_number)

    def copy(self) -> Array:
        return Array(in_row_major(copy(self.value)), is_number=self.is_number)

    def fill(self, value: object) -> None:
        self[...] = value

    def nonzero(self) -> tuple[Array, ...]:
        return tuple(Array(emit("nonzero", cast(self.value, "bool"))).T)

    def reshape(self, *shape: object) -> Array:
        return self._reshaped(self.value, _spread(shape))

    def ravel(self) -> Array:
        return self._reshaped(self.value.contiguous(), [-1])

    def _reshaped(self, source: Value, shape: object) -> Array:
        result = reshaped(source, as_graph_values(shape))
        if self.ndim > 1:
            note_array_reshape(self.value, result)
        return self._view(result)

    def flatten(self) -> Array:
        return self.copy().ravel()

    def transpose(self, *axes: object) -> Array:
        return self._view(
            paddle.transpose(self.value, [*(_spread(axes) or range(self.ndim)[::-1])])
        )

    def squeeze(self, axis: int | None = None) -> Array:
        for one in () if axis is None else np.atleast_1d(axis):
            error = ValueError("cannot select an axis to squeeze out whose size is not 1")
            check(self.shape[one] != 1, error)
        return self._view(paddle.squeeze(self.value, axis))

    def _reduce(self, name: str, axis: int | None = None, *, keepdims: bool = False) -> Array:
        dtype = getattr(_sample(self), name)(axis).dtype.name
        if not fits_a_tensor(np.dtype(dtype)):
            refuse(f"a `{name}` of dtype {dtype}")
        if name in ("argmax", "argmin", "max", "min"):
            source = cast(self.value, "int64") if is_exact(self.dtype.name) else self.value
        else:
            source = cast(self.value, dtype)
        return _result(cast(getattr(paddle, name)(source, axis=axis, keepdim=keepdims), dtype))

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, name)
        if not name.startswith("_"):
            if hasattr(np.ndarray, name):
                refuse(f"`.{name}`")
            if hasattr(Value, name):
                return getattr(copy(self.value), name)
        raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        name = ufunc.__name__
        if method != "__call__" or options or name not in _UFUNCS | _UFUNC_OPERATORS:
            refuse(f"`np.{name}`")
        if name in _UFUNC_OPERATORS:
            return array_operator(_UFUNC_OPERATORS[name], *inputs)
        dtype = _outcome(ufunc, *inputs)
        working = "float64" if name in ("isnan", "isinf", "isfinite") else dtype
        return _result(emit(_UFUNCS[name], *(_operand(item, working) for item in inputs)))

    def __array_function__(
        self,
        function: Function,
        classes: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        name = {"amax": "max", "amin": "min"}.get(function.__name__, function.__name__)
        if not args or args[0] is not self or name not in (*_REDUCTIONS, "reshape", "ravel"):
            refuse(f"`np.{name}`")
        return getattr(self, name)(*args[1:], **kwargs)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse("making a real array")

    def __bool__(self) -> NoReturn:
        refuse_python_value("bool")

    def __index__(self) -> NoReturn:
        refuse_python_value("int")

    __int__ = __index__

    def __float__(self) -> NoReturn:
        refuse_python_value("float")

    def __hash__(self) -> NoReturn:
        refuse("using it as a key")

    def _text(self, render: Callable[[object], str]) -> str:
        index = () if self.is_number else ...
        return hole_for(self.value, lambda tensor: render(tensor.numpy()[index]))

    def __format__(self, spec: str) -> str:
        return self._text(lambda array: format(array, spec))

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)


def held_value(item: Value | Array) -> Value:
    """The graph value that holds the items of a staged tensor, number or array."""
    return item.value if isinstance(item, Array) else item


def fits_a_tensor(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind in "bifc" or dtype == np.uint8


def to_array(tensor: Value) -> Array:
    """`Tensor.numpy`."""
    if dtype_of(tensor) == "bfloat16":
        refuse("reading bfloat16")
    return Array(copy(detach(tensor)))


def as_graph_values(item: object) -> Any:
    """Replace Arrays and eager tensors by graph values, in lists, tuples and slices too."""
    if isinstance(item, Array):
        return item.value
    if isinstance(item, slice):
        return slice(*as_graph_values((item.start, item.stop, item.step)))
    if isinstance(item, list | tuple) and type(item) in (list, tuple, paddle.Size):
        return (tuple if type(item) is tuple else list)(map(as_graph_values, item))
    return lift(staged_size(item))


def as_operands(*items: object) -> list[Value]:
    """Give arrays and numbers the dtype in which NumPy would combine them."""
    dtype = np.result_type(*map(_sample, items)).name  # type: ignore[arg-type]
    return [_operand(item, dtype) for item in items]


def array_operator(name: str, left: object, right: object) -> object:
    known = (Array, Scalar, np.ndarray, np.generic, int, float, complex, list, tuple)
    if not (isinstance(left, known) and isinstance(right, known)):
        return NotImplemented
    if name in COMPARISONS:
        working = _outcome(np.add, left, right)
    else:
        working = _outcome(np.multiply if name == "matmul" else python_operator(name), left, right)
    # Kernels are missing for narrow integers. Wrapping around afterwards gives the same answer.
    wide = "int64" if is_exact(working) else "float32" if working == "float16" else working
    operands = [cast(_operand(item, working), wide) for item in (left, right)]
    if name in COMPARISONS and is_exact(working):
        operands = [_operand(item, wide) for item in (left, right)]
    value = paddle.matmul(*operands) if name == "matmul" else apply(name, *operands)
    return _result(value if name in COMPARISONS else cast(value, working))


def _through_int64(function: Callable[[Value], Value], value: Value) -> Value:
    dtype = dtype_of(value)
    return cast(function(cast(value, "int64")), dtype) if is_exact(dtype) else function(value)


def _result(value: Value) -> Array:
    return Array(value, is_number=not value.shape)


def _key(key: object) -> tuple[object, ...]:
    """An index for a tensor. Unlike NumPy, Paddle takes no int for an array of indices."""
    items: tuple[object, ...] = as_graph_values(key if isinstance(key, tuple) else (key,))
    picks = _picks(items)
    if any(map(_rank, picks.values())) and max(picks) - min(picks) >= len(picks):
        if not all(map(_rank, picks.values())):
            refuse("indexing by an array and an int that are not side by side")
    return items


def _picks(key: tuple[object, ...]) -> dict[int, object]:
    """The ints, masks and arrays of an index, by position."""
    others = (types.NoneType, types.EllipsisType, slice)
    return {n: item for n, item in enumerate(key) if not isinstance(item, others)}


def _rank(item: Any) -> int:
    return int(item.ndim if isinstance(item, TENSORS) else isinstance(item, list) or np.ndim(item))


def _spread(args: tuple[object, ...]) -> Any:
    return args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args


def _sample(item: Any) -> object:
    """Make a real number or array that NumPy promotes as it would `item`."""
    if isinstance(item, Scalar):
        return item.kind(1)
    if isinstance(item, Array | np.ndarray | list | tuple):
        array = item if isinstance(item, Array) else np.asarray(item)
        return np.ones([1] * array.ndim, array.dtype)
    return type(item)(1)


def _outcome(function: Function, *operands: object) -> str:
    """The dtype of what a NumPy function gives for these operands."""
    return np.asarray(function(*map(_sample, operands))).dtype.name


def _operand(item: object, dtype: str) -> Value:
    item = as_graph_values(item)
    if isinstance(item, list | tuple) and any(isinstance(leaf, Value) for leaf in leaves(item)):
        return to_tensor(item, dtype)
    if isinstance(item, Value):
        return cast(item.tensor if isinstance(item, Scalar) else item, dtype)
    return constant(item, dtype)


def refuse(use: str) -> NoReturn:
    raise ConversionError(
        f"{use} is not supported on a NumPy array whose items are not known until the graph runs",
        "Do this with Paddle's functions, on the tensor, or in `dy2st.in_python`.",
    )


define_operators(Array, array_operator, "matmul")
