"""The memory of eager tensors: whether there is any, and sharing it with NumPy uncopied."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle.base.framework import EagerParamBase

_CPU = paddle.CPUPlace()
_allocate = paddle.Tensor.__new__
# Paddle 3.3 wraps the constructor in Python that costs more than running a small model does.
_initialize = getattr(paddle, "original_init", paddle.Tensor.__init__)


class _Storage:
    """Offers a tensor's memory to NumPy, which `Tensor.__dlpack__` won't if it needs a gradient."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return self.tensor.get_tensor()._to_dlpack()


def view_of(tensor: Any) -> NDArray[Any]:
    """An array over a tensor's memory, which it keeps alive. A copy, off the CPU."""
    if tensor.place.is_cpu_place() and tensor.size and tensor.dtype != paddle.bfloat16:
        return np.from_dlpack(_Storage(tensor))
    array: NDArray[Any] = tensor.numpy()
    return array


def tensor_over(array: NDArray[Any]) -> Any:
    """A CPU tensor over a contiguous array's memory, which it keeps alive."""
    tensor = _allocate(paddle.Tensor)
    _initialize(tensor)
    tensor.get_tensor().set(array, _CPU, True)
    return tensor


def is_parameter(tensor: Any) -> bool:
    return isinstance(tensor, EagerParamBase)


def is_allocated(tensor: Any) -> bool:
    """False for a placeholder, such as an LSTM's dropout state, on which any op would fail."""
    return bool(tensor._is_initialized()) or 0 in tensor.shape
