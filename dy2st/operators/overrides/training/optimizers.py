"""An optimizer's `step`, `minimize` and `clear_grad`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import paddle
from paddle.optimizer import Adam, AdamW, Optimizer
from paddle.regularizer import L1Decay

from ....bridge.optimizers import Group, Settings, StateSlots, Update
from ....errors import ConversionError
from ....user_code import is_library
from ...capture.environment import captured
from ...python import attributes, containers
from ...python.calls import callee
from ...staging import cond, mutation
from ...state.access_paths import GraphInput
from ...state.graph_value import Value
from ...state.places import Item
from ...state.registry import REGISTRY, Function, Kind, Overrides
from ...state.trace import current
from ...tensors.values import dtype_of, emit, lift, value_of
from .clipping import clipper
from .gradients import Gradient, clear_gradient, required_gradient
from .rates import learning_rate
from .slots import IsSet, applied, eagerly, state_input

OVERRIDES = Overrides()

_OUTSIDE = "Take the step outside the converted function."
_STATEFUL = ("step", "minimize", "set_lr", "set_lr_scheduler", "state_dict", "set_state_dict")


class _States(dict[tuple[int, GraphInput], tuple[IsSet, dict[str, Value]]]):
    """A trace's accumulators, by an optimizer's id and a parameter."""


def _read(owner: object, name: str, key: str | None = None, /) -> Any:
    value = attributes.load(owner, name)
    if key and isinstance(value, dict):
        value = containers.or_else(containers.read(Item(value, key)), lambda: None)
    captured().guard_contents(value)
    return value


def _settings(optimizer: Optimizer) -> Settings:
    if not captured().has(optimizer):
        raise ConversionError(
            "an optimizer that is made inside a graph cannot be used",
            "Make it once, outside the converted function.",
        )
    return Settings(optimizer, _read)


def _trained(parameters: Sequence[paddle.Tensor]) -> list[paddle.Tensor]:
    return [one for one in parameters if not attributes.load(lift(one), "stop_gradient")]


def _input_of(parameter: paddle.Tensor) -> GraphInput:
    found = captured().inputs.behind(lift(parameter))
    assert found
    return found


@OVERRIDES.call(Optimizer.step, Adam.step, AdamW.step)
def _step(optimizer: Optimizer) -> None:
    settings = _settings(optimizer)
    for group, parameters in settings.groups:
        _step_group(settings, group, _trained(parameters))


@OVERRIDES.call(Optimizer.minimize)
def _minimize(
    optimizer: Optimizer,
    loss: Value,
    startup_program: object = None,
    parameters: Sequence[paddle.Tensor] | None = None,
    no_grad_set: object = None,
) -> tuple[list[object], list[tuple[Value, object]]]:
    """In eager mode this takes a step with the gradients that there are, and computes none."""
    settings = _settings(optimizer)
    [(group, listed), *_] = settings.groups
    if group is not None or parameters:
        raise ConversionError("`minimize` takes no groups or parameters in a graph", "Use `step`.")
    _step_group(settings, None, _trained(listed))
    gradients = [(lift(one), required_gradient(one)) for one in listed]
    return [], [(one, found.read()) for one, found in gradients if found.exists is not False]


def _step_group(settings: Settings, group: Group | None, parameters: list[paddle.Tensor]) -> None:
    kernel = settings.kernel()
    updated = [one for one in parameters if required_gradient(one).exists is not False]
    for one in updated:
        if dtype_of(lift(one)) not in ("float32", "float64") or hasattr(one, "main_grad"):
            label = _input_of(one).path.label
            raise ConversionError(f"`{label}` is not trained in float32 or float64", _OUTSIDE)
    clip = settings.clip(group)
    clipped = {id(one): required_gradient(one) for one in updated if clip and _needs_clip(one)}

    def update(parameter: paddle.Tensor) -> None:
        value, gradient = value_of(_input_of(parameter).var), required_gradient(parameter)
        term = apply_clip(gradient) if id(parameter) in clipped else gradient.buffer
        if penalty := settings.penalty(parameter):
            size = emit("sign", value) if penalty[0] is L1Decay else value
            term = emit("add_n", [term, size * float(penalty[1])])
        rate = learning_rate(settings.optimizer, dtype_of(value))
        if (factor := settings.rate_factor(parameter)) != 1.0:
            rate = rate * factor
        option = settings.options(group, parameter, lambda choose, name: callee(choose)(name))
        kernel(Update(value, term, rate, _accumulators(settings, group, parameter), option))

    with paddle.no_grad():
        apply_clip: Callable[[Gradient], Value]
        if clipped:
            apply_clip = clipper(clip, list(clipped.values()))
        for one in updated:
            cond.select(required_gradient(one).exists, functools.partial(update, one), lambda: None)


def _needs_clip(parameter: paddle.Tensor) -> bool:
    return not hasattr(parameter, "need_clip") or _read(parameter, "need_clip") is not False


def _accumulators(
    settings: Settings, group: Group | None, parameter: paddle.Tensor
) -> dict[str, Value]:
    """A parameter's accumulators, which exist from here on."""
    known, leaf = current().side_table(_States), _input_of(parameter)
    if (key := (id(settings.optimizer), leaf)) not in known:
        with eagerly():
            slots = StateSlots(settings.optimizer, group, leaf.example)
        if not slots.names:
            return {}
        path, slot = applied(slots.fetch, leaf.path, leaf.example, f"state({leaf.path.label})")
        captured().register(slot, path)
        tensors = path.attribute("tensors")
        values = [state_input(tensors.index(n), one) for n, one in enumerate(slot.tensors)]
        known[key] = IsSet(slot), dict(zip(slots.names, values, strict=True))
    place, state = known[key]
    mutation.write(place, True)
    return state


@OVERRIDES.call(Optimizer.clear_grad)
def _clear_grad(optimizer: Optimizer, set_to_zero: bool = True) -> None:
    for _, parameters in _settings(optimizer).groups:
        for parameter in _trained(parameters):
            clear_gradient(parameter, set_to_zero)


@OVERRIDES.call(Optimizer.zero_grad)
def _zero_grad(optimizer: Optimizer, set_to_none: bool = True) -> None:
    callee(optimizer.clear_grad)(set_to_zero=not set_to_none)


@OVERRIDES.call(paddle.amp.GradScaler.step)
def _scaled_step(scaler: paddle.amp.GradScaler, optimizer: Optimizer) -> object:
    _check_disabled(scaler)
    return callee(optimizer.step)()


@OVERRIDES.call(paddle.amp.GradScaler.minimize)
def _scaled_minimize(scaler: paddle.amp.GradScaler, optimizer: Optimizer, *args: object) -> object:
    _check_disabled(scaler)
    return callee(optimizer.minimize)(*args)


def _check_disabled(scaler: paddle.amp.GradScaler) -> None:
    if callee(scaler.is_enable)():
        raise ConversionError("a `GradScaler` cannot take a step inside a graph", _OUTSIDE)


@OVERRIDES.family
def _other_method(target: object) -> Function | None:
    """Refuse the rest of Paddle's own methods that change an optimizer or hand out its state."""
    if type(target) is not types.MethodType or not isinstance(target.__self__, Optimizer):
        return None
    function = target.__func__
    if function.__name__ not in _STATEFUL or not is_library(function.__module__):
        return None
    if REGISTRY.find(function, Kind.CALL):
        return None

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise ConversionError(
            f"`{type(target.__self__).__name__}.{function.__name__}` cannot run inside a graph",
            "Call it outside the converted function.",
        )

    return refuse
