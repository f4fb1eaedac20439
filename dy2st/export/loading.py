"""Find out what a file is, and open it."""

from __future__ import annotations

import contextlib
import errno
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..backends.onnxruntime.session import write_model
from ..bridge import layers
from ..errors import LoadError
from . import foreign, onnx_format, sniffing
from .files import replacing
from .model import Contents, Requests, Shapes, bind, requests_in, require_static
from .paddle import reading
from .translated import TranslatedLayer


def formats() -> list[str]:
    """The names that `load` accepts as `format`."""
    return ["onnx", "paddle", *foreign.FORMATS]


@layers.dynamic_mode()
def load(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    shapes: Shapes | None = None,
    static: bool = False,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> TranslatedLayer:
    """Open a model, to call on tensors. One in Paddle's format can also be converted and trained.

    `path` is a file, a SavedModel's folder, or the prefix that `save` was given. Without `format`,
    its suffix decides. `shapes` gives sizes to unknown dimensions, by input name. With `static`,
    none may be left. If `path` is a folder, `model_filename` and `params_filename` name Paddle's
    files in it.
    """
    if not isinstance(shapes, Mapping | None):
        raise TypeError(f"`shapes` must map input names to shapes, not be {shapes!r}")
    file, weights, shapes = Path(path), None, shapes or {}
    if file.is_dir() and not Path(f"{file}.json").is_file():
        weights = file / params_filename if params_filename else None
        if model_filename:
            file, format = file / model_filename, format or "paddle"
    elif model_filename or params_filename:
        warnings.warn(
            f"`model_filename` and `params_filename` have no effect: {path} is not a folder",
            stacklevel=2,
        )
    file, format = identify(file, format)
    with _blaming(file):
        requests = requests_in(shapes)
        methods = _read(file, format, requests, weights)
        methods["forward"] = bind(methods["forward"], requests)
        if static:
            require_static(methods["forward"].inputs)
        return TranslatedLayer(file, format, methods)


def convert_to_onnx(file: Path, format: str, shapes: Shapes, target: Path) -> None:
    """Write another framework's model as an ONNX file, once ONNX Runtime has opened that."""
    with _blaming(file):
        model = foreign.to_onnx(file, format, requests := requests_in(shapes))
    with replacing(target, f"{target.name}.data") as draft, _blaming(file):
        write_model(model, draft)
        bind(onnx_format.read(draft), requests)


def identify(path: Path, format: str | None) -> tuple[Path, str]:
    """The file that a path stands for, and its format."""
    if format is not None and format not in formats():
        raise LoadError(f"cannot load {path}: the formats are {formats()}, not {format!r}")
    file = _find(path, format)
    found = sniffing.by_content(file)
    named = found if file.is_dir() else sniffing.by_suffix(file)
    format = format or (named.format if named else None)
    with _blaming(file):
        if file.is_dir() and not found:
            raise ValueError("it is a directory. Name the model's file.")
        if found and (found.format != format or not format):
            raise ValueError(f"it is {found}")
        if format is None and named:
            raise ValueError(f"it is {named}")
        if format is None:
            suffixes = list(sniffing.SUFFIXES)
            raise ValueError(
                f"its suffix is none of {suffixes}. Give `format=`, one of {formats()}."
            )
    return file, format


@contextlib.contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise LoadError(f"cannot load {file}: {error}") from error.__cause__


def _read(file: Path, format: str, requests: Requests, weights: Path | None) -> dict[str, Contents]:
    try:
        if format == "paddle":
            return reading.read(file, weights)
        if format == "onnx":
            return {"forward": onnx_format.read(file)}
        return {"forward": foreign.read(file, format, requests)}
    except ValueError as error:
        if (other := sniffing.by_suffix(file)) and other.format != format:
            raise ValueError(f"{error}. By its suffix it is {other}") from None
        raise


def _find(path: Path, format: str | None) -> Path:
    if path.suffix == ".pdiparams" and format in (None, "paddle"):
        path = path.with_suffix(".json")
    elif not path.is_file():
        for other in (
            Path(f"{path}.json"),
            path / f"{reading.SEPARATE}.json",
            Path(f"{path}.onnx"),
        ):
            if format in (None, sniffing.SUFFIXES[other.suffix]) and other.is_file():
                return other
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return path
