"""Find the results that a kernel can write straight into the caller's tensor.

That is a new tensor, or an input that the call overwrites, such as a weight in a training step. An
input can take its new value once no later op reads the old one, and none can fail.
"""

from __future__ import annotations

from collections.abc import Mapping

from ...ir import Block, Op, Var
from .array_ops import is_single

_MAY_RAISE = ("array.check", "array.call", "while")  # Ctrl-C stops a loop.


def direct_results(body: Block, receivers: Mapping[int, int]) -> dict[Var, int]:
    """The position of each such result. `receivers` has the input to which some results go."""
    makers: dict[Var, tuple[int, Op]] = {}
    last_read: dict[Var, int] = {}
    last_risk = -1 if all(var.tensor.is_static for var in body.results) else len(body.ops)
    for at, op in enumerate(body.ops):
        for inner in Block(ops=[op]).walk():
            last_read.update(dict.fromkeys(inner.uses, at))
            last_read.update((var, at) for block in inner.blocks for var in block.results)
            last_risk = max(last_risk, at) if inner.name in _MAY_RAISE else last_risk
        if op.name == "array.kernel" and op.inputs[0] is None:
            makers[op.results[0]] = at, op

    def can_overwrite(old: Var, at: int, op: Op) -> bool:
        return at > last_risk and at >= last_read.get(old, 0) and _reads_in_step(op, old)

    found: dict[Var, int] = {}
    for position, var in enumerate(body.results):
        if var in makers and var.tensor.is_static and not is_single(var):
            if position not in receivers or can_overwrite(
                body.args[receivers[position]], *makers[var]
            ):
                found.setdefault(var, position)
    return found


def _reads_in_step(op: Op, var: Var) -> bool:
    """Whether a kernel reads each element of `var` only to compute the same one of its result."""
    if var not in op.uses:
        return True
    kernel, operand = op.attrs["kernel"], op.uses.index(var)
    offsets = {step.index for step in kernel.element.steps if step.operand == operand}
    return kernel.total is None and offsets <= {kernel.target}
