"""Run one op of a graph with Paddle's eager kernel.

An eager function takes tensors and then attributes. PIR turns some of those attributes into
operands, so a call is put together by name, from `signatures`. Whatever cannot be matched has no
kernel here, since a bad call can end the process.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import paddle
from paddle.base import core, framework

from ..ir import Op, Operand, Var
from .modes import amp_state
from .recorder import eager_mode
from .signatures import (
    EagerSignature,
    Parameter,
    PirSignature,
    eager_signature,
    pir_signature,
)

# What an operand or an output is at run time.
Tensors: TypeAlias = "paddle.Tensor | Sequence[paddle.Tensor] | None"
Kernel: TypeAlias = Callable[[Sequence[Tensors]], list[Tensors]]

_FUNCTIONS = vars(core.eager.ops)
_NO_AMP = core.AmpLevel.O0

# The eager functions that the headers describe wrongly.
_MISDESCRIBED = frozenset(
    {
        # They take other attributes than PIR's ops.
        *("argmax", "argmin", "embedding_grad", "set_value_grad"),
        # The outputs that they keep to themselves are not the last ones.
        *("cudnn_lstm", "gru", "gru_unit"),
    }
)
# The operands that an eager function overwrites although its name does not end in `_`.
_OVERWRITTEN = {"batch_norm": (1, 2), "rnn": (4,)}


def kernel_for(
    op: Op, used: Collection[int] | None = None, constants: Mapping[Var, paddle.Tensor] = {}
) -> Kernel | None:
    """A function from `op`'s operands to its outputs, or None if eager has no faithful one.

    `used` has the positions of the outputs that will be read, by default all. The others may come
    back as None. An output may be a view of an operand, and need not be contiguous.
    `constants` has the operands that never change, so that an attribute is read from them once.

    In any thread and mode, it overwrites no operand, records no history and adds no casts.
    """
    dialect, _, name = op.name.partition(".")
    if dialect != "pd_op" or not (signature := pir_signature(name)):
        return None
    name = name if name in _FUNCTIONS else name.removesuffix("_")
    if not (eager := _matching_signature(op, name, signature)):
        return None
    count, wanted = eager.result_count, range(len(op.outputs)) if used is None else used
    if any(op.outputs[position] is not None for position in wanted if position >= count):
        return None

    tensor_count = sum(one.is_tensor for one in eager.parameters)
    attributes, readers = list[object](), []
    for position, one in enumerate(eager.parameters[tensor_count:], tensor_count):
        if one.name in signature.operands:
            source = signature.operands.index(one.name)
            operand = op.inputs[source]
            if isinstance(operand, Var) and operand in constants:
                attributes.append(_reader(one, operand)(constants[operand]))
            else:
                readers.append((position, source, _reader(one, operand)))
                attributes.append(None)
        elif one.name in op.attrs:
            attributes.append(_attribute(one, op.attrs[one.name]))
        else:
            return None
    readers += [(i, i, _copy) for i in {*op.reuses.values(), *_OVERWRITTEN.get(name, ())}]
    function, unreturned = _FUNCTIONS[name], [None] * (len(op.outputs) - count)
    absent = [i for i, output in enumerate(op.outputs) if output is None]

    def call(operands: Sequence[Tensors]) -> list[Tensors]:
        arguments = [*operands[:tensor_count], *attributes]
        for position, source, read in readers:
            arguments[position] = read(operands[source])
        returned = function(*arguments)
        outputs = [returned, *unreturned] if count == 1 else [*returned, *unreturned]
        for position in absent:
            outputs[position] = None
        return outputs

    return _in_plain_eager_mode(call)


def _matching_signature(op: Op, name: str, pir: PirSignature) -> EagerSignature | None:
    """The signature of the eager function `name`, if it takes just what `op` has."""
    if name not in _FUNCTIONS or name in _MISDESCRIBED:
        return None
    if eager := eager_signature(name):
        names = [one.name for one in eager.parameters]
        return eager if names == [one.name for one in pir.parameters] else None
    # A gradient function writes every gradient, even that of an operand which is absent, and
    # makes no room for a list of them.
    if all(isinstance(output, Var) for output in op.outputs):
        return EagerSignature(pir.parameters, len(op.outputs))
    return None


def _attribute(parameter: Parameter, value: object) -> object:
    if parameter.type == "DataType" and isinstance(value, str):
        return core.DataType.UNDEFINED if value == "undefined" else getattr(paddle, value)
    if parameter.type == "Place":
        return core.CPUPlace() if "cpu" in str(value) else framework._current_expected_place_()
    return list(value) if isinstance(value, tuple) else value


def _reader(parameter: Parameter, operand: Operand) -> Callable[[paddle.Tensor], object]:
    """Return a function that reads an attribute's value from the operand which holds it."""
    if not parameter.type.startswith(("IntArray", "vector")):
        return lambda tensor: tensor.item()
    if isinstance(operand, Var):
        return lambda tensor: tensor.numpy().ravel().tolist()
    return lambda tensors: [tensor.item() for tensor in tensors]


def _copy(operand: Tensors) -> Tensors:
    if isinstance(operand, list | tuple):
        return [_copy(tensor) for tensor in operand]
    return operand if operand is None else _FUNCTIONS["assign"](operand)


def _in_plain_eager_mode(call: Kernel) -> Kernel:
    """`call`, with autograd and auto-casting off. Paddle's own guards cost more than a kernel."""
    has_grad, set_has_grad, amp = core._has_grad, core._set_has_grad, core._get_amp_attrs()
    thread = framework.global_var

    def kernel(operands: Sequence[Tensors]) -> list[Tensors]:
        # A thread's first look at this also gives it the tracer that every kernel needs.
        if thread._dygraph_tracer_ is None:
            with eager_mode():
                return kernel(operands)
        had_grad = has_grad()
        if not had_grad and amp_state() is None:
            return call(operands)
        level = amp._amp_level
        try:
            amp._amp_level = _NO_AMP
            set_has_grad(False)
            return call(operands)
        finally:
            amp._amp_level = level
            set_has_grad(had_grad)

    return kernel


def division_error() -> type[Exception]:
    """The class that eager raises for an integer division by zero. Paddle does not export it."""
    zero = core.eager.ops.full([1], 0, paddle.int64, core.CPUPlace())
    try:
        core.eager.ops.floor_divide(zero, zero)
    except Exception as error:
        return type(error)
    return ZeroDivisionError
