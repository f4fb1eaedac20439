"""Restate the builder's nodes, which are those of opset 20, in another opset.

An *older form* changes a node in place, or gives the values that replace its results. Whatever is
left is checked against the opset's own schema.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx

from ..errors import ConversionError, Site
from ..graph.lower.decompose import Unsupported, Value, arrays
from ..graph.lower.decompose.arrays import integers, narrow, take
from ..graph.lower.decompose.builder import COMPOSITES
from .builder import Builder, Node, Scope, TensorSequence
from .schemas import OPSET, element_type

_Restate: TypeAlias = Callable[[Builder, Node], Value | list[Value] | None]


class _OlderForm(NamedTuple):
    below: int
    restate: _Restate


_FORMS: dict[str, list[_OlderForm]] = {}


def restate(graph: Builder, opset: int) -> None:
    """Rewrite the builder's scope, or raise one error for all the nodes that the opset lacks."""
    if opset == OPSET:
        return
    graph.scope.prune(set())
    lacking: list[Node] = []
    _restate(graph, graph.scope, opset, lacking)
    if lacking:
        needs = {node: _least_opset(node, opset) for node in lacking}
        raise ConversionError(
            f"opset {opset} cannot hold this use of "
            + ", ".join(dict.fromkeys(f"`{node.op}`" for node in lacking)),
            f"Give an `opset_version` of at least {max(needs.values())}.",
            dict.fromkeys(Site(node.location, f"needs {n}") for node, n in needs.items()),
        )


def _restate(graph: Builder, scope: Scope, opset: int, lacking: list[Node]) -> None:
    pending, scope.nodes = scope.nodes[::-1], []
    restated: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in restated:
            restated.add(node)
            with contextlib.suppress(Unsupported):  # The node is then found not to fit.
                pending += reversed(_in_older_form(graph, node, opset))
                continue
        for body in node.attrs.values():
            if isinstance(body, Scope):
                _restate(graph, body, opset, lacking)
        scope.nodes.append(node)
        if not _fits(node, opset):
            lacking.append(node)


def _in_older_form(graph: Builder, node: Node, opset: int) -> list[Node]:
    """The nodes that take the place of one, which may be among them."""
    graph.location = node.location
    with graph.subgraph() as made:
        for form in _FORMS.get(node.op, ()):
            if opset < form.below and (values := form.restate(graph, node)) is not None:
                results = values if isinstance(values, list) else [values]
                for new, old in zip(results, node.outputs, strict=True):
                    graph.emit("Identity", [new], [old])
                return made.nodes
    return [*made.nodes, node]


def _fits(node: Node, opset: int) -> bool:
    try:
        schema = onnx.defs.get_schema(node.op, opset)
    except onnx.defs.SchemaError:
        return False
    if opset < _beyond_schemas(node):
        return False
    if len(node.inputs) > schema.max_input or not node.attrs.keys() <= schema.attributes.keys():
        return False
    return all(
        _type_name(value) in formal[min(position, len(formal) - 1)].types
        for values, formal in ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
        for position, value in enumerate(values)
        if value and node.op != "Optional"
    )


def _least_opset(node: Node, opset: int) -> int:
    return next((later for later in range(opset + 1, OPSET) if _fits(node, later)), OPSET)


def _beyond_schemas(node: Node) -> int:
    """The first opset with a use of an operator that no schema tells from an older one."""
    if node.op == "GridSample" and node.outputs[0].rank != 4:
        return 20
    return 18 if node.attrs.get("reduction") in ("max", "min") else 0


def _type_name(value: Value) -> str:
    tensor = f"tensor({onnx.TensorProto.DataType.Name(element_type(value.dtype)).lower()})"
    return f"seq({tensor})" if isinstance(value, TensorSequence) else tensor


def _below(opset: int, ops: str) -> Callable[[_Restate], _Restate]:
    def register(restate: _Restate) -> _Restate:
        for op in ops.split():
            _FORMS.setdefault(op, []).append(_OlderForm(opset, restate))
        return restate

    return register


def _operands(node: Node) -> list[Value]:
    return [x for x in node.inputs if x]


def _by_formula(graph: Builder, node: Node) -> Value | list[Value]:
    return COMPOSITES[node.op].formula(graph, *node.inputs, **node.attrs)


for _opset, _op in (12, "Einsum"), (14, "Trilu"), (17, "LayerNormalization"):
    _below(_opset, _op)(_by_formula)


