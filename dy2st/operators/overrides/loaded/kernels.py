"""Make one of a listing's ordinary ops again, with the types that its operands now give it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

import paddle

from ....bridge import ops
from ....bridge.signatures import pir_signature
from ....bridge.templates import arguments_of
from ....errors import ConversionError
from ....ir import Op, Operand, TensorType, Var, flat, renamed
from ....ir.constants import integers
from ....ir.ops import base_name
from ...state.graph_value import Value
from ...state.pytree import leaves
from ...tensors.shape_inference import build
from ...tensors.values import constant, emit, recorder, value_of
from ...tensors.wrappers import as_op


def apply(
    op: Op, values: Mapping[Var, Value], makers: Mapping[Var, Op], *, in_place: bool
) -> list[Value | None]:
    """A value for each result. Without `in_place`, an in-place op leaves its operand alone."""
    name = op.name.removeprefix("pd_op.") if in_place else base_name(op)
    has_gradient = paddle.is_grad_enabled() and not all(x.stop_gradient for x in values.values())
    operands = _operands(op, name, values, makers)
    if name == "rnn":
        operands[-1] = constant(0, "uint8")  # its dropout state
        if has_gradient and op.attrs["is_test"]:  # Only in train mode does it save anything.
            op = dataclasses.replace(op, attrs=op.attrs | {"is_test": False, "dropout_prob": 0.0})
    # Without a signature, the order of several attributes is not known.
    if ops.exists(name) and (pir_signature(op.name.removeprefix("pd_op.")) or len(op.attrs) < 2):
        try:
            return _made_again(op, name, operands, has_gradient)
        except (ConversionError, ValueError, TypeError, RuntimeError, IndexError):
            pass  # It may be on a path that these sizes never take, or have a rank that they hide.
    return _copied(op, values, has_gradient, in_place=in_place)


def _operands(
    op: Op, name: str, values: Mapping[Var, Value], makers: Mapping[Var, Op]
) -> list[object]:
    """The operands as Paddle's functions take them, with constant axes and sizes as numbers."""
    signature = pir_signature(name)
    kinds = [dict(signature.parameters).get(one) for one in signature.operands] if signature else []

    def argument(position: int, operand: Operand) -> object:
        if not isinstance(operand, Var):
            return None if operand is None else [values[var] for var in operand]
        maker = makers.get(operand)
        kind = kinds[position] if position < len(kinds) else None
        if kind == "vector<int64_t>" and maker and maker.name == "pd_op.full_int_array":
            return integers(maker)
        if kind == "int" and len(numbers := integers(maker) or []) == 1:
            return numbers[0]
        return values[operand]

    return [argument(*one) for one in enumerate(op.inputs)]


def _arguments(op: Op, operands: list[object]) -> list[object]:
    if base_name(op) in ("argmax", "argmin"):  # These take the arguments of the public function.
        axis = None if op.attrs["flatten"] else operands[1]
        return [operands[0], axis, op.attrs["keepdims"], op.attrs["dtype"]]
    if pir_signature(op.name.removeprefix("pd_op.")) is None:
        return [*operands, *op.attrs.values()]
    return arguments_of(op, operands, op.attrs)


def _made_again(
    op: Op, name: str, operands: list[object], has_gradient: bool
) -> list[Value | None]:
    made = build(name, as_op(functools.partial(emit, name)), _arguments(op, operands))
    returned = [one for one in leaves(made) if type(one) is Value and one.initialized()]
    for value in returned if not has_gradient else ():
        value.stop_gradient = True
    if len(returned) == len(op.results):
        return list(returned)
    # Paddle's function leaves out the op's intermediate results.
    recorder().flush()
    new = next(one for one in reversed(recorder().block.ops) if one.name == f"pd_op.{name}")
    values = {var: value_of(var) for var in new.results}
    values |= {recorder().var(value): value for value in returned}
    pairs = zip(op.outputs, new.outputs, strict=True)
    found = {
        old: values[var] for a, b in pairs for old, var in zip(flat([a]), flat([b]), strict=False)
    }
    return list(map(found.get, op.results))


def _copied(
    op: Op, values: Mapping[Var, Value], has_gradient: bool, *, in_place: bool
) -> list[Value | None]:
    """The op as the file has it. Its sizes count only if its operands are as the file says."""
    names = {var: recorder().var(value) for var, value in values.items()}
    is_as_filed = all(old.tensor.is_static and old.type == new.type for old, new in names.items())
    for var in op.results:
        unsized = TensorType(var.tensor.dtype, (None,) * var.tensor.rank)
        names[var] = Var(var.type if is_as_filed else unsized)
    inputs, outputs = ([renamed(one, names) for one in side] for side in (op.inputs, op.outputs))
    recorder().add(op.name, inputs)
    new = recorder().block.ops[-1]
    new.attrs |= op.attrs
    new.outputs, new.reuses, new.template = outputs, op.reuses, op.template
    for output, operand in op.reuses.items() if in_place else ():
        if inputs[operand] is not None:
            recorder().add("write", [inputs[operand], outputs[output]])
    return [
        value_of(var, stop_gradient=not (has_gradient and var.type.is_inexact))
        for var in new.results
    ]
