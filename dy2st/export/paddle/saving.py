"""`save`: write Paddle's files, a `.json` and a `.pdiparams` for each method."""

from __future__ import annotations

import functools
import glob
import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import paddle

from ...backends.paddle.pdiparams import write_params
from ...backends.paddle.saving import serialize, serialize_properties, share_parameters
from ...bridge import layers
from ...bridge.memory import view_of
from ...decorator import either
from ...ir.constants import Array
from ...static_function import StaticFunction
from .. import naming
from ..files import replacing
from ..layout import CHANNEL_AXES
from ..refusals import warn_of_refusals
from . import fine_tuning, methods
from .methods import Method
from .onednn import warn_of_varying_weights
from .predictor import harden
from .pruning import passed_names
from .reading import OWN_KEY, SEPARATE

_Writers = dict[str, Callable[[Path], object]]  # by the name of a file, with programs first


class _Program(NamedTuple):
    document: dict[str, Any]
    arrays: dict[str, Array]


@layers.dynamic_mode()
def save(
    subject: Any = None,
    path: str | os.PathLike[str] | None = None,
    input_spec: Any = None,
    *,
    dynamic_shapes: Any = None,
    layout: str | None = None,
    layer: Any = None,
    output_spec: Sequence[object] | None = None,
    input_names_after_prune: Sequence[str] | None = None,
    skip_prune_program: bool = False,
    skip_forward: bool = False,
    combine_params: bool = False,
    separate_parameters: bool = False,
    with_hook: bool = False,
    clip_extra: bool = True,
) -> None:
    """Write a function or Layer, in eval mode, as `<path>.json` and `<path>.pdiparams`.

    Each other converted method of a Layer goes to `<path>.<name>.json` and `.pdiparams`.
    `paddle.jit.load` and `paddle.inference` run the files without dy2st.

    Args:
        layout: "NHWC" or "NCHW", for the convolutions, pooling and norms inside the file.
        layer: Paddle's name for `subject`.
        output_spec: The outputs to keep, by position or as items of `forward.outputs`.
        input_names_after_prune: The inputs to keep.
        skip_prune_program: Keep every input all the same.
        skip_forward: Write only the other methods.
        combine_params: Write one file of weights for all methods, and properties in `<path>.meta`.
        separate_parameters: Write `__model__.json` and a file for each weight, beside `path`.
        with_hook: Not used: a Layer's hooks are always saved, as they are by Paddle.
        clip_extra: Not used: PIR has no extra attributes to clip.
    """
    subject, prefix = either(subject=subject, layer=layer), _prefix(path)
    if layout not in (None, *CHANNEL_AXES):
        raise ValueError(f"`layout` must be 'NCHW' or 'NHWC', not {layout!r}")
    if combine_params and separate_parameters:
        raise ValueError("give `combine_params` or `separate_parameters`, not both")
    if not isinstance(getattr(subject, "forward", None), StaticFunction):
        subject = layers.without_data_parallel(subject)

    traced: dict[str, Method] = {}
    if not (skip_forward and isinstance(subject, paddle.nn.Layer)):
        prune = methods.Pruning(output_spec, input_names_after_prune, skip_prune_program)
        traced["forward"] = methods.trace_forward(subject, input_spec, dynamic_shapes, prune)
    others, properties = methods.converted_methods(subject), {}
    for name, method in others.items():
        if getattr(method, "is_property", False):
            properties[f"{type(subject).__name__}.{name}"] = method
        elif found := methods.trace_other(name, method):
            traced[name] = found

    simplified = {name: methods.simplify(one, layout) for name, one in traced.items()}
    for one in simplified.values():
        warn_of_refusals(one.snapshot.graph, stacklevel=3)
        warn_of_varying_weights(one.snapshot.graph, stacklevel=3)
    programs = _serialize(subject, simplified)
    stem = SEPARATE if separate_parameters else prefix.name
    if separate_parameters:
        writers = _separate_files(programs)
    elif combine_params:
        writers = _combined_files(stem, programs, {key: get() for key, get in properties.items()})
    else:
        writers = _paired_files(stem, programs)
    replaces_model = "forward" in programs or combine_params
    _write(prefix.parent, writers, _earlier_files(prefix.parent, stem) if replaces_model else [])


def _prefix(path: str | os.PathLike[str] | None) -> Path:
    if path is None:
        raise TypeError("save() needs a `path`")
    if os.path.basename(text := os.fspath(path)) in ("", ".", ".."):
        raise ValueError(f"the path must end in a prefix for the files, as in 'out/net': {text!r}")
    return Path(text)


