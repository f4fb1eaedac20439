"""Find out what a file is, and open it."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import LoadError
from . import onnx_format, sniffing
from .model import Contents, Model, bind, require_static
from .paddle import format as paddle_format

_READERS = {"onnx": onnx_format.read, "paddle": paddle_format.read}
_SUFFIXES = {".onnx": "onnx", ".json": "paddle", ".pdiparams": "paddle"}


def formats() -> list[str]:
    """The names that `load` accepts as `format`."""
    return list(_READERS)


def load(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    static: bool = False,
) -> Model:
    """Open a Paddle or ONNX model, to call on tensors.

    `path` is a file, or the prefix that `save` was given. Without `format`, its suffix decides.
    `shapes` gives sizes to unknown dimensions, by input name. With `static`, none may be left.
    """
    if format is not None and format not in formats():
        raise LoadError(f"cannot load {path}: the formats are {formats()}, not {format!r}")
    if not isinstance(shapes, Mapping | None):
        raise TypeError(f"`shapes` must map input names to shapes, not be {shapes!r}")
    file = _find(Path(path), format)
    format = format or _SUFFIXES.get(file.suffix.lower())
    try:
        if other := sniffing.by_content(file) or (None if format else sniffing.by_suffix(file)):
            raise ValueError(f"it is {other.kind}. {other.remedy}")
        if file.is_dir():
            raise ValueError("it is a directory. Name the model's file.")
        if format is None:
            raise ValueError(
                f"its suffix is none of {list(_SUFFIXES)}. Give `format=`, one of {formats()}."
            )
        contents = bind(_read(file, format), shapes or {})
        if static:
            require_static(contents.inputs)
    except ValueError as error:
        raise LoadError(f"cannot load {file}: {error}") from error.__cause__
    return Model(file, format, contents)


def _read(file: Path, format: str) -> Contents:
    try:
        return _READERS[format](file)
    except ValueError as error:
        if other := sniffing.by_suffix(file):
            raise ValueError(f"{error}. By its suffix it is {other.kind}. {other.remedy}") from None
        raise


def _find(path: Path, format: str | None) -> Path:
    if path.suffix == ".pdiparams" and format != "onnx":
        path = path.with_suffix(".json")
    elif not path.is_file():
        for suffix in (".json", ".onnx"):
            if format in (None, _SUFFIXES[suffix]) and Path(f"{path}{suffix}").is_file():
                return Path(f"{path}{suffix}")
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return path
