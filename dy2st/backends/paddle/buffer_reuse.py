"""Let an op overwrite an operand that nothing needs afterwards, and save making a tensor.

For Paddle's executor only. The kernel is the same, and a reshape then moves no data.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ...graph.rewriter import Rewriter
from ...ir import Block, Graph, Op, TensorType, Var, flat
from ...ir.ops import allocates, fills, is_kernel
from .copy_insertion import Plan

# The attributes that each op's function takes after its operands.
_ELEMENTWISE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        """abs add clip divide exp logical_and logical_not logical_or multiply relu rsqrt sigmoid
        sqrt subtract tanh""".split(),
        (),
    ),
    "leaky_relu": ("negative_slope",),
    "scale": ("bias", "bias_after_scale"),
}
_RESHAPES = {"reshape": (), "squeeze": (), "unsqueeze": (), "flatten": ("start_axis", "stop_axis")}


def reuse_dead_operands(graph: Graph) -> None:
    _Reuser(graph).run()


class _Reuser(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._twins: dict[tuple[str, str], Op] = {}
        self._remaining = Counter(graph.body.results)
        self._pinned = set[Var]()  # may share memory with another variable
        self._homes: dict[Var | Op, Block] = {}
        blocks = [graph.body, *(block for op in graph.body.walk() for block in op.blocks)]
        for block in blocks:
            self._pinned.update(block.results)
            if block is not graph.body:  # A loop owns what it carries, and the caller its inputs.
                self._homes.update(dict.fromkeys(block.args, block))
            for op in block.ops:
                self._remaining.update(op.uses)
                self._homes[op] = block
                if is_kernel(op) and allocates(op):
                    self._homes.update(dict.fromkeys(op.results, block))
                elif op.name != "if" and not allocates(op):
                    self._pinned.update(op.uses)

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        name = op.name.removeprefix("pd_op.")
        if (name in _ELEMENTWISE or name in _RESHAPES) and self._fits(name, op):
            attrs = [op.attrs[key] for key in (_ELEMENTWISE | _RESHAPES)[name]]
            key = name, repr(attrs)
            if key not in self._twins:
                count = len(self.ops)
                self.call(f"{name}_", *op.uses, *attrs)
                self._twins[key] = self.ops[-1]
                del self.ops[count:]
            twin = self._twins[key]
            op.name, op.template, op.reuses = twin.name, twin.template, twin.reuses
        self._remaining.subtract(op.uses)
        return None

    def _fits(self, name: str, op: Op) -> bool:
        x, *others = op.uses
        if (
            self._remaining[x] != 1
            or x in self._pinned
            or self._homes.get(x) is not self._homes[op]
        ):
            return False
        if not all(isinstance(operand, Var) for operand in op.inputs) or len(op.results) != 1:
            return False
        if name in _RESHAPES:
            return True
        # Broadcasting must leave the shape alone, and one element typed `[1]` may be `[]`.
        is_settled = x.size is not None and (x.size != 1 or not x.tensor.shape)
        is_unary = name in ("scale", "clip") or all(not var.tensor.shape for var in others)
        return x.type == op.results[0].type and (is_settled or is_unary)


# Let small temporaries keep their memory from one run of their op to the next.
#
# Allocating a tensor, and handing it to Paddle's collector thread afterwards, costs several times
# what a small kernel does. A kept buffer is overwritten when its op runs again, so its value must
# be dead by then: it may reach neither the next iteration of a loop nor the caller.

_LARGEST = 1 << 14  # elements in one buffer
_BUDGET = 1 << 17  # elements in one program
_BATCH_TENSORS = 128
_BATCH_BYTES = 1 << 20


def kept_buffers(body: Block, plan: Plan) -> set[Var]:
    escaping = _escaping(body, plan)
    sizes = {
        var: math.prod(n or 0 for n in var.type.shape)
        for op in body.walk()
        if fills(op) and not op.reuses
        for var in op.results
        if isinstance(var.type, TensorType) and None not in var.type.shape and var not in escaping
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
    for block in [body, *(inner for op in body.walk() for inner in op.blocks)]:
        made = [var for op in block.ops if op.name != "constant" for var in op.results]
        carried = [] if block is body else block.args
        types = [var.tensor for var in carried + made if var not in kept]
        sizes = [
            math.prod(n or 1 for n in t.shape) * (1 if t.dtype == "bool" else 4) for t in types
        ]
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
    escaping = set[Var]()
    while pending:
        var = pending.pop()
        if var not in escaping:
            escaping.add(var)
            pending += sources.get(var, ())
    return escaping
