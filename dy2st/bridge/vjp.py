"""Paddle's gradient rule for each of its ops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Mapping

import paddle
from paddle import _C_ops
from paddle.base import core
from paddle.base.libpaddle import pir

from ..ir import Block, Op, Operand, TensorType, Var, flat
from ..ir.ops import Effect, base_name, info, is_gradient_kernel, is_kernel
from .recorder import Recorder, Value, recording, without_auto_cast
from .templates import template_of

# The gradient kernels of these can leave out a gradient. Some others would write through null.
_SELECTIVE = """add batch_norm bmm concat conv2d conv2d_transpose conv3d depthwise_conv2d divide
    einsum elementwise_pow group_norm instance_norm layer_norm linear_v2 matmul maximum minimum
    multiply rnn set_value_with_tensor stack subtract where""".split()
# Paddle's rule for this drops the slice's bounds, so overwritten elements keep their gradient.
_WRONG = {"set_value"}


@contextlib.contextmanager
def recording_gradients(block: Block) -> Iterator[Recorder]:
    """Like `recording`, but unaffected by the caller's `auto_cast` and `no_grad`."""
    with without_auto_cast(), paddle.enable_grad(), recording(block) as recorder:
        yield recorder


def is_rule_wrong(op: Op) -> bool:
    return base_name(op) in _WRONG


def has_rule(op: Op) -> bool:
    """Whether Paddle's rule may be called. That of a gradient kernel can end the process."""
    if is_gradient_kernel(op) or is_rule_wrong(op):
        return False
    return bool(core.has_vjp(template_of(op)))


def differentiable_inputs(op: Op) -> list[Var]:
    """The operands that eager mode would send a gradient to."""
    if has_rule(op):
        marks = template_of(op).get_input_grad_semantics()
        operands = [operand for operand, mark in zip(op.inputs, marks, strict=True) if mark]
    else:
        eager_has_one = is_gradient_kernel(op) or hasattr(_C_ops, f"{base_name(op)}_grad")
        operands = op.inputs if eager_has_one or info(op).effect is Effect.UNKNOWN else []
    return list(flat(operands))


def differentiable_outputs(op: Op) -> list[Var]:
    """The results that have a gradient if an operand does.

    Eager mode follows one through a cast to integers and back, so we do too.
    """
    outputs = op.outputs[:1] if info(op).has_statistics else op.outputs
    keeps_integers = op.name == "pd_op.cast" or not op.uses[0].type.is_inexact
    return [
        var
        for position, output in enumerate(outputs)
        for var in flat([output])
        if var.type.is_inexact or (keeps_integers and position == 0)
    ]


def reads_only_shape(op: Op, position: int) -> bool:
    """Whether a kernel ignores the elements of one of its operands."""
    source = template_of(op)
    return bool(source.is_no_need_buffer(source.operand_source(position)))


def _saved_outputs(op: Op) -> list[Operand]:
    """An op's results for its rule, less the workspaces that cannot be saved as they are."""
    on_cpu = paddle.get_device() == "cpu"
    if op.name == "pd_op.einsum":
        return [*op.outputs[:-1], op.inputs[0]]
    if info(op).has_statistics and on_cpu:
        return [*op.outputs[:-1], None]
    if op.name == "pd_op.rnn":
        # Paddle infers no types for these two, and a tape goes by types.
        out, mask, *_, reserve = op.results
        mask.type = TensorType("uint8", out.tensor.shape if on_cpu else (None,))
        reserve.type = TensorType(out.tensor.dtype, (None, None)) if on_cpu else mask.type
    return op.outputs


def apply_rule(
    recorder: Recorder,
    op: Op,
    seeds: Mapping[Var, Var],
    wanted: Container[Var],
    literal: Callable[[Var], Op | None],
) -> list[tuple[Var, Var]]:
    """Record the ops that take the gradients of `op`'s results to those of its `wanted` operands.

    `literal` gives the op that defines a variable, if it has no operands. Paddle infers shapes
    from an axis or a size only when it can see that op.
    """

    def value(var: Var) -> Value:
        if (source := literal(var)) and is_kernel(source):
            options = pir.CloneOptions(False, True, False)
            return template_of(source).clone(pir.IrMapping(), options).result(0)
        return recorder.value(var, stop_gradient=False)

    def values(operand: Operand, make: Callable[[Var], Value] = value) -> list[Value]:
        return [pir.fake_value()] if operand is None else [make(var) for var in flat([operand])]

    def is_skipped(var: Var) -> bool:
        return var not in wanted and (base_name(op) in _SELECTIVE or not var.type.is_inexact)

    source = template_of(op)
    marks = source.get_input_grad_semantics()
    targets = [
        list(flat([operand])) for operand, mark in zip(op.inputs, marks, strict=True) if mark
    ]
    gradients = core.call_vjp(
        source,
        [values(operand) for operand in op.inputs],
        [values(operand) for operand in _saved_outputs(op)],
        [values(operand, lambda var: value(seeds[var])) for operand in op.outputs],
        [list(map(is_skipped, group)) or [True] for group in targets],
    )
    terms = [
        (var, recorder.var(gradient))
        for group, found in zip(targets, gradients, strict=False)
        for var, gradient in zip(group, found, strict=False)
        if var in wanted and gradient is not None and gradient.initialized()
    ]
    if op.name == "pd_op.eig":  # Its kernel gives a real matrix a complex gradient.
        for _, term in terms:
            term.type = TensorType(op.results[0].tensor.dtype, term.tensor.shape)
    return terms
