"""Write results straight into the caller's tensors, or else copy them there at once.

That is a new tensor, or an input that the call overwrites, such as a weight in a training step. An
input can take its new value once no later op reads the old one, and none can fail.
"""

from __future__ import annotations

from ...ir import Block, Op, Var
from .array_ops import is_single
from .interface import Interface

_MAY_RAISE = ("array.check", "array.call", "while")  # Ctrl-C stops a loop.


def direct_results(body: Block, interface: Interface) -> dict[Var, int]:
    """The position of each result that its op writes to the caller's tensor. This adds copies."""
    makers = {var: op for op in body.ops for var in op.results}
    found: dict[Var, int] = {}
    copies: dict[Op, list[Op]] = {}
    for position in interface.allocated:
        var = body.results[position]
        if var not in makers or is_single(var):
            continue
        if var in found or not _writes_anew(makers[var]):  # Its own memory is then free sooner.
            copy = Op("array.copy", [var], [Var(var.type)])
            copies.setdefault(makers[var], []).append(copy)
            [var] = body.results[position : position + 1] = copy.results
        found[var] = position
    body.ops = [one for op in body.ops for one in (op, *copies.get(op, ()))]
    return _over_inputs(body, interface) | found


def _over_inputs(body: Block, interface: Interface) -> dict[Var, int]:
    last_read: dict[Var, int] = {}
    last_risk = -1 if all(interface.results) else len(body.ops)
    for at, op in enumerate(body.ops):
        for inner in Block(ops=[op]).walk():
            last_read.update(dict.fromkeys(inner.uses, at))
            last_read.update((var, at) for block in inner.blocks for var in block.results)
            last_risk = at if inner.name in _MAY_RAISE and at > last_risk else last_risk
    positions = {body.results[position]: position for position in interface.receivers}
    olds = {position: body.args[at] for position, at in interface.receivers.items()}
    found = {}
    for at, op in enumerate(body.ops):
        if at > last_risk and _writes_anew(op) and (new := op.results[0]) in positions:
            old = olds[positions[new]]
            if at >= last_read.get(old, 0) and _reads_in_step(op, old) and not is_single(new):
                found[new] = positions[new]
    return found


def _writes_anew(op: Op) -> bool:
    return op.name == "array.kernel" and op.inputs[0] is None


def _reads_in_step(op: Op, var: Var) -> bool:
    """Whether a kernel reads each element of `var` only to compute the same one of its result."""
    if var not in op.uses:
        return True
    kernel, operand = op.attrs["kernel"], op.uses.index(var)
    offsets = {step.index for step in kernel.element.steps if step.operand == operand}
    return kernel.total is None and offsets <= {kernel.target}
