"""Keras, TensorFlow and TFLite models as ONNX, by tf2onnx."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..model import Requests

if TYPE_CHECKING:  # This package is an extra.
    from onnx import ModelProto

_NO_RESULTS = ("Assert", "Const", "NoOp", "Placeholder", "PlaceholderWithDefault")


def from_keras(path: Path, requests: Requests) -> ModelProto:
    import keras
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        # Keras goes by the suffix.
        with path.open("rb") as file:
            link = Path(folder, "model.keras" if file.read(2) == b"PK" else "model.h5")
        link.symlink_to(path.absolute())
        model = keras.saving.load_model(link, compile=False, safe_mode=True)
        inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        specs = keras.tree.map_structure(
            lambda x: keras.InputSpec(x.dtype, x.shape, name=x.name), inputs
        )
        converted = str(Path(folder, "model.onnx"))
        model.export(converted, format="onnx", input_signature=[specs], verbose=False)
        return onnx.load(converted)


def from_graph(path: Path, requests: Requests) -> ModelProto:
    """Convert a SavedModel's default signature, or a frozen graph."""
    import tensorflow
    from tf2onnx import convert, tf_loader

    if path.is_dir() or path.name == "saved_model.pb":
        folder = str(path if path.is_dir() else path.parent)
        graph, inputs, outputs, names = tf_loader.from_saved_model(
            folder, None, None, return_tensors_to_rename=True
        )
    else:
        graph = tensorflow.compat.v1.GraphDef.FromString(path.read_bytes())
        # A frozen graph does not name its outputs. They are the nodes that no other reads.
        read = {name.lstrip("^").partition(":")[0] for node in graph.node for name in node.input}
        inputs = [f"{node.name}:0" for node in graph.node if node.op == "Placeholder"]
        ends = (node for node in graph.node if node.name not in read)
        outputs = [f"{node.name}:0" for node in ends if node.op not in _NO_RESULTS]
        names = {name: name.removesuffix(":0") for name in (*inputs, *outputs)}
    if not outputs:
        raise ValueError("it has no outputs")
    model: ModelProto = convert.from_graph_def(
        graph, input_names=inputs, output_names=outputs, tensors_to_rename=names
    )[0]
    return model


def from_tflite(path: Path, requests: Requests) -> ModelProto:
    import tensorflow
    from tf2onnx import convert

    tensorflow.lite.Interpreter(str(path))  # It verifies the file, which tf2onnx does not.
    model: ModelProto = convert.from_tflite(str(path))[0]
    return model
