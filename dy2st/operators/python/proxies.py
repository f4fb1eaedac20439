"""The proxies through which converted code loads and stores attributes, items and outer names.

`receiver=True` says that the loaded value is only looked into next, for an attribute, an item or
its length, so the rest of a container need not be guarded.
"""

from __future__ import annotations

import builtins
import collections
import operator
import sys
import types
from typing import Any

import numpy as np
import paddle

from ...user_code import is_library
from .. import tensors
from ..capture import lookups
from ..capture.environment import captured
from ..capture.unread import stand_in_for
from ..staging import choice, dynamic_lists, mutation
from ..state.places import Cell, Item
from ..state.registry import Function
from ..state.sentinels import MISSING, Poison, Undefined
from ..state.trace import running
from . import attributes as attribute_access
from . import calls, containers, iteration

_LAYER_LISTS = (paddle.nn.LayerList, paddle.nn.Sequential, paddle.nn.ParameterList)
_slot = object.__getattribute__


def loaded(value: object, receiver: bool = False) -> object:
    """Prepare a loaded value for the user's code: lift a tensor, and guard a container."""
    environment = captured()
    if isinstance(value, paddle.Tensor):
        return environment.inputs.lift(value)
    if not receiver:
        if environment.hints.unread and (stand_in := stand_in_for(value)) is not None:
            return stand_in
        environment.guard_contents(value)
        if isinstance(value, dict) and environment.contents.was_written(value):
            containers.resolve(value)
    return value


class _Proxy:
    __slots__ = ("_state",)

    def __init__(self, owner: object, receiver: bool) -> None:
        object.__setattr__(self, "_state", (owner, receiver))


class _Attributes(_Proxy):
    __slots__ = ()

    def __getattribute__(self, name: str) -> object:
        owner, receiver = _slot(self, "_state")
        return loaded(attribute_access.load(owner, name), receiver)

    def __setattr__(self, name: str, value: object) -> None:
        attribute_access.store(_slot(self, "_state")[0], name, value)

    def __delattr__(self, name: str) -> None:
        attribute_access.store(_slot(self, "_state")[0], name, MISSING)


class _Items(_Proxy):
    __slots__ = ()

    def __getitem__(self, key: object) -> object:
        owner, receiver = _slot(self, "_state")
        return loaded(get_item(owner, key), receiver)

    def __setitem__(self, key: object, value: object) -> None:
        set_item(_slot(self, "_state")[0], key, value)

    def __delitem__(self, key: object) -> None:
        set_item(_slot(self, "_state")[0], key, MISSING)


class _Globals(_Proxy):
    __slots__ = ()

    def __getattribute__(self, name: str) -> object:
        scope, receiver = _slot(self, "_state")
        trace = running()
        if trace is None or is_library(scope.get("__name__")):
            value = scope.get(name, MISSING)
            return _builtin(name) if value is MISSING else value
        captured().add_root(scope, "")
        value = containers.read(Item(scope, name))
        if value is MISSING or hasattr(builtins, name):
            return loaded(containers.or_else(value, lambda: _builtin(name)), receiver)
        return loaded(containers.require(value, lambda: _undefined(name)), receiver)

    def __setattr__(self, name: str, value: object) -> None:
        scope = _slot(self, "_state")[0]
        if running():
            captured().add_root(scope, "")
        _store(Item(scope, name), value)

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        setattr(self, name, MISSING)


class _Variable:
    """A variable of an enclosing function."""

    __slots__ = ("_place", "_receiver")

    def __init__(self, place: Cell, receiver: bool) -> None:
        self._place, self._receiver = place, receiver

    @property
    def value(self) -> object:
        if running() is None:
            return containers.require(self._place.get(), self._unbound)
        value = containers.require(containers.read(self._place), self._unbound)
        return loaded(value, self._receiver)

    @value.setter
    def value(self, value: object) -> None:
        _store(self._place, value)

    @value.deleter
    def value(self) -> None:
        trace = running()
        is_ours = self.value is not MISSING and trace and not captured().has(self._place.owner)
        _store(self._place, Undefined(self._place.key) if is_ours else MISSING)

    def _unbound(self) -> NameError:
        return NameError(f"free variable '{self._place.key}' is not associated with a value")


def attributes(owner: object, receiver: bool = False) -> object:
    return _Attributes(owner, receiver) if running() else owner


def items(owner: object, receiver: bool = False) -> object:
    return _Items(owner, receiver) if running() else owner


