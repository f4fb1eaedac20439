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
    products = [op for op in body.ops if _is_worth_deferring(op, terms)]
    groups: dict[object, list[Op]] = {}
    for op in products:
        rows = op.uses[0].tensor
        groups.setdefault((rows.dtype, rows.shape[:-1]), []).append(op)

    weights = []
    with build.inside(after):
        for group in groups.values():
            factors = list(dict.fromkeys(var for op in group for var in op.uses[::2]))
            whole = dict(zip(factors, _collect(build, before, loop, factors), strict=True))
            for op in group:
                x, weight, dy = op.uses
                pair = (whole[dy], whole[x]) if op.attrs["transpose_y"] else (whole[x], whole[dy])
                after.results.append(build.call(paddle.matmul, *pair, transpose_x=True))
                weights.append(weight)
    for op in products:
        _, weight, dy = op.uses
        with build.block() as rest:
            if op.outputs[0] is not None:
                build.call(paddle.matmul, dy, weight, transpose_y=not op.attrs["transpose_y"])
                rest.ops[-1].outputs = op.outputs[:1]
        position = body.ops.index(op)
        body.ops[position : position + 1] = rest.ops
    return after, weights


def _is_worth_deferring(op: Op, terms: Mapping[Var, Var]) -> bool:
    if op.name != "pd_op.matmul_grad" or op.attrs["transpose_x"]:
        return False
    x, weight, dy = op.uses
    x_size, weight_size, dy_size = (var.size or 0 for var in op.uses)
    return (
        op.outputs[1] is terms.get(weight, False)
        and len(weight.tensor.shape) == 2
        and len(x.tensor.shape) >= 2
        and x.tensor.dtype == dy.tensor.dtype == weight.tensor.dtype in ("float32", "float64")
        and min(x_size, dy_size) > 1
        and x_size + dy_size < weight_size
    )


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
