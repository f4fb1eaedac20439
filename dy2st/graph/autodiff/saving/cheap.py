"""Choose the residuals that are cheaper to compute again than to save.

Such a residual comes, by a few ops that a backend fuses, from values that are saved anyway. The
*cone* of a residual is those ops. Here the sine needs `%x`, so the product's operand is not saved:

>>> from dy2st.ir.text import parse
>>> forward = parse('''
... (%w: float32[8, 8]) {
...   %x: float32[8, 8] = pd_op.matmul(%w, %w)
...   %sin: float32[8, 8] = pd_op.sin(%x)
...   %y: float32[8, 8] = pd_op.matmul(%sin, %w)
... } -> %y''').body
>>> x, sin, y = (op.results[0] for op in forward.ops)
>>> seed = Var(y.type)
>>> ops = [Op("pd_op.cos", [x], [Var(x.type)]), Op("pd_op.matmul", [sin, seed], [Var(x.type)])]
>>> backward = Block([seed], ops, [op.results[0] for op in ops])
>>> [[op.name for op in cone] for cone in cheap_cones(backward, forward, 64, lambda op: True)]
[['pd_op.sin']]
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator

from ....ir import Block, Op, TensorType, Var
from ....ir.ops import base_name, has_effect, info, is_kernel, named, view_of

_MOST_OPS = 6  # in a cone


def cheap_cones(
    backward: Block, forward: Block, fewest: int, can_repeat: Callable[[Op], bool]
) -> Iterator[list[Op]]:
    """The cones of residuals of `fewest` elements or more. Each ends in its residual's op."""
    makers = {op.results[0]: op for op in forward.ops if _is_cheap(op) and can_repeat(op)}
    # An input is not saved but read again, and an optimizer may have changed it by then.
    saved, exact = set(backward.captures()).difference(forward.args), _read_exactly(backward)

    def is_large(var: Var) -> bool:
        return not isinstance(var.type, TensorType) or var.size is None or var.size >= fewest

    def grow(cone: list[Op], op: Op, depth: int) -> bool:
        for var in op.uses:
            if is_large(var) and var not in saved and makers.get(var) not in cone:
                if (
                    var not in makers
                    or depth == _MOST_OPS
                    or not grow(cone, makers[var], depth + 1)
                ):
                    return False
        cone.append(op)
        return len(cone) <= _MOST_OPS

    for var, op in makers.items():
        cone: list[Op] = []
        if var in saved and var not in exact and is_large(var) and grow(cone, op, 1):
            saved.remove(var)
            yield cone


def cheap_steps(backward: Block, forward: Block, literals: Container[Var]) -> list[Op]:
    """The ops of a loop's body or a branch whose results need no room on its tape.

    Each reads only what is taped anyway, or joins values that can be taped in its place.
    """
    own = {*forward.args, *(var for op in forward.ops for var in op.results)}
    saved, exact = own.intersection(backward.captures()), _read_exactly(backward)
    steps: list[Op] = []
    for op in reversed(forward.ops):
        if saved.isdisjoint(op.results) or not is_kernel(op) or has_effect(op):
            continue
        about, operands = info(op), {var for var in op.uses if var not in literals}
        is_exact = not exact.isdisjoint(op.results)
        if about.joins:
            is_free = operands <= own and all((var.size or 0) > 1 for var in operands)
        else:
            is_copy = about.splits or view_of(op) is not None
            is_free = operands <= saved and (is_copy or (about.elementwise and not is_exact))
        if is_free:
            steps.insert(0, op)
            saved |= operands
            exact |= operands if is_exact else set()
    return steps


def _is_cheap(op: Op) -> bool:
    about = info(op)
    return is_kernel(op) and (about.elementwise or about.normalizes or view_of(op) is not None)


def _read_exactly(backward: Block) -> set[Var]:
    """The values whose last bit may matter, as when a maximum is looked for among its operands.

    Fused into another kernel, an op may round differently. The gradients are linear in the seeds,
    so nothing that depends on a seed is compared.
    """
    seeded = set(backward.args)
    reads = {op: Block(ops=[op]).captures() for op in backward.ops}
    for op in backward.ops:
        if seeded.intersection(reads[op]):
            seeded.update(op.results)
    exact: set[Var] = set()
    for op in reversed(backward.ops):
        if not _is_smooth(op) or exact.intersection(op.results):
            exact.update(var for var in reads[op] if var not in seeded)
    return exact


def _is_smooth(op: Op) -> bool:
    """Whether the op is known not to test its operands for equality."""
    if _is_cheap(op):
        return base_name(op) not in ("equal", "not_equal")
    if info(op).joins or info(op).splits:
        return True
    return named(op.name.removesuffix("_grad")).multiplies or base_name(op) in ("sum", "mean")