def module(receiver: bool = False) -> object:
    return _Globals(sys._getframe(1).f_globals, receiver)


def cell(reader: types.FunctionType, receiver: bool = False) -> _Variable:
    """Make the proxy of a closure variable, whose cell comes in as `lambda: name`."""
    assert reader.__closure__
    return _Variable(Cell(reader.__closure__[0], reader.__code__.co_freevars[0]), receiver)


def measured(function: Function, container: object) -> object:
    """Evaluate `len(container)` for a receiver. `function` is what the name `len` stands for."""
    if running() and function is not len:
        loaded(container)
    return calls.callee(function)(container)


def assign(reader: types.FunctionType, value: object) -> object:
    """`(name := value)`, from inside a generated lambda."""
    cell(reader).value = value
    return value


def bound(value: object) -> object:
    """Read a local that may be unbound, and raise on the paths where it is."""
    if type(value) is Undefined:
        raise _unbound(value.name)
    if type(value) is choice.Choice:
        name = next((one.name for one in value.options if type(one) is Undefined), "")
        return value.bound(_unbound(name))
    return value.refuse() if type(value) is Poison else value


def inspected(subject: object) -> object:
    """Guard the subject of a `match`, which Python's own code is about to take apart."""
    if running():
        subject = choice.only_option(subject, "match")
        if iteration.has_staged_length(subject) and not tensors.is_staged(subject):
            iteration.iterate(subject)
        captured().guard_reachable(containers.prepare_read(subject))
    return subject


def get_item(owner: Any, key: Any) -> object:
    owner = choice.only_option(owner, "index")
    if type(key) is choice.Choice:
        return key.apply(lambda option: get_item(owner, option))
    if tensors.is_staged(owner):
        is_list = type(key) is list and dynamic_lists.is_dynamic(key)
        return owner[calls.callee(paddle.to_tensor)(key) if is_list else key]
    parts = key if type(key) is tuple else (key,)
    parts = (key.start, key.stop, key.step) if type(key) is slice else parts
    if any(map(tensors.is_staged, parts)):
        if isinstance(owner, (*_LAYER_LISTS, range)):
            owner = iteration.as_list(owner)
        elif isinstance(owner, np.ndarray):
            return tensors.Array(lookups.array_in_graph(owner), is_snapshot=True)[key]
    if (found := lookups.item(owner, key)) is not MISSING:
        return found
    if type(owner) is containers.Indexed:
        if type(key) is slice:
            return containers.sequence_item(iteration.as_list(owner), key)
        return owner.at(containers.position_in(containers.length(owner), key))
    return _dunder(owner, "__getitem__", operator.getitem, key)


def set_item(owner: Any, key: object, value: object) -> None:
    """`owner[key] = value`, or `del owner[key]` for MISSING."""
    owner = choice.only_option(owner, "change an item of")
    if isinstance(owner, (np.ndarray, bytearray, tensors.Array)):
        mutation.prepare_array_write(owner, key, value)
    if value is MISSING:
        _dunder(owner, "__delitem__", operator.delitem, key)
    elif not tensors.is_staged(owner):
        _dunder(owner, "__setitem__", operator.setitem, key, value)
    elif type(value) is choice.Choice:
        value.apply(lambda option: set_item(owner, key, option))
    else:
        owner[key] = value


def _dunder(owner: object, name: str, builtin: Function, *args: object) -> object:
    method = calls.special_method(type(owner), name)
    is_ours = isinstance(owner, (list, tuple, dict, collections.deque))
    if method is not MISSING and (is_ours or type(method) is types.FunctionType):
        return calls.callee(method)(owner, *args)
    captured().guard_contents(owner)
    return builtin(owner, *args)


def _store(place: Cell | Item, value: object) -> None:
    mutation.write(place, value) if running() else place.set(value)


def _builtin(name: str) -> object:
    if not hasattr(builtins, name):
        raise _undefined(name)
    if running():
        captured().note_library_name(builtins, name)
    return getattr(builtins, name)


def _undefined(name: str) -> NameError:
    return NameError(f"name '{name}' is not defined")


def _unbound(name: str) -> UnboundLocalError:
    if sys.version_info < (3, 11):
        return UnboundLocalError(f"local variable '{name}' referenced before assignment")
    return UnboundLocalError(
        f"cannot access local variable '{name}' where it is not associated with a value"
    )
