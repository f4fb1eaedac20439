"""Write and read Paddle's file of a program, which is PIR as JSON."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import _C_ops
from paddle.base import core
from paddle.base.libpaddle import pir

from ...bridge.recorder import Value, type_of
from ...ir import Graph, TensorType
from ...ir.constants import Array
from .executor import Executable
from .writer import Written, building, write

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
                _replace(value, _parameter(name, value))
        if not constants and all(about.weight is None for about in graph.inputs):
            constants[_PLACEHOLDER] = np.zeros([], "float32")
            _parameter(_PLACEHOLDER)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        core.serialize_pir_program(program, str(path))
        document = json.loads(path.read_bytes())
    # `detach` and custom gradients are gone, so training would be wrong. Asking the serializer for
    # this would also drop the mark by which `paddle.jit.load` knows a parameter.
    document["base_code"]["trainable"] = False
    return document, constants


class SavedProgram:
    """A program read from a file. Paddle trusts the file, so check its structure first."""

    def __init__(self, document: Mapping[str, object]) -> None:
        self._program = paddle.static.Program()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "program.json")
            path.write_text(json.dumps(document))
            core.deserialize_pir_program(str(path), self._program)
        _verify(self._program)
        self._stored: dict[str, Value] = {}
        self._passed: dict[str, Value] = {}
        self._fetches: list[pir.Operation] = []
        for op in self._program.global_block().ops:
            if op.name() == "builtin.parameter":
                self._stored[op.str_attr("parameter_name")] = op.result(0)
            elif op.name() in ("pd_op.data", "pd_op.feed"):
                home = self._stored if op.result(0).persistable else self._passed
                home[op.str_attr("name")] = op.result(0)
            elif op.name() == "pd_op.fetch":
                self._fetches.append(op)
        self.params = _types(self._stored)
        self.inputs = _types(self._passed)
        self.outputs = [
            (op.str_attr("name"), type_of(op.operand_source(0))) for op in self._fetches
        ]

    def compile(self, arrays: Mapping[str, Array]) -> Executable:
        """Bind the parameters. This uses the program up."""
        written = Written(self._program)
        with building(self._program):
            for op in self._fetches:
                written.results.append(_C_ops.assign(op.operand_source(0)))
                op.erase()
            # The executor finds values by name, so the file's own could collide with its names.
            for position, value in enumerate(self._passed.values()):
                pir.set_insertion_point(value.get_defining_op())
                fresh = _C_ops.data(f"x{position}", value.shape, value.dtype, core.Place())
                written.inputs.append(_replace(value, fresh))
            for position, (name, value) in enumerate(self._stored.items()):
                _replace(value, _parameter(f"p{position}", value))
                written.constants[f"p{position}"] = arrays[name]
        return Executable(written)


def _verify(program: paddle.static.Program) -> None:
    """Find now what would otherwise fail on the first call."""
    blocks = [program.global_block()]
    while blocks:
        for op in blocks.pop().ops:
            if not op.name():
                raise ValueError("it has an op that is not installed")
            blocks += op.blocks()
    passes = paddle.pir.PassManager(0)  # Paddle verifies a program only after a pass.
    passes.add_pass("dead_code_elimination_pass", {})
    passes.run(program.clone())


def _types(values: Mapping[str, Value]) -> dict[str, TensorType]:
    return {name: type_of(value) for name, value in values.items()}


def _parameter(name: str, like: Value | None = None) -> Value:
    zero = paddle.nn.initializer.Constant()
    value = paddle.pir.core.create_parameter("float32", [], name, initializer=zero, trainable=False)
    if like is not None:
        value.set_type(like.type())
    return value


def _replace(old: Value, new: Value) -> Value:
    old.replace_all_uses_with(new)
    old.get_defining_op().erase()
    return new
