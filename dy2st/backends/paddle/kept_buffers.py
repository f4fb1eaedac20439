"""Choose the small temporaries that keep their memory from one run of their op to the next.

Allocating a tensor, and handing it to Paddle's collector thread afterwards, costs several times
what a small kernel does. A kept buffer is overwritten when its op runs again, so its value must
be dead by then: it may reach neither the next iteration of a loop nor the caller.
"""

from __future__ import annotations

import math

from ...ir import Block, Var, dtypes, flat
from ...ir.flow import closure
from ...ir.ops import allocates, fills
from .copy_insertion import Plan

_LARGEST = 1 << 14  # elements in one buffer
_BUDGET = 1 << 17  # elements in one program
_BATCH_TENSORS = 128
_BATCH_BYTES = 1 << 20


def kept_buffers(body: Block, plan: Plan) -> set[Var]:
    escaping = _escaping(body, plan)
    sizes = {
        var: var.size
        for op in body.walk()
        if fills(op) and not op.reuses
        for var in op.results
        if var.size is not None and var not in escaping
    }
    kept, total = set[Var](), 0
    for var in sorted(sizes, key=sizes.__getitem__):
        total += sizes[var]
        if sizes[var] > _LARGEST or total > _BUDGET:
            break
        kept.add(var)
    return kept


def garbage_batch(body: Block, kept: set[Var]) -> int:
    """How many bytes of the other temporaries should pile up before the collector is woken.

    Each block has its own pile. Paddle counts a tensor's elements, though even the smallest can
    take a page, so the block with the smallest tensors decides.
    """
    batch = _BATCH_BYTES
    for block in body.all_blocks():
        made = [var for op in block.ops if op.name != "constant" for var in op.results]
        carried = [] if block is body else block.args
        types = [var.tensor for var in carried + made if var not in kept]
        sizes = [math.prod(n or 1 for n in t.shape) * dtypes.itemsize(t.dtype) for t in types]
        if sizes:
            batch = min(batch, _BATCH_TENSORS * sum(sizes) // len(sizes))
    return batch


def _escaping(body: Block, plan: Plan) -> set[Var]:
    def uncopied(block: Block, position: int) -> list[Var]:
        return [] if (block, position) in plan.copies else [block.results[position]]

    pending = [var for position in range(len(body.results)) for var in uncopied(body, position)]
    sources: dict[Var, list[Var]] = {}  # the variables whose buffer one may be in
    for op in body.walk():
        if op.name == "if":
            for position, result in enumerate(op.results):
                sources[result] = [var for b in op.blocks for var in uncopied(b, position)]
        elif op.name == "while":
            pending += op.uses + op.blocks[0].results
        elif not allocates(op):
            pending += op.uses
        for output, operand in op.reuses.items():
            if (op, operand) not in plan.copies:
                for result in flat([op.outputs[output]]):
                    sources[result] = list(flat([op.inputs[operand]]))
    return closure(pending, lambda var: sources.get(var, ()))
