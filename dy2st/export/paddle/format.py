"""Write and read Paddle's pair of files, `.json` and `.pdiparams`."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ...backends.paddle.pdiparams import write_params
from ...backends.paddle.saving import serialize
from ...bridge.memory import view_of
from ...graph.simplify.pipeline import optimize
from ...tracing.snapshot import snapshot
from .. import naming
from ..files import replacing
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
