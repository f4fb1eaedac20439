"""What is assumed of each kind of value when it is captured.

An immutable value must be equal, and a tensor becomes an input of the graph. A container or plain
object need only have the same type and the parts that were read, so replacing it by a like one
causes no new trace. Most other objects must be the very same.
"""

from __future__ import annotations

import collections
import enum
import functools
import gc
import types
import weakref
from collections.abc import ItemsView, KeysView, ValuesView
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import paddle

from ...ir import TensorType
from ...ir.dtypes import NUMBER_DTYPES
from ...user_code import is_library
from .. import tensors
from ..state.access_paths import AccessPath, Test
from ..state.graph_value import Value
from ..state.places import Attribute
from ..state.pytree import CONTAINERS, is_immutable, is_plain_object
from ..state.sentinels import BINARY_OPERATORS, MISSING, ORDERINGS, UNARY_OPERATORS, Opaque
from ..state.trace import current
from .counters import LARGEST_COUNTER, is_countable
from .reachability import Search, reads_its_frame, unrouted_reads

if TYPE_CHECKING:
    from .environment import Environment

# Python calls these itself, unconverted, so what they read of an object goes unseen.
_IMPLICIT = [f"__{name}__" for name in (*BINARY_OPERATORS, *ORDERINGS, *UNARY_OPERATORS)]
_IMPLICIT += ["__radd__", "__rmul__", "__float__", "__int__", "__index__", "__array__", "keys"]
# It may call these too, as when it iterates by index.
_OF_COLLECTIONS = ("__getitem__", "__iter__", "__next__", "__len__", "__contains__")
_WINDOWS = (types.MappingProxyType, KeysView, ValuesView, ItemsView)
BY_TYPE = (paddle.Tensor, paddle.nn.Layer, np.ndarray, *CONTAINERS)


def capture(environment: Environment, path: AccessPath, value: object) -> Any:
    if type(value) in weakref.ProxyTypes:
        referent = value.__repr__.__self__  # type: ignore[attr-defined]
        return capture(environment, path.attribute("__repr__").attribute("__self__"), referent)
    if is_immutable(value):
        if is_countable(value) and path.identity in environment.hints.counters:
            return _capture_counter(environment, path, value)
        environment.assume(path, Test.EQUAL, value)
    elif isinstance(value, (Value, Opaque)):
        # Unconverted code made its owner during this trace, or another trace has lent it.
        if isinstance(value, Value) and not environment.drafts.is_only_lender():
            if not current().recorder.has_made(value):
                environment.drafts.start_after_lenders(path.label)
    elif environment.has(value) and not isinstance(value, tuple):
        environment.assume(path, Test.ALIAS, environment.path(value))
    elif isinstance(value, BY_TYPE) or is_plain_object(value):
        environment.register(value, path)
        environment.assume(path, Test.TYPE, type(value))
        if isinstance(value, collections.deque):
            environment.assume(path.attribute("maxlen"), Test.EQUAL, value.maxlen)
        if environment.hints.eval_mode and isinstance(value, paddle.nn.Layer):
            for layer in value.sublayers(include_self=True):
                if not environment.has_replaced(mode := Attribute(layer, "training")):
                    environment.replace(mode, False)
        if isinstance(value, tuple):
            environment.contents.guard_again(value, path)
        elif is_plain_object(value) and _may_be_read_unseen(environment, value):
            with (
                environment.watched(None),
                environment.only_guarding(_is_only_read_by_operators(value)),
            ):
                Search(environment, spares_large=not _has_implicit_methods(value)).explore([value])
        elif is_plain_object(value) and not _is_only_read_by_operators(value):
            environment.drafts.open(value)
    else:
        return _capture_by_parts(environment, path, value)
    return value


