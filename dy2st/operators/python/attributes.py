"""Reading and writing attributes, as Python would, with the user's descriptors converted."""

from __future__ import annotations

import functools
import logging
import os
import sys
import types
from typing import Any

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir import Block, Op, Var
from ...user_code import is_library, module_of
from .. import tensors
from ..capture import lookups
from ..capture.buffers import is_image
from ..capture.environment import captured
from ..capture.histories import may_have_gradients
from ..staging import choice, mutation
from ..state.access_paths import GraphInput, Test
from ..state.caveats import note_shape_read
from ..state.conversions import is_convertible
from ..state.graph_value import Value
from ..state.places import Attribute, Item, class_attribute, instance_dict, is_data_descriptor
from ..state.sentinels import MISSING, Opaque, Poison
from ..state.staged_strings import StagedString
from ..state.trace import current
from ..tensors.values import detach, lift, rebind
from . import calls, containers

_LAYER = paddle.nn.Layer
# The variables of libraries that programs do change.
_VARIABLES = {sys: ("stdin", "stdout", "stderr", "argv"), os: ("environ",), logging: ("root",)}
_SHAPE_READERS = ("shape", "ndim", "dim", "ndimension")
# What only the eager tensor behind an input of the graph can answer.
_OF_THE_EAGER_TENSOR = ("name", "trainable", "persistable", "is_leaf", "need_clip", "regularizer")


def load(owner: object, name: str) -> Any:
    """Evaluate `owner.name`, and guard what that reads of captured objects."""
    if type(owner) is choice.Choice:
        owner = owner.without(lambda one: one is None, _lacks(None, name))
        if type(owner) is choice.Choice and any(map(choice.is_number, owner.options)):
            owner = owner.without(choice.is_number, _lacks(0, name))
        if type(owner) is choice.Choice:
            return owner.apply(lambda one: load(one, name))
    if tensors.is_staged(owner):
        return _of_tensor(owner, name)
    if isinstance(owner, types.ModuleType):
        return _of_module(owner, name)
    if isinstance(owner, type):
        return _of_class(owner, name)
    if type(owner) is super:
        return _through_super(owner, name)
    if isinstance(owner, np.ndarray) and captured().has(owner):
        if name in lookups.ARRAY_LAYOUT:
            return lookups.attribute(owner, name)
        captured().guard_contents(owner)
    if isinstance(owner, Opaque) or not (instance_dict(owner) or _is_heap(type(owner))):
        return (lookups.attribute if lookups.is_black_box(owner) else getattr)(owner, name)
    try:
        if is_convertible(method := calls.special_method(type(owner), "__getattribute__")):
            return calls.callee(method)(owner, name)
        return look_up(owner, name)
    except AttributeError:
        fallback = calls.special_method(type(owner), "__getattr__")
        if fallback is MISSING or fallback is _LAYER.__getattr__:
            raise
    return calls.callee(fallback)(owner, name)


def look_up(owner: object, name: str) -> object:
    """Do what `object.__getattribute__` does, and look in a Layer's tables too."""
    if name == "__dict__":
        return captured().own_dict(owner)
    found = inherited(type(owner), name)
    if is_data_descriptor(found) and _is_descriptor(found):
        is_native = not isinstance(found, property) and not is_convertible(type(found).__get__)
        if is_native and lookups.is_black_box(owner):
            return lookups.attribute(owner, name)
        return _get(found, owner)
    if type(found) is types.FunctionType and is_image(owner):
        lookups.guard_image(owner)
    is_slot = type(found) is types.MemberDescriptorType
    if found is not MISSING and not is_slot and name not in instance_dict(owner):
        if name != "forward" and is_library(getattr(found, "__module__", None) or "__main__"):
            return _get(found, owner)
    value = containers.read(Attribute(owner, name), shadowing=found is not MISSING and not is_slot)
    if found is MISSING or is_slot:
        return containers.require(value, lambda: _lacks(owner, name))
    return containers.or_else(value, lambda: _get(found, owner))


