"""The gradient of one op: by a formula of ours, by Paddle's kernel, or by a PyLayer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import paddle

from ...bridge import vjp
from ...ir import Block, Op, Var, flat
from ...ir.ops import calls_python, info, is_gradient_kernel
from .activity import differentiable_inputs
from .builder import Builder
from .cotangents import Algebra, Cotangent, Cotangents
from .formulas import NoFormula, apply_formula
from .kernels import Terms, by_kernel


def pull_back(found: Cotangents, op: Op) -> None:
    """Pass the gradients of an op's results on to its operands."""
    algebra, build = found.algebra, found.algebra.build
    wanted = found.active.intersection(differentiable_inputs(op))
    if info(op).pairs_gradients and not wanted.issuperset(op.inputs[-2:]):
        wanted.difference_update(flat(op.inputs[-2:]))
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
    rule = _RULES.get(op.name, _tensor_rule)
    with build.block() as block:
        terms = rule(algebra, op, seeds | blanks, wanted)
    block.results = [term for _, term in terms]
    used = block.captures() if blanks else []
    zeros = {blank: algebra.zeros(var) for var, blank in blanks.items() if blank in used}
    block.rename(zeros)
    if present and op.blocks:
        _guard_effects(block, present)
    for made in block.walk():
        made.location = made.location if op.blocks else op.location
    build.extend(block.ops)
    for (var, _), term in zip(terms, block.results, strict=True):
        found.add(var, Cotangent(term, present))


def _tensor_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    """Use the formula, unless the backend keeps eager's rounding or there is none.

    A kernel's result that may be differentiated again takes its history from the formula.
    """
    build = algebra.build
    is_rejected = op.name == "pd_op.meshgrid" and len(op.uses) == 1  # by Paddle's gradient kernel
    if not build.tuning.gradient_kernels or not vjp.has_rule(op) or is_rejected:
        terms = _by_formula(algebra, op, seeds, wanted)
        return by_kernel(algebra, op, seeds, wanted) if terms is None else terms
    with build.block() as block:
        terms = by_kernel(algebra, op, seeds, wanted)
    build.extend(block.ops)
    if not algebra.create_graph or not any(map(is_gradient_kernel, block.ops)):
        return terms
    histories = _totals(build, _by_formula(algebra, op, seeds, wanted) or [])
    return [
        (var, _with_history(build, value, histories[var]) if var in histories else value)
        for var, value in _totals(build, terms).items()
    ]


def _by_formula(
    algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]
) -> Terms | None:
    try:
        with algebra.build.block() as block:
            terms = apply_formula(algebra, op, seeds, wanted)
    except NoFormula:
        return None
    # The gradients that nobody wants must go now, before their residuals are saved.
    live, kept = {term for _, term in terms}, []
    for made in reversed(block.ops):
        if live.intersection(made.results):
            live.update(made.uses)
            kept.append(made)
    algebra.build.extend(kept[::-1])
    return terms


def _totals(build: Builder, terms: Terms) -> dict[Var, Var]:
    totals: dict[Var, Var] = {}
    for var, term in terms:
        term = build.fit(term, var.type)
        totals[var] = build.call(paddle.add, totals[var], term) if var in totals else term
    return totals


def _with_history(build: Builder, value: Var, source: Var) -> Var:
    """A variable that equals `value`, and passes its gradient on to `source`."""
    gradient = Var(value.type)
    passing = Block([gradient], [], [gradient])
    return build.add("custom_gradient", [(source,), (value,)], [value.type], [passing])[0]


def _guard_effects(root: Block, present: Var) -> None:
    """Eager does not run a backward function that no gradient reaches."""
    for block in root.all_blocks():
        for position, op in enumerate(block.ops):
            if calls_python(op):
                outputs, op.outputs = op.outputs, [Var(var.type) for var in op.results]
                blanks = [Op("undefined", [], [Var(var.type)]) for var in op.results]
                skipped = Block([], blanks, [blank.results[0] for blank in blanks])
                arms = [Block([], [op], op.results), skipped]
                block.ops[position] = Op("if", [present], outputs, {}, arms, op.location)


def _custom_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    block = op.blocks[0].copy({})
    block.rename(dict(zip(block.args, [seeds[var] for var in op.results], strict=True)))
    # A result that the forward function saved has the history of this op, for a second gradient.
    block.rename(dict(zip(flat(op.inputs[1:]), op.results, strict=True)))
    algebra.build.extend(block.ops)
    withheld = {var for made in block.ops if made.name == "undefined" for var in made.results}
    terms = zip(flat(op.inputs[:1]), block.results, strict=True)
    return [(var, term) for var, term in terms if var in wanted and term not in withheld]


def _copy_rule(algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: set[Var]) -> Terms:
    """The gradient is cast to its variable's dtype as it is added."""
    return [(op.uses[0], seeds[op.results[0]])]


_RULES: dict[str, Callable[[Algebra, Op, Mapping[Var, Var], set[Var]], Terms]] = {
    "custom_gradient": _custom_rule,
    "pd_op.assign": _copy_rule,
    "pd_op.assign_out_": _copy_rule,
    "pd_op.cast": _copy_rule,
}
