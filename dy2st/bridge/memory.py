"""The memory of eager tensors: whether there is any, and sharing it with NumPy uncopied."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.base.framework import EagerParamBase

from ..ir.constants import Array

_CPU = paddle.CPUPlace()
_allocate = paddle.Tensor.__new__
# Paddle 3.3 wraps the constructor in Python that costs more than running a small model does.
_initialize = getattr(paddle, "original_init", paddle.Tensor.__init__)


class _Storage:
    """Offers a tensor's memory to NumPy, which `Tensor.__dlpack__` won't if it needs a gradient."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: object) -> Any:
        return self.tensor.get_tensor()._to_dlpack()


def view_of(tensor: Tensor) -> Array:
    """An array over a tensor's memory, which it keeps alive. A copy, off the CPU."""
    if tensor.place.is_cpu_place() and tensor.size and tensor.dtype != paddle.bfloat16:
        return np.from_dlpack(_Storage(tensor))
    array: Array = tensor.numpy()
    return array


def tensor_over(array: Array) -> Tensor:
    """A CPU tensor over a contiguous array's memory, which it keeps alive."""
    tensor = _allocate(paddle.Tensor)
    _initialize(tensor)
    tensor.get_tensor().set(array, _CPU, True)
    return tensor


def only_item(tensor: Tensor) -> int:
    """`tensor.item()` for an integer or a bool, in half the time."""
    return int(tensor._getitem_from_offset())


def adopt_memory(tensor: Tensor, view: Tensor) -> Tensor:
    """Have a tensor look at the memory that `view` does, and keep its own autograd history."""
    view.detach()._share_underline_tensor_to(tensor)
    return tensor


def is_parameter(tensor: object) -> bool:
    return isinstance(tensor, EagerParamBase)


def is_allocated(tensor: Tensor) -> bool:
    """False for a placeholder, such as an LSTM's dropout state, on which any op would fail."""
    return bool(tensor._is_initialized()) or 0 in tensor.shape