def store(owner: object, name: str, value: object) -> None:
    """Do `owner.name = value`, or `del owner.name` for MISSING."""
    owner = choice.only_option(owner, "set an attribute of")
    if tensors.is_staged(owner):
        return _set_on_tensor(owner, name, value)
    if isinstance(owner, types.ModuleType):
        captured().add_root(vars(owner), owner.__name__)
        place = Item(vars(owner), name)
        if is_library(owner.__name__):
            containers.read(place)  # Its later reads are not routed, so must find no choice.
            captured().open(place)
        return mutation.write(place, value)
    arguments = (name,) if value is MISSING else (name, value)
    method = calls.special_method(type(owner), "__delattr__" if value is MISSING else "__setattr__")
    if type(method) is types.FunctionType or method.__name__ not in ("__setattr__", "__delattr__"):
        calls.callee(method)(owner, *arguments)
    else:
        put(owner, name, value)


def put(owner: object, name: str, value: object = MISSING) -> None:
    """Do what `object.__setattr__` does, or `object.__delattr__` for MISSING."""
    found = class_attribute(type(owner), name)
    arguments = () if value is MISSING else (value,)
    if is_data_descriptor(found):
        method, setter = "__delete__" if value is MISSING else "__set__", None
        if _acts_as_property(found, method):
            setter = found.fdel if value is MISSING else found.fset
        setter = setter or getattr(found, method)
        calls.callee(setter)(owner, *arguments)
        return
    if found is MISSING and not hasattr(owner, "__dict__"):
        raise _lacks(owner, name)
    if isinstance(owner, type):
        captured().add_root(owner, owner.__name__)
    place = Attribute(owner, name)
    if value is MISSING:
        containers.require(containers.read(place), lambda: _lacks(owner, name))
    mutation.write(place, value)


def inherited(cls: type, name: str, after: type | None = None) -> Any:
    """Look a name up along a class's MRO, and guard each of the user's classes on the way."""
    for base in cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]:
        if is_library(module_of(base)) and name != "forward":
            found = base.__dict__.get(name, MISSING)
        else:
            captured().add_root(base, base.__name__)
            found = containers.read(Attribute(base, name))
        if found is not MISSING:
            return found
    return MISSING


def _get(found: Any, owner: object) -> object:
    if _acts_as_property(found, "__get__") and found.fget:
        return calls.callee(found.fget)(owner)
    if class_attribute(type(found), "__get__") is functools.cached_property.__get__:
        value = calls.callee(found.func)(owner)
        mutation.write(Attribute(owner, found.attrname or ""), value)
        return value
    if isinstance(found, functools.singledispatchmethod):
        dispatch = found.dispatcher.dispatch

        def method(value: object, /, *args: object, **kwargs: object) -> object:
            return calls.callee(_get(dispatch(class_of(value)), owner))(value, *args, **kwargs)

        return method
    if not _is_descriptor(found):
        return found
    getter = calls.special_method(type(found), "__get__")
    return (calls.callee(getter) if is_convertible(getter) else getter)(found, owner, type(owner))


def _of_class(cls: type, name: str) -> object:
    """Do what `type.__getattribute__` does: a metaclass's data descriptor comes first."""
    above = inherited(type(cls), name)
    if not (is_data_descriptor(above) and _is_descriptor(above)):
        if (found := inherited(cls, name)) is not MISSING:
            return _from_class(found, cls)
    if above is not MISSING:
        return _get(above, cls)
    fallback = calls.special_method(type(cls), "__getattr__")
    return calls.callee(fallback)(cls, name) if is_convertible(fallback) else getattr(cls, name)


def _from_class(found: Any, cls: type) -> object:
    """What a class's own member gives when it is read without an instance."""
    if not _is_descriptor(found):
        return found
    getter = calls.special_method(type(found), "__get__")
    return (calls.callee(getter) if is_convertible(getter) else getter)(found, None, cls)


def _through_super(proxy: Any, name: str) -> Any:
    found = inherited(proxy.__self_class__, name, after=proxy.__thisclass__)
    if found is MISSING or name == "__class__":
        return getattr(proxy, name)
    if proxy.__self__ is proxy.__self_class__:
        return _from_class(found, proxy.__self__)
    return _get(found, proxy.__self__)


def _of_module(module: types.ModuleType, name: str) -> object:
    may_change = name in _VARIABLES.get(module, ())
    if is_library(module.__name__) and not may_change:
        captured().note_library_name(module, name)
        return getattr(module, name)
    captured().add_root(vars(module), module.__name__)
    value = containers.read(Item(vars(module), name))
    return containers.or_else(value, lambda: getattr(module, name))


