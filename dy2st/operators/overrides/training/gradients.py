"""`backward()`, and the gradients that it adds to: `.grad` and `clear_gradient`."""

from __future__ import annotations

import dataclasses
import types
from typing import TYPE_CHECKING, Any, NoReturn

import paddle

from ....bridge import leaves
from ....bridge.patches import Patch, routed
from ....bridge.recorder import active
from ....errors import ConversionError
from ....ir import FLAG, Var
from ... import tensors
from ...capture.environment import captured
from ...capture.histories import has_leaf, history_so_far
from ...staging import choice, cond, mutation
from ...state.access_paths import AccessPath, GraphInput, Step
from ...state.graph_value import Value
from ...state.places import Place
from ...state.registry import Function, Overrides
from ...state.trace import Retrace, current
from ...tensors import Boolean, Scalar
from ...tensors.values import (
    Marked,
    detach,
    dims,
    dtype_of,
    emit,
    lift,
    may_match,
    overwrite,
    value_of,
)
from .slots import IsSet, applied, eagerly, state_input

if TYPE_CHECKING:
    from ....graph.autodiff.backward import History

OVERRIDES = Overrides()


class Gradient:
    """A leaf's gradient in a trace. `buffer` holds zeros wherever there is none."""

    def __init__(self, buffer: Value, place: Place, path: AccessPath | None = None) -> None:
        self.buffer, self._place = buffer, place
        self._path = path  # to the slot, while the place holds what the call found

    @property
    def exists(self) -> Boolean:
        """Whether it is not None. Until the function has changed that, the guard assumes it."""
        if self._path:
            captured().capture(self._path.attribute("is_set"), self._place.get())
        exists: Boolean = self._place.get()
        return exists

    def read(self) -> object:
        return cond.select(self.exists, lambda: self.buffer, lambda: None)

    def write(self, value: Value) -> None:
        with paddle.no_grad():
            overwrite(self.buffer, value)

    def assign(self, value: Value) -> None:
        self.write(value)
        self._set_exists(True)

    def add(self, term: Value, exists: Boolean) -> None:
        """Add a term, which is zeros unless it `exists`."""
        self.write(emit("add", self.buffer, term))
        if exists is True:
            self._set_exists(True)
        elif (before := self._existed()) is not True:
            self._set_exists(before | exists)

    def clear(self, set_to_zero: bool) -> None:
        self.write(paddle.zeros_like(self.buffer))
        if not set_to_zero:
            self._set_exists(False)

    def _existed(self) -> Any:
        """Like `exists`, but what the function has not changed is a run-time flag."""
        if self._path:
            flag = state_input(self._path.attribute("flag"), self._place.owner.flag)
            captured().replace(self._place, Scalar(flag))
            self._path = None
        return self._place.get()

    def _set_exists(self, exists: Boolean) -> None:
        if current().in_staged_block:
            self._existed()  # for the other paths
        self._path = None
        mutation.write(self._place, exists)


class _IsSetInside(Place):
    """Whether a leaf that the function made has a gradient. The owner is that gradient's buffer."""

    __slots__ = ("_is_set",)

    def get(self) -> object:
        return getattr(self, "_is_set", False)

    def set(self, value: object) -> None:
        self._is_set = value


class _Gradients(dict[Var, Gradient]):
    """A trace's gradients, by their leaves."""


def gradient_of(tensor: Value) -> Gradient | None:
    """The gradient of an argument, a captured tensor or a leaf. Any other tensor has none."""
    trace, graph_input = current(), captured().inputs.behind(lift(tensor))
    var = graph_input.var if graph_input else trace.recorder.var(tensor)
    known = trace.side_table(_Gradients)
    if var not in known and graph_input and graph_input.is_tensor:
        known[var] = _of_input(graph_input)
    elif var not in known and _is_inner_leaf(var):
        known[var] = _of_inner_leaf(var)
    return known.get(var)


def required_gradient(tensor: Value) -> Gradient:
    if gradient := gradient_of(tensor):
        return gradient
    raise ConversionError(
        "only an argument, a captured tensor or a leaf has a `.grad` inside a graph",
        "Use `paddle.grad`.",
    )


def _of_input(leaf: GraphInput) -> Gradient:
    environment, label = captured(), f"{leaf.path.label}.grad"
    if sum(one.example is leaf.example for one in environment.inputs.values()) > 1:
        if not environment.hints.shared_arguments:
            environment.hints.shared_arguments = True
            raise Retrace
    with eagerly():
        slots = leaves.GradientSlots()
    path, slot = applied(slots.fetch, leaf.path, leaf.example, label)
    environment.register(slot, path)
    with eagerly():
        is_alike = slot.buffer.is_dense() and slot.buffer.dtype == leaf.example.dtype
    if not is_alike:
        raise ConversionError(
            f"`{label}` is sparse, or of another dtype than its tensor",
            "Use it outside the converted function.",
        )
    buffer_path = dataclasses.replace(path.attribute("buffer"), label=label)
    return Gradient(state_input(buffer_path, slot.buffer, leaf.type), IsSet(slot), path)


def _of_inner_leaf(leaf: Var) -> Gradient:
    recorder = current().recorder
    with recorder.inside(recorder.home(leaf)):
        buffer = paddle.zeros_like(value_of(leaf))
    return Gradient(buffer, _IsSetInside(buffer))


def _is_inner_leaf(var: Var, history: History | None = None) -> bool:
    """True for a tensor that the function asks a gradient for, and that has no history itself."""
    if var not in current().side_table(Marked) or var in captured().inputs:
        return False
    return not has_leaf((history or history_so_far()).possible_sources(var) - {var})


