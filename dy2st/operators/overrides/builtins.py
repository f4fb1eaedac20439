"""What converted code gets for Python's builtins, and for a few standard functions."""

from __future__ import annotations

import copy
import dataclasses
import functools
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from ...bridge.ops import VARIABLE
from ...errors import is_users, user_location
from .. import tensors
from ..capture.environment import captured
from ..python import (
    attributes,
    comprehensions,
    containers,
    evaluation,
    formatting,
    iteration,
    proxies,
    sequences,
    truthiness,
    unconverted_calls,
)
from ..python.calls import callee, special_method
from ..staging import choice, mutation
from ..state.access_paths import Test
from ..state.caveats import note_type_read, warn
from ..state.conversions import is_convertible
from ..state.graph_value import Value
from ..state.places import Attribute
from ..state.pytree import flatten_one_level
from ..state.registry import Function, Overrides
from ..state.sentinels import MISSING
from ..state.trace import current
from ..tensors import Boolean

OVERRIDES = Overrides()

_target: object


# These look at their caller's frame, or only hold on to what they are given.
for _target in (
    *(super, locals, globals, breakpoint, slice, object, staticmethod, classmethod),
    *(property, issubclass, functools.partial, functools.wraps, typing.cast, types.MethodType),
    *(types.SimpleNamespace, dataclasses.fields, dataclasses.is_dataclass, object.__init__),
):
    OVERRIDES.call(_target)(_target)

_REPLACEMENTS: dict[object, Function] = {
    len: containers.length,
    range: sequences.staged_range,
    enumerate: sequences.enumerated,
    zip: sequences.zipped,
    reversed: sequences.backwards,
    map: sequences.mapped,
    filter: sequences.filtered,
    sum: sequences.summed,
    max: sequences.largest,
    min: sequences.smallest,
    any: sequences.some,
    all: sequences.every,
    sorted: sequences.sort,
    functools.reduce: sequences.reduced,
    list: iteration.as_list,
    tuple: lambda iterable=(): tuple(iteration.as_list(iterable)),
    bool: lambda value=False: truthiness.as_bool(value),
    setattr: attributes.store,
    delattr: lambda owner, name: attributes.store(owner, name, MISSING),
    object.__getattribute__: attributes.look_up,
    object.__setattr__: attributes.put,
    object.__delattr__: attributes.put,
    str.join: formatting.join,
}
for _target, _replacement in _REPLACEMENTS.items():
    OVERRIDES.call(_target)(_replacement)


def _in_scopes(builtin: Function) -> None:
    def call(source: object, *scopes: object) -> object:
        frame = sys._getframe(1)
        if not scopes:
            captured().add_root(frame.f_globals, "")
        scopes = scopes or (frame.f_globals, frame.f_locals)
        source = evaluation.evaluated(builtin.__name__, source, *scopes)
        with unconverted_calls.watching(shallow=[*filter(captured().has, scopes)]):
            return builtin(source, *scopes)

    OVERRIDES.call(builtin)(call)


_in_scopes(eval)
_in_scopes(exec)


@OVERRIDES.call(getattr)
def _getattr(owner: object, name: str, default: object = MISSING) -> object:
    if default is not MISSING and type(held := _held(owner, name)) is choice.Choice:
        return containers.or_else(held, lambda: default)
    try:
        return proxies.loaded(attributes.load(owner, name))
    except AttributeError:
        if default is MISSING:
            raise
        return default


@OVERRIDES.call(hasattr)
def _hasattr(owner: object, name: str) -> object:
    if type(owner) is choice.Choice:
        return owner.apply(lambda option: _hasattr(option, name))
    if type(held := _held(owner, name)) is choice.Choice:
        return containers.is_present(held)
    if isinstance(owner, Value) and hasattr(attributes.class_of(owner), name):
        return True
    try:
        attributes.load(owner, name)
    except AttributeError:
        return False
    return True


def _held(owner: object, name: str) -> object:
    """An attribute that some paths may lack, if the trace has written it."""
    place = Attribute(owner, name)
    return MISSING if current().journal.is_pristine(place) else containers.read(place)


@OVERRIDES.call(vars)
def _vars(owner: object) -> object:
    return proxies.loaded(attributes.load(owner, "__dict__"))


