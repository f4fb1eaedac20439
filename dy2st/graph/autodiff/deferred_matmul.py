"""Take a weight's gradient out of a backward loop, as one matrix product.

With few rows, `total += x.T @ dy` in each iteration mostly moves the weight-sized total about.
The sum over all iterations is `concat(xs).T @ concat(dys)`.
"""

from __future__ import annotations

from collections.abc import Mapping

import paddle

from ...ir import Block, ListType, Op, Var
from .builder import Builder


def sum_products(build: Builder, loop: Op, terms: Mapping[Var, Var]) -> tuple[Block, list[Var]]:
    """Move such products out of `loop`. `terms` has each weight's gradient in one iteration.

    Returns a block to run after the loop, and the weights whose total gradients it yields.
    """
    [body], before, after = loop.blocks, build.recorder.block, Block()
    makers = {var: op for op in body.ops for var in op.results}
    groups: dict[object, dict[Var, tuple[Var, Var]]] = {}
    for weight, term in terms.items():
        if (pair := _factors(makers.get(term), term)) and _is_worth_deferring(weight, *pair):
            rows = pair[0].tensor
            groups.setdefault((rows.dtype, rows.shape[:-1]), {})[weight] = pair

    weights: list[Var] = []
    with build.inside(after):
        for group in groups.values():
            factors = list(dict.fromkeys(var for pair in group.values() for var in pair))
            whole = dict(zip(factors, _collect(build, before, loop, factors), strict=True))
            for left, right in group.values():
                product = build.call(paddle.matmul, whole[left], whole[right], transpose_x=True)
                after.results.append(product)
            weights += group
    for weight in weights:
        if (op := makers[terms[weight]]).name == "pd_op.matmul_grad":
            _keep_first_gradient(build, body, op)
    return after, weights


def _factors(op: Op | None, term: Var) -> tuple[Var, Var] | None:
    """`left` and `right`, if `op` computes `term` as `left.T @ right` over all their rows."""
    if op is None:
        return None
    if op.name == "pd_op.matmul" and op.attrs["transpose_x"] and not op.attrs["transpose_y"]:
        return op.uses[0], op.uses[1]
    if op.name == "pd_op.matmul_grad" and term is op.outputs[1] and not op.attrs["transpose_x"]:
        x, _, dy = op.uses
        return (dy, x) if op.attrs["transpose_y"] else (x, dy)
    return None


def _is_worth_deferring(weight: Var, left: Var, right: Var) -> bool:
    left_size, right_size = left.size or 0, right.size or 0
    return (
        weight.tensor.rank == 2
        and left.tensor.rank == right.tensor.rank >= 2
        and left.tensor.dtype == right.tensor.dtype == weight.tensor.dtype in ("float32", "float64")
        and min(left_size, right_size) > 1
        and left_size + right_size < (weight.size or 0)
    )


def _keep_first_gradient(build: Builder, body: Block, kernel: Op) -> None:
    """Replace a `matmul_grad` by the one of its two products that stays in the loop."""
    _, weight, dy = kernel.uses
    with build.block() as rest:
        if kernel.outputs[0] is not None:
            build.call(paddle.matmul, dy, weight, transpose_y=not kernel.attrs["transpose_y"])
            rest.ops[-1].outputs = kernel.outputs[:1]
    position = body.ops.index(kernel)
    body.ops[position : position + 1] = rest.ops


def _collect(build: Builder, before: Block, loop: Op, factors: list[Var]) -> list[Var]:
    """Stack each factor's rows from all iterations into a matrix, which starts with zeros."""
    [body], widths = loop.blocks, [var.tensor.shape[-1] or 0 for var in factors]
    with build.inside(body):
        joined = build.call(paddle.concat, factors, -1)
        so_far = Var(ListType(joined.tensor))
        following = build.append(so_far, joined)
    with build.inside(before):
        initial = build.new_list(joined.tensor, build.filler(joined.tensor))
    table = build.stack(loop.carry(initial, so_far, following))
    return build.split(build.call(paddle.reshape, table, [-1, sum(widths)]), widths, -1)
