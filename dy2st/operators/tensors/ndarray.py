"""NumPy arrays whose items are known only at run time."""

from __future__ import annotations

import functools
import operator
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir.dtypes import is_exact
from ..state.graph_value import Value
from ..state.registry import Function
from ..state.staged_strings import hole_for
from .indexing import get_item
from .scalars import (
    COMPARISONS,
    Integer,
    Scalar,
    apply,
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
    for name in "sqrt exp log tanh sin cos floor ceil isnan isinf isfinite maximum minimum".split()
}


class Array:
    """What `.numpy()` gives while tracing: a graph value that acts as NumPy would, or refuses."""

    __slots__ = ("is_number", "value")

    def __init__(self, value: Value, *, is_number: bool = False) -> None:
        self.value = value
        self.is_number = is_number  # a NumPy scalar, which meets tensors unlike a 0-d array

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
        items = as_graph_values(key if isinstance(key, tuple) else (key,))
        points = [i for i in items if not (i is None or i is Ellipsis or isinstance(i, slice))]
        if 1 < len(points) < len(items) and any(_rank(item) for item in points):
            _refuse("indexing by arrays, ints and slices at once")
        return _result(get_item(self.value, items))

    def __setitem__(self, key: object, new: object) -> NoReturn:
        _refuse("assigning to items")

    def __neg__(self) -> Array:
        return typing.cast(Array, array_operator("mul", self, -np.ones((), self.dtype)))

    def __pos__(self) -> Array:
        return self

    def __abs__(self) -> Array:
        return _result(_through_int64(lambda value: emit("abs", value), self.value))

    def __invert__(self) -> Array:
        return _result(emit("bitwise_not", self.value))

    def item(self, *position: object) -> Scalar:
        source = self.ravel() if len(position) == 1 else self
        return scalar((source[position] if position else source).value)

    def tolist(self) -> object:
        return [row.tolist() for row in self] if self.ndim else self.item()

    def astype(self, dtype: np.typing.DTypeLike) -> Array:
        return Array(cast(self.value, np.dtype(dtype).name), is_number=self.is_number)

    def copy(self) -> Array:
        return self

    def reshape(self, *shape: object) -> Array:
        return Array(reshaped(self.value, as_graph_values(_spread(shape))))

    def ravel(self) -> Array:
        return self.reshape(-1)

    flatten = ravel

    def transpose(self, *axes: object) -> Array:
        return Array(paddle.transpose(self.value, [*(_spread(axes) or range(self.ndim)[::-1])]))

    def squeeze(self, axis: int | None = None) -> Array:
        return Array(paddle.squeeze(self.value, axis))

    def _reduce(self, name: str, axis: int | None = None, *, keepdims: bool = False) -> Array:
        dtype = getattr(_sample(self), name)(axis).dtype.name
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
                _refuse(f"`.{name}`")
            if hasattr(Value, name):
                return getattr(copy(self.value), name)
        raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        name = ufunc.__name__
        if method != "__call__" or options or name not in _UFUNCS | _UFUNC_OPERATORS:
            _refuse(f"`np.{name}`")
        if name in _UFUNC_OPERATORS:
            return array_operator(_UFUNC_OPERATORS[name], *inputs)
        dtype = _outcome(ufunc, *inputs)
        working = "float64" if name in ("isnan", "isinf", "isfinite") else dtype
        return _result(emit(_UFUNCS[name], *(_operand(item, working) for item in inputs)))

    def __array_function__(
        self,
        function: Function,
        types: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        name = {"amax": "max", "amin": "min"}.get(function.__name__, function.__name__)
        if not args or args[0] is not self or name not in (*_REDUCTIONS, "reshape", "ravel"):
            _refuse(f"`np.{name}`")
        return getattr(self, name)(*args[1:], **kwargs)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        _refuse("making a real array")

    def __bool__(self) -> NoReturn:
        refuse_python_value("bool")

    def __index__(self) -> NoReturn:
        refuse_python_value("int")

    __int__ = __index__

    def __float__(self) -> NoReturn:
        refuse_python_value("float")

    def __hash__(self) -> NoReturn:
        _refuse("using it as a key")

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


def to_array(tensor: Value) -> Array:
    """`Tensor.numpy`."""
    if dtype_of(tensor) == "bfloat16":
        _refuse("reading bfloat16")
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
    return cast(item, dtype) if isinstance(item, Value) else constant(item, dtype)


def _refuse(use: str) -> NoReturn:
    raise ConversionError(
        f"{use} is not supported on a NumPy array whose items are not known until the graph runs",
        "Do this with Paddle's functions, on the tensor, or in `dy2st.in_python`.",
    )


define_operators(Array, array_operator, "matmul")
