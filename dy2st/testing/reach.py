"""Walk everything that a call can read or write: arguments, attributes, closures and globals.

The tracer has walks of its own. This one is kept apart so that the oracle does not share their
blind spots.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType, SimpleNamespace

import paddle

from ..bridge.memory import is_allocated
from ..static_function import StaticFunction
from ..transformers import walk_code
from ..user_code import is_library, is_within

Parts = Iterator[tuple[str, object]]

_TEST_RUNNER = ("pytest", "_pytest")  # A fixture's insides are no part of a subject's state.


def walk(value: object, path: str) -> Parts:
    """Every value reachable from `value`, depth first, under the path that a user would write."""
    entered: dict[int, object] = {}

    def visit(value: object, path: str) -> Parts:
        if isinstance(value, paddle.Tensor) and not is_allocated(value):
            return
        yield path, value
        if id(value) in entered:
            return
        entered[id(value)] = value
        for part_path, part in _parts(value, path):
            yield from visit(part, part_path)
        # Data met twice is listed twice, so that paths do not depend on what is shared.
        if isinstance(value, list | tuple | Mapping) or dataclasses.is_dataclass(value):
            del entered[id(value)]

    return visit(value, path)


def is_users(value: object) -> bool:
    """Whether an object, class, function or module comes from outside the libraries."""
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(module, str) and not (is_library(module) or is_within(module, _TEST_RUNNER))


def has_attributes(value: object) -> bool:
    """Whether `value` is an object whose attributes are state."""
    return isinstance(value, paddle.nn.Layer | SimpleNamespace) or is_users(type(value))


def attributes(value: object) -> dict[str, object]:
    """What an object stores, in its `__dict__` or in slots."""
    found = dict(getattr(value, "__dict__", {}))
    for name in slots(value):
        if hasattr(value, name):
            found[name] = getattr(value, name)
    return found


def slots(value: object) -> list[str]:
    classes = filter(is_users, type(value).__mro__)
    return [name for c in classes for name, v in vars(c).items() if inspect.ismemberdescriptor(v)]


def global_names(function: FunctionType) -> Iterator[tuple[str, dict[str, object], str]]:
    """The path, namespace and name of each module-level variable that `function` may use."""
    used = {name for code in walk_code(function.__code__) for name in code.co_names}
    names = sorted(name for name in used if name.isidentifier() and name[:2] != "__")
    for name in names:
        yield name, function.__globals__, name
        module = function.__globals__.get(name)
        if isinstance(module, ModuleType) and is_users(module):
            yield from ((f"{name}.{member}", vars(module), member) for member in names)


def _parts(value: object, path: str) -> Parts:
    if isinstance(value, StaticFunction):
        yield path, value.dygraph_function
    elif isinstance(value, MethodType):
        yield "self", value.__self__
        yield path, value.__func__
    elif isinstance(value, functools.partial):
        yield path, value.func
        yield f"{path}.args", value.args
        yield f"{path}.keywords", value.keywords
    elif isinstance(value, staticmethod | classmethod):
        yield path, value.__func__
    elif isinstance(value, property):
        yield path, (value.fget, value.fset)
    elif isinstance(value, FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type):
        for base in filter(is_users, value.__mro__):
            for name, member in vars(base).items():
                if name[:2] != "__" or isinstance(member, FunctionType):
                    yield f"{base.__name__}.{name}", member
    elif isinstance(value, paddle.nn.Layer):
        yield from _layer_parts(value, path)
    elif isinstance(value, Mapping):
        yield from ((f"{path}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | deque):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))
    elif has_attributes(value):
        yield from ((f"{path}.{name}", item) for name, item in attributes(value).items())
        yield f"type({path})", type(value)


def _function_parts(function: FunctionType) -> Parts:
    if hasattr(function, "__wrapped__"):
        yield function.__name__, function.__wrapped__
    if not is_users(function):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            contents = cell.cell_contents
        except ValueError:
            continue
        yield name, contents
    for path, namespace, name in global_names(function):
        if name in namespace:
            yield path, namespace[name]
    for name in ("__defaults__", "__kwdefaults__"):
        if defaults := getattr(function, name):
            yield f"{function.__name__}.{name}", defaults
    yield from ((f"{function.__name__}.{name}", item) for name, item in vars(function).items())


@functools.cache
def _bookkeeping() -> frozenset[str]:
    """The attributes that Paddle keeps on every Layer."""
    return frozenset(vars(paddle.nn.Layer())) - {"training"}


def _layer_parts(layer: paddle.nn.Layer, path: str) -> Parts:
    members = [
        *layer.named_parameters(include_sublayers=False),
        *layer.named_buffers(include_sublayers=False),
        *layer.named_children(),
    ]
    for name, member in vars(layer).items():
        if name not in _bookkeeping():
            members.append((name, member))
        elif name.endswith("hooks"):
            members.extend((name, hook) for hook in getattr(member, "values", tuple)())
    yield from ((f"{path}.{name}", member) for name, member in members)
    yield f"type({path})", type(layer)
