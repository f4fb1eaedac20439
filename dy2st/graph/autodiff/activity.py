"""Which variables depend, differentiably, on some given ones."""

from __future__ import annotations

from collections.abc import Iterable

from ...bridge import vjp
from ...ir import Block, Op, Var, flat
from ...ir.ops import info, is_kernel, moved


def active_variables(ops: Iterable[Op], sources: Iterable[Var]) -> set[Var]:
    """`sources`, and every variable that has a gradient with respect to one, on some path."""
    active = {var for var in sources if var.type.is_inexact}

    def flow(origins: Iterable[Var], targets: Iterable[Var]) -> bool:
        pairs = zip(origins, targets, strict=True)
        reached = {target for origin, target in pairs if origin in active} - active
        active.update(reached)
        return bool(reached)

    def visit(op: Op) -> None:
        if op.name == "if":
            for branch in op.blocks:
                visit_all(branch)
                flow(branch.results, op.results)
        elif op.name == "while":
            [body] = op.blocks
            flow(op.uses[1:], body.args)
            visit_all(body)
            while flow(body.results[1:], body.args):
                visit_all(body)
            flow(body.args, op.results)
        elif not active.isdisjoint(op.uses) and not active.isdisjoint(differentiable_inputs(op)):
            active.update(differentiable_outputs(op))

    def visit_all(block: Block) -> None:
        for op in block.ops:
            visit(op)

    visit_all(Block(ops=list(ops)))
    return active


def differentiable_inputs(op: Op) -> list[Var]:
    """The operands to which an op, other than `if` and `while`, passes gradients back."""
    if info(op).moves:  # Moving a tensor keeps its history, even under `no_grad`.
        return moved(op)
    if not op.differentiable:
        return []
    if is_kernel(op):
        return vjp.differentiable_inputs(op)
    if op.name == "custom_gradient":
        return list(flat(op.inputs[:1]))
    if op.name == "grad":
        return op.uses if op.attrs["create_graph"] else []
    return op.uses if op.name in ("list.stack", "list.concat") else []


def differentiable_outputs(op: Op) -> list[Var]:
    if is_kernel(op):
        return vjp.differentiable_outputs(op)
    return op.results
