"""Paddle's file of weights: tensors one after another, in the order of their names.

Paddle's own functions neither notice a full disk nor check what they read against the program.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from paddle.base.proto.framework_pb2 import VarType

from ...ir import TensorType, dtypes
from ...ir.constants import Array

# A version, the number of LoD levels, another version, then the length of the description.
_HEADER = struct.Struct("<IQIi")
_CODES = {
    "bool": VarType.BOOL,
    "uint8": VarType.UINT8,
    "int8": VarType.INT8,
    "int16": VarType.INT16,
    "int32": VarType.INT32,
    "int64": VarType.INT64,
    "bfloat16": VarType.BF16,
    "float16": VarType.FP16,
    "float32": VarType.FP32,
    "float64": VarType.FP64,
    "complex64": VarType.COMPLEX64,
    "complex128": VarType.COMPLEX128,
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def write_params(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write arrays as `Tensor.numpy` gives them, with bfloat16 as uint16."""
    with path.open("wb") as file:
        for name in sorted(arrays):
            array = arrays[name]
            dtype = "bfloat16" if array.dtype == np.uint16 else array.dtype.name
            if dtype not in _CODES:
                raise ValueError(f"cannot save `{name}`: its dtype is {dtype}")
            about = VarType.TensorDesc(data_type=_CODES[dtype], dims=array.shape)
            file.write(_HEADER.pack(0, 0, 0, about.ByteSize()) + about.SerializeToString())
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def read_params(path: Path, types: Mapping[str, TensorType | None]) -> dict[str, Array]:
    """Read the tensors that a program declares, or raise ValueError. None admits any type."""
    arrays, size = {}, path.stat().st_size
    with path.open("rb") as file:

        def take(length: int) -> bytearray:
            if not 0 <= length <= size - file.tell():
                raise ValueError(f"{path.name} is cut off or damaged")
            file.readinto(data := bytearray(length))
            return data

        for name in sorted(types):
            try:
                about = VarType.TensorDesc.FromString(
                    bytes(take(_HEADER.unpack(take(_HEADER.size))[-1]))
                )
            except DecodeError:
                raise ValueError(f"{path.name} is not a file of Paddle weights") from None
            found = TensorType(_DTYPES.get(about.data_type, "unknown"), tuple(about.dims))
            if types[name] not in (None, found) or found.dtype not in _CODES:
                raise ValueError(f"{path.name} has {found} for `{name}`, which is {types[name]}")
            dtype = np.dtype(dtypes.numpy_dtype(found.dtype))
            data = take(math.prod(about.dims) * dtype.itemsize)
            arrays[name] = np.frombuffer(data, dtype).reshape(about.dims)
        if file.tell() != size:
            raise ValueError(f"{path.name} holds more weights than the program has")
    return arrays
