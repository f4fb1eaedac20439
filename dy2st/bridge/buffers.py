"""Make CPU tensors for compiled code, at the cost of one kernel call and in any mode."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence

import paddle
from paddle import Tensor
from paddle.base import core

from ..ir import dtypes
from . import recorder

CPU = core.CPUPlace()
empty = core.eager.ops.empty  # (shape, dtype, place)
_assign = core.eager.ops.assign


def has_other_devices() -> bool:
    """Whether this build of Paddle can put a tensor anywhere but on the CPU."""
    accelerators = core.is_compiled_with_cuda(), core.is_compiled_with_xpu()
    return any(accelerators) or bool(core.get_all_custom_device_type())


def is_all_on_cpu(tensors: Sequence[Tensor]) -> bool:
    """Whether these tensors are on the CPU, and new ones would be made there."""
    is_default = paddle.get_device() == "cpu"
    return is_default and all(tensor.place.is_cpu_place() for tensor in tensors)


def paddle_dtype(dtype: str) -> paddle.dtype:
    return getattr(paddle, dtype)


def dtype_name(tensor: Tensor) -> str:
    return recorder.dtype_name(tensor.dtype)


def contiguous_copy(tensor: Tensor) -> Tensor:
    """A copy with no history. `Tensor.contiguous` would change the tensor itself."""
    return _assign(tensor.detach())


def copy_from(address: int, shape: list[int], dtype: str) -> Tensor:
    """A tensor with the elements that lie at an address, in row-major order."""
    tensor = empty(shape, paddle_dtype(dtype), CPU)
    ctypes.memmove(tensor.data_ptr(), address, math.prod(shape) * dtypes.itemsize(dtype))
    return tensor


def zeros(shape: list[int], dtype: str) -> Tensor:
    return core.eager.ops.full(shape, 0, paddle_dtype(dtype), CPU)
