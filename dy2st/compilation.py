"""From a call to a program for it: trace, guard, and hand the graph to a backend."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import paddle

from .backends.base import DEFAULT, Backend, Executable, backend_named, check_name
from .backends.dispatch import compile_with
from .bridge.recorder import eager_mode
from .graph.marks import may_give_leaf
from .operators.state.trace import current, tracing
from .tracing.guards import Guard
from .tracing.program import Program
from .tracing.supervision import Supervisor
from .tracing.tracer import Traced, Tracer, workspace


@dataclass(frozen=True)
class Options:
    input_spec: Any = None
    dynamic_shapes: Any = None
    backend: str | None = None
    freeze_params: bool = False
    full_graph: bool = True
    property: bool = False

    def __post_init__(self) -> None:
        check_name(self.backend)
        for name in ("freeze_params", "full_graph", "property"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")


def guard_for(
    tracer: Tracer, args: tuple[Any, ...], kwargs: dict[str, Any], **options: Any
) -> Guard:
    return Guard(tracer.environment, len(args), list(kwargs), **options)


def trace_call(
    tracer: Tracer, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
) -> Traced:
    """Trace a call, with the gradients that it takes rounded as its backend promises."""
    with workspace():  # Importing a backend would otherwise set off a full collection.
        kernels = backend_named(options.backend).tuning.gradient_kernels
    tracer.tuning = dataclasses.replace(tracer.tuning, gradient_kernels=kernels)
    tracer.hints.gets_here = functools.partial(_gets_here, weakref.proxy(tracer))
    return tracer.trace(args, kwargs)


def _gets_here(tracer: Tracer) -> bool | None:
    """Run what has been traced so far, in a way that leaves no sign, to see whether it raises."""
    trace = current()
    with eager_mode(), tracing(None), workspace():
        if (graph := tracer.graph_so_far(trace)) is None:
            return None
        graph.inputs = [dataclasses.replace(one, requires_grad=False) for one in graph.inputs]
        executable = compile_with(backend_named(DEFAULT), graph, lambda one: one.compile(graph))
        inputs = [
            one.example.detach() if one.is_tensor else paddle.to_tensor(one.example, one.type.dtype)
            for one in tracer.environment.inputs.values()
        ]
        generators = paddle.get_rng_state()
        try:
            executable(inputs)
        except Exception:  # The call's own run will raise it.
            return False
        finally:
            paddle.set_rng_state(generators)
    return True


def compile_call(
    tracer: Tracer,
    traced: Traced,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: Options,
    backend: Backend | None = None,
    *,
    on_wrong: Callable[[], None] | None = None,
) -> Program:
    """A `backend` stands in for the one that the options name. `on_wrong` is a `Supervisor`'s."""
    graph = traced.graph
    # `enable_grad` inside the function can want gradients under a caller's `no_grad`.
    may_train = paddle.is_grad_enabled() or traced.records_gradients
    trains = may_train and (any(one.requires_grad for one in graph.inputs) or may_give_leaf(graph))
    graph.inputs = [
        dataclasses.replace(one, requires_grad=one.requires_grad and trains, is_guarded=True)
        for one in graph.inputs
    ]
    overwritten = [traced.inputs[position] for position in traced.overwritten]
    with workspace():
        guard = guard_for(tracer, args, kwargs, with_gradients=may_train, overwritten=overwritten)
        is_supervised = traced.python_lines or traced.awaited or on_wrong
        supervisor = Supervisor(traced, guard, on_wrong) if is_supervised else None
        run = functools.partial(_compile, traced, options, trains)
        executable = compile_with(backend or backend_named(options.backend), graph, run)
        return Program(traced, guard, executable, supervisor, needs_grad=trains)


def _compile(traced: Traced, options: Options, trains: bool, backend: Backend) -> Executable:
    graph = traced.graph
    if trains and backend.trains:
        from .backends import training  # The backward pass is slow to import.

        kept = [
            position
            for position, graph_input in enumerate(traced.inputs)
            if not graph_input.is_passed
        ]
        state = traced.backward_state
        setting = (lambda: state.call.backward) if state else None
        return training.compile_graph(graph, backend, traced.overwritten, kept, setting)
    for position, graph_input in enumerate(traced.inputs):
        is_weight = isinstance(graph_input.example, paddle.Tensor) and not graph_input.is_passed
        if is_weight and position not in traced.overwritten and not graph_input.path.is_computed:
            graph.inputs[position] = dataclasses.replace(
                graph.inputs[position], weight=graph_input.example
            )
    first = len(graph.body.results) - len(traced.overwritten)
    for result, position in enumerate(traced.overwritten, first):
        graph.inputs[position] = dataclasses.replace(graph.inputs[position], receives=result)
    if traced.views:
        graph.numbers = traced.views.numbers
    return backend.compile(graph, freeze_params=options.freeze_params)
