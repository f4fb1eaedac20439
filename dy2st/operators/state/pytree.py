"""Flattening containers and plain objects into their children, and building them again.

A *plain object* is one that consists of its attributes alone, as a dataclass does. A *layout* is
all that is needed, besides the children, to build an equal container or object.
"""

from __future__ import annotations

import argparse
import collections
import enum
import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np
import paddle

from ...user_code import module_of
from .conversions import is_converted_module
from .places import Attribute, Item, dict_base, instance_dict
from .sentinels import MISSING

_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, type(...), paddle.dtype)
_IMMUTABLE_TYPES = frozenset(_IMMUTABLE)
_PLAIN_BASES = (object, types.SimpleNamespace, argparse.Namespace, *argparse.Namespace.__bases__)
_HEAP_TYPE = 1 << 9

CONTAINERS = (list, tuple, dict, set, collections.deque)


def is_immutable(value: object) -> bool:
    """True for a number, string, dtype or tuple of such: any equal value can replace it."""
    if type(value) is tuple or type(value) is frozenset:
        return all(map(is_immutable, value))
    if type(value) in _IMMUTABLE_TYPES:
        return True
    # A record looks at the memory of its array.
    return isinstance(value, (np.generic, np.dtype)) and not isinstance(value, np.void)


def same(first: Any, second: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0. `second` holds no object of the user's."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(second, dict):
        return same(list(first), list(second)) and same([*first.values()], [*second.values()])
    if isinstance(second, (list, tuple, collections.deque)):
        return len(first) == len(second) and (
            all(map(operator.is_, first, second)) or all(map(same, first, second))
        )
    if isinstance(second, (float, np.floating)):
        signs = math.copysign(1, first) == math.copysign(1, second)
        return bool(first == second and signs) or (first != first and second != second)
    if isinstance(second, np.ndarray):
        alike = first.dtype == second.dtype and first.shape == second.shape
        return bool(alike and first.tobytes() == second.tobytes())
    return bool(first == second)


def is_plain_object(value: object) -> bool:
    """True if an object has no state but its attributes, so that it can be copied by them."""
    if isinstance(value, (type, enum.Enum, paddle.nn.Layer, types.ModuleType)):
        return False
    return type(value) is not object and all(
        base in _PLAIN_BASES
        or module_of(base) in ("abc", "typing", "collections.abc")
        or base in (collections.UserDict, collections.UserList, collections.ChainMap)
        or (base.__flags__ & _HEAP_TYPE and is_converted_module(module_of(base)))
        for base in type(value).__mro__
    )


def field_names(value: object) -> tuple[str, ...]:
    """The names of an object's slots, and of the attributes in its dict."""
    slots = [
        name
        for base in type(value).__mro__
        if "__slots__" in base.__dict__
        for name, member in base.__dict__.items()
        if type(member) is types.MemberDescriptorType
    ]
    return (*slots, *instance_dict(value))


@dataclass(frozen=True)
class Layout:
    """Everything about an object but its children: first its items, then its attributes."""

    kind: type
    keys: tuple[Any, ...]  # positions, for a sequence
    fields: tuple[str, ...] = ()
    setting: Any = None  # a deque's `maxlen`, a defaultdict's factory

    def labels(self) -> list[str]:
        """How each child is reached from its parent, as in `[0]` or `.bias`."""
        names = getattr(self.kind, "_fields", None)
        items = [f".{name}" for name in names] if names else [f"[{key!r}]" for key in self.keys]
        return items + [f".{name}" for name in self.fields]

    def build(self, children: Sequence[object]) -> Any:
        """Build an object from its children. One that is MISSING leaves its key or field out."""
        kind: Any = self.kind
        if kind is tuple or kind is list:
            return kind(children)
        if kind is dict:
            return {key: one for key, one in zip(self.keys, children) if one is not MISSING}  # noqa: B905
        items = children[: len(self.keys)]
        built: Any
        if kind is slice:
            return slice(*items)
        if issubclass(kind, tuple):
            built = tuple.__new__(kind, items)
        elif issubclass(kind, list):
            list.extend(built := _blank(kind), items)
        elif issubclass(kind, collections.deque):
            collections.deque.__init__(built := kind.__new__(kind), items, self.setting)
        elif issubclass(kind, dict):
            built = _blank(kind)
            for key, item in zip(self.keys, items, strict=True):
                Item(built, key).set(item)
            if self.setting is not None:
                built.default_factory = self.setting
        elif issubclass(kind, BaseException):
            (built := kind.__new__(kind)).args = tuple(items)
        else:
            built = _blank(kind)
        for name, child in zip(self.fields, children[len(items) :], strict=True):
            Attribute(built, name).set(child)
        return built


def _blank(kind: Any) -> Any:
    """An empty instance, made by the nearest `__new__` that is not the user's."""
    maker = next(
        one
        for one in kind.__mro__
        if type(one.__dict__.get("__new__")) is types.BuiltinFunctionType
    )
    return maker.__new__(kind)


def flatten_one_level(value: Any) -> tuple[Layout, list[object]] | None:
    """The layout and children of a container or plain object, or None for anything else."""
    kind = type(value)
    setting: object = None
    if kind is tuple or kind is list:
        return Layout(kind, tuple(range(len(value)))), list(value)
    if isinstance(value, dict):
        pairs = dict(dict_base(value).items(value))
        setting = value.default_factory if isinstance(value, collections.defaultdict) else None
    elif isinstance(value, (list, tuple)):
        base: Any = list if isinstance(value, list) else tuple
        pairs = dict(enumerate(base.__iter__(value)))
    elif isinstance(value, collections.deque):
        pairs, setting = dict(enumerate(value)), value.maxlen
    elif isinstance(value, BaseException):
        pairs = dict(enumerate(value.args))
    elif kind is slice:
        pairs = dict(enumerate((value.start, value.stop, value.step)))
    elif is_plain_object(value):
        pairs = {}
    else:
        return None
    fields = {name: Attribute(value, name).get() for name in field_names(value)}
    fields = {name: field for name, field in fields.items() if field is not MISSING}
    return Layout(kind, tuple(pairs), tuple(fields), setting), [*pairs.values(), *fields.values()]


def is_nest(value: object) -> bool:
    """True for a *nest*: a list, tuple, dict or dataclass, whose tensors count as arguments."""
    is_record = is_dataclass(value) and not isinstance(value, type)
    return isinstance(value, (list, tuple, dict)) or is_record


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple)


