"""What Paddle's optimizers keep, and the kernel that each runs for one parameter.

An *accumulator* is a tensor of state, such as a moment. An optimizer makes a parameter's
accumulators when it first updates that parameter, and `state_dict` lists only those that exist.
"""

from __future__ import annotations

import collections
import copy
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import paddle
from paddle import Tensor
from paddle.base import unique_name
from paddle.optimizer import SGD, Adagrad, Adam, AdamW, Momentum, Optimizer, RMSProp
from paddle.regularizer import L1Decay, L2Decay

from ..errors import ConversionError
from . import ops
from .recorder import Value, active, dtype_name

Group = Mapping[str, Any]
Option = Callable[[str], Any]  # gives one of a group's hyperparameters

_REMEDY = "Call `step()` outside the converted function."


class Read(Protocol):
    def __call__(self, owner: object, name: str, key: str | None = None, /) -> Any:
        """Read an attribute, or one key of it if it is a dict, as a guard will on each call."""


class Update(NamedTuple):
    """The operands of one parameter's update."""

    parameter: Value
    gradient: Value
    rate: Value
    state: Mapping[str, Value]  # the accumulators, by Paddle's names for them
    option: Option


def _sgd(one: Update) -> None:
    ops.run("sgd_", one.parameter, one.rate, one.gradient, None, False)


def _momentum(one: Update) -> None:
    tensors = one.parameter, one.gradient, one.state["velocity"], one.rate, None
    names = "momentum", "use_nesterov", "regularization_method", "regularization_coeff"
    ops.run("momentum_", *tensors, *map(one.option, names), False, one.option("rescale_grad"))
    _keep_types()


def _keep_types() -> None:
    """Give the last update's results their operands' types, where Paddle infers float32."""
    recorder = active()
    assert recorder
    recorder.flush()
    for write in itertools.takewhile(lambda op: op.name == "write", reversed(recorder.block.ops)):
        target, new = write.uses
        new.type = target.type


def _adam_operands(one: Update) -> list[Value | None]:
    recorder, dtype = active(), dtype_name(one.parameter.dtype)
    assert recorder
    names = "moment1", "moment2", "moment2_max", "beta1_pow_acc", "beta2_pow_acc"
    numbers = [np.array([one.option(name)], dtype) for name in ("beta1", "beta2", "epsilon")]
    tensors = one.parameter, one.gradient, one.rate, *map(one.state.get, names)
    return [*tensors, None, None, *map(recorder.constant, numbers)]


def _adam(one: Update) -> None:
    ops.run("adam_", *_adam_operands(one), False, 1000, False, False, "moment2_max" in one.state)


def _adamw(one: Update) -> None:
    decay = 1.0, one.option("weight_decay"), one.option("with_decay")
    flags = False, 1000, False, False, "moment2_max" in one.state
    ops.run("adamw_", *_adam_operands(one), *decay, *flags)


def _rmsprop(one: Update) -> None:
    tensors = one.parameter, one.state["mean_square"], one.gradient, one.state["momentum"], one.rate
    mean = one.state["mean_grad"] if one.option("centered") else None
    numbers = map(one.option, ("epsilon", "rho", "momentum", "centered"))
    ops.run("rmsprop_", *tensors, mean, None, *numbers, False)


def _adagrad(one: Update) -> None:
    tensors = one.parameter, one.gradient, one.state["moment"], one.rate, None
    ops.run("adagrad_", *tensors, one.option("epsilon"), False)


KERNELS: dict[type, Callable[[Update], None]] = {
    SGD: _sgd,
    Momentum: _momentum,
    Adam: _adam,
    AdamW: _adamw,
    RMSProp: _rmsprop,
    Adagrad: _adagrad,
}