def _backward(
    loss: Value,
    grad_tensor: Value | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    if grad_tensor is not None and not may_match(dims(loss), dims(lift(grad_tensor))):
        raise AssertionError(f"Tensor shape not match: {grad_tensor.shape} and {loss.shape}")
    _check_single_process()
    trace, history = current(), history_so_far()
    root = trace.recorder.var(loss)
    sources, certain = history.possible_sources(root), history.certain_sources(root)
    found = [one.var for one in list(captured().inputs.values()) if _collects(one, sources)]
    marked = [var for var in trace.side_table(Marked) if var in sources]
    found += filter(trace.recorder.is_visible, (v for v in marked if _is_inner_leaf(v, history)))
    gradients = [required_gradient(value_of(var)) for var in found]
    seed = paddle.ones_like(loss) if grad_tensor is None else grad_tensor
    operands = [(root,), (trace.recorder.var(seed),), tuple(found)]
    kinds = [*(var.type for var in found), *[FLAG] * len(found)]
    results = trace.recorder.add("backward", operands, kinds, retain_graph=bool(retain_graph))
    for var, gradient, term, flag in zip(found, gradients, results, results[len(found) :]):  # noqa: B905
        gradient.add(value_of(term), var in certain or Scalar(value_of(flag)))


def _collects(one: GraphInput, sources: set[Var]) -> bool:
    """Whether a backward pass gives an input a gradient. Refuses one for which eager does more."""
    if one.var not in sources or not one.is_tensor:
        return False
    environment, label = captured(), one.path.label
    if one.stop_gradient is None:
        environment.capture(one.path.attribute("stop_gradient"), not one.requires_grad)
    if not one.requires_grad:
        return False
    if not environment.capture(one.path.attribute("is_leaf"), one.example.is_leaf):
        raise ConversionError(
            f"`backward()` would go on through `{label}`, into ops that ran before the call",
            "Detach it, compute it inside the function, or call `backward()` outside.",
        )
    hooks = applied(leaves.has_had_hooks, one.path, one.example, f"{label}.has_hooks")
    if environment.capture(*hooks):
        raise ConversionError(
            f"`backward()` cannot run the hooks that were registered on `{label}`",
            "Change its `.grad` after `backward()` instead, or call that outside the function.",
        )
    return True


def _check_single_process() -> None:
    query = AccessPath(Step.OBJECT, leaves.has_other_ranks, "has_other_ranks")
    path = AccessPath(Step.CALL, (), "has_other_ranks()", query)
    if captured().capture(path, leaves.has_other_ranks()):
        raise ConversionError(
            "`backward()` inside a graph would not reduce the gradients of the other ranks",
            "Call it outside the converted function. The optimizer's step may stay inside.",
        )


@OVERRIDES.family
def _data_parallel(target: object) -> Function | None:
    is_method = type(target) is types.MethodType and target.__func__ is paddle.DataParallel.forward
    return _refuse_data_parallel if is_method and leaves.has_other_ranks() else None


def _refuse_data_parallel(*args: object, **kwargs: object) -> NoReturn:
    raise ConversionError(
        "a `DataParallel` inside a graph would not reduce the gradients of the other ranks",
        "Convert the layer that it wraps: `paddle.DataParallel(dy2st.to_static(layer))`.",
    )


def _get(tensor: Value) -> object:
    return required_gradient(tensor).read()


def _set(tensor: Value, value: object) -> None:
    gradient = required_gradient(tensor)
    if type(value) is choice.Choice:
        value.apply(lambda option: _set(tensor, option))
    elif value is None:
        gradient.clear(set_to_zero=False)
    elif tensors.is_tensor(value) and _fits(lift(value), gradient.buffer):
        gradient.assign(detach(value))
    else:
        raise ConversionError("a `.grad` must be None, or have its tensor's shape and dtype")


def _fits(value: Value, buffer: Value) -> bool:
    return dtype_of(value) == dtype_of(buffer) and may_match(dims(value), dims(buffer))


def clear_gradient(tensor: Value, set_to_zero: bool = True) -> None:
    if gradient := gradient_of(tensor):
        gradient.clear(set_to_zero)


def _routed_gradient(owner: type, name: str) -> Patch:
    original: Any = getattr(paddle.Tensor, name)
    setter = _set if name == "grad" else _refuse_sharing
    return Patch(
        owner,
        name,
        property(
            lambda self: _get(self) if active() else original.__get__(self),
            lambda self, new: setter(self, new) if active() else original.__set__(self, new),
        ),
    )


def _refuse_sharing(tensor: Value, value: object) -> None:
    raise ConversionError("`.grad_` cannot be set inside a graph", "Set `.grad`.")


@OVERRIDES.call(paddle.autograd.backward)
def _backward_of_several(
    tensors: Any, grad_tensors: Any = None, retain_graph: bool = False, **options: object
) -> None:
    losses = list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]
    seeds = grad_tensors if isinstance(grad_tensors, (list, tuple)) else [grad_tensors]
    pairs = zip(losses, [None] * len(losses) if grad_tensors is None else seeds, strict=True)
    for position, (loss, seed) in enumerate(pairs, 1):
        _backward(lift(loss), seed, retain_graph or position < len(losses))


def _patches() -> list[Patch]:
    return [
        *(_routed_gradient(o, name) for o in (Value, paddle.Tensor) for name in ("grad", "grad_")),
        routed(Value, "backward", _backward),
        routed(Value, "clear_gradient", clear_gradient),
        routed(Value, "clear_grad", lambda tensor: clear_gradient(tensor)),
    ]


OVERRIDES.patches(_patches)
