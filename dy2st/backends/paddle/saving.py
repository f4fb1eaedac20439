"""Write Paddle's file of a program, which is PIR as JSON."""

from __future__ import annotations

import errno
import json
import tempfile
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import _C_ops
from paddle.base import core
from paddle.base.libpaddle import pir

from ...bridge.recorder import Value
from ...ir import Graph, Var
from ...ir.constants import Array
from .writer import building, write

OWN_PREFIX = "dy2st."  # Keeps the names of our constants apart from those of the user's weights.
# Stock Paddle cannot read an empty file of weights, and its predictor cannot do without one.
_PLACEHOLDER = f"{OWN_PREFIX}placeholder"
_UNUSED_NUMBER = 2**30  # The file numbers its values from 1 up.
_PROPERTY_KINDS = (("int", int), ("float", (int, float)), ("string", str))


class Gradients(NamedTuple):
    """What a file says about training it."""

    active: Container[Var] = ()  # the variables that have gradients
    suit_paddle: bool = False  # whether `paddle.jit.load` may train it


def serialize(
    graph: Graph,
    input_names: Sequence[str],
    output_names: Sequence[str],
    gradients_of: Callable[[Graph], Gradients] | None = None,
    *,
    scope: str = "",
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The JSON of a program that stock Paddle runs, and the constants among its parameters.

    Captured inputs become parameters of their own names. `scope` goes before those of constants.
    """
    written, prefix = write(graph, portable=True), OWN_PREFIX + scope
    gradients = gradients_of(written.graph or graph) if gradients_of else Gradients()
    constants = {prefix + name: array for name, array in written.constants.items()}
    with building(written.program) as program:
        for op in program.global_block().ops:
            if op.name() == "builtin.parameter":
                op.set_str_attr("parameter_name", prefix + op.str_attr("parameter_name"))
        for column, (value, name) in enumerate(zip(written.results, output_names, strict=True)):
            # The predictor merges equal values, and then loses one of their fetches. It leaves
            # alone a value that is written in place.
            _C_ops.fetch(_C_ops.assign_(_C_ops.assign(value)), name, column).persistable = True
        stops = {value.hash(): var not in gradients.active for var, value in written.values.items()}
        _set_stop_gradients(program.global_block(), stops)
        for value, about, name in zip(written.inputs, graph.inputs, input_names, strict=True):
            if about.weight is None:
                value.get_defining_op().set_str_attr("name", name)
            else:
                replace_value(value, parameter(name, value, trainable=not value.stop_gradient))
        if not constants and all(about.weight is None for about in graph.inputs):
            constants[_PLACEHOLDER] = np.zeros([], "float32")
            parameter(_PLACEHOLDER)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        core.serialize_pir_program(program, str(path))
        try:
            document = json.loads(path.read_bytes(), object_hook=with_readable_nan)
        except ValueError:  # Paddle does not notice that a write has failed.
            raise OSError(errno.ENOSPC, "Paddle could not write all of it", str(path)) from None
    # Asking the serializer for False would also drop the mark by which `paddle.jit.load` knows a
    # parameter.
    document["base_code"]["trainable"] = gradients.suit_paddle
    return document, constants


def with_readable_nan(node: dict[str, Any]) -> dict[str, Any]:
    """Paddle's writer spells a NaN attribute in a way that its own reader fails on."""
    return node | {"VD": "NAN"} if node.get("VD") == "NaN" else node


def _set_stop_gradients(block: pir.Block, stops: Mapping[int, bool]) -> None:
    """`stops` goes by a value's hash. One that it lacks, such as a copy, follows its operands."""
    for arg in block.args():
        arg.stop_gradient = stops.get(arg.hash(), True)
    for op in block.ops:
        for inner in op.blocks():
            _set_stop_gradients(inner, stops)
        follows = all(one.stop_gradient for one in op.operands_source() if one.initialized())
        for value in op.results():
            if value.initialized():
                value.stop_gradient = stops.get(value.hash(), follows)


def share_parameters(documents: Sequence[dict[str, Any]]) -> None:
    """Have each program declare the parameters of all, so that all read one file of weights."""
    bodies = [one["program"]["regions"][0]["blocks"][0]["ops"] for one in documents]
    declared = [{op["A"][-1]: op for op in ops if op["#"] == "p"} for ops in bodies]
    everything = {name: op for own in declared for name, op in own.items()}
    for ops, own in zip(bodies, declared, strict=True):
        missing = [op for name, op in everything.items() if name not in own]
        numbered = enumerate(missing, _UNUSED_NUMBER)
        ops[:0] = [{**op, "O": {**op["O"], "%": number}} for number, op in numbered]


def serialize_properties(values: Mapping[str, object]) -> bytes:
    """The file of constants that Paddle's C++ `jit::Load` reads beside the programs."""
    table = core.Property()
    for name, value in values.items():
        items = list(value) if isinstance(value, list | tuple) else [value]
        fits = (
            word for word, kind in _PROPERTY_KINDS if all(isinstance(one, kind) for one in items)
        )
        if (word := next(fits, None)) is None:
            raise ValueError(
                f"the property `{name}` must give a number, a string or a list of one of those, "
                f"not {value!r:.80}"
            )
        getattr(table, f"set_{word}{'s' * isinstance(value, list | tuple)}")(name, value)
    return bytes(table.serialize_to_string())


def parameter(name: str, like: Value | None = None, *, trainable: bool = False) -> Value:
    zero = paddle.nn.initializer.Constant()
    value = paddle.pir.core.create_parameter("float32", [], name, initializer=zero)
    value.trainable, value.stop_gradient = trainable, not trainable
    if like is not None:
        value.set_type(like.type())
    return value


def replace_value(old: Value, new: Value) -> Value:
    old.replace_all_uses_with(new)
    old.get_defining_op().erase()
    return new
