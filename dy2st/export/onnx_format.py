"""Write and read ONNX files."""

from __future__ import annotations

import functools
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import paddle

from ..backends.onnxruntime.session import open_session, reason, require, source_of, write_model
from ..bridge.memory import view_of
from ..graph.simplify.pipeline import optimize
from ..ir.constants import Array
from ..tracing import snapshot as tracing
from ..tracing.specs import Dim
from . import naming
from .files import replacing
from .layout import CHANNEL_AXES, relayout
from .model import Contents, Port, checked_bounds
from .refusals import warn_of_refusals
from .train_mode import warn_of_train_mode
from .verification import verify_file

if TYPE_CHECKING:  # These packages are an extra.
    from onnx import ModelProto, TensorShapeProto, ValueInfoProto

OPSETS = range(11, 22)  # ONNX Runtime lacks later kernels of some operators, such as `RoiAlign`.
_BOUNDS_KEY = "dy2st.bounds"
_CONSTANT = "dy2st.constant"  # describes an initializer that is not one of the user's weights
# What other exporters call a dimension that has no name.
_NAMELESS = frozenset({"", "?", "None", "-1"})


def export_onnx(
    subject: object,
    path: str | os.PathLike[str],
    input_spec: object = None,
    *,
    dynamic_shapes: object = None,
    dynamic_axes: Mapping[str, naming.Axes] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | Literal["keys"] | None = None,
    input_layout: str | None = None,
    opset_version: int = 20,
    verify: bool = True,
) -> None:
    """Write a function or Layer, control flow included, as one ONNX file.

    `dynamic_axes` is `dynamic_shapes` keyed by the names in the file. `output_names="keys"` takes
    the names from the result's keys and fields. `input_layout` is the layout in which the file
    takes images; `input_spec` and the axes stay in the subject's own. `opset_version` is from 11 to
    21. `verify` compares the file with eager before it is put in place: on the example
    tensors in `input_spec`, or else on made-up ones.
    """
    onnx = require("onnx")
    if verify:
        require("onnxruntime")
    from ..onnx import lower

    target = Path(path)
    by_keys = isinstance(output_names, str) and output_names == "keys"
    output_names = None if by_keys else output_names
    naming.check_names(input_names, output_names)
    if input_layout not in (None, *CHANNEL_AXES):
        raise ValueError(f"`input_layout` must be 'NCHW' or 'NHWC', not {input_layout!r}")
    if type(opset_version) is not int or opset_version not in OPSETS:
        raise ValueError(
            f"`opset_version` must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset_version!r}"
        )
    if dynamic_axes is not None and dynamic_shapes is not None:
        raise ValueError("give `dynamic_shapes` or `dynamic_axes`, not both")
    given, outputs = list(input_names or ()), list(output_names or ())

    defaults = tracing.input_names(subject, input_spec)
    naming.check_count("input_names", given, defaults)
    passed = [*given, *naming.unique(defaults[len(given) :], [*given, *outputs])]
    input_axes, output_axes = naming.split_axes(
        dynamic_axes or {}, passed, None if by_keys else outputs
    )
    naming.check_covered(given, defaults, input_axes)
    take = functools.partial(
        tracing.snapshot, subject, input_spec, dynamic_shapes, dynamic_axes=input_axes or None
    )
    warn_of_train_mode(snapshot := take(), take)
    naming.check_covered(given, defaults, [i for i, axes in snapshot.dims.items() if axes])

    graph = snapshot.graph
    outputs = naming.key_labels(snapshot.result_paths, passed) if by_keys else outputs
    outputs = naming.output_labels(graph, outputs, passed)
    naming.check_known(output_axes, passed, outputs)

    orders = relayout(graph, input_layout) if input_layout else {}
    if input_layout and not orders:
        warnings.warn("`input_layout` has no effect: no input has four dimensions", stacklevel=2)
    optimize(graph)
    names = naming.input_labels(graph, subject, passed, outputs)
    model = lower(
        graph,
        input_names=names,
        output_names=outputs,
        weights={i: view_of(one.weight) for i, one in enumerate(graph.inputs) if i >= len(passed)},
        dim_names={
            i: {orders[i].index(axis) if i in orders else axis: d.name for axis, d in axes.items()}
            for i, axes in snapshot.dims.items()
        },
        opset=opset_version,
    )
    _mark_constants(model, set(names))
    _pass_names_on(model)
    for output in model.graph.output:
        _name_axes(output, output_axes.get(output.name, {}))
    if bounds := naming.bounds_of(snapshot.dims):
        model.metadata_props.add(key=_BOUNDS_KEY, value=json.dumps(bounds))

    with replacing(target, f"{target.name}.data") as draft:
        write_model(model, draft)
        onnx.checker.check_model(source_of(draft), full_check=True)
        excused = verify_file(draft, snapshot, orders) if verify else ()
        warn_of_refusals(graph, excused, stacklevel=2)


