"""What the `onnx` package knows of each operator: its type parameters and its result types."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..ir import Shape
from ..ir.constants import Array

OPSET = 20  # that of the rules
_SHAPE_SIZED = 64  # Inference reads a constant only if it holds a shape, axes or pads.


class Signature(NamedTuple):
    """The type parameter of each input and output. `data` is the one that kernels vary over."""

    schema: onnx.defs.OpSchema
    inputs: list[str]
    outputs: list[str]
    data: str

    def parameter(self, position: int) -> str:
        return self.inputs[min(position, len(self.inputs) - 1)]

    def takes_data(self, position: int) -> bool:
        return self.parameter(position) == self.data

    def gives_data(self, position: int) -> bool:
        return self.outputs[min(position, len(self.outputs) - 1)] == self.data


@functools.cache
def signature(op: str) -> Signature:
    schema = onnx.defs.get_schema(op, OPSET)
    inputs = [one.type_str for one in schema.inputs]
    data = inputs[op == "Where"] if inputs else ""
    return Signature(schema, inputs, [one.type_str for one in schema.outputs], data)


@functools.cache
def numpy_dtype(dtype: str) -> np.dtype[np.generic]:
    if dtype == "bfloat16":
        return helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    return np.dtype(dtype)


@functools.cache
def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype)))


@functools.cache
def _dtype_of(element: int) -> str:
    return helper.tensor_dtype_to_np_dtype(element).name


def real_dtype(dtype: str) -> str:
    """The dtype of each part of a complex number."""
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def attribute(name: str, value: object) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    return helper.make_attribute(name, value)


def infer(
    op: str,
    inputs: Sequence[tuple[str, Shape, Array | None] | None],
    attrs: Mapping[str, object],
    outputs: int,
) -> list[tuple[str, Shape | None]]:
    """The dtype and shape of each result, from the dtype, shape and content of each input."""
    names = [f"x{i}" if known else "" for i, known in enumerate(inputs)]
    node = onnx.NodeProto(op_type=op, input=names, output=[f"y{i}" for i in range(outputs)])
    node.attribute.extend(attribute(name, value) for name, value in attrs.items())
    types, data = {"": onnx.TypeProto()}, {}
    for name, known in zip(names, inputs, strict=True):
        if known:
            dtype, shape, constant = known
            types[name] = _tensor_type(dtype, shape)
            if constant is not None and constant.size <= _SHAPE_SIZED:
                data[name] = numpy_helper.from_array(constant)
    found = onnx.shape_inference.infer_node_outputs(
        signature(op).schema, node, types, data, opset_imports=[helper.make_opsetid("", OPSET)]
    )
    return [_read(found[name].tensor_type) for name in node.output]


@functools.lru_cache(maxsize=1024)
def _tensor_type(dtype: str, shape: Shape) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element_type(dtype), shape)


def _read(tensor: onnx.TypeProto.Tensor) -> tuple[str, Shape | None]:
    shape = tuple(n.dim_value if n.HasField("dim_value") else None for n in tensor.shape.dim)
    return _dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None
