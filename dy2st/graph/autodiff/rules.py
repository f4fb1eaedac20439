"""The gradients of tensor ops: Paddle's own rules, and PyLayers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping

import paddle

from ...bridge import vjp
from ...errors import ConversionError, Site
from ...ir import Block, Op, Var, flat, renamed
from ...ir.ops import is_gradient_kernel
from .activity import differentiable_inputs
from .builder import Builder
from .cotangents import Algebra, Cotangent, Cotangents

Terms = list[tuple[Var, Var]]  # (an operand, something to add to its gradient)


def pull_back(found: Cotangents, op: Op) -> None:
    """Pass the gradients of an op's results on to its operands."""
    algebra, build = found.algebra, found.algebra.build
    wanted = found.active.intersection(differentiable_inputs(op))
    if not wanted:
        return
    known = {var: found[var] for var in op.results if var in found}
    present = functools.reduce(algebra.either, [seed.present for seed in known.values()])
    seeds = {
        var: seed.value if seed.present is present else algebra.or_zeros(seed)
        for var, seed in known.items()
    }
    # Most rules never look at the gradients of side results, so zeros are made only on demand.
    blanks = {var: Var(var.type) for var in op.results if var not in known}
    rule = _RULES.get(op.name, _paddle_rule)
    with build.block() as block:
        terms = rule(algebra, op, seeds | blanks, wanted)
    block.results = [term for _, term in terms]
    used = block.captures() if blanks else []
    zeros = {blank: algebra.zeros(var) for var, blank in blanks.items() if blank in used}
    block.rename(zeros)
    for made in block.walk():
        made.location = made.location if op.blocks else op.location
    build.extend(block.ops)
    for (var, _), term in zip(terms, block.results, strict=True):
        found.add(var, Cotangent(term, present))


def _paddle_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    if not vjp.has_rule(op):
        order = "second " if is_gradient_kernel(op) else ""
        name = op.name.partition(".")[2].removesuffix("_grad")
        raise ConversionError(
            f"Paddle has no {order}gradient for `{name}` in a static graph",
            "Detach its operands, or give it a gradient with a `paddle.autograd.PyLayer`.",
            [Site(op.location)],
        )
    build = algebra.build

    def attempt() -> tuple[Block, Terms]:
        with build.block() as block:
            terms = vjp.apply_rule(build.recorder, op, seeds, wanted, algebra.residuals.literal)
        return block, terms

    block, terms = attempt()
    kernels = [made for made in block.ops if is_gradient_kernel(made)]
    if algebra.create_graph and not all(map(vjp.has_rule, kernels)):
        with vjp.composite_rules(op):
            block, terms = attempt()
    forward_values = {*op.uses, *op.results}
    for made in block.ops:
        for position, operand in enumerate(made.inputs):
            group = list(flat([operand]))
            if group and forward_values.issuperset(group):
                if build.tuning.saves_shapes_only and vjp.reads_only_shape(made, position):
                    empties = {var: _empty_like(algebra, var) for var in group}
                    made.inputs[position] = renamed(operand, empties)
    build.extend(block.ops)
    return terms


def _empty_like(algebra: Algebra, var: Var) -> Var:
    """A tensor with the shape of a forward one, which then need not be saved."""
    if algebra.residuals.is_input(var):
        return var
    empty = algebra.build.call(paddle.empty, algebra.residuals.shape(var), var.tensor.dtype)
    return algebra.build.fit(empty, var.type)


def _custom_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    block = op.blocks[0].copy({})
    block.rename(dict(zip(block.args, [seeds[var] for var in op.results], strict=True)))
    algebra.build.extend(block.ops)
    withheld = {var for made in block.ops if made.name == "undefined" for var in made.results}
    terms = zip(flat(op.inputs[:1]), block.results, strict=True)
    return [(var, term) for var, term in terms if var in wanted and term not in withheld]


def _rerun_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    """For an op whose side results have no known type, or no memory, and so cannot be saved."""
    names: dict[Var, Var] = {}
    [again] = Block(ops=[op]).copy(names).ops
    algebra.build.extend([again])
    return _paddle_rule(algebra, again, {names[var]: seeds[var] for var in seeds}, wanted)


def _dropout_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    """In eval mode there is no mask."""
    return (_rerun_rule if op.attrs["is_test"] else _paddle_rule)(algebra, op, seeds, wanted)


def _copy_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    """The gradient is cast to its variable's dtype as it is added."""
    return [(op.uses[0], seeds[op.results[0]])]


def _add_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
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
    return terms + (_paddle_rule(algebra, op, seeds, rest) if rest else [])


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


_RULES: dict[str, Callable[[Algebra, Op, Mapping[Var, Var], set[Var]], Terms]] = {
    "custom_gradient": _custom_rule,
    "pd_op.assign": _copy_rule,
    "pd_op.assign_out_": _copy_rule,
    "pd_op.cast": _copy_rule,
    "pd_op.dropout": _dropout_rule,
    "pd_op.einsum": _rerun_rule,
    "pd_op.add": _add_rule,
    "pd_op.add_": _add_rule,
}
