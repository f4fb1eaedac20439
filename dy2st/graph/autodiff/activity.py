"""Activity analysis: which variables depend, differentiably, on some given ones."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable

from ...bridge import vjp
from ...ir import Block, Op, Var, flat
from ...ir.flow import closure, flows
from ...ir.ops import info, is_kernel, moved


def active_variables(ops: Iterable[Op], sources: Iterable[Var]) -> set[Var]:
    """Find `sources` and each variable that has a gradient with respect to one, on some path."""
    targets, users = defaultdict[Var, list[Var]](list), defaultdict[Var, list[Op]](list)
    for op in Block(ops=list(ops)).walk():
        for target, origins in flows(op):
            for origin in origins:
                targets[origin].append(target)
        for var in op.uses:
            users[var].append(op)
    inputs_of = functools.cache(lambda op: set(differentiable_inputs(op)))

    def successors(var: Var) -> list[Var]:
        ops = [op for op in users[var] if var in inputs_of(op)]
        return targets[var] + [result for op in ops for result in differentiable_outputs(op)]

    return closure((var for var in sources if var.type.is_inexact), successors)


def differentiable_inputs(op: Op) -> list[Var]:
    """The operands to which an op, other than `if` and `while`, passes gradients back."""
    if info(op).moves:  # Moving a tensor keeps its history, even under `no_grad`.
        return moved(op)
    if op.name == "grad":  # `create_graph` holds even under `no_grad`.
        return op.uses if op.attrs["create_graph"] else []
    if not op.differentiable:
        return []
    if is_kernel(op):
        return vjp.differentiable_inputs(op)
    if op.name == "custom_gradient":
        return list(flat(op.inputs[:1]))
    return op.uses if op.name in ("list.stack", "list.concat") else []


def differentiable_outputs(op: Op) -> list[Var]:
    if is_kernel(op):
        return vjp.differentiable_outputs(op)
    return op.results
