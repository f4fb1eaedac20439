"""The attributes of tensors, as converted code reads and sets them."""

from __future__ import annotations

from collections.abc import Callable

import paddle

from ...bridge.ops import current_place, known_size, producer
from ...errors import ConversionError
from ..state.graph_value import Value
from .inplace import detach_in_place, store
from .ndarray import Array, as_graph_values
from .scalars import Integer, Scalar, scalar
from .shapes import dimension, shape_of, size_of
from .values import detach, dims, lift, require_gradient


class _Size(Scalar):
    """`x.size` when it is staged: a number that can also be called, as in `x.size(0)`."""

    def __init__(self, value: Value) -> None:
        super().__init__(scalar(size_of(value)), nonnegative=True)
        self._of = value

    def __call__(self, dim: int | None = None) -> Integer | list[Integer]:
        return shape_of(self._of) if dim is None else dimension(self._of, dim)


READERS: dict[str, Callable[[Value], object]] = {
    "shape": shape_of,
    "size": lambda x: _Size(x) if None in dims(x) else known_size(x.shape),
    "data": detach,
    "T": lambda x: x.T if x.ndim > 1 else x,
    "mT": lambda x: x.mT,
    "ndim": lambda x: x.ndim,
    "dtype": lambda x: x.dtype,
    "place": lambda x: current_place(),
    "device": lambda x: _device(),
    "is_cuda": lambda x: current_place().is_gpu_place(),
}
_EAGER_ONLY = frozenset("grad_fn is_leaf strides offset layout inplace_version name".split())


def get_attribute(item: Value | Array, name: str) -> object:
    """`item.name`, for a staged value."""
    if isinstance(item, Array):
        return getattr(item, name)
    if isinstance(item, Scalar):
        getattr(item.kind(), name)  # Raises for what a Python number lacks.
        if name in ("real", "numerator"):
            return +item
        if name not in vars(Scalar):
            raise ConversionError(f"`.{name}` of a run-time number is not supported")
        return getattr(item, name)
    if name in READERS:
        return READERS[name](lift(item))
    if name == "name" and isinstance(item, Value) and producer(item) != "pd_op.data":
        return f"eager_tmp_{item.hash()}"  # Nobody chose the name of an op's result.
    if name in _EAGER_ONLY and isinstance(item, Value):
        raise ConversionError(
            f"a tensor has no `.{name}` while it is being traced",
            "Read it outside the converted function.",
        )
    return getattr(item, name)


def _device() -> paddle.device.Device:
    return paddle.device.Device(paddle.get_device().replace("gpu", "cuda"))


def set_attribute(item: Value | Array, name: str, new: object) -> None:
    """`item.name = new`, for a staged value."""
    if isinstance(item, Scalar):
        setattr(item.kind(), name, new)
    elif name in ("grad", "grad_") and not isinstance(item, Array):
        setattr(item, name, new)  # A trace patches these properties.
    elif isinstance(item, Array) or name not in ("stop_gradient", "requires_grad", "data"):
        raise ConversionError(
            f"`.{name}` cannot be set on a tensor or an array while it is being traced",
            "Keep the information in a variable, or set it outside the converted function.",
        )
    elif name == "data":
        store(detach(lift(item)), detach(as_graph_values(new)))
    elif bool(new) == (name == "stop_gradient"):
        detach_in_place(lift(item))
    else:
        require_gradient(lift(item))
