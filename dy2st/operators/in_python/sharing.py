"""Refuse state that a call changes and a plain function may use.

A program's writes land when it ends, so the function would see what was there before the call.
"""

from __future__ import annotations

import collections
import functools
import inspect
import traceback
import types
from collections.abc import Iterable, Iterator
from typing import Any

import paddle

from ... import transformers
from ...bridge import layers
from ...errors import ConversionError, Location, Site
from ...user_code import is_library, module_of
from ..capture.environment import Environment
from ..state.access_paths import GraphInput
from ..state.journal import Page
from ..state.places import Attribute, Binding, Cell, Item, Place, Untracked
from ..state.pytree import field_names, is_immutable

# Python calls these, and Paddle `forward`, though no code of the user's names them.
_SPECIAL = ("__call__", "__getitem__", "__iter__", "__len__", "__repr__", "__str__")
# Code that has one of these names may get to attributes that it does not name.
_REFLECTIVE = frozenset(
    "__dict__ vars getattr state_dict parameters named_parameters buffers named_buffers sublayers "
    "named_sublayers children named_children".split()
)


class Shared:
    """The objects that each line's plain function is given as themselves, the function too."""

    def __init__(self) -> None:
        self.by_line: dict[Location | None, list[object]] = {}
        self.callers: set[Location] = set()  # the lines that lead to those

    def add(self, line: Location | None, objects: list[object]) -> None:
        self.by_line.setdefault(line, []).extend(objects)
        stack = traceback.walk_stack(inspect.currentframe())
        self.callers.update(Location(frame.f_code.co_filename, at) for frame, at in stack)


def check_sharing(
    shared: Shared, environment: Environment, written: Page, overwritten: list[GraphInput]
) -> None:
    """Call it once the trace has put the user's objects back."""
    places = [
        place
        for place in written.before
        if environment.has(place.owner) and type(place) not in (Binding, Untracked)
    ]
    for location, roots in shared.by_line.items() if places or overwritten else ():
        reach = _Reach(roots, shared.callers)
        reach.objects |= {
            id(place.owner): place.owner
            for place in places
            if id(environment.copies.as_given(place.owner)) in reach.objects
        }
        for place in filter(reach.may_use, places):
            label = place.label(environment.path(place.owner).label)
            raise _refusal(label, location, written.lines.get(place))
        for one in overwritten:
            if id(one.example) in reach.objects:
                raise _refusal(one.path.label, location, None)


def _refusal(label: str, call: Location | None, write: Location | None) -> ConversionError:
    return ConversionError(
        f"the call changes `{label}`, which a function in `in_python` may use, and a program's "
        "writes land only when it ends",
        "Pass the value as an argument, or leave all changes of it to that function.",
        [Site(write, "changed here"), Site(call)],
    )


class _Reach:
    """The objects that some code can get to, by items and by the attributes that it names."""

    def __init__(self, roots: Iterable[object], callers: set[Location]) -> None:
        """A method that has a line in `callers` calls that code, and is not called by it."""
        self._callers = callers
        self.objects: dict[int, object] = {}
        self._names = {"forward", *_SPECIAL}
        self._owners: list[object] = []
        self._globals: set[Place] = set()
        pending = list(roots)
        # A library may read all of what it is given, as `pickle.dumps` does.
        self._is_blind = not any(map(_is_users_code, pending))
        while pending:
            while pending:
                pending += self._visit(pending.pop())
            pending = [
                value
                for owner in self._owners
                for value in self._attributes(owner)
                if id(value) not in self.objects and not is_immutable(value)
                if not self._is_caller(value)
            ]

    def may_use(self, place: Place) -> bool:
        if id(place.owner) not in self.objects:
            return place in self._globals
        return type(place) is not Attribute or self._may_read(place.owner, place.key)

    def _may_read(self, owner: object, name: str) -> bool:
        """A library's code is not followed, and may use any attribute of its own objects."""
        return self._is_blind or name in self._names or _is_librarys(type(owner))

    def _visit(self, value: object) -> list[object]:
        if id(value) in self.objects or is_immutable(value):
            return []
        self.objects[id(value)] = value
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
            return [getattr(value, "__func__", None), value.__self__]
        if isinstance(value, (staticmethod, classmethod, property)):
            return [getattr(value, "__func__", None) or getattr(value, "fget", None)]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.CellType):
            return [Cell(value).get()]
        if isinstance(value, paddle.Tensor) or _is_librarys(value):
            return []
        self._owners.append(value)
        items: Iterable[object] = dict.values(value) if isinstance(value, dict) else ()
        items = value if isinstance(value, (list, tuple, set, collections.deque)) else items
        return [*items, *(value.__bases__ if isinstance(value, type) else [type(value)])]

    def _function(self, function: types.FunctionType) -> list[object]:
        codes, scope = transformers.walk_code(function.__code__), function.__globals__
        names = {name for code in codes for name in code.co_names}
        held: list[object] = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        if not _is_users_code(function):
            return held
        self._names |= names
        self._is_blind |= not _REFLECTIVE.isdisjoint(names)
        self._globals.update(Item(scope, name) for name in names)
        return held + [scope.get(name) for name in names]

    def _attributes(self, owner: object) -> Iterator[object]:
        if isinstance(owner, (type, types.ModuleType)):
            names = self._names & vars(owner).keys()
            self._globals.update(Item(vars(owner), name) for name in names)
            return (vars(owner)[name] for name in names)
        tables = layers.TABLES if isinstance(owner, paddle.nn.Layer) else ()
        members = [*field_names(owner), *(key for one in tables for key in vars(owner)[one])]
        return (Attribute(owner, name).get() for name in members if self._may_read(owner, name))

    def _is_caller(self, member: Any) -> bool:
        is_function = isinstance(member, (types.FunctionType, types.MethodType))
        code = getattr(inspect.unwrap(member), "__code__", None) if is_function else None
        if not isinstance(code, types.CodeType):
            return False
        return any((code.co_filename, line) in self._callers for _, _, line in code.co_lines())


def _is_users_code(value: object) -> bool:
    function = value if isinstance(value, types.FunctionType) else type(value).__call__
    scope = getattr(getattr(function, "__func__", function), "__globals__", None)
    return scope is not None and not is_library(scope.get("__name__"))


def _is_librarys(value: object) -> bool:
    """True for a library's module or class."""
    if isinstance(value, types.ModuleType):
        return is_library(value.__name__)
    return isinstance(value, type) and is_library(module_of(value))
