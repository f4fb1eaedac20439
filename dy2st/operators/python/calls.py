"""Calls: each callee is overridden, converted, or run as it is with its effects watched."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from typing import Any

import paddle

from ... import transformers
from ...bridge import layers
from ...errors import Location
from ...user_code import is_library, module_of
from .. import tensors
from ..capture.environment import captured
from ..staging import choice
from ..state import conversions, logs
from ..state.conversions import is_converted_module
from ..state.events import Callee
from ..state.places import class_attribute
from ..state.registry import REGISTRY, Function, Kind
from ..state.sentinels import MISSING, Poison, is_absent
from ..state.trace import Skipped, Trace, running
from . import attributes, generators, unconverted_calls

INLINED = "_dy2st_inlined"  # the attribute in which a static function has its Python one

_ATTRIBUTE_ACCESS = ("__getattribute__", "__setattr__", "__delattr__")
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_BOUND_BUILTINS = (types.BuiltinMethodType, types.MethodWrapperType)


def callee(target: Any) -> Any:
    """Return what converted code should call in the place of `target`.

    The user's own frame makes the call, so a traceback shows none of ours.
    """
    trace = running()
    if trace is None:
        return target
    if replacement := REGISTRY.find(target, Kind.CALL):
        return replacement
    for find in REGISTRY.families:
        if found := find(target):
            return found
    kind = type(target)
    if kind is types.FunctionType:
        if target in layers.MODE_QUERIES:
            return _mode_query(target, sys._getframe(1))
        return _function(trace, target)
    if kind is types.MethodType:
        if tensors.is_staged(target.__self__) and not conversions.is_convertible(target.__func__):
            if replacement := REGISTRY.find(target.__func__, Kind.CALL):
                return functools.partial(replacement, target.__self__)
            return unconverted_calls.paddle_call(target)
        if _is_library_method(target.__func__):
            return unconverted_calls.call_of(target)
        return functools.partial(callee(target.__func__), target.__self__)
    if kind is generators.Consumer:
        return target
    if kind is choice.Choice:
        return lambda *args, **kwargs: target.apply(lambda one: callee(one)(*args, **kwargs))
    if kind is Poison:
        target.refuse()
    if kind is functools.partial:
        return functools.partial(callee(target.func), *target.args, **target.keywords)
    if kind in _BOUND_BUILTINS and (method := _builtin_method(target)):
        return method
    if isinstance(target, type):
        return _constructor(target)
    if (inner := _unwrapped(target)) is not target:
        return callee(inner)
    call = class_attribute(kind, "__call__")
    if type(call) is types.FunctionType and is_converted_module(call.__globals__.get("__name__")):
        return functools.partial(callee(attributes.inherited(kind, "__call__")), target)
    return unconverted_calls.call_of(target) if callable(target) else target


def special_method(cls: type, name: str) -> Any:
    """A method that Python looks up on the class, or MISSING. One of the user's is guarded."""
    if conversions.is_convertible(found := class_attribute(cls, name)) and running():
        attributes.inherited(cls, name)
    return found


def callee_of_spread(target: object) -> Function:
    """Like `callee`, for a call with `**options` in which a tensor may decide a key's presence."""
    function = callee(target)

    def call(*args: object, **kwargs: object) -> object:
        for name, value in kwargs.items():
            if type(value) is choice.Choice and any(map(is_absent, value.options)):
                return value.apply(functools.partial(with_option, args, kwargs, name))
        return function(*args, **kwargs)

    def with_option(
        args: tuple[object, ...], kwargs: dict[str, object], name: str, option: object
    ) -> object:
        given = {**kwargs, name: option}
        return call(*args, **{key: one for key, one in given.items() if not is_absent(one)})

    return call if running() else function