class Settings:
    """An optimizer's parameters and options, each of which is read through `read`."""

    def __init__(self, optimizer: Optimizer, read: Read) -> None:
        self.optimizer, self._read = optimizer, read

    @property
    def groups(self) -> list[tuple[Group | None, list[Tensor]]]:
        """Each group with its parameters. A plain list of parameters is one group, None."""
        listed = self._read(self.optimizer, "_param_groups")
        if isinstance(listed[0], dict):
            return [(group, group["params"]) for group in listed]
        return [(None, listed)]

    def kernel(self) -> Callable[[Update], None]:
        """The function that records an update, or a refusal if there is none."""
        optimizer, kind = self.optimizer, type(self.optimizer)
        base = next((one for one in kind.__mro__ if one in KERNELS), None)
        if base is None:
            known = ", ".join(one.__name__ for one in KERNELS)
            raise ConversionError(
                f"`{kind.__name__}` cannot take a step inside a graph", f"{known} can. {_REMEDY}"
            )
        for subclass in kind.__mro__[: kind.__mro__.index(base)]:
            for name in vars(subclass):
                if _is_part_of_step(name) and hasattr(base, name):
                    raise ConversionError(f"`{subclass.__name__}` overrides `{name}`", _REMEDY)
        for name in ("_use_multi_tensor", "_use_fusion_storage", "_lr_ratio", "_auxiliary_vars"):
            if name in vars(optimizer) and self._read(optimizer, name):
                raise ConversionError(f"a step cannot use `{name[1:]}` inside a graph", _REMEDY)
        return KERNELS[base]

    def clip(self, group: Group | None) -> object:
        return self._read(self.optimizer, "_grad_clip") if group is None else group["grad_clip"]

    def rate_factor(self, parameter: Tensor) -> float:
        if "optimize_attr" not in vars(parameter):
            return 1.0
        factor: float | None = self._read(parameter, "optimize_attr", "learning_rate")
        return 1.0 if factor is None else factor

    def penalty(self, parameter: Tensor) -> tuple[type, float] | None:
        """The kind and coefficient of the weight decay that is added to a gradient."""
        own = self._regularizer(parameter)
        if isinstance(self.optimizer, Momentum) and isinstance(own, L2Decay):
            return None  # Its kernel does that.
        found = self._read(self.optimizer, "regularization") if own is None else own
        if found is not None and type(found) not in (L1Decay, L2Decay):
            raise ConversionError(f"the regularizer {found!r} cannot run inside a graph", _REMEDY)
        return None if found is None else (type(found), self._read(found, "_coeff"))

    def options(self, group: Group | None, parameter: Tensor, call: Callable[..., Any]) -> Option:
        """The hyperparameters for one parameter. `call(f, x)` runs a function of the user's."""
        own: dict[str, object] = {}
        if isinstance(self.optimizer, AdamW):
            choose = self._read(self.optimizer, "_apply_decay_param_fun")
            own["with_decay"] = choose is None or bool(call(choose, self._read(parameter, "name")))
        if isinstance(self.optimizer, Momentum) and (decay := self._regularizer(parameter)):
            is_l2 = isinstance(decay, L2Decay)
            own["regularization_method"] = "l2_decay" if is_l2 else ""
            own["regularization_coeff"] = self._read(decay, "_coeff") if is_l2 else 0.0

        def option(name: str) -> object:
            if name in own:
                return own[name]
            if group is None:
                value = self._read(self.optimizer, f"_{name}")
            else:
                value = {**self._read(self.optimizer, "_default_dict"), **group}[name]
            if not isinstance(value, (int, float, str)):
                raise ConversionError(f"`{name}` must be a Python number inside a graph", _REMEDY)
            return value

        return option

    def _regularizer(self, parameter: Tensor) -> object:
        return self._read(parameter, "regularizer") if "regularizer" in vars(parameter) else None


def _is_part_of_step(name: str) -> bool:
    is_private = name.startswith("_") and not name.endswith("__")
    return is_private or name in ("append_regularization_ops", "backward")


class StateSlot:
    """One parameter's accumulators during one call: the optimizer's own, or their first values."""

    __slots__ = ("_parameter", "_source", "is_set", "tensors")

    def __init__(self, source: StateSlots, parameter: Tensor) -> None:
        self._source, self._parameter, self.is_set = source, parameter, False
        self.tensors = source.existing(parameter) or source.initial(parameter)

    def commit(self, is_set: bool) -> None:
        """After an update, give the optimizer the accumulators that it would have made."""
        if is_set and self.tensors is self._source.spare:
            self._source.adopt(self._parameter)


class StateSlots:
    """Makes one program's slot for a parameter on each call. `names` go with its `tensors`."""

    def __init__(self, optimizer: Optimizer, group: Group | None, parameter: Tensor) -> None:
        self._optimizer, self._group = optimizer, group
        self.spare: list[Tensor] | None = None
        self._is_loaded = False  # whether `spare` comes from a checkpoint
        self._keys = list(self._rehearse(parameter))
        prefix = "" if optimizer._name is None else f"{optimizer._name}_"
        self.names = [key.removeprefix(prefix) for key in self._keys]

    def fetch(self, parameter: Tensor) -> StateSlot:
        return StateSlot(self, parameter)

    def existing(self, parameter: Tensor) -> list[Tensor] | None:
        optimizer, name = self._optimizer, parameter.name
        if name not in optimizer._already_create_accumulator:
            return None
        return [optimizer._accumulators[key][name] for key in self._keys]

    def initial(self, parameter: Tensor) -> list[Tensor]:
        is_loaded = bool(self._optimizer._accumulators_holder)
        if self.spare is None or is_loaded or self._is_loaded:
            self.spare = list(self._rehearse(parameter, is_loaded).values())
            self._is_loaded = is_loaded
        return self.spare

    def adopt(self, parameter: Tensor) -> None:
        self._create(self._optimizer, parameter)
        values, self.spare = self.spare, None
        for value, tensor in zip(values or (), self.existing(parameter) or (), strict=True):
            tensor.copy_(value, False)

    def _rehearse(self, parameter: Tensor, is_loaded: bool = False) -> dict[str, Tensor]:
        """Make a parameter's accumulators on a copy of the optimizer, without using up names."""
        double = copy.copy(self._optimizer)
        double._accumulators = collections.defaultdict(dict)
        double._already_create_accumulator, double._opti_name_list = set(), []
        # A checkpoint has nothing for a parameter that has never had a gradient.
        loaded = self._optimizer._accumulators_holder if is_loaded else {}
        double._accumulators_holder = {
            key: value for key, value in loaded.items() if key.startswith(f"{parameter.name}_")
        }
        names = copy.copy(unique_name.generator)
        names.ids = names.ids.copy()
        outer = unique_name.switch(names)
        try:
            self._create(double, parameter)
        finally:
            unique_name.switch(*outer)
        return {key: table[parameter.name] for key, table in double._accumulators.items()}

    def _create(self, optimizer: Optimizer, parameter: Tensor) -> None:
        given = [parameter] if self._group is None else {**self._group, "params": [parameter]}
        optimizer._create_accumulators(paddle.static.default_main_program().global_block(), given)


def scheduler_of(optimizer: Optimizer) -> object:
    """An optimizer's scheduler, or None if its rate is a number."""
    return None if type(rate := optimizer._learning_rate) is float else rate
