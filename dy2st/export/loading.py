"""Find out what a file is, and open it."""

from __future__ import annotations

import errno
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import LoadError
from . import onnx_format, sniffing
from .model import Contents, bind, require_static
from .paddle import reading
from .translated import TranslatedLayer

_FORMATS = ("onnx", "paddle")
_SUFFIXES = {".onnx": "onnx", ".json": "paddle", ".pdiparams": "paddle"}


def formats() -> list[str]:
    """The names that `load` accepts as `format`."""
    return list(_FORMATS)


def load(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    static: bool = False,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> TranslatedLayer:
    """Open a Paddle or ONNX model, to call on tensors.

    `path` is a file, or the prefix that `save` was given. Without `format`, its suffix decides.
    `shapes` gives sizes to unknown dimensions, by input name. With `static`, none may be left.
    If `path` is a folder, `model_filename` and `params_filename` name Paddle's files in it.
    """
    if format is not None and format not in formats():
        raise LoadError(f"cannot load {path}: the formats are {formats()}, not {format!r}")
    if not isinstance(shapes, Mapping | None):
        raise TypeError(f"`shapes` must map input names to shapes, not be {shapes!r}")
    file, weights = Path(path), None
    if file.is_dir() and not Path(f"{file}.json").is_file():
        weights = file / params_filename if params_filename else None
        if model_filename or (file / f"{reading.SEPARATE}.json").is_file():
            file, format = file / (model_filename or f"{reading.SEPARATE}.json"), format or "paddle"
    elif model_filename or params_filename:
        warnings.warn(
            f"`model_filename` and `params_filename` have no effect: {path} is not a folder",
            stacklevel=2,
        )
    file = _find(file, format)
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
        methods = _read(file, format, weights)
        methods["forward"] = bind(methods["forward"], shapes or {})
        if static:
            require_static(methods["forward"].inputs)
        return TranslatedLayer(file, format, methods)
    except ValueError as error:
        raise LoadError(f"cannot load {file}: {error}") from error.__cause__


def _read(file: Path, format: str, weights: Path | None) -> dict[str, Contents]:
    try:
        if format == "paddle":
            return reading.read(file, weights)
        return {"forward": onnx_format.read(file)}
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
