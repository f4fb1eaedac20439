"""Make CPU tensors for compiled code, at the cost of one kernel call and in any mode."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence

import paddle
from paddle import Tensor
from paddle.base import core

from ..ir import TensorType, dtypes
from . import recorder
from .native_flags import CHECKS_NAN

CPU = core.CPUPlace()
empty = core.eager.ops.empty  # (shape, dtype, place)
_assign = core.eager.ops.assign


def cleared(shape: list[int], dtype: paddle.dtype, place: core.CPUPlace) -> Tensor:
    """Stands in for `empty` under `FLAGS_check_nan_inf`, which would check its stale memory."""
    return core.eager.ops.full(shape, 0, dtype, place)


@functools.cache
def warm_up() -> None:
    """The first `empty` of a process holds a lock for a while, which a fork would leave taken.

    Call this during a compile, since a fork waits for that.
    """
    zeros([1], "float32")
    empty([1], paddle.float32, CPU)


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


def type_of(tensor: Tensor) -> TensorType:
    return TensorType(recorder.dtype_name(tensor.dtype), tuple(tensor.shape))


def can_read_as(found: TensorType, declared: TensorType) -> bool:
    """Whether code that was compiled for `declared` can read a tensor of type `found`."""
    is_same_element = found.dtype == declared.dtype and found.size == declared.size == 1
    return declared.admits(found) or is_same_element


def contiguous_copy(tensor: Tensor) -> Tensor:
    """A copy with no history. `Tensor.contiguous` would change the tensor itself."""
    return _assign(tensor.detach())


def copier(dtype: str) -> Callable[[int, list[int]], Tensor]:
    """A function from an address and a shape to a tensor with a copy of the elements there."""
    kind, itemsize = paddle_dtype(dtype), dtypes.itemsize(dtype)

    def copy_from(address: int, shape: list[int]) -> Tensor:
        tensor = (cleared if CHECKS_NAN.value else empty)(shape, kind, CPU)
        ctypes.memmove(tensor.data_ptr(), address, math.prod(shape) * itemsize)
        return tensor

    return copy_from


def zeros(shape: list[int], dtype: str) -> Tensor:
    return cleared(shape, paddle_dtype(dtype), CPU)
