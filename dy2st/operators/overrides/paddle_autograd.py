"""PyLayers and tensor hooks, as ops that the backward pass understands."""

from __future__ import annotations

import functools
import types
from typing import Any

import paddle

from ...bridge.patches import routed
from ...errors import ConversionError
from ...graph.marks import Mark
from ...ir import Block, Var
from .. import tensors
from ..capture.environment import captured
from ..python.calls import callee
from ..staging import regions
from ..state.graph_value import Value
from ..state.registry import Function, Overrides
from ..state.statement import Statement
from ..state.trace import current
from ..tensors.values import mark

OVERRIDES = Overrides()


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


class _Context:
    """The `ctx` of a PyLayer."""

    def __init__(self) -> None:
        self.container: tuple[object, ...] = ()
        self.non_differentiable: tuple[object, ...] = ()

    def save_for_backward(self, *values: object) -> None:
        self.container = values

    def saved_tensor(self) -> tuple[object, ...]:
        return self.container

    def mark_non_differentiable(self, *values: object) -> None:
        self.non_differentiable = values

    def mark_not_inplace(self, *values: object) -> None:
        pass


for _name, _method in vars(_Context).items():
    if callable(_method):
        OVERRIDES.call(_method)(_method)


@OVERRIDES.family
def _py_layer(target: object) -> Function | None:
    if type(target) is types.BuiltinMethodType and target.__name__ == "apply":
        owner = target.__self__
        if isinstance(owner, type) and issubclass(owner, paddle.autograd.PyLayer):
            return functools.partial(_apply, owner)
    return None


def _apply(layer: paddle.autograd.PyLayer, *args: object, **kwargs: object) -> object:
    context = _Context()
    with paddle.no_grad():
        result = callee(layer.forward)(context, *args, **kwargs)
    xs = [
        one
        for given in (*args, *kwargs.values())
        for one in _listed(given)
        if tensors.is_tensor(one)
    ]
    ys = [one for one in _listed(result) if tensors.is_tensor(one)]
    if not paddle.is_grad_enabled() or not xs:
        return result
    backward = functools.partial(callee(layer.backward), context)
    marked = {
        id(y): new
        for y, new in zip(ys, _with_gradient(xs, ys, backward), strict=True)
        if all(y is not one for one in context.non_differentiable)
    }
    outputs = [marked.get(id(one), one) for one in _listed(result)]
    return type(result)(outputs) if isinstance(result, (list, tuple)) else outputs[0]


def _register_hook(tensor: Value, hook: object) -> None:
    def backward(gradient: Value) -> object:
        return gradient if (changed := callee(hook)(gradient)) is None else changed

    recorder = current().recorder
    if captured().input_of(tensor):
        raise ConversionError(
            "a hook cannot be put on a tensor that outlives the call",
            "Register it once, outside the converted function.",
        )
    if paddle.is_grad_enabled():
        [hooked] = _with_gradient([tensor], [tensor.detach()], backward)
        recorder.rebind(tensor, recorder.var(hooked))


def _retain_grads(tensor: Value) -> None:
    graph_input = captured().input_of(tensor)
    if graph_input and not captured().capture(
        graph_input.path.attribute("is_leaf"), graph_input.example.is_leaf
    ):
        raise ConversionError(
            "`retain_grads` cannot be called on a tensor that is older than the call",
            "Call it outside the converted function.",
        )
    mark(tensor, Mark.RETAINED)


OVERRIDES.patches(
    lambda: [
        routed(Value, "register_hook", _register_hook),
        routed(Value, "retain_grads", _retain_grads),
    ]
)


def _with_gradient(xs: list[Value], ys: list[Value], backward: Function) -> list[Value]:
    """Return copies of `ys` whose gradients reach `xs` through the user's `backward`."""
    recorder, result = current().recorder, regions.result_cell()
    inputs, outputs = tuple(map(recorder.var, xs)), tuple(map(recorder.var, ys))
    block = Block([Var(y.type) for y in outputs])

    def run() -> None:
        with paddle.no_grad():
            given = _listed(backward(*map(recorder.value, block.args)))
        given = [one for part in given for one in _listed(part)]
        if len(given) != len(inputs):
            raise ValueError(f"backward returned {len(given)} gradients for {len(inputs)} inputs")
        block.results = [
            current().builder.undefined(x.type) if dx is None else recorder.var(dx)
            for x, dx in zip(inputs, given, strict=True)
        ]

    outcome = regions.trace_block(Statement.implicit(), block, run, result, "backward")
    if outcome.raises:
        with recorder.inside(block):
            block.results = [current().builder.undefined(x.type) for x in inputs]
    if any(captured().has(place.owner) for place in outcome.lines):
        raise ConversionError(
            "a backward function cannot change Python state inside a graph",
            "Return the gradient, and keep what you need of it outside the converted function.",
        )
    found = recorder.add("custom_gradient", [inputs, outputs], [y.type for y in outputs], [block])
    return [recorder.value(var, stop_gradient=False) for var in found]