def _function(trace: Trace, function: types.FunctionType) -> Function:
    """Convert a Python function if it may be, and record the decision for `explain`."""
    code = function.__code__
    if transformers.is_converted(code):
        if captured().has(function):  # An earlier trace made it, and left it somewhere.
            captured().guard_reachable(function)
        return generators.noting_starts(function)
    reason, converted = conversions.reason_to_skip(function), None
    remedy = "Let it be converted, or wrap it in `dy2st.in_python`."
    if not reason:
        try:
            converted = conversions.convert(function)
        except transformers.SourceUnavailable as error:
            reason = f"its source is missing: {error.reason}"
            remedy = "Define it in a file or a notebook cell, and import it again after an edit."
    if reason and reason != conversions.LIBRARY_CODE:
        trace.note_skipped(code, Skipped(reason, remedy))
    location = Location(code.co_filename, code.co_firstlineno)
    from_library = is_library(function.__globals__.get("__name__"))
    seen = Callee(function.__qualname__, location, reason, converted, from_library)
    is_first_call = reason != conversions.LIBRARY_CODE and trace.events.note_callee(seen)
    if converted is None:
        return unconverted_calls.call_of(function)
    if is_first_call and not from_library:
        logs.show_code(function.__qualname__, converted)
    captured().capture_function(function)
    bound = trace.bind(converted, function)
    # These branch on the structure of what they are given, and so need to know it.
    if function.__module__ == layers.NEST_MODULE:
        return unconverted_calls.for_each_option(bound)
    return generators.noting_starts(bound)


def _is_library_method(function: object) -> bool:
    if type(function) is not types.FunctionType or REGISTRY.find(function, Kind.CALL):
        return False
    return conversions.reason_to_skip(function) == conversions.LIBRARY_CODE


def _mode_query(query: Function, caller: types.FrameType) -> Function:
    """Answer a question such as `in_dynamic_mode()` as eager would, if Paddle's code asks it."""
    module = caller.f_globals.get("__name__")
    if is_library(module) and module != paddle.nn.Layer.__module__:
        return lambda: layers.MODE_QUERIES[query]
    return query


def _unwrapped(target: object) -> object:
    """The Python function behind a static function, ours or Paddle's."""
    if class_attribute(type(target), INLINED) is not MISSING:
        return getattr(target, INLINED)
    return layers.without_paddles_to_static(target)


def _builtin_method(method: Any) -> Function | None:
    """The override of a bound method that is written in C, if it has one."""
    owner = method.__self__
    if tensors.is_staged(owner):
        return unconverted_calls.paddle_call(method)
    name = method.__name__
    bases = (object,) if name in _ATTRIBUTE_ACCESS else type(owner).__mro__
    found = (base.__dict__.get(name) for base in bases)
    descriptor = next((one for one in found if isinstance(one, _C_METHODS)), None)
    replacement = REGISTRY.find(descriptor, Kind.CALL)
    return replacement and functools.partial(replacement, owner)


def _constructor(cls: type) -> Function:
    """Return what to call to instantiate a class, with `__new__` and `__init__` converted."""
    if hasattr(cls, "_fields") or (issubclass(cls, BaseException) and is_library(module_of(cls))):
        return cls
    if not is_converted_module(module_of(cls)) or type(cls).__call__ is not type.__call__:
        return unconverted_calls.call_of(cls)

    def construct(*args: object, **kwargs: object) -> object:
        new: Any = cls.__new__
        is_python = type(new) is types.FunctionType
        make = callee(new) if is_python else new
        made = new(cls) if new is object.__new__ else make(cls, *args, **kwargs)
        if isinstance(made, cls):
            _initialise(made, args, kwargs)
        return made

    return construct


def _initialise(made: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
    init = type(made).__init__
    after = class_attribute(type(made), "__post_init__")
    is_generated = getattr(getattr(init, "__code__", None), "co_filename", "") == "<string>"
    if not is_generated or not hasattr(made, "__dataclass_fields__"):
        callee(made.__init__)(*args, **kwargs)
        return
    captured().guard_reachable(*(one.default_factory for one in dataclasses.fields(made)))
    if conversions.is_convertible(after) and hasattr(made, "__dict__"):
        # A dataclass's own `__init__` has no source, but what it calls last does.
        vars(made)["__post_init__"] = functools.partial(_post_init, made, after)
    init(made, *args, **kwargs)


def _post_init(made: object, method: Function, *args: object) -> None:
    del vars(made)["__post_init__"]
    callee(method)(made, *args)