def _capture_counter(environment: Environment, path: AccessPath, number: object) -> object:
    if isinstance(number, np.generic):
        value = environment.inputs.add(path, number, TensorType(number.dtype.name, ()))
        return tensors.Array(value, is_number=True)
    value = environment.inputs.add(path, number, TensorType(NUMBER_DTYPES[type(number)], ()))
    if type(number) is int:
        environment.assume(path, Test.SMALL, LARGEST_COUNTER)
    return tensors.Scalar(value)


def _may_be_read_unseen(environment: Environment, value: object) -> bool:
    """Any plain object is taken to be, unless `in_python` needs some left unguarded."""
    return not environment.hints.calls_python or _has_implicit_methods(value)


def _capture_by_parts(environment: Environment, path: AccessPath, value: Any) -> object:
    """Guard methods, partials, slices and closure arguments by their fields.

    A caller may make those afresh for each call. Other objects are guarded by identity.
    """
    if isinstance(value, types.MethodType):
        parts = ["__func__", "__self__"]
    elif isinstance(value, functools.partial):
        parts = ["func", "args", "keywords"]
    elif type(value) is slice:
        parts = ["start", "stop", "step"]
    elif type(value) is types.FunctionType and path.is_argument and "<" in value.__qualname__:
        parts = ["__code__", "__defaults__", "__kwdefaults__"]
    else:
        return _capture_by_identity(environment, path, value)
    environment.register(value, path)
    environment.assume(path, Test.TYPE, type(value))
    for name in parts:
        environment.guard_contents(capture(environment, path.attribute(name), getattr(value, name)))
    if "__code__" in parts:
        for position, cell in enumerate(value.__closure__ or ()):
            environment.register(cell, path.attribute("__closure__").index(position))
    return value


def _capture_by_identity(environment: Environment, path: AccessPath, value: object) -> object:
    environment.assume(path, Test.IS, value)
    if value is MISSING:
        return value
    environment.add_root(value, path.label)
    if isinstance(value, _WINDOWS):
        for mapping in gc.get_referents(value):
            environment.add_root(mapping, path.label)
            environment.guard_contents(mapping)
    elif _is_method_in_c(value):
        capture(environment, path.attribute("__self__"), value.__self__)
    elif isinstance(value, enum.Enum) and not is_immutable(value._value_):
        capture(environment, path.attribute("_value_"), value._value_)
    return value


def capture_function(environment: Environment, function: types.FunctionType) -> None:
    environment.add_root(function.__globals__, "")
    for cell in function.__closure__ or ():
        environment.add_root(cell, "")
    module = function.__globals__.get("__name__")
    if is_library(module) or environment.contents.is_guarded(function):
        return
    environment.contents.mark_guarded(function)
    environment.add_root(function, function.__qualname__)
    for name in ("__code__", "__defaults__", "__kwdefaults__"):
        path = environment.path(function).attribute(name)
        environment.guard_contents(capture(environment, path, getattr(function, name)))
    if reads_its_frame(function):
        for cell in function.__closure__ or ():
            environment.drafts.open(cell)
    for place in unrouted_reads(function):
        environment.add_root(place.owner, place.owner.get("__name__", ""))
        environment.guard_reachable(environment.expose(place))


def _has_implicit_methods(value: object) -> bool:
    bases = [base for base in type(value).__mro__[:-1] if base is not types.SimpleNamespace]
    return any(name in _IMPLICIT for base in bases for name in vars(base))


def _is_only_read_by_operators(value: object) -> bool:
    """True if Python calls none of a plain object's special methods behind the operators' back."""
    return not _has_implicit_methods(value) and not any(
        hasattr(type(value), name) for name in _OF_COLLECTIONS
    )


def _is_method_in_c(value: object) -> TypeGuard[types.BuiltinMethodType]:
    """True for `table.get`. A function in C has a `__self__` too, of which it is no method."""
    is_bound = isinstance(value, (types.BuiltinMethodType, types.MethodWrapperType))
    return is_bound and hasattr(type(value.__self__), value.__name__)  # type: ignore[attr-defined]
