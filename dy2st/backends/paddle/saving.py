"""Write Paddle's file of a program, which is PIR as JSON."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import _C_ops
from paddle.base import core

from ...bridge.recorder import Value
from ...ir import Graph
from ...ir.constants import Array
from .writer import building, write

OWN_PREFIX = "dy2st."  # Keeps the names of our constants apart from those of the user's weights.
# Stock Paddle cannot read an empty file of weights, and its predictor cannot do without one.
_PLACEHOLDER = f"{OWN_PREFIX}placeholder"


def serialize(
    graph: Graph, input_names: Sequence[str], output_names: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The JSON of a program that stock Paddle runs, and the constants among its parameters.

    Captured inputs become parameters of their own names.
    """
    written = write(graph, portable=True)
    constants = {OWN_PREFIX + name: array for name, array in written.constants.items()}
    with building(written.program) as program:
        for op in program.global_block().ops:
            if op.name() == "builtin.parameter":
                op.set_str_attr("parameter_name", OWN_PREFIX + op.str_attr("parameter_name"))
        for column, (value, name) in enumerate(zip(written.results, output_names, strict=True)):
            # The predictor merges equal values, and then loses one of their fetches. It leaves
            # alone a value that is written in place.
            _C_ops.fetch(_C_ops.assign_(_C_ops.assign(value)), name, column).persistable = True
        for value, about, name in zip(written.inputs, graph.inputs, input_names, strict=True):
            if about.weight is None:
                value.get_defining_op().set_str_attr("name", name)
            else:
                replace_value(value, parameter(name, value))
        if not constants and all(about.weight is None for about in graph.inputs):
            constants[_PLACEHOLDER] = np.zeros([], "float32")
            parameter(_PLACEHOLDER)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        core.serialize_pir_program(program, str(path))
        document = json.loads(path.read_bytes())
    # `detach` and custom gradients are gone, so training would be wrong. Asking the serializer for
    # this would also drop the mark by which `paddle.jit.load` knows a parameter.
    document["base_code"]["trainable"] = False
    return document, constants


def parameter(name: str, like: Value | None = None) -> Value:
    zero = paddle.nn.initializer.Constant()
    value = paddle.pir.core.create_parameter("float32", [], name, initializer=zero, trainable=False)
    if like is not None:
        value.set_type(like.type())
    return value


def replace_value(old: Value, new: Value) -> Value:
    old.replace_all_uses_with(new)
    old.get_defining_op().erase()
    return new