def _mark_constants(model: ModelProto, weights: set[str]) -> None:
    for tensor in model.graph.initializer:
        if tensor.name not in weights:
            tensor.doc_string = _CONSTANT


def _pass_names_on(model: ModelProto) -> None:
    """Give a dimension of an output the name of the input's dimension that it provably equals."""
    onnx, graph = require("onnx"), model.graph
    names = {dim.dim_param for value in graph.input for dim in _dims(value) if dim.dim_param}
    if not names:
        return
    # Inference copies the model, and needs only the types of the weights.
    outline = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    outline.graph.MergeFrom(onnx.GraphProto(node=graph.node, input=graph.input))
    outline.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in graph.output)
    for tensor in graph.initializer:
        if tensor.doc_string == _CONSTANT and len(tensor.dims) <= 1:
            outline.graph.initializer.append(tensor)
        else:
            value = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            outline.graph.input.append(value)
    inferred = onnx.shape_inference.infer_shapes(outline, data_prop=True).graph.output
    for output, found in zip(graph.output, inferred, strict=True):
        for dim, known in zip(_dims(output), _dims(found), strict=False):
            if known.dim_param in names and not dim.HasField("dim_value"):
                dim.dim_param = known.dim_param


def _dims(value: ValueInfoProto) -> list[TensorShapeProto.Dimension]:
    return list(value.type.tensor_type.shape.dim)


def _name_axes(output: ValueInfoProto, dims: Mapping[int, Dim]) -> None:
    shape = _dims(output)
    for axis, dim in dims.items():
        if not -len(shape) <= axis < len(shape):
            raise ValueError(
                f"`dynamic_axes` names axis {axis} of `{output.name}`, "
                f"which has {len(shape)} dimensions"
            )
        if not shape[axis].HasField("dim_value"):
            shape[axis].dim_param = dim.name


def read(path: Path) -> Contents:
    """Open an ONNX file, or raise ValueError."""
    onnx = require("onnx")
    require("onnxruntime")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except require("google.protobuf.message").DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise ValueError("it is not an ONNX model, or it is cut off")
    try:
        session = open_session(path)
    except Exception as error:
        raise ValueError(f"ONNX Runtime rejects it: {reason(error)}") from error

    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [_port(value) for value in model.graph.input if value.name not in stored]
    outputs = [_port(value) for value in model.graph.output]
    recorded = {entry.key: entry.value for entry in model.metadata_props}
    bounds = checked_bounds(json.loads(recorded.get(_BOUNDS_KEY, "{}")))
    weights = [tensor for tensor in model.graph.initializer if tensor.doc_string != _CONSTANT]
    folder = str(path.absolute().parent)

    def params() -> dict[str, Array]:
        return {tensor.name: onnx.numpy_helper.to_array(tensor, folder) for tensor in weights}

    def run(tensors: list[paddle.Tensor]) -> list[paddle.Tensor]:
        feed = {port.name: view_of(one) for port, one in zip(inputs, tensors, strict=True)}
        try:
            return list(map(_to_tensors, session.run(None, feed)))
        except Exception as error:
            raise RuntimeError(f"{path.name} failed: {reason(error)}") from error

    return Contents(inputs, outputs, bounds, params, run)


def _port(value: ValueInfoProto) -> Port:
    is_optional = value.type.HasField("optional_type")
    kind = value.type.optional_type.elem_type if is_optional else value.type
    if not kind.HasField("tensor_type"):
        return Port(value.name, str(kind.WhichOneof("value")).removesuffix("_type"), None)
    tensor = kind.tensor_type
    dtype = require("onnx").helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    shape = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Port(value.name, dtype, shape)


def _size(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return None if dim.dim_param in _NAMELESS else str(dim.dim_param)


def _to_tensors(value: object) -> object:
    """A result as tensors. Strings and maps, which Paddle cannot hold, stay as they are."""
    if isinstance(value, list):
        return list(map(_to_tensors, value))
    return (
        paddle.to_tensor(value)
        if isinstance(value, np.ndarray) and value.dtype.kind != "O"
        else value
    )
