"""Other frameworks' files, which their makers' own exporters turn into ONNX."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...backends.onnxruntime.session import require, write_model
from .. import onnx_format
from ..model import Contents, Requests
from . import pytorch, tensorflow

if TYPE_CHECKING:  # This package is an extra.
    from onnx import ModelProto


class _Converter(NamedTuple):
    convert: Callable[[Path, Requests], ModelProto]
    extra: str
    packages: tuple[str, ...]


_CONVERTERS = {
    "keras": _Converter(tensorflow.from_keras, "tensorflow", ("tensorflow", "keras", "tf2onnx")),
    "tensorflow": _Converter(tensorflow.from_graph, "tensorflow", ("tensorflow", "tf2onnx")),
    "tflite": _Converter(tensorflow.from_tflite, "tensorflow", ("tensorflow", "tf2onnx")),
    "pytorch": _Converter(pytorch.convert, "torch", ("torch", "onnxscript")),
}
FORMATS = tuple(_CONVERTERS)


def to_onnx(path: Path, format: str, requests: Requests) -> ModelProto:
    """Convert a file, or raise ValueError. `requests` serve where a file has no types."""
    convert, extra, packages = _CONVERTERS[format]
    for package in (*packages, "onnx", "onnxruntime"):
        require(package, extra)
    try:
        return convert(path, requests)
    except Exception as error:  # These libraries raise every kind for a bad file.
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise ValueError(f"it cannot be converted as a {format} model: {cause}") from error


def read(path: Path, format: str, requests: Requests) -> Contents:
    """Convert a file and open the result, or raise ValueError."""
    model, scratch = to_onnx(path, format, requests), tempfile.TemporaryDirectory(prefix="dy2st-")
    with scratch:
        write_model(model, draft := Path(scratch.name, path.name))
        contents = onnx_format.read(draft)
        # The weights of a large model are in a second file, which is about to go.
        return contents._replace(params=contents.params().copy)
