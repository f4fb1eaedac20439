"""Finding every place that unconverted code could read or write, from the values it is given."""

from __future__ import annotations

import collections
import dis
import importlib.util
import inspect
import io
import logging
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from ... import transformers
from ...bridge import layers
from ...user_code import is_library, module_of
from ..state.access_paths import AccessPath, Step
from ..state.graph_value import Value
from ..state.places import Attribute, Cell, Contents, Item, Place, Untracked
from ..state.pytree import field_names, is_immutable
from ..state.sentinels import MISSING, Opaque

if TYPE_CHECKING:
    from .environment import Environment

_SELF_CONTAINED = (Value, paddle.Tensor, Opaque, logging.Logger, io.IOBase, threading.Condition)
_MOST_ITEMS, _MOST_BYTES = 256, 1 << 14  # A guard compares more in tens of microseconds.
_IMPORT_FROM = dis.opmap["IMPORT_FROM"]


class Search:
    """One search of the heap. In classes and modules it follows only names that code uses.

    With `spares_large`, it leaves a large container, or a list that the call appends to, to the
    operators, which guard what they read.
    """

    def __init__(self, environment: Environment, *, spares_large: bool = False) -> None:
        self._environment, self._spares_large = environment, spares_large
        self._reached: dict[int, object] = {}
        self._places: dict[Place, None] = {}
        self._namespaces: list[type | types.ModuleType] = []
        self._names = {"forward"}

    def explore(self, values: Iterable[object]) -> list[Place]:
        """Guard all that can be reached from `values`, and return the places on the way."""
        pending = list(values)
        while pending:
            while pending:
                pending += self._visit(pending.pop())
            pending = self._read(place for one in self._namespaces for place in self._named(one))
        return list(self._places)

    def reaches(self, values: Iterable[object], ids: Iterable[int]) -> bool:
        """Explore, and tell whether one of the objects with these ids was on the way."""
        self.explore(values)
        return not self._reached.keys().isdisjoint(ids)

    def _visit(self, value: object) -> list[object]:
        if id(value) in self._reached or is_immutable(value) or isinstance(value, _SELF_CONTAINED):
            return []
        if self._spares_large and (_is_large(value) or self._environment.contents.spares(value)):
            return []
        self._reached[id(value)] = value
        if isinstance(value, (type, types.ModuleType)):
            if not is_library(module_of(value) if isinstance(value, type) else value.__name__):
                self._namespaces.append(value)
                self._environment.open(value)
            return list(getattr(value, "__bases__", ()))
        if isinstance(value, types.FunctionType):
            return self._read(self._outer_variables(value))
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, (staticmethod, classmethod, property)):
            return [getattr(value, "__func__", None) or getattr(value, "fget", None)]
        if isinstance(value, weakref.ref) and self._environment.has(value):
            parent = self._environment.path(value)
            path = AccessPath(Step.CALL, (), f"{parent.label}()", parent)
            return [self._environment.capture(path, value())]
        if module_of(type(value)).startswith("dy2st."):
            return []
        self._environment.open(value)
        self._environment.guard_contents(value)
        self._environment.contents.guard_memory(value)
        self._places.update(dict.fromkeys(contents_of(value)))
        items: Iterable[object] = dict.values(value) if isinstance(value, dict) else ()
        items = value if isinstance(value, (list, tuple, collections.deque)) else items
        return [type(value), *items, *self._read(attributes_of(value))]

    def _read(self, places: Iterable[Place]) -> list[object]:
        fresh = [place for place in places if place not in self._places]
        self._places.update(dict.fromkeys(fresh))
        return [self._environment.expose(place) for place in fresh]

    def _named(self, namespace: type | types.ModuleType) -> list[Place]:
        names = self._names & vars(namespace).keys()
        if isinstance(namespace, type):
            self._environment.add_root(namespace, namespace.__name__)
            return [Attribute(namespace, name) for name in sorted(names)]
        self._environment.add_root(vars(namespace), namespace.__name__)
        return [Item(vars(namespace), name) for name in sorted(names)]

    def _outer_variables(self, function: types.FunctionType) -> list[Place]:
        scope = function.__globals__
        if is_library(scope.get("__name__")):
            return []
        if not transformers.is_converted(function.__code__) or self._environment.has(function):
            self._environment.capture_function(function)
        names = [
            name for code in transformers.walk_code(function.__code__) for name in code.co_names
        ]
        self._names.update(names)
        cells = zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
        items = (Item(scope, name) for name in dict.fromkeys(names))
        return [Cell(*pair) for pair in cells] + [one for one in items if one.get() is not MISSING]


def _is_large(value: object) -> bool:
    if type(value) is np.ndarray:
        return value.nbytes > _MOST_BYTES
    kinds = (list, set, dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
    return type(value) in kinds and len(value) > _MOST_ITEMS  # type: ignore[arg-type]


def contents_of(value: object) -> list[Place]:
    """The places that hold a container's items."""
    if isinstance(value, dict):
        return [Item(value, key) for key in dict.keys(value)]
    if isinstance(value, (list, set, collections.deque)):
        return [Contents(value)]
    return [Untracked(value, "a NumPy array")] if isinstance(value, np.ndarray) else []


def attributes_of(value: object) -> list[Place]:
    """The places that hold an object's attributes, apart from Paddle's own on a Layer."""
    return [Attribute(value, name) for name in field_names(value) if name not in layers.BOOKKEEPING]


def reads_its_frame(function: types.FunctionType) -> bool:
    """True if a function may read its closure through its frame, where no operator sees it."""
    codes = transformers.walk_code(function.__code__)
    return any(name in ("eval", "exec", "locals") for code in codes for name in code.co_names)


def unrouted_reads(function: types.FunctionType) -> Iterator[Item]:
    """The globals that even converted code reads directly: by `from m import x`, or in a class."""
    scope = function.__globals__
    for code in transformers.walk_code(function.__code__):
        if not code.co_flags & inspect.CO_OPTIMIZED:
            yield from (Item(scope, name) for name in code.co_names if name in scope)
        if _IMPORT_FROM in code.co_code[::2]:
            steps, module = list(dis.get_instructions(code)), None
            for position, step in enumerate(steps):
                if step.opname == "IMPORT_NAME":
                    level = steps[position - 2].argval
                    module = _imported(
                        "." * level if type(level) is int else "", step.argval, scope
                    )
                elif step.opname == "IMPORT_FROM" and module:
                    yield Item(vars(module), step.argval)


def _imported(dots: str, name: str, scope: dict[str, Any]) -> types.ModuleType | None:
    try:
        module = sys.modules[importlib.util.resolve_name(dots + name, scope.get("__package__"))]
    except (ImportError, KeyError):
        return None
    return None if is_library(module.__name__) else module
