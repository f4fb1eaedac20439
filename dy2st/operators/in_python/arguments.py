"""Handing a plain function and its arguments from a trace to the runs of its program.

An object that is older than the call is passed as itself, with no guard on what it holds, so the
function may change it. What the call made is built again for each run of the op. That is a *copy*,
whose changes the rest of the program would not see, so they are refused.
"""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

import paddle

from ... import transformers
from ...bridge.autograd_node import versions
from ...errors import ConversionError
from ...ir import Var
from .. import tensors
from ..capture.environment import captured
from ..capture.unread import Unread, leave_unread
from ..staging import dynamic_lists
from ..staging.escape import OuterValues
from ..state.access_paths import Test
from ..state.graph_value import Value
from ..state.places import Cell
from ..state.pytree import flatten_one_level, is_immutable, is_nest
from ..state.sentinels import MISSING, Opaque, Undefined
from ..state.trace import current
from .runs import fetched

_LABEL = "an argument of `in_python`'s function"


class Copies:
    """The tensors and objects that one run of an op has made for its function."""

    def __init__(self, values: list[paddle.Tensor]) -> None:
        self.values, self._versions = values, versions(values)
        self.built: dict[int, object] = {}
        self._contents: list[tuple[object, list[object]]] = []

    def watch(self, copy: object) -> object:
        self._contents.append((copy, _children(copy)))
        return copy

    def changed(self) -> str | None:
        """What kind of copy has changed since it was made, if any has."""
        if versions(self.values) != self._versions:
            return "a tensor"
        for copy, before in self._contents:
            now = _children(copy)
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                return "a variable" if type(copy) is types.CellType else f"a {type(copy).__name__}"
        return None


Builder = Callable[[Copies], Any]


class ArgumentPacker:
    """Makes the builders for one call. `shared` collects what is passed as itself."""

    def __init__(self) -> None:
        self._packer = current().new_packer()
        self._builders: dict[int, tuple[object, Builder | None]] = {}
        self.shared: list[object] = []
        self.needs_retrace = False  # since the trace has guarded what the function may change

    @property
    def vars(self) -> list[Var]:
        return self._packer.vars

    def builder(self, value: object) -> Builder:
        if id(value) not in self._builders:
            self._builders[id(value)] = value, None
            self._builders[id(value)] = value, _once(id(value), self._new_builder(value))
        if (builder := self._builders[id(value)][1]) is None:
            raise ConversionError(f"{_LABEL} contains itself", "Make it outside the function.")
        return builder

    def constant(self, value: object) -> Builder:
        self.shared.append(value)
        return lambda copies: value

    def _new_builder(self, value: Any) -> Builder:
        if value is MISSING or isinstance(value, Undefined):
            return lambda copies: MISSING
        if type(value) is Unread:
            if _differs_from_original(value.container):
                value.refuse()
            owner, method = self._older(value.container), value.method
            return (lambda copies: getattr(owner(copies), method)) if method else owner
        if tensors.is_staged(value) or isinstance(value, Opaque) or is_immutable(value):
            return self._output(value)
        if captured().has(value) and not _differs_from_original(value):
            return self._older(value)
        captured().guard_contents(value)
        if isinstance(value, (types.MethodType, functools.partial)):
            return self._partial(value)
        if isinstance(value, types.BuiltinMethodType) and not _is_global(value.__self__):
            owner, name = self.builder(value.__self__), value.__name__
            return lambda copies: getattr(owner(copies), name)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if inspect.isroutine(value):  # It is written in C or in Cython.
            return self.constant(value)
        if type(value) is types.CellType:
            content = self.builder(Cell(value).get())
            return lambda copies: copies.watch(_cell(content(copies)))
        if (pieces := flatten_one_level(value)) and not dynamic_lists.is_dynamic(value):
            layout, children = pieces[0], [*map(self.builder, pieces[1])]
            return lambda copies: copies.watch(layout.build([one(copies) for one in children]))
        if pieces or isinstance(value, set):
            build = self._output(value)
            return lambda copies: copies.watch(build(copies))
        return self.constant(value) if callable(value) else self._output(value)

    def _output(self, value: object) -> Builder:
        build = self._packer.standalone(value, _LABEL)
        return lambda copies: build(copies.values)

    def _older(self, value: object) -> Builder:
        environment = captured()
        self.needs_retrace |= environment.contents.is_guarded(value) and leave_unread(value)
        if environment.watcher:  # A backward function runs after the guard's objects are gone.
            environment.assume(environment.path(value), Test.IS, value)
            return self.constant(value)
        self.shared.append(value)
        position = environment.fetch(environment.path(value))
        return lambda copies: fetched(position)

    def _partial(self, value: types.MethodType | functools.partial[object]) -> Builder:
        if isinstance(value, types.MethodType):
            method = self.builder((value.__func__, value.__self__))
            return lambda copies: types.MethodType(*method(copies))
        function, args, named = map(self.builder, (value.func, value.args, value.keywords))
        return lambda copies: functools.partial(function(copies), *args(copies), **named(copies))

    def _function(self, function: types.FunctionType) -> Builder:
        """A function that the call has defined gets its variables as they are at this point."""
        code, scope = function.__code__, function.__globals__
        if not transformers.is_converted(code):
            if OuterValues([function]).reaches(Value):
                raise ConversionError(
                    f"`{function.__name__}` holds a graph value, which cannot outlive the trace",
                    "Pass the tensor to it as an argument.",
                )
            return self.constant(function)
        self.shared.append(function)
        cells = [self._variable(cell) for cell in function.__closure__ or ()]
        defaults = self.builder((function.__defaults__, function.__kwdefaults__))

        def build(copies: Copies) -> types.FunctionType:
            made = types.FunctionType(code, scope, closure=tuple(one(copies) for one in cells))
            made.__defaults__, made.__kwdefaults__ = defaults(copies)
            return made

        return build

    def _variable(self, cell: types.CellType) -> Builder:
        is_fixed = captured().has(cell) or isinstance(Cell(cell).get(), types.ModuleType)
        return self.constant(cell) if is_fixed else self.builder(cell)


def _differs_from_original(value: object) -> bool:
    """True for a nest that the trace has changed, or has put graph values in."""
    if not is_nest(value):
        return False
    written = (place.owner is value for place in current().journal.written())
    held = (place.get() for place in captured().originals(value))
    return any(written) or OuterValues(held).reaches(Value)


def _is_global(owner: object) -> bool:
    return owner is None or isinstance(owner, (types.ModuleType, type))


def _once(key: int, build: Builder) -> Builder:
    def once(copies: Copies) -> object:
        if key not in copies.built:
            copies.built[key] = build(copies)
        return copies.built[key]

    return once


def _cell(content: object) -> types.CellType:
    return types.CellType() if content is MISSING else types.CellType(content)


def _children(value: object) -> list[object]:
    if type(value) is types.CellType:
        return [Cell(value).get()]
    if isinstance(value, set):
        return list(value)
    pieces = flatten_one_level(value)
    return pieces[1] if pieces else []
