"""Recognise the files that people mistake for a model we can load, and say what to do instead."""

from __future__ import annotations

import contextlib
import zipfile
from pathlib import Path
from typing import NamedTuple


class Foreign(NamedTuple):
    kind: str
    suffixes: tuple[str, ...]
    remedy: str


_TENSORFLOW = Foreign(
    "a TensorFlow model",
    (".pb", ".pbtxt", ".meta"),
    "Convert it to ONNX with `python -m tf2onnx.convert`, and load that.",
)
_KERAS = Foreign(
    "a Keras model",
    (".keras", ".h5", ".hdf5"),
    'Convert it to ONNX with `model.export(path, format="onnx")` or tf2onnx, and load that.',
)
_TFLITE = Foreign(
    "a TFLite model",
    (".tflite", ".lite"),
    "Convert it to ONNX with `python -m tf2onnx.convert --tflite`, and load that.",
)
_PYTORCH = Foreign(
    "a PyTorch model",
    (".pt", ".pth", ".pt2", ".ptl", ".torchscript"),
    "Convert it to ONNX with `torch.onnx.export`, and load that.",
)
_CHECKPOINT = Foreign(
    "a TensorFlow or PyTorch checkpoint",
    (".ckpt",),
    "Convert its model to ONNX with tf2onnx or `torch.onnx.export`, and load that.",
)
_OLD_PADDLE = Foreign(
    "a model in the format of Paddle 2",
    (".pdmodel",),
    "Save it again with `dy2st.save`, or convert it to ONNX with paddle2onnx.",
)
_WEIGHTS = Foreign(
    "a file of weights, with no program",
    (".pdparams", ".safetensors"),
    "Load them into their Layer, and write that with `dy2st.save`.",
)
_ALL = (_TENSORFLOW, _KERAS, _TFLITE, _PYTORCH, _CHECKPOINT, _OLD_PADDLE, _WEIGHTS)

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_TORCH_PICKLE_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


def by_suffix(path: Path) -> Foreign | None:
    return next((one for one in _ALL if path.suffix.lower() in one.suffixes), None)


def by_content(path: Path) -> Foreign | None:
    if path.is_dir():
        return _TENSORFLOW if any(path.glob("saved_model.pb*")) else None
    with path.open("rb") as file:
        head = file.read(32)
    if head.startswith(_HDF5_MAGIC):
        return _KERAS
    if head[4:8] == b"TFL3":
        return _TFLITE
    if _TORCH_PICKLE_MAGIC in head:
        return _PYTORCH
    if head.startswith(b"PK"):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            members = {Path(name).name for name in archive.namelist()}
            if "data.pkl" in members:
                return _PYTORCH
            if "model.weights.h5" in members:
                return _KERAS
    return None
