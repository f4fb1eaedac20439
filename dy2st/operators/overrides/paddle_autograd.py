"""PyLayers and tensor hooks, as ops that the backward pass understands."""

from __future__ import annotations

import functools
import itertools
import types
from typing import Any

import paddle

from ...bridge.patches import routed
from ...errors import ConversionError
from ...graph.marks import Mark
from ...ir import Block, Op
from .. import tensors
from ..capture.environment import captured
from ..python.calls import callee
from ..staging.backward_functions import trace_backward
from ..state.graph_value import Value
from ..state.registry import Function, Overrides
from ..state.trace import current, running
from ..tensors.values import mark

OVERRIDES = Overrides()

_hook_numbers = itertools.count()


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

    def backward(*gradients: Value) -> list[Value | None]:
        given = _listed(callee(layer.backward)(context, *gradients))
        found = [one for part in given for one in _listed(part)]
        return found + [None] * (len(xs) - len(found))  # Eager lets it leave the last ones out.

    recorder = current().recorder
    inputs, outputs = list(map(recorder.var, xs)), list(map(recorder.var, ys))
    block = trace_backward(backward, inputs, outputs, scratch=context)
    operands = [tuple(inputs), tuple(outputs)]
    found = recorder.add("custom_gradient", operands, [y.type for y in outputs], [block])
    marked = {
        id(y): recorder.value(var, stop_gradient=False)
        for y, var in zip(ys, found, strict=True)
        if all(y is not one for one in context.non_differentiable)
    }
    results = [marked.get(id(one), one) for one in _listed(result)]
    return type(result)(results) if isinstance(result, (list, tuple)) else results[0]


def _register_hook(tensor: Value, hook: object) -> _Handle:
    def backward(gradient: Value) -> list[Value | None]:
        return [gradient if (changed := callee(hook)(gradient)) is None else changed]

    if captured().inputs.behind(tensor):
        raise ConversionError(
            "a hook cannot be put on a tensor that outlives the call",
            "Register it once, outside the converted function.",
        )
    recorder = current().recorder
    var = recorder.var(tensor)
    is_unneeded = captured().hints.gradients == "unneeded"  # as in most exports
    block = trace_backward(_listed if is_unneeded else backward, [var], [var])
    with paddle.enable_grad():
        recorder.add("custom_gradient", [(var,), (var,)], [var.type], [block], mark=Mark.HOOK)
    hooks = current().side_table(_Hooks)
    hooks[number := next(_hook_numbers)] = recorder.block, recorder.block.ops[-1]
    return _Handle(number)


class _Hooks(dict[int, tuple[Block, Op]]):
    """A trace's hooks by number, each with the block that added it."""


class _Handle:
    """What `register_hook` returns. It may outlive the call, so it holds no part of the trace."""

    def __init__(self, number: int) -> None:
        self._number = number

    def remove(self) -> bool:
        trace = running()
        entry = trace.side_table(_Hooks).get(self._number) if trace else None
        if trace is None or entry is None or entry[0] is not trace.recorder.block:
            raise ConversionError(
                "a hook can be removed only by the call that added it, and in the same branch or "
                "iteration of what a tensor decides",
                "Have the hook itself decide whether to change the gradient.",
            )
        block, hook = entry
        if is_there := hook in block.ops:
            if any(op.name in ("grad", "backward") for op in _after(hook, block).walk()):
                raise ConversionError(
                    "a hook cannot be removed once a gradient has been taken in the function",
                    "Leave it: it ends with its tensor.",
                )
            block.ops[block.ops.index(hook)] = Op("undefined", [], hook.outputs)
        return is_there


def _after(op: Op, block: Block) -> Block:
    return Block(ops=block.ops[block.ops.index(op) :])


OVERRIDES.call(_Handle.remove)(_Handle.remove)


def _retain_grads(tensor: Value) -> None:
    graph_input = captured().inputs.of(tensor)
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
