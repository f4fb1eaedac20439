"""`to_static`, and the switches around it."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterable
from typing import Any, TypeVar

import paddle

from .bridge import layers
from .compilation import Options
from .operators.state import conversions, logs
from .static_function import StaticFunction
from .tracing import switch
from .tracing.subject import subject_of

_T = TypeVar("_T")


def to_static(
    function: Any = None,
    input_spec: object = None,
    build_strategy: object = None,
    backend: str | None = None,
    *,
    dynamic_shapes: object = None,
    freeze_params: bool = False,
    full_graph: bool | None = True,
    property: bool = False,
) -> Any:
    """Make a function, method, callable object or Layer run as one static program.

    Args:
        function: The subject. A Layer is changed in place and returned. Without one, the result
            is a decorator.
        input_spec: A list by position, or a dict by parameter name, that nests like the
            arguments. A dimension that an `InputSpec` gives as None may have any size.
        build_strategy: Accepted for Paddle's callers, and not used.
        backend: "paddle" (also "CINN") for eager's own kernels, "native" for machine code, or
            "onnxruntime". None means the one that `DY2ST_BACKEND` names, or else "paddle".
        dynamic_shapes: Nests like `input_spec`, with `{axis: Dim}` or None for each tensor.
        freeze_params: In native code and on ONNX Runtime, fold the parameters into the program.
        full_graph: If False, a refused call warns once and runs in Python, with its callees and
            sublayers as programs.
        property: The method gives a Python value. It is not converted, and `save` can store that.
    """
    full_graph = True if full_graph is None else full_graph
    backend = "CINN" if backend == "cinn" else backend
    options = Options(input_spec, dynamic_shapes, backend, freeze_params, full_graph, property)
    if function is None:
        return functools.partial(_decorate, options=options)
    return _decorate(function, options)


def _decorate(subject: Any, options: Options) -> Any:
    if isinstance(subject, paddle.nn.Layer):
        vars(subject)["forward"] = _decorate(subject.forward, options)
        return subject
    if isinstance(subject, (staticmethod, classmethod)):
        return _Rebound(type(subject), _decorate(subject.__func__, options))
    if isinstance(subject, StaticFunction):
        if options == Options():
            return subject
        subject = subject.dygraph_function
    if isinstance(subject, type) or not callable(subject):
        what = f"the class {subject.__name__}" if isinstance(subject, type) else repr(subject)
        raise TypeError(f"to_static takes a function, a method or a Layer object, not {what:.80}")
    subject = layers.without_paddles_to_static(subject)
    if isinstance(subject, types.MethodType):
        function = subject.__func__
        static = StaticFunction(function, options, (subject.__self__,))
        subject_of(static).specs()  # A spec that does not fit the parameters is an error now.
        return static
    return StaticFunction(subject, options)


class _Rebound:
    """`to_static` above `staticmethod` or `classmethod`."""

    def __init__(self, kind: type, static: StaticFunction) -> None:
        self._kind, self._static = kind, static

    def __get__(self, instance: object, owner: type) -> StaticFunction:
        return self._static if self._kind is staticmethod else self._static.__get__(owner)


def not_to_static(function: _T | None = None, *, func: _T | None = None) -> Any:
    """Have a function, or a Layer's `forward`, traced as it is, without being converted."""
    if (function := either(function=function, func=func)) is None:
        return not_to_static
    with contextlib.suppress(AttributeError):  # A builtin is never converted anyway.
        setattr(getattr(function, "__func__", function), conversions.NOT_TO_STATIC, True)
    return function


def ignore_module(modules: Iterable[types.ModuleType]) -> None:
    """Have the functions of these modules, and of their submodules, traced as they are."""
    given = [modules] if isinstance(modules, types.ModuleType) else list(modules)
    for module in given:
        if not isinstance(module, types.ModuleType):
            raise TypeError(f"ignore_module takes a list of modules, not of {module!r}")
    conversions.ignored.update(module.__name__ for module in given)


def enable_to_static(
    flag: bool | None = None, *, enable_to_static_bool: bool | None = None
) -> None:
    """With False, every static function runs its Python instead."""
    flag = either(flag=flag, enable_to_static_bool=enable_to_static_bool)
    if not isinstance(flag, bool):
        raise TypeError(f"enable_to_static takes True or False, not {flag!r}")
    switch.set_for_process(flag)


def either(**spellings: _T | None) -> _T | None:
    """The value of an argument that has both a name of ours and one of Paddle's."""
    given = {name: value for name, value in spellings.items() if value is not None}
    if len(given) > 1:
        raise TypeError(f"`{'` and `'.join(given)}` are one argument: give only one")
    return next(iter(given.values()), None)


def set_code_level(level: int | None = 100, also_to_stdout: bool = False) -> None:
    """Log each traced function's code after pass number `level`.

    From 100 up it is the code that `.code` shows, 0 is the source, and None or -1 logs nothing.
    """
    logs.CODE.set(level, also_to_stdout)


def set_verbosity(level: int | None = 0, also_to_stdout: bool = False) -> None:
    """0 logs nothing, 1 each conversion and new trace, and 2 also keeps our frames in errors."""
    logs.VERBOSITY.set(level, also_to_stdout)
