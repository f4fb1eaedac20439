"""Changes to Paddle that are installed for one trace, and undone afterwards.

A patch is visible to the whole process. A *routed* one calls the original in every thread but those
that are tracing.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import paddle
from paddle import _C_ops
from paddle.base import data_feeder, framework
from paddle.base.layer_helper import LayerHelper

from ..concurrency import interrupts
from .recorder import Value, eager_mode, routing

PARAMETER = framework.EagerParamBase

_ABSENT = object()
_ORIGINAL = "dy2st_original"


class Patch(NamedTuple):
    """A stand-in for a method of a class, or for a function of a module."""

    owner: object
    name: str
    replacement: object


@contextlib.contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    """Install patches for a while. `routed` keeps one from affecting other threads."""
    undo = []
    try:
        for owner, name, replacement in patches:
            undo.append((owner, name, vars(owner).get(name, _ABSENT)))
            setattr(owner, name, replacement)
        yield
    finally:
        for owner, name, original in reversed(undo):
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def routed(owner: Any, name: str, replacement: Callable[..., object]) -> Patch:
    """A patch that calls `replacement` in a thread that traces, and the original elsewhere."""
    original = getattr(owner, name, None)

    def route(*args: object, **kwargs: object) -> object:
        if routing() is not None:
            return replacement(*args, **kwargs)
        if original is None:
            raise TypeError(f"{owner.__name__} has no {name}")
        return original(*args, **kwargs)

    route.__name__ = route.__qualname__ = name
    vars(route)[_ORIGINAL] = original
    return Patch(owner, name, route)


def unpatched(value: object) -> object:
    """What a routed patch stands in for. Anything else stays as it is."""
    return vars(value).get(_ORIGINAL, value) if type(value) is types.FunctionType else value


def routed_property(owner: type, name: str, read: Callable[[Value], object]) -> Patch:
    """Like `routed`, for a property that has no setter."""
    original = getattr(owner, name).fget
    return Patch(owner, name, property(lambda self: (read if routing() else original)(self)))


class _Cell:
    """A closure's cell, with the `__dict__` in which `patched` looks for what to put back."""

    def __init__(self, cell: types.CellType) -> None:
        object.__setattr__(self, "__dict__", {"cell": cell, "contents": cell.cell_contents})

    def __setattr__(self, name: str, contents: object) -> None:
        self.__dict__[name] = self.__dict__["cell"].cell_contents = contents


def rerouted(function: Any, replacement: Callable[..., object]) -> list[Patch]:
    """Like `routed`, for one of Paddle's decorated functions, whatever name it is called by."""
    while hasattr(function, "__wrapped__"):
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if "decorated" in cells:
            return [routed(_Cell(cells["decorated"]), "contents", replacement)]
        function = function.__wrapped__
    return []


def methods_of(owner: type) -> list[str]:
    """The names of the methods that a class defines itself, in Python or in C++."""
    return [name for name, member in vars(owner).items() if inspect.isroutine(member)]


def library_patches(to_tensor: Callable[..., object]) -> list[Patch]:
    """Make Paddle's wrappers decide as they do in eager mode."""
    amp = importlib.import_module("paddle.amp.auto_cast")
    creation = importlib.import_module("paddle.tensor.creation")
    return [
        # The argument checks run in static mode only, and reject much that the kernels accept.
        routed(data_feeder, "in_dygraph_mode", lambda: True),
        # Only the eager branch of `auto_cast` asks whether the device supports it.
        routed(amp, "in_pir_mode", lambda: False),
        routed(amp, "_dygraph_tracer", _eager_tracer),
        routed(creation, "_to_tensor_static", to_tensor),
    ]


def builder_patches(
    new_output: Callable[..., object], append_op: Callable[..., object]
) -> list[Patch]:
    """Take over the building of ops by hand."""
    return [
        routed(LayerHelper, "create_variable_for_type_inference", new_output),
        routed(LayerHelper, "append_op", append_op),
    ]


def initializer_patches(
    fill: Callable[[Value, float], None], refuse: Callable[[], object]
) -> list[Patch]:
    """In static mode an initializer makes a new value, and leaves its tensor as it was."""

    def initialize(
        initializer: paddle.nn.initializer.Initializer, tensor: Value, block: object = None
    ) -> None:
        if type(initializer) is not paddle.nn.initializer.Constant:
            refuse()
        fill(tensor, float(initializer._value))

    return [
        routed(paddle.nn.initializer.Initializer, "__call__", initialize),
        routed(paddle.nn.init, "in_pir_mode", refuse),  # `eye_` uses no initializer.
    ]


def shape_patches(
    mark: Callable[[Value, list[int]], list[int]], operand: Callable[[Any], Any], marker: type
) -> list[Patch]:
    """Let `mark` put `marker`s in shapes, and have `operand` turn them into graph values."""
    read = Value.shape.fget
    has_values, as_values = paddle.utils._contain_var, paddle.utils.get_int_tensor_list

    def shape(value: Value) -> list[int]:
        sizes: list[int] = read(value)
        return mark(value, sizes) if -1 in sizes and routing() is not None else sizes

    return [
        Patch(Value, "shape", property(shape)),
        routed(paddle.utils, "check_shape", lambda shape: None),
        routed(
            paddle.utils,
            "_contain_var",
            lambda items: has_values(items) or any(isinstance(item, marker) for item in items),
        ),
        routed(
            paddle.utils,
            "get_int_tensor_list",
            lambda items, *args, **kwargs: as_values(operand(items), *args, **kwargs),
        ),
    ]


@contextlib.contextmanager
def intercepting_ops(intercept: Callable[..., object]) -> Iterator[None]:
    """Send Paddle's calls of its ops to `intercept(name, op, args, kwargs)`.

    Changing the module's class does in one step what would take a thousand patches.
    """

    class Intercepting(types.ModuleType):
        def __getattribute__(self, name: str) -> object:
            op = super().__getattribute__(name)
            if name[0] == "_" or (recorder := routing()) is None or not callable(op):
                return op

            def call(*args: object, **kwargs: object) -> object:
                interrupts.poll()
                return intercept(name, functools.partial(recorder.build, op), args, kwargs)

            call.__name__, call.__module__ = name, _C_ops.__name__
            return call

    original, _C_ops.__class__ = type(_C_ops), Intercepting
    try:
        yield
    finally:
        _C_ops.__class__ = original


def _eager_tracer() -> object:
    with eager_mode():
        return framework._dygraph_tracer()
