"""`paddle.to_tensor`, by eager's rules for dtypes, and with exact values."""

from __future__ import annotations

import numpy as np
import paddle

from ...bridge.ops import dtype_named
from ...bridge.recorder import eager_mode
from ...ir.dtypes import is_float
from ..state.graph_value import Value
from ..state.pytree import leaves, tree_map
from .scalars import is_tensor
from .values import TENSORS, cast, constant, copy, detach, dtype_of, emit, lift, require_gradient
from .wrappers import staged_size


def to_tensor(data: object, dtype: object = None, stop_gradient: bool = True) -> Value:
    wanted = dtype_named(dtype) if dtype else None
    items = list(leaves(data := tree_map(staged_size, data)))
    if not any(isinstance(leaf, TENSORS) for leaf in items):
        with eager_mode():
            tensor = paddle.to_tensor(data, dtype, paddle.CPUPlace())
            found = dtype_of(tensor)
            array = (tensor.astype("float32") if found == "bfloat16" else tensor).numpy()
        value = constant(array, found)
    elif is_tensor(data):
        value = copy(detach(data), wanted)
    else:
        value = copy(detach(_stacked(data, wanted or _common_dtype(data, items))))
    value.stop_gradient = True
    if not stop_gradient:
        require_gradient(value)
    return value


def _common_dtype(data: object, items: list[object]) -> str:
    names = {dtype_of(x) if isinstance(x, TENSORS) else np.asarray(x).dtype.name for x in items}
    common = names.pop() if len(names) == 1 else np.result_type(*names).name
    if isinstance(data, list | tuple) and any(map(is_tensor, data)):
        return common
    if is_float(common):
        return str(paddle.get_default_dtype())
    return "int64" if common == "int32" else common


def _stacked(data: object, dtype: str) -> Value:
    if isinstance(data, TENSORS):
        return cast(lift(data), dtype)
    if isinstance(data, list | tuple) and any(isinstance(x, TENSORS) for x in leaves(data)):
        return emit("stack", [_stacked(item, dtype) for item in data], 0)
    return constant(data, dtype)