def _serialize(subject: object, traced: Mapping[str, Method]) -> dict[str, _Program]:
    """A reader pools the methods' parameters by name, so one name must be one tensor in all."""
    graphs = {name: method.snapshot.graph for name, method in traced.items()}
    outputs = {name: naming.output_labels(graph) for name, graph in graphs.items()}
    passed = {name: naming.unique(passed_names(graphs[name]), outputs[name]) for name in graphs}
    taken = [one for names in (*outputs.values(), *passed.values()) for one in names]
    weights: dict[int, str] = {}
    programs = {}
    for name, (snapshot, has_gradients) in traced.items():
        graph, count = snapshot.graph, len(passed[name])
        wanted = naming.input_labels(graph, subject, passed[name])[count:]
        held = [one.weight for one in graph.inputs[count:]]
        new = {id(one): label for one, label in zip(held, wanted, strict=True)}
        new = {key: label for key, label in new.items() if key not in weights}
        weights |= zip(new, naming.unique(new.values(), [*taken, *weights.values()]), strict=True)
        names = [*passed[name], *(weights[id(one)] for one in held)]

        harden(graph)
        gradients = fine_tuning.gradients_of if has_gradients else None
        scope = "" if name == "forward" else f"{name}."
        document, arrays = serialize(graph, names, outputs[name], gradients, scope=scope)
        arrays |= {weights[id(one)]: view_of(one) for one in held}
        own: dict[str, object] = {} if name == "forward" else {"method": name}
        if axes := {
            names[position]: {axis: dim.name for axis, dim in dims.items()}
            for position, dims in snapshot.dims.items()
            if dims
        }:
            own |= {"axes": axes, "bounds": naming.bounds_of(snapshot.dims)}
        programs[name] = _Program(document | ({OWN_KEY: own} if own else {}), arrays)
    return programs


# The three arrangements of files


def _paired_files(stem: str, programs: Mapping[str, _Program]) -> _Writers:
    return _program_files(stem, programs) | {
        f"{_stem_of(stem, name)}.pdiparams": functools.partial(write_params, arrays=one.arrays)
        for name, one in programs.items()
    }


def _combined_files(
    stem: str, programs: Mapping[str, _Program], properties: Mapping[str, object]
) -> _Writers:
    share_parameters([one.document for one in programs.values()])
    table = serialize_properties(properties)
    return _program_files(stem, programs) | {
        f"{stem}.meta": lambda path: path.write_bytes(table),
        f"{stem}.pdiparams": functools.partial(write_params, arrays=_all_arrays(programs)),
    }


def _separate_files(programs: Mapping[str, _Program]) -> _Writers:
    writers = _program_files(SEPARATE, programs)
    for name, array in _all_arrays(programs).items():
        if os.path.basename(name) != name or name in writers:
            raise ValueError(f"`separate_parameters` cannot name a file after the weight `{name}`")
        writers[name] = functools.partial(write_params, arrays={name: array})
    return writers


def _program_files(stem: str, programs: Mapping[str, _Program]) -> _Writers:
    return {
        f"{_stem_of(stem, name)}.json": functools.partial(_write_json, one.document)
        for name, one in programs.items()
    }


def _stem_of(stem: str, method: str) -> str:
    return stem if method == "forward" else f"{stem}.{method}"


def _all_arrays(programs: Mapping[str, _Program]) -> dict[str, Array]:
    return {name: array for one in programs.values() for name, array in one.arrays.items()}


def _write_json(document: object, path: Path) -> None:
    path.write_text(json.dumps(document, separators=(",", ":")), "utf-8")


def _earlier_files(folder: Path, stem: str) -> list[str]:
    """The files of the methods that were last saved here. A reader would mix them with the new."""
    names = [f"{stem}.json", f"{stem}.pdiparams"]
    for path in folder.glob(f"{glob.escape(stem)}.*.json"):
        try:
            method = json.loads(path.read_bytes())[OWN_KEY]["method"]
        except (OSError, ValueError, LookupError, TypeError):
            continue  # It is not ours.
        if path.stem == _stem_of(stem, method):
            names += [path.name, f"{path.stem}.pdiparams"]
    return names


def _write(folder: Path, writers: _Writers, stale: list[str]) -> None:
    if not writers:
        folder.mkdir(parents=True, exist_ok=True)
        warnings.warn("nothing is saved: the Layer has no other converted method", stacklevel=4)
        return
    first, *rest = dict.fromkeys([*writers, *stale])
    with replacing(folder / first, *rest) as draft:
        for name, write in writers.items():
            write(draft.with_name(name))