def class_of(value: object) -> type:
    """The class that a value would have in eager mode."""
    if isinstance(value, Poison):
        value.refuse()
    if isinstance(value, tensors.Scalar):
        return value.kind
    if isinstance(value, Value):
        graph_input = captured().inputs.of(value)
        return type(graph_input.example) if graph_input and graph_input.is_tensor else paddle.Tensor
    if isinstance(value, tensors.Array) and value.is_number:
        return value.dtype.type
    stand_ins: dict[type, type] = {tensors.Array: np.ndarray, StagedString: str}
    return stand_ins.get(type(value), type(value))


def _input_of(tensor: object) -> GraphInput | None:
    graph_input = captured().inputs.of(tensor) if tensors.is_tensor(tensor) else None
    return graph_input if graph_input and graph_input.is_tensor else None


def _of_tensor(tensor: Value | tensors.Array, name: str) -> object:
    if name == "__class__":
        return class_of(tensor)
    if name in _SHAPE_READERS:
        note_shape_read(tensor)
    if is_convertible(added := class_attribute(paddle.Tensor, name)) and tensors.is_tensor(tensor):
        captured().note_library_name(paddle.Tensor, name)
        return types.MethodType(added, tensor)  # The user has added it to Paddle's class.
    if name == "stop_gradient" and (graph_input := _input_of(tensor)):
        captured().capture(
            graph_input.path.attribute(name), getattr(graph_input.example, name, True)
        )
    is_custom = not hasattr(paddle.Tensor, name) and not hasattr(type(tensor), name)
    if (name in _OF_THE_EAGER_TENSOR or is_custom) and (graph_input := _input_of(tensor)):
        if hasattr(graph_input.example, name):
            return captured().capture(
                graph_input.path.attribute(name), getattr(graph_input.example, name)
            )
        captured().assume(graph_input.path.attribute("__dict__"), Test.LACKS, name)
    return tensors.get_attribute(tensor, name)


def _set_on_tensor(tensor: Value | tensors.Array, name: str, value: object) -> None:
    if name in ("stop_gradient", "requires_grad") and tensors.is_tensor(tensor):
        _note_flag(lift(tensor), name, stops=bool(value) == (name == "stop_gradient"))
    tensors.set_attribute(tensor, name, value)


def _note_flag(tensor: Any, name: str, *, stops: bool) -> None:
    """Record that `stop_gradient` is set on a tensor, if that outlives the call."""
    graph_input = captured().inputs.behind(tensor)
    if graph_input is None and not stops:
        _start_history(tensor)
    if graph_input is None or not graph_input.is_tensor:
        return
    was_stopped = not graph_input.requires_grad or bool(graph_input.stop_gradient)
    if current().in_staged_block and stops != was_stopped:
        raise ConversionError(
            f"a tensor cannot decide whether `{graph_input.path.label}.{name}` is changed",
            "Use `.detach()`, which leaves the caller's tensor as it is.",
        )
    if not stops:
        _thaw(tensor, graph_input)
    graph_input.stop_gradient = stops
    graph_input.requires_grad |= not stops


def _start_history(tensor: Value) -> None:
    """Give a new leaf a variable of its own, so that its earlier uses send it no gradient."""
    recorder = current().recorder
    var = recorder.var(tensor)
    ops = [op for block in recorder.open_blocks() for op in block.ops]
    if any(var in op.uses for op in Block(ops=ops).walk()) and not may_have_gradients([var]):
        rebind(tensor, detach(tensor))


def _thaw(tensor: Value, graph_input: GraphInput) -> None:
    """Let an input's later uses have gradients, and none of those that were made without."""
    trace, var = current(), graph_input.var
    if trace.recorder.var(tensor) is not var:
        if trace.recorder.var(tensor).type == var.type:
            trace.recorder.rebind(tensor, var)
    elif not graph_input.requires_grad and not trace.in_staged_block:
        body, frozen = trace.recorder.block, Var(var.type)
        trace.recorder.flush()
        if any(var in op.uses for op in body.walk()):
            body.rename({var: frozen})
            body.ops.insert(0, Op("detach", [var], [frozen]))


def _is_descriptor(value: object) -> bool:
    return hasattr(type(value), "__get__")


def _acts_as_property(value: object, method: str) -> bool:
    """False for a subclass of `property` that overrides this special method."""
    return class_attribute(type(value), method) is vars(property)[method]


def _is_heap(cls: type) -> bool:
    return bool(cls.__flags__ & (1 << 9)) or cls is types.SimpleNamespace


def _lacks(owner: object, name: str) -> AttributeError:
    return AttributeError(f"'{type(owner).__name__}' object has no attribute '{name}'")
