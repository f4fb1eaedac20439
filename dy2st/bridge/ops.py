"""Paddle's ops and facts that its public functions hide, or wrap in checks that eager lacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from paddle import _C_ops, _legacy_C_ops, pir_utils
from paddle.base import core, dygraph_utils, framework
from paddle.base.dygraph.math_op_patch import TensorSize
from paddle.base.libpaddle import pir
from paddle.pir.core import convert_np_dtype_to_dtype_, vartype_to_datatype
from paddle.static.nn.control_flow import Assert

from .recorder import Value, active, dtype_name

# Eager takes every tensor for one of these, and static mode no graph value.
VARIABLE = framework.Variable

_OPS = vars(_C_ops)  # Not the module itself, whose calls a trace intercepts.


def run(name: str, *args: object) -> Any:
    """Make the op `pd_op.<name>`, from its operands and then its attributes."""
    recorder = active()
    return recorder.build(_OPS[name], *args) if recorder else _OPS[name](*args)


def exists(name: str) -> bool:
    return callable(_OPS.get(name))


def _by_name(attributes: Sequence[object]) -> dict[object, object]:
    """An op of the old kind takes its attributes as names and values in turn."""
    return dict(zip(attributes[::2], attributes[1::2], strict=True))


def _legacy_quantize(x: Value, scale: Value, zero: Value, *attributes: object) -> Value:
    options = map(_by_name(attributes).get, ("quant_axis", "bit_length", "qmin", "qmax"))
    unused = run("full", [], 0.0, core.DataType.FLOAT32, core.Place())  # statistics for training
    result = run("quantize_linear", x, scale, zero, unused, unused, *options, 0, True, False)[0]
    result.stop_gradient = True
    return result


def _legacy_dequantize(x: Value, scale: Value, zero: Value, *attributes: object) -> Value:
    """Today's op runs the kernel that quantises. Eager's kernel ignores the zero point."""
    named = _by_name(attributes)
    axis, bits, levels = map(named.get, ("quant_axis", "bit_length", "qmax"))
    if axis == -1:
        return run("fake_dequantize_max_abs", x, scale, levels).detach()
    return run("fake_channel_wise_dequantize_max_abs", x, [scale], [bits], axis, 1).detach()


def _legacy_argsort(x: Value, *attributes: object) -> tuple[Value, ...]:
    named = _by_name(attributes)
    return tuple(run("argsort", x, named.get("axis", -1), named.get("descending", False), False))


# Eager code that still calls ops of the old kind, and what makes the same ops in a graph.
LEGACY: dict[object, Callable[..., object]] = {
    dygraph_utils._append_activation_in_dygraph: pir_utils.append_activation_in_pir,
    _legacy_C_ops.argsort: _legacy_argsort,
    _legacy_C_ops.quantize_linear: _legacy_quantize,
    _legacy_C_ops.dequantize_linear: _legacy_dequantize,
}


def append_assertion(test: Value) -> None:
    """Make an op that stops the program if `test` is false."""
    Assert(test, [test])


def set_shape(value: Value, shape: Sequence[int | None]) -> None:
    """Change what Paddle believes of a value's dimensions."""
    value.set_type(pir.create_shaped_type(value.type(), [-1 if n is None else n for n in shape]))


def producer(value: Value) -> str:
    """The name of the op that made a value."""
    return str(value.get_defining_op().name())


def dtype_named(dtype: object) -> str:
    """Any spelling of a dtype that Paddle accepts, as the graph spells it."""
    if isinstance(dtype, core.VarDesc.VarType):
        dtype = vartype_to_datatype[dtype]
    elif not isinstance(dtype, core.DataType):
        dtype = convert_np_dtype_to_dtype_(dtype)
    return dtype_name(dtype)


def known_size(shape: Sequence[int]) -> TensorSize:
    """Eager's `Tensor.size`: an int that can also be called, as in `x.size(0)`."""
    return TensorSize(list(shape))


def current_place() -> core.Place:
    """The device that new tensors go to, in the form that `Tensor.place` has."""
    place = core.Place()
    place.set_place(framework._current_expected_place_())
    return place


def with_slice(
    whole: Value, part: Value, bounds: Sequence[object], axes: Sequence[int], dropped: Sequence[int]
) -> Value:
    """`whole` with `part` in place of a slice. `bounds` holds its starts, ends and steps."""
    return _C_ops.set_value_with_tensor(whole, part, *bounds, list(axes), list(dropped), [])
