"""Open Paddle's file of a program, which is PIR as JSON."""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import paddle
from paddle import Tensor, _C_ops
from paddle.base import core
from paddle.base.libpaddle import pir

from ...bridge.programs import is_workspace, read_program
from ...bridge.recorder import Value, type_of
from ...concurrency import turns
from ...ir import Graph, TensorType
from ...ir.constants import Array
from .executor import Executable
from .saving import OWN_PREFIX, parameter, replace_value
from .writer import Written, building


class SavedProgram:
    """A program read from a file. Paddle trusts the file, so check its structure first.

    Its *weights* are the parameters that are not constants of ours. A run is given them after the
    inputs, so that they may change between runs.
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        self.program = paddle.static.Program()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "program.json")
            path.write_text(json.dumps(document))
            self._suits_paddle = core.deserialize_pir_program(str(path), self.program)
        _verify(self.program)
        self._passed: dict[str, Value] = {}
        self._stored: dict[str, Value] = {}
        self._fetches: list[pir.Operation] = []
        for op in self.program.global_block().ops:
            if op.name() == "builtin.parameter":
                self._stored[op.str_attr("parameter_name")] = op.result(0)
            elif op.name() in ("pd_op.data", "pd_op.feed"):
                home = self._stored if op.result(0).persistable else self._passed
                home[op.str_attr("name")] = op.result(0)
            elif op.name() == "pd_op.fetch":
                self._fetches.append(op)
        self._results = [op.operand_source(0) for op in self._fetches]
        self.inputs = {name: type_of(value) for name, value in self._passed.items()}
        self.outputs = [
            (op.str_attr("name"), type_of(op.operand_source(0))) for op in self._fetches
        ]
        # What its file of weights holds. The type of a workspace says nothing of what was stored.
        self.stored: dict[str, TensorType | None] = {
            name: None if is_workspace(value) else type_of(value)
            for name, value in self._stored.items()
            if value.persistable or not is_workspace(value)
        }
        names = [name for name, kind in self.stored.items() if kind]
        self.weights = [name for name in names if not name.startswith(OWN_PREFIX)]
        self.trained = {name for name in self.weights if not self._stored[name].stop_gradient}
        # We mark a file with a loop as not trainable, since Paddle's autodiff would get it wrong.
        self.is_trainable = self._suits_paddle or not all(
            value.stop_gradient for value in (*self._passed.values(), *self._stored.values())
        )
        self.constants: dict[str, Array] = {}

    def bind(self, arrays: Mapping[str, Array]) -> None:
        """Take the constants from among the stored arrays, and get ready to run."""
        written = Written(self.program)
        with building(self.program):
            for op in self._fetches:
                written.results.append(_C_ops.assign(op.operand_source(0)))
                op.erase()
            # The executor finds values by name, so the file's own could collide with its names.
            for value in (*self._passed.values(), *(self._stored[name] for name in self.weights)):
                pir.set_insertion_point(value.get_defining_op())
                name = f"x{len(written.inputs)}"
                fresh = _C_ops.data(name, value.shape, value.dtype, core.Place())
                fresh.stop_gradient = value.stop_gradient
                written.inputs.append(self._replace(value, fresh))
            self._values = list(written.inputs)
            for name in sorted(self._stored.keys() - self.weights):
                value, own_name = self._stored[name], f"p{len(written.constants)}"
                if self.stored.get(name):
                    self._values.append(self._replace(value, parameter(own_name, value)))
                    self.constants[name] = written.constants[own_name] = arrays[name]
                else:
                    pir.set_insertion_point(value.get_defining_op())
                    self._replace(value, _C_ops.full([], 0, paddle.uint8, core.Place()))
        self._executable = Executable(written)

    def _replace(self, old: Value, new: Value) -> Value:
        self._results = [new if value.is_same(old) else value for value in self._results]
        return replace_value(old, new)

    def run(self, tensors: list[Tensor]) -> list[Tensor]:
        """Run the program as it is, on its inputs and then its weights, without gradients."""
        return self._executable(tensors)

    @functools.cached_property
    def listing(self) -> Graph:
        """The program for a trace to replay. It takes the inputs, weights and constants."""
        with turns.taking():
            marks_loops = not self._suits_paddle
            return read_program(self.program, self._values, self._results, marks_loops=marks_loops)

    def __deepcopy__(self, memo: dict[int, object]) -> SavedProgram:
        return self  # It never changes.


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
