"""Write the builder's scopes as an ONNX model, without the nodes that nothing uses."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from ..graph.lower.decompose import Value
from ..ir.constants import Array
from .builder import Builder, Node, OptionalTensor, Scope, TensorSequence
from .schemas import attribute, element_type

# A subgraph keeps its own copy of a constant this small, since what it captures is passed to it
# anew each time that it runs.
_LOCAL_CONSTANT = 256


def write_model(
    graph: Builder,
    input_names: Sequence[str],
    output_names: Sequence[str],
    dim_names: Mapping[int, Mapping[int, str]],
    opset: int,
) -> onnx.ModelProto:
    model = onnx.ModelProto(producer_name="dy2st")
    model.ir_version = helper.find_min_ir_version_for([model.opset_import.add(version=opset)])
    writer = _Writer(graph, model.graph, {*input_names, *output_names})
    live: set[Value | None] = set()
    graph.scope.prune(live)
    for position, (name, value) in enumerate(zip(input_names, graph.scope.inputs, strict=True)):
        writer.names[value] = name
        if value not in graph.weights:
            named = dim_names.get(position, {})
            shape = [named.get(axis) if n is None else n for axis, n in enumerate(value.shape)]
            model.graph.input.append(_describe(name, value, shape))
    for value, array in graph.weights.items():
        if value in live:
            if (origin := graph.origins.get(value)) and origin not in live:
                writer.names[value] = writer.names[origin]
                live.add(origin)  # Its name is now taken.
            _initialize(model.graph, writer.name(value), array)
    writer.write(graph.scope, model.graph, output_names)
    for name, value in zip(output_names, graph.scope.outputs, strict=True):
        model.graph.output.append(_describe(name, value, value.shape))
    return model


class _Writer:
    def __init__(self, graph: Builder, main: onnx.GraphProto, taken: set[str]) -> None:
        self.rankless = graph.rankless
        self.outputs = graph.scope.outputs
        self.main = main
        self.names: dict[Value, str] = {}
        self.numbers = itertools.count()
        self.fresh = (name for n in itertools.count() if (name := f"v{n}") not in taken)

    def write(self, scope: Scope, proto: onnx.GraphProto, output_names: Sequence[str]) -> None:
        proto.name = f"graph{next(self.numbers)}"
        constants: dict[Hashable, str] = {}
        made = {value for node in scope.nodes for value in node.outputs}
        copies = []  # Each output must come from a node of this very graph, under its own name.
        for name, value in zip(output_names, scope.outputs, strict=True):
            if value not in made or value in self.names:
                original, value = value, Value(value.graph, value.dtype, value.shape)
                copies.append(Node("Identity", [original], [value], {}, "Identity", None))
            self.names[value] = name
        for node in scope.nodes + copies:
            inputs = [self.read(value, proto, constants) if value else "" for value in node.inputs]
            self.write_node(node, inputs, proto)

    def write_node(self, node: Node, inputs: list[str], proto: onnx.GraphProto) -> None:
        line = f" ({node.location})" if node.location else ""
        written = proto.node.add(op_type=node.op, name=f"{node.label}{line} #{next(self.numbers)}")
        written.input.extend(inputs)
        written.output.extend(map(self.name, node.outputs))
        for name, value in node.attrs.items():
            if isinstance(value, Scope):
                self.write_subgraph(value, written.attribute.add(name=name, type="GRAPH").g)
            else:
                written.attribute.append(attribute(name, value))
        if node.op == "Loop":  # Inference forgets the shapes of what a loop carries.
            hidden = [y for y in node.outputs if y not in self.outputs]
            proto.value_info.extend(map(self.typed, hidden))

    def write_subgraph(self, scope: Scope, proto: onnx.GraphProto) -> None:
        proto.input.extend(map(self.typed, scope.inputs))
        names = [next(self.fresh) for _ in scope.outputs]
        self.write(scope, proto, names)
        proto.output.extend(map(_describe, names, scope.outputs))

    def read(self, value: Value, proto: onnx.GraphProto, local: dict[Hashable, str]) -> str:
        array = value.constant
        if array is not None and array.size <= _LOCAL_CONSTANT:
            key = value.dtype, array.shape, array.tobytes()
            if key not in local:
                local[key] = next(self.fresh)
                _initialize(proto, local[key], array)
            return local[key]
        if array is not None and value not in self.names:
            _initialize(self.main, self.name(value), array)
        return self.names[value]

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = next(self.fresh)
        return self.names[value]

    def typed(self, value: Value) -> onnx.ValueInfoProto:
        return _describe(self.name(value), value, None if value in self.rankless else value.shape)


def _describe(
    name: str, value: Value, shape: Sequence[int | str | None] | None = None
) -> onnx.ValueInfoProto:
    if isinstance(value, OptionalTensor):
        tensor = helper.make_tensor_type_proto(element_type(value.dtype), None)
        return helper.make_value_info(name, helper.make_optional_type_proto(tensor))
    if isinstance(value, TensorSequence):
        return helper.make_tensor_sequence_value_info(name, element_type(value.dtype), None)
    return helper.make_tensor_value_info(name, element_type(value.dtype), shape)


def _initialize(proto: onnx.GraphProto, name: str, array: Array) -> None:
    proto.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