def once_each(is_node: Callable[[object], bool]) -> Callable[[object], bool]:
    """A test for one walk, which opens a mutable node only once, since it may hold itself."""
    seen: set[int] = set()

    def is_new_node(value: object) -> bool:
        if id(value) in seen or not is_node(value):
            return False
        if not isinstance(value, tuple):
            seen.add(id(value))
        return True

    return is_new_node


def leaves(value: object, is_node: Callable[[object], bool] = _is_sequence) -> Iterator[Any]:
    """Yield what a nested value holds, depth first. Only what passes `is_node` is opened."""
    if is_node(value) and (pieces := flatten_one_level(value)):
        for child in pieces[1]:
            yield from leaves(child, is_node)
    else:
        yield value


def leaves_with_paths(
    value: object, path: str, is_node: Callable[[object], bool] = _is_sequence
) -> Iterator[tuple[str, object]]:
    """Yield each leaf under a name such as `x[0]['ids']`. A named tuple's items go by position."""
    if is_node(value) and (pieces := flatten_one_level(value)):
        steps = replace(pieces[0], kind=tuple).labels()
        for step, child in zip(steps, pieces[1], strict=True):
            yield from leaves_with_paths(child, path + step, is_node)
    else:
        yield path, value


def tree_map(
    function: Callable[[Any], object],
    value: object,
    is_node: Callable[[object], bool] = _is_sequence,
) -> Any:
    """Build a value that nests like `value`, with `function` of each of its leaves."""
    if is_node(value) and (pieces := flatten_one_level(value)):
        return pieces[0].build([tree_map(function, child, is_node) for child in pieces[1]])
    return function(value)
