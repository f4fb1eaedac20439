"""What converted code gets for calling a model that `load` or `paddle.jit.load` has opened.

`bridge.programs` reads the file's program into a listing. `replay` adds that to the trace, with
`kernels` for Paddle's ordinary ops and `arrays` for those on tensor arrays.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence

import numpy as np
import paddle

from ....bridge.programs import STOCK_EVAL_FLAG, StockMethod, stock_method_name
from ....ir import TensorType, constants
from ....ir.constants import Array
from ...capture.environment import captured
from ...python import attributes, calls, unconverted_calls
from ...state.graph_value import Value
from ...state.registry import Function, Overrides
from ...tensors.ndarray import as_graph_values
from ...tensors.scalars import check
from ...tensors.shapes import dimension
from ...tensors.values import builder, constant, detach, value_of
from .replay import replay as replay

OVERRIDES = Overrides()

NOT_TRAINABLE = (
    "this file is marked as not trainable, since it does not say where gradients stop. "
    "Call `eval()`, or save the model again"
)
OWN_MODE = "_own_mode"  # what a layer's own `train` or `eval` last said, or None


class LoadedLayer(paddle.nn.Layer):  # type: ignore[misc]
    """The base of `TranslatedLayer`. A Layer around it sets its `training`, not its own mode."""

    def __init__(self) -> None:
        super().__init__()
        self.training = False
        setattr(self, OWN_MODE, None)

    def train(self, mode: bool = True) -> LoadedLayer:
        return _set_mode(self, mode, setattr)

    def eval(self) -> LoadedLayer:
        return self.train(False)


def _set_mode(
    layer: LoadedLayer, mode: bool, store: Callable[[object, str, object], None]
) -> LoadedLayer:
    store(layer, "training", mode)
    store(layer, OWN_MODE, mode)
    return layer


@OVERRIDES.call(LoadedLayer.train)
def _train(layer: LoadedLayer, mode: bool = True) -> LoadedLayer:
    return _set_mode(layer, mode, attributes.store)


@OVERRIDES.call(LoadedLayer.eval)
def _eval(layer: LoadedLayer) -> LoadedLayer:
    return _train(layer, False)


class LoadedMethod:
    """The base of the methods of a `TranslatedLayer`, by which a trace knows one."""

    def traced(self, /, *args: object, **kwargs: object) -> object:
        """Do what a call does, on graph values."""
        raise NotImplementedError

    def own_inputs(self) -> tuple[object, object]:
        """The file's `input_spec` and `dynamic_shapes`."""
        raise NotImplementedError


@OVERRIDES.family
def _loaded_method(target: object) -> Function | None:
    if isinstance(target, LoadedMethod):
        return unconverted_calls.for_each_option(target.traced)
    if name := stock_method_name(target):
        owner = [target.__self__] if isinstance(target, types.MethodType) else []
        return unconverted_calls.for_each_option(functools.partial(_call_stock, name, *owner))
    return None


def own_inputs(function: object) -> tuple[object, object]:
    """The `input_spec` and `dynamic_shapes` in the file of a loaded method. Else None and None."""
    function = getattr(function, calls.INLINED, function)
    if isinstance(function, LoadedMethod):
        return function.own_inputs()
    if isinstance(function, types.MethodType) and (name := stock_method_name(function)):
        return StockMethod(function.__self__, name).input_spec, None
    return None, None


def _call_stock(name: str, layer: paddle.nn.Layer, *inputs: object) -> object:
    method, values = StockMethod(layer, name), list(map(as_value, inputs))
    if len(values) != len(method.input_spec):
        raise TypeError(f"`{name}` takes {len(method.input_spec)} inputs, not {len(values)}")
    for weight in method.weight_names:
        values.append(as_value(read(layer, weight)) if weight else constant(0, "uint8"))
    if not read(layer, STOCK_EVAL_FLAG) and not method.is_trainable:
        raise ValueError(NOT_TRAINABLE)
    if read(layer, STOCK_EVAL_FLAG):  # Paddle runs it without a backward pass.
        values = frozen(values, is_trainable=method.is_trainable)
    results = replay(method.listing(), values)
    return results[0] if len(results) == 1 else results


def as_value(argument: object) -> Value:
    """The graph value for a tensor or an array that is passed to a loaded model."""
    unconverted_calls.check_usable(argument)
    if isinstance(argument, np.ndarray | np.generic):
        return constant(argument)
    if type(value := as_graph_values(argument)) is not Value:
        raise TypeError(f"a loaded model takes tensors and arrays, not {type(argument).__name__}")
    return value


def check_sizes(value: Value, sizes: Sequence[object], label: str) -> None:
    """Test at run time each size that a file fixes, and that the trace does not know."""
    for axis, size in enumerate(sizes):
        if type(size) is int:
            error = ValueError(f"dimension {axis} of {label} must be {size}")
            check(dimension(value, axis) != size, error)


def stored_constant(array: Array) -> Value:
    """The graph value for an array from a file of weights, which holds bfloat16 as uint16."""
    kind = TensorType("bfloat16" if array.dtype == "uint16" else array.dtype.name, array.shape)
    return value_of(builder().op("constant", [], kind, value=constants.frozen(array)))


def read(layer: paddle.nn.Layer, name: str) -> object:
    """Read and guard an attribute of a loaded layer, which a trace may know only by a method."""
    captured().add_root(layer, "the loaded model")
    return attributes.load(layer, name)


def frozen(values: list[Value], *, is_trainable: bool) -> list[Value]:
    """Stop the gradients that eval mode stops. A new file must not take that over for good."""
    if is_trainable and captured().hints.gradients != "as called":
        return values
    return [value if value.stop_gradient else detach(value) for value in values]
