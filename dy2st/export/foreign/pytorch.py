"""PyTorch's exported programs and TorchScript modules as ONNX, by `torch.onnx.export`."""

from __future__ import annotations

import io
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING
from unittest import mock

from ..model import Requests

if TYPE_CHECKING:  # This package is an extra.
    from onnx import ModelProto

# What `torch.export.load` would unpickle, or hand to the dynamic linker. It ignores case.
_UNSAFE_MEMBERS = ("opaque_obj_", "custom_obj_", "aotinductor/")


def convert(path: Path, requests: Requests) -> ModelProto:
    with zipfile.ZipFile(path) as archive:
        members = [name.lower() for name in archive.namelist()]
    if any(name.endswith("/constants.pkl") for name in members):
        return _from_script(path, requests)
    if unsafe := [name for name in members if any(part in name for part in _UNSAFE_MEMBERS)]:
        raise ValueError(f"{unsafe[0]} in it is a pickle or machine code, which is never loaded")
    return _from_program(path)


def _from_program(path: Path) -> ModelProto:
    import torch

    # Otherwise it falls back on `pickle` for whatever its own safe reader rejects.
    with mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"), path.open("rb") as file:
        program = torch.export.load(file)
    model: ModelProto = torch.onnx.export(program, verbose=False).model_proto
    return model


def _from_script(path: Path, requests: Requests) -> ModelProto:
    """TorchScript records no types for its inputs, so they are as requested, or float32."""
    import onnx
    import onnx_ir
    import torch
    from onnx_ir.passes.common import LiftConstantsToInitializersPass

    module = torch.jit.load(path, map_location="cpu").eval()
    parameters = module.forward.schema.arguments[1:]
    names = [one.name for one in parameters if one.name in requests or not one.has_default_value()]
    if missing := [name for name in names if name not in requests]:
        raise ValueError(
            f"TorchScript does not record the shapes of its inputs {names}. "
            f'Give them, as in `shapes={{"{missing[0]}": [None, 3, 224, 224]}}`'
        )
    examples, free = [], {}
    for name in names:
        shape, dtype = requests[name]
        sizes = [2 if n is None else n for n in shape]
        examples.append(torch.zeros(sizes, dtype=getattr(torch, dtype or "float32")))
        free[name] = {axis: f"{name}_{axis}" for axis, n in enumerate(shape) if n is None}
    torch.onnx.export(
        module,
        tuple(examples),
        file := io.BytesIO(),
        input_names=names,
        dynamic_axes=free,
        dynamo=False,  # Only the older exporter reads TorchScript.
    )
    # This exporter writes quantised weights as nodes, where `params` would not find them.
    exported = onnx_ir.from_proto(onnx.load_from_string(file.getvalue()))
    LiftConstantsToInitializersPass()(exported)
    model: ModelProto = onnx_ir.to_proto(exported)
    return model
