"""Read Paddle's files: `<prefix>.json`, one `<prefix>.<name>.json` for each other method, and the
weights of each."""

from __future__ import annotations

import contextlib
import glob
import json
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...backends.paddle.loading import SavedProgram
from ...backends.paddle.pdiparams import read_params
from ...backends.paddle.saving import with_readable_nan
from ...ir import TensorType
from ...ir.constants import Array
from .. import sniffing
from ..model import Bounds, Contents, Port, checked_bounds
from .soundness import check_document

# Our one addition to the program's JSON, which Paddle does not look at.
OWN_KEY = "dy2st"
# The prefix of a model whose weights are each in a file of their own name.
SEPARATE = "__model__"


class _Opened(NamedTuple):
    path: Path
    program: SavedProgram
    inputs: list[Port]
    bounds: Bounds


def read(path: Path, weights: Path | None = None) -> dict[str, Contents]:
    """Open each method of a model, or raise ValueError. `weights` names those of `forward`."""
    methods = {"forward": _open(path)}
    for name, sibling in _other_methods(path).items():
        with leaving_out(name):
            methods[name] = _open(sibling)
    is_separate = weights is None and path.stem == SEPARATE and not _weights_of(path).exists()
    common = {} if is_separate else _read_main(methods, weights or _weights_of(path))
    found = {}
    for name, one in methods.items():
        with contextlib.nullcontext() if name == "forward" else leaving_out(name):
            own, stored = _weights_of(one.path), one.program.stored
            if is_separate:
                arrays = _read_separate(one)
            elif name == "forward" or (common.keys() >= stored.keys() and not own.exists()):
                arrays = common
            else:
                arrays = read_params(own, stored)
            found[name] = _contents(one, arrays)
    return found


@contextlib.contextmanager
def leaving_out(method: str) -> Iterator[None]:
    """Go on without a method that cannot be opened. Its file may be another model altogether."""
    try:
        yield
    except (ValueError, OSError) as error:
        message = f"the method `{method}`, whose file lies beside the model's, is left out: {error}"
        warnings.warn(message, stacklevel=1)


def _other_methods(path: Path) -> dict[str, Path]:
    """Other JSON, such as `<prefix>.config.json`, may lie there too."""
    found = {}
    for sibling in sorted(path.parent.glob(f"{glob.escape(path.stem)}.*.json")):
        name = sibling.stem[len(path.stem) + 1 :]
        if name.isidentifier() and name != "forward" and sibling.is_file():
            if sniffing.by_content(sibling) is sniffing.PADDLE:
                found[name] = sibling
    return found


def _open(path: Path) -> _Opened:
    try:
        document = json.loads(path.read_bytes(), object_hook=with_readable_nan)
        is_program = document["base_code"]["magic"] == "pir"
    except (ValueError, LookupError, TypeError, RecursionError):
        is_program = False
    if not is_program:
        raise ValueError("it is not a Paddle program, or it is cut off")
    try:
        own: dict[str, Any] = document.pop(OWN_KEY, {})
        check_document(document)
        program = SavedProgram(document)
        axes = own.get("axes", {})
        inputs = [_port(name, kind, axes.get(name, {})) for name, kind in program.inputs.items()]
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"its program is damaged, or needs another Paddle: {cause}") from error
    if not program.outputs:
        raise ValueError("its program has no outputs")
    return _Opened(path, program, inputs, checked_bounds(own.get("bounds", {})))


def _port(name: str, kind: TensorType, axes: dict[str, str]) -> Port:
    shape = tuple(axes.get(str(axis)) if n is None else n for axis, n in enumerate(kind.shape))
    return Port(name, kind.dtype, shape)


def _contents(method: _Opened, arrays: Mapping[str, Array]) -> Contents:
    program = method.program
    filed = program.program.clone()  # Binding renames its inputs and takes out its parameters.
    program.bind(arrays)
    outputs = [_port(name, kind, {}) for name, kind in program.outputs]
    weights = {name: arrays[name] for name in sorted(program.weights)}
    return Contents(
        method.inputs,
        outputs,
        method.bounds,
        weights.copy,
        program.run,
        program,
        lambda: filed,
    )


# Weights


def _weights_of(path: Path) -> Path:
    return path.with_suffix(".pdiparams")


def _read_separate(method: _Opened) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, kind in method.program.stored.items():
        if Path(name).name != name:
            raise ValueError(f"the weight `{name}` cannot be a file beside it")
        arrays |= read_params(method.path.with_name(name), {name: kind})
    return arrays


def _read_main(methods: Mapping[str, _Opened], main: Path) -> dict[str, Array]:
    """With `combine_params`, the main file holds the weights of all methods."""
    stored = {name: one.program.stored for name, one in methods.items()}
    everything = {name: kind for own in stored.values() for name, kind in own.items()}
    try:
        return read_params(main, stored["forward"]) if stored["forward"] else {}
    except ValueError:
        if everything == stored["forward"]:
            raise
        return read_params(main, everything)
