"""Write and read Paddle's pair of files, `.json` and `.pdiparams`."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ...backends.paddle.pdiparams import read_params, write_params
from ...backends.paddle.saving import OWN_PREFIX, SavedProgram, serialize
from ...bridge.memory import view_of
from ...graph.simplify.pipeline import optimize
from ...ir import TensorType
from ...tracing.snapshot import snapshot
from .. import naming
from ..files import replacing
from ..model import Contents, Port, checked_bounds
from .predictor import harden

# Our one addition to the program's JSON, which Paddle does not look at.
_OWN_KEY = "dy2st"


def save(
    subject: Any,
    path: str | os.PathLike[str],
    input_spec: Any = None,
    *,
    dynamic_shapes: Any = None,
) -> None:
    """Write a function or Layer as `<path>.json` and `<path>.pdiparams`.

    `paddle.jit.load` and `paddle.inference` run them without dy2st.
    """
    prefix = os.fspath(path)
    if os.path.basename(prefix) in ("", ".", ".."):
        raise ValueError(
            f"the path must end in a prefix for the files, as in 'out/net': {prefix!r}"
        )
    traced = snapshot(subject, input_spec, dynamic_shapes)
    graph = traced.graph
    outputs = naming.output_labels(graph)
    names = naming.input_labels(graph, subject, taken=outputs)
    optimize(graph)
    harden(graph)
    document, arrays = serialize(graph, names, outputs)
    for name, one in zip(names, graph.inputs, strict=True):
        if one.weight is not None:
            arrays[name] = view_of(one.weight)

    if axes := {
        names[position]: {axis: dim.name for axis, dim in dims.items()}
        for position, dims in traced.dims.items()
        if dims
    }:
        document[_OWN_KEY] = {"axes": axes, "bounds": naming.bounds_of(traced.dims)}
    weights = Path(f"{prefix}.pdiparams").name
    with replacing(Path(f"{prefix}.json"), weights) as draft:
        draft.write_text(json.dumps(document, separators=(",", ":")), "utf-8")
        write_params(draft.with_name(weights), arrays)


def read(path: Path) -> Contents:
    """Open a program and the weights beside it, or raise ValueError."""
    try:
        document = json.loads(path.read_bytes())
        is_program = document["base_code"]["magic"] == "pir"
    except (ValueError, LookupError, TypeError, RecursionError):
        is_program = False
    if not is_program:
        raise ValueError("it is not a Paddle program, or it is cut off")
    try:
        own = document.pop(_OWN_KEY, {})
        _check_references(document["program"], set())
        program = SavedProgram(document)
        axes = own.get("axes", {})
        inputs = [_port(name, kind, axes.get(name, {})) for name, kind in program.inputs.items()]
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"its program is damaged, or needs another Paddle: {cause}") from error
    if not program.outputs:
        raise ValueError("its program has no outputs")
    outputs = [_port(name, kind, {}) for name, kind in program.outputs]
    bounds = checked_bounds(own.get("bounds", {}))
    arrays = read_params(path.with_suffix(".pdiparams"), program.params) if program.params else {}
    weights = {name: one for name, one in arrays.items() if not name.startswith(OWN_PREFIX)}
    return Contents(inputs, outputs, bounds, lambda: weights, program.compile(arrays))


def _port(name: str, kind: TensorType, axes: dict[str, str]) -> Port:
    shape = tuple(axes.get(str(axis)) if n is None else n for axis, n in enumerate(kind.shape))
    return Port(name, kind.dtype, shape)


def _check_references(owner: Any, outer: set[int]) -> None:
    """Paddle's reader follows the number of a value without checking that there is one."""
    for block in (block for region in owner.get("regions", ()) for block in region["blocks"]):
        defined = {0, *outer, *(arg["#"] for arg in block["args"])}  # 0 is an absent operand.
        for op in block["ops"]:
            if not defined.issuperset(operand["%"] for operand in op.get("I", ())):
                raise ValueError(f"op {op['#']} reads a value that does not exist")
            _check_references(op, defined)
            results = op["O"] if isinstance(op["O"], list) else [op["O"]]
            defined.update(result["%"] for result in results)