@_below(20, "Gelu")
def _gelu(graph: Builder, node: Node) -> Value:
    """The forms that runtimes recognise."""
    [x] = _operands(node)
    if node.attrs["approximate"] == "tanh":
        return x * (1 + graph.Tanh((x + x * x * x * 0.044715) * np.sqrt(2 / np.pi))) * 0.5
    return x * (1 + graph.Erf(x / np.sqrt(2))) * 0.5


def _as_attribute(name: str, graph: Builder, node: Node) -> None:
    """The last operand was once an attribute."""
    node.attrs[name] = integers(graph, _operands(node)[-1])
    node.inputs.pop()


_axes_as_attribute = functools.partial(_as_attribute, "axes")
_below(13, "Squeeze Unsqueeze ReduceSum")(_axes_as_attribute)
_below(18, "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare")(
    _axes_as_attribute
)


@_below(13, "Split")
def _split(graph: Builder, node: Node) -> Value | list[Value] | None:
    if _operands(node)[1].constant is None:
        return _by_formula(graph, node)
    _as_attribute("split", graph, node)
    return None


@_below(20, "DFT")
def _dft(graph: Builder, node: Node) -> None:
    [node.attrs["axis"]] = integers(graph, _operands(node)[-1])
    del node.inputs[1:]


@_below(20, "GridSample")
def _grid_sample(graph: Builder, node: Node) -> None:
    node.attrs["mode"] = node.attrs["mode"].replace("linear", "bilinear")


@_below(16, "RoiAlign")
def _roi_align(graph: Builder, node: Node) -> None:
    """The old operator has no half-pixel shift, and also widens a box to one pixel."""
    if node.attrs["coordinate_transformation_mode"] == "output_half_pixel":
        del node.attrs["coordinate_transformation_mode"]


@_below(16, "ScatterElements ScatterND")
def _scatter(graph: Builder, node: Node) -> None:
    if node.attrs.get("reduction") == "none":
        del node.attrs["reduction"]


@_below(15, "Shape")
def _shape(graph: Builder, node: Node) -> Value | None:
    [x], start, end = _operands(node), node.attrs.pop("start", 0), node.attrs.pop("end", None)
    if len(range(x.rank)[start:end]) == x.rank:
        return None
    return narrow(graph.verbatim("Shape", x), 0, start, x.rank if end is None else end)


@_below(14, "Reshape")
def _reshape(graph: Builder, node: Node) -> None:
    """A 0 would copy a dimension, but a -1 comes to 0 in an empty tensor. Two of them fail."""
    if node.attrs.pop("allowzero", 0):
        target = _operands(node)[1]
        node.inputs[1] = graph.Where(graph.Equal(target, 0), -1, target)


@_below(19, "Pad")
def _wrap(graph: Builder, node: Node) -> Value | list[Value] | None:
    if node.attrs.get("mode") != "wrap":
        return None
    return COMPOSITES["PadFromEdges"].formula(graph, *_operands(node), mode="wrap")


@_below(18, "Pad")
def _pad(graph: Builder, node: Node) -> None:
    """It needs widths for every axis."""
    if len(node.inputs) == 4:
        x, pads, *_, axes = _operands(node)
        named = [axis % x.rank for axis in integers(graph, axes)]
        places = [
            side * len(named) + named.index(axis) if axis in named else -1
            for side in (0, 1)
            for axis in range(x.rank)
        ]
        node.inputs = [x, take(arrays.vector(graph, [pads, 0]), places), *node.inputs[2:3]]


@_below(13, "Softmax LogSoftmax")
def _softmax(graph: Builder, node: Node) -> Value | None:
    """It once took all the axes from `axis` on as one."""
    [x], axis = _operands(node), node.attrs["axis"]
    if axis % x.rank == x.rank - 1:
        return None
    last = graph.verbatim(node.op, arrays.move_axis(x, axis, -1), axis=-1)
    return arrays.move_axis(last, -1, axis)


@_below(13, "Resize")
def _resize(graph: Builder, node: Node) -> None:
    """No operand before the last may be left out."""
    node.inputs = [x or graph.constant([], "float32") for x in node.inputs]


@_below(12, "GreaterOrEqual LessOrEqual")
def _or_equal(graph: Builder, node: Node) -> Value:
    x, y = _operands(node)
    return graph.node(node.op.removesuffix("OrEqual"), x, y)[0] | graph.Equal(x, y)


@_below(12, "Max Min Clip")
def _of_integers(graph: Builder, node: Node) -> Value | list[Value] | None:
    x, y, *_ = _operands(node)
    if node.op == "Clip":
        return None if x.dtype in ("float16", "float32") else _by_formula(graph, node)
    return None if x.is_float else graph.Where(x < y if node.op == "Min" else x > y, x, y)
