"""Ops that Paddle's static wrappers make otherwise than its eager ones do.

A rule gets the op's name, a function that makes it, and its operands and attributes in the order
of `paddle._C_ops`. It usually corrects those, and ends in `build`.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import paddle

from ...errors import user_location
from ..state import caveats
from ..state.graph_value import Value
from ..state.registry import Function, Overrides
from ..tensors.shape_inference import build
from ..tensors.values import constant, dtype_of, emit, index_put, reshape
from ..tensors.wrappers import as_op

OVERRIDES = Overrides()

# The positions of numbers that static mode passes to the kernel as float32, and eager as they are.
_NARROWED = {"scale": (1,), "clip": (1, 2), "full_like": (1,), "pad": (2,)}


@OVERRIDES.op("pool2d")
def _pool2d(name: str, op: Function, operands: list[object]) -> object:
    """The wrapper gives the known sizes one dimension, and the op wants all of them alike."""
    if isinstance(sizes := operands[1], list):
        sizes[:] = [reshape(size, []) if isinstance(size, Value) else size for size in sizes]
    return build(name, op, operands)


@OVERRIDES.op("batch_norm")
def _batch_norm(name: str, op: Function, operands: list[object]) -> object:
    """This op updates the running statistics in eager mode only. Its in-place form always does."""
    return build("batch_norm_", as_op(functools.partial(emit, "batch_norm_")), operands)


@OVERRIDES.op("fake_quantize_dequantize_moving_average_abs_max")
def _fake_quantize(name: str, op: Function, operands: list[Any]) -> object:
    """In eval mode the kernel gives no new scale. A layer that is not converted stores it."""
    results: Any = build(name, op, operands)
    is_test = operands[6]
    return (results[0], emit("assign", operands[1]), *results[2:]) if is_test else results


@OVERRIDES.op("embedding")
def _embedding(name: str, op: Function, operands: list[Any]) -> object:
    is_sparse = len(operands) > 3 and operands[3] is True
    if is_sparse and paddle.is_grad_enabled() and not operands[1].stop_gradient:
        caveats.warn(
            user_location(),
            "this embedding gets a dense gradient, so a lazy optimizer will update all its rows",
        )
    return build(name, op, operands)


@OVERRIDES.op("transpose")
def _transpose(name: str, op: Function, operands: list[Any]) -> object:
    """Eager leaves the last axes in place, if the order does not name them."""
    if len(operands) > 1 and isinstance(operands[1], list | tuple):
        operands[1] = [*operands[1], *range(len(operands[1]), operands[0].ndim)]
    return build(name, op, operands)


@OVERRIDES.op("index_put")
def _index_put(name: str, op: Function, operands: list[Any]) -> object:
    return index_put(*operands)


@OVERRIDES.op("full")
def _full(name: str, op: Function, operands: list[Any]) -> object:
    """The op takes its value as a double, which cannot hold every int64."""
    if type(number := operands[1]) is int and float(number) != number:
        return paddle.expand(constant(number).cast(operands[2]), operands[0])
    return build(name, op, operands)


@OVERRIDES.op(*_NARROWED)
def _keep_digits(name: str, op: Function, operands: list[Any]) -> object:
    for position in _NARROWED[name]:
        if position < len(operands) and _loses_digits(number := operands[position]):
            if name == "full_like" or dtype_of(operands[0]) in ("float64", "int32", "int64"):
                operands[position] = constant([number])
    return build(name, op, operands)


def _loses_digits(number: object) -> bool:
    if not isinstance(number, int | float) or number != number:
        return False
    with np.errstate(over="ignore"):
        return float(np.float32(number)) != number
