"""Gradients by Paddle's own rules, which call the kernels that eager mode does.

Paddle's rules for those kernels in turn can end the process, so they are never called.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

import paddle

from ...bridge import vjp
from ...errors import ConversionError, Site
from ...ir import Block, Op, Var, flat, renamed
from ...ir.ops import base_name, is_gradient_kernel
from .adjoints import transposed
from .builder import Builder
from .cotangents import Algebra

Terms: TypeAlias = list[tuple[Var, Var]]  # (an operand, something to add to its gradient)

# The side results of these have no known type, or no memory, and so cannot be saved.
_RERUN = frozenset({"einsum", "segment_pool", "send_u_recv", "send_ue_recv"})


def by_kernel(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    """Emit the gradients of `op`'s `wanted` operands, or refuse with its line."""
    name, forward = base_name(op), {*op.uses, *op.results}
    if is_gradient_kernel(op):
        return _of_kernel(algebra, op, seeds, wanted)
    if name == "add":
        return _of_sum(algebra, op, seeds, wanted)
    if name in _RERUN or (name == "dropout" and op.attrs["is_test"]):
        names: dict[Var, Var] = {}
        [op] = Block(ops=[op]).copy(names).ops
        algebra.build.extend([op])
        seeds = {names[var]: seeds[var] for var in seeds}
    return _apply(algebra, op, seeds, wanted, forward)


def _apply(
    algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var], forward: set[Var]
) -> Terms:
    """Call Paddle's rule. Where the shape of a `forward` variable is enough, only it is saved."""
    if not vjp.has_rule(op):
        raise _refusal(op, f"Paddle has no gradient for `{base_name(op)}` in a static graph")
    build = algebra.build
    with build.block() as block:
        terms = vjp.apply_rule(build.recorder, op, seeds, wanted, algebra.residuals.literals.get)
    for made in block.ops if build.tuning.saves_shapes_only else ():
        for position, operand in enumerate(made.inputs):
            group = list(flat([operand]))
            if group and forward.issuperset(group) and vjp.reads_only_shape(made, position):
                made.inputs[position] = renamed(operand, {var: algebra.empty(var) for var in group})
    build.extend(block.ops)
    return terms


def _of_kernel(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    if not (found := transposed(op, seeds)):
        name = base_name(op).removesuffix("_grad")
        raise _refusal(op, f"there is no second gradient for `{name}` in a static graph")
    (dy, ops), terms = found, Terms()
    algebra.build.extend(ops)
    for again in ops:
        terms.append((dy, again.results[0]))
        if others := wanted.intersection(vjp.differentiable_inputs(again)):
            terms += _apply(algebra, again, {again.results[0]: dy}, others, set())
    return terms


def _refusal(op: Op, rule: str) -> ConversionError:
    remedy = "Detach its operands, or give it a gradient with a `paddle.autograd.PyLayer`."
    return ConversionError(rule, remedy, [Site(op.location)])


def _of_sum(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    """An operand that was not broadcast gets the result's gradient as it is."""
    [result] = op.results
    whole = {var for var in wanted if var.type == result.type and var.tensor.is_static}
    biases = {
        var
        for var in wanted - whole
        if algebra.build.tuning.sums_by_matmul and _is_bias(var, result)
    }
    terms = [(var, seeds[result]) for var in op.uses if var in whole]
    terms += [(var, _sum_rows(algebra.build, seeds[result], result)) for var in biases]
    rest = wanted - whole - biases
    return terms + (_apply(algebra, op, seeds, rest, {*op.uses, result}) if rest else [])


def _is_bias(var: Var, result: Var) -> bool:
    shape = result.tensor.shape
    return (
        len(shape) > 1
        and all(shape)
        and var.tensor.shape == shape[-1:]
        and var.tensor.dtype in ("float32", "float64")
        and paddle.get_device() == "cpu"
    )


def _sum_rows(build: Builder, rows: Var, like: Var) -> Var:
    """Sum over the leading axes, as a product with a vector of ones."""
    *leading, width = (n or 0 for n in like.tensor.shape)
    count = math.prod(leading)
    if len(leading) > 1:
        rows = build.call(paddle.reshape, rows, [count, width])
    return build.call(paddle.matmul, build.call(paddle.ones, [count], like.tensor.dtype), rows)
