"""Run a graph in this process with ONNX Runtime, on Paddle's tensors."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np
import paddle
from paddle import Tensor

from ...bridge.memory import tensor_over, view_of
from ...errors import ConversionError, Site
from ...graph.lower.effects import EffectLog, refuse_python_calls
from ...graph.simplify.pipeline import optimize
from ...ir import Graph, TensorType
from ...ir.constants import Array
from ..base import Backend
from ..frozen import once_for_weights, parameter_positions
from .interruption import run_interruptibly
from .row_writes import defer_row_writes
from .session import blame, failed_check, is_index_error, locations, open_in_memory, reason, require

_Reader: TypeAlias = Callable[[Tensor], Array]
_Run: TypeAlias = Callable[..., list[Any]]  # It gives an array, or a list of them, for each output.

# Up to this many elements, copying a tensor is quicker than making a view of it.
_COPY_ELEMENTS = 8192


def compile_graph(graph: Graph, *, freeze_params: bool = False) -> Executable:
    require("onnx")
    require("onnxruntime")
    optimize(graph)
    defer_row_writes(graph)
    return Executable(graph, freeze_params)


def _check(graph: Graph) -> None:
    refuse_python_calls(graph, "ONNX Runtime", "Use the default or the native backend.")
    ends = [*graph.body.args, *graph.body.results]
    if halves := {var for var in ends if var.tensor.dtype == "bfloat16"}:
        ops = (op for op in graph.body.walk() if not halves.isdisjoint([*op.uses, *op.results]))
        raise ConversionError(
            "ONNX Runtime cannot pass bfloat16 tensors to and from Python",
            "Use float32 for inputs, weights and results.",
            [Site(op.location) for op in ops][:1],
        )


BACKEND = Backend(compile_graph, trains=False, check=_check)


class Executable:
    """Maps one tensor for each input of a graph to one new tensor for each of its results."""

    program = None
    left_to_paddle = ()

    def __init__(self, graph: Graph, freeze_params: bool) -> None:
        self._count, self._log = len(graph.body.results), EffectLog(graph)
        self._locations = locations(graph)
        self._input_names = [f"input{i}" for i in range(len(graph.inputs))]
        self._output_names = [f"output{i}" for i in range(len(graph.body.results))]
        self._trainable = [i for i, one in enumerate(graph.inputs) if one.requires_grad]
        self._options = require("onnxruntime").RunOptions()  # or each run makes its own
        on_cpu = paddle.get_device() == "cpu"
        self._to_tensor: Callable[[Array], Tensor] = tensor_over if on_cpu else paddle.to_tensor

        weights = [one.weight for one in graph.inputs]
        frozen = parameter_positions(graph) if freeze_params else []
        self._feeds = [
            (self._input_names[i], i, _reader(graph.body.args[i].tensor, weights[i]))
            for i in sorted(set(range(len(weights))).difference(frozen))
        ]
        opening = functools.partial(_open, graph, self._input_names, self._output_names, frozen)
        self._session = once_for_weights(opening, frozen)
        run = self._session(weights)
        self._unfrozen = None if frozen else run

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        run = self._unfrozen or self._session(tensors)
        feed = {}
        for name, position, read in self._feeds:
            feed[name] = read(tensors[position])
        try:
            arrays = run(self._output_names, feed, self._options)
        except Exception as error:
            raise self._failure(error) from None
        if self._log.size:
            self._log.replay(arrays[self._count :], self._to_tensor)
            del arrays[self._count :]
        results = list(map(self._to_tensor, arrays))
        if self._trainable and paddle.is_grad_enabled():
            return _refuse_gradients(results, [tensors[i] for i in self._trainable])
        return results

    def _failure(self, error: Exception) -> Exception:
        at = blame(error, self._locations)
        where = f"\n  {at}  {at.text.strip()}" if at else ""
        if (check := failed_check(error)) and (kind := getattr(builtins, check[0], None)):
            own: Exception = kind(f"{check[1]}{where}")
            return own
        kind = IndexError if is_index_error(error) else RuntimeError
        failure: Exception = kind(f"ONNX Runtime failed: {reason(error)}{where}")
        return failure


def _open(
    graph: Graph, inputs: list[str], outputs: list[str], positions: list[int], frozen: list[Tensor]
) -> _Run:
    from ...onnx import lower

    if not outputs:
        return lambda *_: []  # ONNX has no model without outputs.
    weights = {i: view_of(one) for i, one in zip(positions, frozen, strict=True)}
    model = lower(graph, input_names=inputs, output_names=outputs, weights=weights, dim_names={})
    try:
        session = open_in_memory(model)
    except Exception as error:
        raise ConversionError(
            f"ONNX Runtime cannot run this program: {reason(error)}",
            "Use the default backend.",
            [Site(blame(error, locations(graph)))],
        ) from None
    # The Python wrapper repeats, on every call, checks that the session makes itself.
    run: _Run = getattr(session, "_sess", session).run
    has_loop = any(op.name == "while" for op in graph.body.walk())
    return functools.partial(run_interruptibly, run) if has_loop else run


def _reader(kind: TensorType, weight: Tensor | None) -> _Reader:
    """The quickest way to get an array from the tensors that one input will be given."""
    if weight is not None and kind.is_static and weight.place.is_cpu_place():
        return _lasting_view()
    size = math.prod(math.inf if n is None else n for n in kind.shape)
    copy: _Reader = paddle.Tensor.numpy
    return copy if size <= _COPY_ELEMENTS else view_of


def _lasting_view() -> _Reader:
    """`view_of` for a weight, which stays at one address while it is updated."""
    last: tuple[int | None, Array] = (None, np.empty(0))

    def read(tensor: Tensor) -> Array:
        nonlocal last
        # The view keeps its memory alive, so no other tensor can be given the same address.
        address, array = last
        if tensor.data_ptr() != address or not tensor.is_contiguous():
            array = view_of(tensor)
            last = (array.ctypes.data if array.flags.c_contiguous else None, array)
        return array

    return read


class _NoGradient(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: object, *sources: Tensor, results: Callable[[], list[Tensor]]
    ) -> list[Tensor]:
        return results()

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> NoReturn:
        raise RuntimeError(
            'cannot backpropagate through a function converted with backend="onnxruntime", which '
            "is for inference. Use the default backend to train, or detach() its results."
        )


def _refuse_gradients(results: list[Tensor], sources: list[Tensor]) -> list[Tensor]:
    """Tie float results to their sources, so that a gradient is an error and not a silent zero."""
    floats = [tensor for tensor in results if tensor.is_floating_point()]
    if not floats:
        return results
    tied = iter(_NoGradient.apply(*sources, results=lambda: floats))
    return [next(tied) if tensor.is_floating_point() else tensor for tensor in results]
