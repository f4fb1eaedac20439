"""A call's arguments: their normal form, and a graph input for each tensor in them."""

from __future__ import annotations

import inspect
import types
import warnings

import numpy as np
import paddle

from ..bridge.recorder import eager_mode, type_of
from ..ir import TensorType
from ..operators import tensors
from ..operators.capture.environment import Environment
from ..operators.capture.unread import stand_in_for
from ..operators.state.access_paths import AccessPath, Step, Test
from ..operators.state.caveats import in_any_order
from ..operators.state.graph_value import Value
from ..operators.state.places import Attribute, Contents, Item
from ..operators.state.pytree import flatten_one_level, is_immutable, is_nest, leaves, once_each
from ..operators.tensors.ndarray import fits_a_tensor
from .specs import ArgumentSpec, Specs

Arguments = tuple[tuple[object, ...], dict[str, object]]


def arity(function: object) -> int:
    """The number of positional arguments that leaves nothing to fill in, or -1."""
    if type(function) is not types.FunctionType or function.__kwdefaults__:
        return -1
    return function.__code__.co_argcount


def normalise(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Arguments:
    """Pass by position all that can be, and spell out defaults, so that like calls look alike."""
    if type(function) is not types.FunctionType:
        return args, kwargs
    code, defaults = function.__code__, function.__defaults__ or ()
    given, rest = list(args), dict(kwargs)
    for position in range(len(args), code.co_argcount):
        name = code.co_varnames[position]
        if name in rest and position >= code.co_posonlyargcount:
            given.append(rest.pop(name))
        elif position >= code.co_argcount - len(defaults):
            given.append(defaults[position - code.co_argcount])
        else:
            break
    if code.co_kwonlyargcount and not code.co_flags & inspect.CO_VARKEYWORDS:
        rest = dict(sorted(rest.items()))
    for name, default in (function.__kwdefaults__ or {}).items():
        rest.setdefault(name, default)
    return tuple(given), rest


class ArgumentBinder:
    """Turns a call's arguments into what the traced function is given."""

    def __init__(self, environment: Environment, specs: Specs, bound: int) -> None:
        self._environment, self._specs = environment, specs
        self._bound = bound  # leading arguments that the user does not pass: `self`
        self._count = 0
        self.has_arrays = False

    def bind(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Arguments:
        entered = []
        for position, value in enumerate(args):
            if position < self._bound:
                self._environment.open_contents(value)
                entered.append(
                    self._environment.capture(AccessPath(Step.ARGUMENT, position, "self"), value)
                )
            else:
                path = AccessPath(
                    Step.ARGUMENT, position, self._specs.label(position - self._bound)
                )
                entered.append(self._one(path, value, self._specs.declared(position - self._bound)))
        named = {
            name: self._one(AccessPath(Step.KEYWORD, name, name), value, self._specs.declared(name))
            for name, value in kwargs.items()
        }
        return tuple(entered), named

    def _one(self, path: AccessPath, value: object, declared: ArgumentSpec) -> object:
        environment = self._environment
        if isinstance(value, paddle.Tensor):
            with eager_mode():
                kind = type_of(value)
            if environment.hints.shared_arguments:
                return environment.inputs.share(
                    path, value, lambda: self._add_input(path, value, kind, declared)
                )
            return self._add_input(path, value, kind, declared)
        if isinstance(value, np.ndarray) and fits_a_tensor(value.dtype):
            self.has_arrays = True
            if environment.hints.arrays != "constant":
                value_in_graph = self._add_input(
                    path, value, TensorType(value.dtype.name, value.shape), declared
                )
                if environment.hints.arrays == "tensors":
                    return value_in_graph
                return tensors.Array(in_any_order(value_in_graph))
        if (
            not is_nest(value)
            or is_immutable(value)
            or (environment.has(value) and _is_mutable(value))
        ):
            declared.check_not_a_tensor(value, path.label)
            environment.open_contents(value)
            return environment.capture(path, value)
        if (stand_in := stand_in_for(value)) is not None:
            environment.capture(path, value)
            return stand_in
        if _is_mutable(value):
            value = environment.copies.make(value)
        if not _has_tensors(value):
            environment.guard_contents(environment.capture(path, value))
            return value
        return self._nest(path, value, declared)

    def _add_input(
        self, path: AccessPath, value: paddle.Tensor, kind: TensorType, declared: ArgumentSpec
    ) -> Value:
        if dims := self._specs.by_position.get(self._count):
            declared = ArgumentSpec(declared.spec, dims)
        self._count += 1
        spec, departure = declared.tensor(kind, path.label)
        if departure:
            warnings.warn(f"{departure}, so it gets a program of its own", stacklevel=2)
        value_in_graph = self._environment.inputs.add(path, value, spec.type, is_passed=True)
        next(reversed(self._environment.inputs.values())).spec = spec
        return value_in_graph

    def _nest(self, path: AccessPath, value: object, declared: ArgumentSpec) -> object:
        environment, pieces = self._environment, flatten_one_level(value)
        assert pieces
        layout, children = pieces
        environment.assume(path, Test.TYPE, type(value))
        if isinstance(value, dict):
            environment.assume(path, Test.KEYS, list(layout.keys))
        elif isinstance(value, (list, tuple)):
            environment.assume(path, Test.LENGTH, len(value))
        if _is_mutable(value):
            environment.register(value, path)
            environment.contents.mark_guarded(value)
            environment.open(value)
        keys = (*layout.keys, *layout.fields)
        paths = [*map(path.index, layout.keys), *map(path.attribute, layout.fields)]
        entered = [
            self._one(step, child, declared.part(key, position, keys, path.label))
            for position, (key, step, child) in enumerate(zip(keys, paths, children, strict=True))
        ]
        if not _is_mutable(value):
            return layout.build(entered)
        count = len(layout.keys)
        if isinstance(value, list):
            environment.replace(Contents(value), tuple(entered[:count]))
        else:
            for key, one in zip(layout.keys, entered, strict=False):
                environment.replace(Item(value, key), one)
        for name, one in zip(layout.fields, entered[count:], strict=True):
            environment.replace(Attribute(value, name), one)
        return value


def _is_mutable(value: object) -> bool:
    return not isinstance(value, tuple)


def _has_tensors(value: object) -> bool:
    held = leaves(value, once_each(is_nest))
    return any(isinstance(leaf, (paddle.Tensor, np.ndarray)) for leaf in held)
