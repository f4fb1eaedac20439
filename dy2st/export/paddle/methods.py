"""Trace what `save` writes: the subject itself, and a Layer's other converted methods."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import paddle

from ...bridge import layers, stand_ins
from ...bridge.programs import StockMethod, stock_method_name
from ...graph.simplify.pipeline import optimize
from ...operators.overrides.loaded import LoadedMethod
from ...static_function import StaticFunction
from ...tracing.snapshot import Snapshot, input_names, snapshot
from ...tracing.specs import Specs, tensor_names
from ..inner_layout import compute_in
from ..train_mode import warn_of_eval_mode
from . import fine_tuning, pruning
from .batches import for_any_batch


class Method(NamedTuple):
    """One program to save."""

    snapshot: Snapshot
    has_gradients: bool


class Pruning(NamedTuple):
    output_spec: object = None
    input_names: Collection[str] | None = None
    keeps_inputs: bool = False


def converted_methods(layer: object) -> dict[str, Any]:
    """A Layer's static functions but `forward`, by name. Paddle's and loaded ones count too."""
    if not isinstance(layer, paddle.nn.Layer):
        return {}
    names = sorted({*dir(type(layer)), *vars(layer)} - {"forward"})
    return {name: getattr(layer, name) for name in names if _is_converted_method(layer, name)}


def _is_converted_method(layer: paddle.nn.Layer, name: str) -> bool:
    member = inspect.getattr_static(layer, name, None)  # This runs no property.
    if isinstance(member, StaticFunction) or layers.is_paddles_static_function(member):
        return hasattr(type(layer), name) or getattr(layer, name).class_instance is layer
    if isinstance(member, LoadedMethod):
        return getattr(member, "__self__", None) is layer
    return stock_method_name(member) is not None and StockMethod(layer, name).exists


def trace_forward(
    subject: object, input_spec: object, dynamic_shapes: object, prune: Pruning
) -> Method:
    """An `input_spec` that is too little for a call names the inputs to keep of the subject's."""
    input_spec, listed = stand_ins.as_specs(input_spec), None
    try:
        traced = _trace(subject, input_spec, dynamic_shapes)
    except (LookupError, ValueError):
        if (listed := _part_of_own_inputs(subject, input_spec)) is None:
            raise
        traced = _trace(subject, input_spec := None, dynamic_shapes)
    retake = functools.partial(snapshot, subject, input_spec, dynamic_shapes)
    warn_of_eval_mode(traced.snapshot, retake)
    graph = traced.snapshot.graph
    if prune.output_spec is not None:
        pruning.select_outputs(graph, prune.output_spec)
    if prune.input_names is not None:
        _check_known(prune.input_names, pruning.passed_names(graph))
    wanted = listed if prune.input_names is None else prune.input_names
    if wanted is not None and not prune.keeps_inputs:
        needed = pruning.keep_inputs(traced.snapshot, wanted)
        if needed and prune.input_names is not None:
            raise ValueError(f"`input_names_after_prune` leaves out {needed}, which outputs need")
    return traced


def trace_other(name: str, method: Any) -> Method | None:
    """Trace a method for its `input_spec` or its last call. None, with a warning, if it cannot be.

    Only a method with an `input_spec` is surely meant for a file, so only its errors are raised.
    """
    try:
        return _trace(method, None, None)
    except Exception as error:
        if _own_spec(method) is not None:
            raise
        warnings.warn(
            f"the method `{name}` is not saved: {str(error) or repr(error)}", stacklevel=4
        )
        return None


def simplify(method: Method, layout: str | None) -> Method:
    """Clean a graph up, and keep its gradients if a file can hold them."""
    graph = method.snapshot.graph
    optimize(graph, training=method.has_gradients)
    if layout:
        compute_in(graph, layout)
    if not method.has_gradients or fine_tuning.keep_gradients(graph):
        return method
    optimize(graph)
    return method._replace(has_gradients=False)


def _trace(subject: object, input_spec: object, dynamic_shapes: object) -> Method:
    take = functools.partial(snapshot, subject, input_spec, dynamic_shapes, eval_mode=True)
    method = None
    # The fault may lie in a hook or a `backward`, which inference never runs.
    with contextlib.suppress(Exception):
        method = Method(take(with_gradients=True), has_gradients=True)
    method = method or Method(take(), has_gradients=False)
    function = _function_of(subject)
    if input_spec is None and isinstance(function, StaticFunction) and _own_spec(function) is None:
        retake = functools.partial(take, with_gradients=method.has_gradients)
        return method._replace(snapshot=for_any_batch(method.snapshot, retake))
    return method


def _function_of(subject: Any) -> Any:
    return subject.forward if isinstance(subject, paddle.nn.Layer) else subject


def _own_spec(method: Callable[..., object]) -> object:
    if isinstance(method, StaticFunction):
        return method.function_spec.input_spec
    return layers.paddles_input_spec(method)


def _part_of_own_inputs(subject: Any, input_spec: object) -> set[str] | None:
    """The names in an `input_spec`, if they are some but not all of the subject's own inputs."""
    try:
        own = input_names(subject)
    except ValueError:
        return None
    given = Specs(layers.without_paddles_to_static(_function_of(subject)), input_spec).spec
    listed = {name for label, one in given.items() for name in tensor_names(one, label)}
    return listed if input_spec is not None and listed < set(own) else None


def _check_known(names: Collection[str], known: list[str]) -> None:
    if not isinstance(names, list | tuple | set):
        raise TypeError(f"`input_names_after_prune` must be a list of names, not {names!r}")
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"`input_names_after_prune` names {unknown}, but the inputs are {known}")
