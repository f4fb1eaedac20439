"""Constants, filled tensors and ranges."""

from __future__ import annotations

import numpy as np

from .....ir import TensorType, dtypes
from .. import arrays
from ..arrays import Integers, arange, expand, number, scalar, shape_of, stack, unsqueeze
from ..builder import Builder, Value
from ..folding import Array
from ..registry import lowers


@lowers("constant")
def constant(graph: Builder, *, value: Array, result: TensorType) -> Value:
    if result.dtype == "bfloat16" and value.dtype == np.uint16:  # as Paddle hands it to NumPy
        return graph.constant((value.astype(np.uint32) << 16).view(np.float32), "bfloat16")
    return graph.constant(value)


@lowers("pd_op.full")
def full(graph: Builder, *, shape: list[int], value: float, result: TensorType) -> Value:
    return arrays.full(graph, shape, _clamped(value, result.dtype), result.dtype)


def _clamped(value: float, dtype: str) -> float:
    """A fill as `dtype` holds it. PIR keeps a double, which rounds the largest int64 upwards."""
    if not dtypes.is_integer(dtype):
        return value
    limits = np.iinfo("int64" if dtype == "int64" else "int32")
    return int(np.array(int(min(max(value, limits.min), limits.max))).astype(dtype))


@lowers("pd_op.full_int_array")
def full_int_array(graph: Builder, *, value: list[int]) -> Value:
    return graph.constant(value, "int64")


@lowers("pd_op.assign_value")
def assign_value(
    graph: Builder, _: Value | None = None, *, values: list[float], result: TensorType
) -> Value:
    items = [_clamped(value, result.dtype) for value in values]
    return arrays.reshape(graph.constant(items, result.dtype), [n or 0 for n in result.shape])


@lowers("pd_op.full_with_tensor")
def full_with_tensor(graph: Builder, value: Value, shape: Integers, *, result: TensorType) -> Value:
    value, shape = scalar(value.to(result.dtype)), arrays.vector(graph, shape)
    graph.require(shape >= 0, "a dimension is negative", RuntimeError)
    fill = number(value)
    return expand(value, shape) if fill is None else arrays.full(graph, shape, fill, result.dtype)


@lowers("pd_op.full_like", "pd_op.fill")
def full_like(graph: Builder, x: Value, value: Value, *, result: TensorType) -> Value:
    return full_with_tensor(graph, value, shape_of(x), result=result)


@lowers("pd_op.empty")
def empty(graph: Builder, shape: Integers, *, result: TensorType) -> Value:
    return arrays.full(graph, shape, 0, result.dtype)


@lowers("pd_op.empty_like")
def empty_like(graph: Builder, x: Value, *, result: TensorType) -> Value:
    return arrays.full_like(x, 0, result.dtype)


@lowers("pd_op.arange")
def arange_(graph: Builder, start: Value, end: Value, step: Value, *, result: TensorType) -> Value:
    bounds = [start, end, step]
    floats = [x.dtype for x in bounds if x.is_float]
    return graph.Range(*(scalar(x.to(max(floats, default="int64"))) for x in bounds))


@lowers("pd_op.range_v2")
def range_(graph: Builder, start: Value, end: Value, step: Value, *, result: TensorType) -> Value:
    """Unlike `arange`, it includes its end."""
    start, end, step = (scalar(x.to(result.dtype)) for x in (start, end, step))
    return start + arange(((end - start) / step + 1).to("int64")).to(result.dtype) * step


@lowers("pd_op.linspace")
def linspace(graph: Builder, start: Value, stop: Value, num: Value, *, result: TensorType) -> Value:
    start, stop = (scalar(x.to(result.dtype)).to("float64") for x in (start, stop))
    length = scalar(num.to("int64"))
    index, last = arange(length).to("float64"), graph.Max(length - 1, 1).to("float64")
    step = (stop - start) / last
    return graph.Where(index * 2 < last, start + step * index, stop - step * (last - index))


@lowers("pd_op.logspace")
def logspace(
    graph: Builder, start: Value, stop: Value, num: Value, base: Value, *, result: TensorType
) -> Value:
    exponents = linspace(graph, start, stop, num, result=result)
    return graph.Pow(scalar(base.to("float64")), exponents)


@lowers("pd_op.eye")
def eye(graph: Builder, rows: Value, columns: Value) -> Value:
    row, column = (arange(scalar(n.to("int64"))) for n in (rows, columns))
    return graph.Equal(unsqueeze(row, 1), column)


@lowers("pd_op.one_hot")
def one_hot(graph: Builder, x: Value, classes: Value) -> Value:
    labels = arange(scalar(classes.to("int64")))
    checked = arrays.take(labels, arrays.not_negative(x), error=ValueError)
    return graph.Equal(unsqueeze(checked, -1), labels)


@lowers("pd_op.meshgrid")
def meshgrid(graph: Builder, xs: list[Value]) -> list[Value]:
    xs = [arrays.flatten(x) for x in xs]
    shape = [shape_of(x) for x in xs]
    return [expand(arrays.along(x, axis, len(xs)), shape) for axis, x in enumerate(xs)]


@lowers("pd_op.tril_indices")
def tril_indices(graph: Builder, *, rows: int, cols: int, offset: int) -> Value:
    return stack([graph.constant(x) for x in np.tril_indices(rows, offset, cols)], 0)


@lowers("pd_op.triu_indices")
def triu_indices(graph: Builder, *, row: int, col: int, offset: int) -> Value:
    return stack([graph.constant(x) for x in np.triu_indices(row, offset, col)], 0)


@lowers("pd_op.sequence_mask")
def sequence_mask(graph: Builder, lengths: Value, longest: Value) -> Value:
    lengths, longest = lengths.to("int64"), scalar(longest.to("int64"))
    found = arrays.reduce("ReduceMaxNum", arrays.vector(graph, [lengths, 0]), [0])
    known = number(longest)
    width = (
        longest if known is not None and known >= 0 else graph.Where(longest < 0, found, longest)
    )
    return arange(width) < unsqueeze(lengths, -1)
