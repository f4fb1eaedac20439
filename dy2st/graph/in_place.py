"""Let an op overwrite an operand that nothing needs afterwards, and save making a tensor.

For Paddle's executor only. The kernel is the same, and a reshape then moves no data.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..bridge.kernel_kinds import allocates
from ..ir import Block, Graph, Op, Var
from .rewriting import Rewriter, size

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
                if op.template is not None and allocates(op):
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
        is_settled = size(x) is not None and (size(x) != 1 or not x.tensor.shape)
        is_unary = name in ("scale", "clip") or all(not var.tensor.shape for var in others)
        return x.type == op.results[0].type and (is_settled or is_unary)
