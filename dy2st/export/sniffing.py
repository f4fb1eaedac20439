"""Tell what a file is: a model in one of our formats, or something that people mistake for one."""

from __future__ import annotations

import contextlib
import re
import zipfile
from pathlib import Path
from typing import NamedTuple


class Kind(NamedTuple):
    description: str
    suffixes: tuple[str, ...]
    format: str | None = None  # None if it cannot be loaded
    remedy: str = ""

    def __str__(self) -> str:
        remedy = self.remedy or f'Give `format="{self.format}"`.'
        return f"{self.description}. {remedy}"


_ONNX = Kind("an ONNX model", (".onnx",), "onnx")
PADDLE = Kind("a Paddle model", (".json", ".pdiparams"), "paddle")
_KERAS = Kind("a Keras model", (".keras", ".h5", ".hdf5"), "keras")
_TENSORFLOW = Kind("a TensorFlow model", (".pb",), "tensorflow")
_TFLITE = Kind("a TFLite model", (".tflite", ".lite"), "tflite")
_PYTORCH = Kind("a PyTorch model", (".pt2", ".pt", ".pth", ".torchscript"), "pytorch")
_TORCH_PICKLE = Kind(
    "a PyTorch state dict or pickled module, with no program",
    (),
    remedy="Load it into its module, and write that with `torch.export.save`.",
)
_CHECKPOINT = Kind(
    "a TensorFlow or PyTorch checkpoint",
    (".ckpt", ".meta"),
    remedy="Write its model as a SavedModel or with `torch.export.save`, and load that.",
)
_OLD_PADDLE = Kind(
    "a model in the format of Paddle 2",
    (".pdmodel",),
    remedy="Save it again with `dy2st.save`, or convert it to ONNX with paddle2onnx.",
)
_WEIGHTS = Kind(
    "a file of weights, with no program",
    (".pdparams", ".safetensors"),
    remedy="Load them into their Layer, and write that with `dy2st.save`.",
)
_ALL = (_ONNX, PADDLE, _KERAS, _TENSORFLOW, _TFLITE, _PYTORCH, _CHECKPOINT, _OLD_PADDLE, _WEIGHTS)

SUFFIXES = {suffix: kind.format for kind in _ALL if kind.format for suffix in kind.suffixes}

_HEADS = {
    rb"\x89HDF\r\n\x1a\n": _KERAS,
    rb"....TFL3": _TFLITE,
    rb".{0,20}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": _TORCH_PICKLE,
    rb'\s*\{\s*"base_code"': PADDLE,
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": _ONNX,  # its IR version, and the next field
}
# By the first of these that an archive has.
_MEMBERS = {
    "archive_format": _PYTORCH,
    "serialized_exported_program.json": _PYTORCH,
    "constants.pkl": _PYTORCH,
    "data.pkl": _TORCH_PICKLE,
    "model.weights.h5": _KERAS,
}


def by_suffix(path: Path) -> Kind | None:
    return next((one for one in _ALL if path.suffix.lower() in one.suffixes), None)


def by_content(path: Path) -> Kind | None:
    if path.is_dir():
        return _TENSORFLOW if any(path.glob("saved_model.pb*")) else None
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"PK"):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            members = {Path(name).name for name in archive.namelist()}
            return next((kind for name, kind in _MEMBERS.items() if name in members), None)
    return next((kind for start, kind in _HEADS.items() if re.match(start, head, re.DOTALL)), None)
