"""`paddle.to_tensor`, by eager's rules for dtypes, and with exact values."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from ...bridge.ops import dtype_named, run
from ...bridge.recorder import eager_mode
from .scalars import Scalar
from .values import TENSORS, cast, constant, copy, detach, dtype_of, lift
from .wrappers import real


def to_tensor(data: Any, dtype: Any = None, stop_gradient: bool = True) -> Any:
    wanted = dtype_named(dtype) if dtype else None
    leaves = _leaves(data := _real(data))
    if not any(isinstance(leaf, TENSORS) for leaf in leaves):
        with eager_mode():
            tensor = paddle.to_tensor(data, dtype, paddle.CPUPlace())
            found = dtype_of(tensor)
            array = (tensor.astype("float32") if found == "bfloat16" else tensor).numpy()
        value = constant(array, found)
    elif isinstance(data, TENSORS) and not isinstance(data, Scalar):
        value = copy(detach(data), wanted)
    else:
        value = copy(detach(_stacked(data, wanted or _common_dtype(data, leaves))))
    value.stop_gradient = stop_gradient
    return value


def _real(data: Any) -> Any:
    return [_real(item) for item in data] if isinstance(data, list | tuple) else real(data)


def _leaves(data: Any) -> list[Any]:
    if isinstance(data, list | tuple):
        return [leaf for item in data for leaf in _leaves(item)]
    return [data]


def _is_tensor(item: Any) -> bool:
    return isinstance(item, TENSORS) and not isinstance(item, Scalar)


def _common_dtype(data: Any, leaves: list[Any]) -> str:
    names = {dtype_of(x) if isinstance(x, TENSORS) else np.asarray(x).dtype.name for x in leaves}
    common = names.pop() if len(names) == 1 else np.result_type(*names).name
    if isinstance(data, list | tuple) and any(map(_is_tensor, data)):
        return common
    if "float" in common:
        return str(paddle.get_default_dtype())
    return "int64" if common == "int32" else common


def _stacked(data: Any, dtype: str) -> Any:
    if isinstance(data, TENSORS):
        return cast(lift(data), dtype)
    if isinstance(data, list | tuple) and any(isinstance(x, TENSORS) for x in _leaves(data)):
        return run("stack", [_stacked(item, dtype) for item in data], 0)
    return constant(data, dtype)