@OVERRIDES.call(type)
def _type(*args: Any, **kwargs: Any) -> object:
    if len(args) != 1:
        return type(*args, **kwargs)
    note_type_read(args[0])
    return args[0].apply(_type) if type(args[0]) is choice.Choice else attributes.class_of(args[0])


@OVERRIDES.call(isinstance)
def _isinstance(value: object, classes: Any) -> Any:
    if type(value) is choice.Choice:
        return value.satisfies(lambda option: _isinstance(option, classes))
    seen = attributes.class_of(value)
    if seen is type(value):
        return isinstance(value, classes)
    # Code that knows of static mode asks for a graph value by name.
    aliases = (Value, VARIABLE) if type(value) is Value else ()
    answer = any(issubclass(one, classes) for one in (seen, *aliases))
    if is_users(sys._getframe(1)):
        note_type_read(value, lambda kind: issubclass(kind, classes) != answer)
    return answer


@OVERRIDES.call(id)
def _id(value: object, /) -> object:
    if type(value) is choice.Choice:
        return value.apply(_id)
    unconverted_calls.check_usable(value)
    if isinstance(value, Value | tensors.Array) and not isinstance(value, tensors.Scalar):
        held = tensors.held_value(value)
        if graph_input := captured().inputs.behind(held):
            captured().assume(graph_input.path, Test.IS, graph_input.example)
            return id(graph_input.example)
        if current().is_merged(current().recorder.var(held)):
            warn(user_location(), "a tensor decides which object this is, and `id` cannot tell")
    return captured().id_of(value)


@OVERRIDES.call(callable)
def _callable(value: object) -> Boolean:
    return value.satisfies(callable) if type(value) is choice.Choice else callable(value)


@OVERRIDES.call(iter)
def _iter(iterable: object, *sentinel: object) -> object:
    if sentinel:
        return iter(callee(iterable), *sentinel)
    if is_convertible(method := special_method(type(iterable), "__iter__")):
        return callee(method)(iterable)
    return iterable if iteration.has_staged_length(iterable) else iteration.iterate(iterable)


@OVERRIDES.call(next)
def _next(iterator: Any, default: object = MISSING) -> object:
    if iteration.has_staged_length(iterator):
        containers.refuse_staged_length()
    if type(iterator) is comprehensions.Each and iterator.is_unused and iterator.is_filtered:
        found = sequences.first(iterator)
        if default is MISSING:
            return containers.require(found, StopIteration)
        return containers.or_else(found, lambda: default)
    try:
        if is_convertible(method := special_method(type(iterator), "__next__")):
            return callee(method)(iterator)
        mutation.advance(iterator)
        return next(iterator)
    except StopIteration:
        if default is MISSING:
            raise
        return default


@OVERRIDES.call(copy.copy)
def _copy(value: object) -> object:
    return _copied(value, copy.copy, lambda child: child)


@OVERRIDES.call(copy.deepcopy)
def _deepcopy(value: object, memo: dict[int, object] | None = None) -> object:
    seen = {} if memo is None else memo
    if id(value) not in seen:
        if tensors.is_tensor(value):
            seen[id(value)] = value.detach().clone()
        else:
            seen[id(value)] = _copied(value, copy.deepcopy, lambda child: _deepcopy(child, seen))
    return seen[id(value)]


def _copied(
    value: object, builtin: Callable[[object], object], child: Callable[[object], object]
) -> object:
    captured().guard_reachable(value)
    if tensors.is_staged(value):
        return value.copy() if isinstance(value, tensors.Array) else value
    if hasattr(value, f"__{builtin.__name__}__") or (parts := flatten_one_level(value)) is None:
        return unconverted_calls.call_of(builtin)(value)
    return parts[0].build([child(one) for one in parts[1]])


@OVERRIDES.call(dataclasses.replace)
def _replace(instance: Any, /, **changes: object) -> object:
    names = [one.name for one in dataclasses.fields(instance) if one.init]
    kept = {name: _getattr(instance, name) for name in names if name not in changes}
    return callee(type(instance))(**kept, **changes)


@OVERRIDES.family
def _single_dispatch(target: object) -> Function | None:
    if type(target) is types.FunctionType and {"dispatch", "registry"} <= vars(target).keys():
        return lambda value, /, *args, **kwargs: callee(_implementation(target, value))(
            value, *args, **kwargs
        )
    return None


def _implementation(generic: Any, value: object) -> object:
    return generic.dispatch(attributes.class_of(choice.only_option(value, "dispatch on")))
