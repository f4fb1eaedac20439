"""From a call to a program for it: trace, guard, and hand the graph to a backend."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import paddle

from .backends import paddle as paddle_backend
from .errors import ConversionError, Site
from .ir import Graph
from .tracing.guards import Guard
from .tracing.program import Engine, Program
from .tracing.tracer import Traced, Tracer, workspace

_SAFE_IN_BFLOAT16 = ("pd_op.cast", "pd_op.assign", "pd_op.shape64")
_DEFAULT_BACKENDS = (None, "paddle", "CINN")


@dataclass(frozen=True)
class Options:
    input_spec: Any = None
    dynamic_shapes: Any = None
    backend: str | None = None
    freeze_params: bool = False
    full_graph: bool = True

    def __post_init__(self) -> None:
        if self.backend not in (*_DEFAULT_BACKENDS, "onnxruntime"):
            raise ValueError(
                f"unknown backend {self.backend!r}: use None, 'paddle', 'CINN' or 'onnxruntime'"
            )
        for name in ("freeze_params", "full_graph"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")


def guard_for(
    tracer: Tracer, args: tuple[Any, ...], kwargs: dict[str, Any], **options: Any
) -> Guard:
    return Guard(tracer.outside, len(args), list(kwargs), **options)


def compile_call(
    tracer: Tracer, traced: Traced, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
) -> Program:
    graph = traced.graph
    # `enable_grad` inside the function can want gradients under a caller's `no_grad`.
    may_train = paddle.is_grad_enabled() or any(op.differentiable for op in graph.body.walk())
    trains = may_train and any(one.requires_grad for one in graph.inputs)
    graph.inputs = [
        dataclasses.replace(one, requires_grad=one.requires_grad and trains) for one in graph.inputs
    ]
    overwritten = [traced.feeds[position] for position in traced.overwritten]
    with workspace():
        guard = guard_for(tracer, args, kwargs, with_gradients=may_train, overwritten=overwritten)
        return Program(traced, guard, _engine(traced, options, trains), needs_grad=trains)


def _check_bfloat16(graph: Graph) -> None:
    """On a CPU, Paddle's executor hands bfloat16 to oneDNN kernels that can end the process."""
    if paddle.get_device() != "cpu":
        return
    for op in graph.body.walk():
        is_computation = op.name.startswith("pd_op.") and op.name not in _SAFE_IN_BFLOAT16
        if is_computation and any(var.tensor.dtype == "bfloat16" for var in op.uses):
            raise ConversionError(
                "Paddle's executor cannot compute in bfloat16 on a CPU",
                'Cast with `.astype("float32")` first.',
                [Site(op.location)],
            )


def _engine(traced: Traced, options: Options, trains: bool) -> Engine:
    graph = traced.graph
    if options.backend in _DEFAULT_BACKENDS:
        _check_bfloat16(graph)
        if trains:
            from .backends import training  # The backward pass is slow to import.

            kept = [position for position, feed in enumerate(traced.feeds) if not feed.is_passed]
            return training.compile_graph(graph, traced.overwritten, kept)
        return paddle_backend.compile_graph(graph)

    from .backends import onnxruntime  # It loads onnx, which is an extra.

    for position, feed in enumerate(traced.feeds):
        is_weight = isinstance(feed.example, paddle.Tensor) and not feed.is_passed
        if is_weight and position not in traced.overwritten:
            graph.inputs[position] = dataclasses.replace(
                graph.inputs[position], weight=feed.example
            )
    return onnxruntime.compile_graph(graph, freeze_params=options.freeze_params)
