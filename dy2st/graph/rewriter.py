"""The forward walk that most passes share."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ..bridge import ops as kernels
from ..bridge.recorder import Recorder, recording, without_auto_cast
from ..ir import Block, Graph, Op, Var, renamed
from ..ir.builder import Builder
from ..ir.constants import Array, literal


def can_stand_for(new: Var, old: Var) -> bool:
    """Whether `new` may replace `old`, which has the same value: its type must fit `old`'s."""
    return old.tensor.admits(new.tensor)


class Rewriter:
    """Visits each op after those it depends on and those nested in it, and rebuilds the blocks."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.makers: dict[Var, Op] = {}
        self.names: dict[Var, Var] = {}  # what replaces a variable in the ops still to come
        self.ops: list[Op] = []  # of the current block, so far
        self._current: Op | None = None
        self._recorder: Recorder | None = None
        self._contexts = contextlib.ExitStack()

    def run(self) -> None:
        with self._contexts:
            self.block(self.graph.body)

    def enter(self, op: Op) -> None:
        """Called before the blocks of an op are visited."""

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        """Variables that replace the op's results, or None to keep the op."""
        raise NotImplementedError

    def block(self, block: Block) -> None:
        outer, self.ops, names = self.ops, [], self.names
        for op in block.ops:
            if names:
                op.inputs = [renamed(operand, names) for operand in op.inputs]
            if op.blocks:
                self.enter(op)
                for inner in op.blocks:
                    self.block(inner)
            self._current = op
            replacements = self.rewrite(op)
            if replacements is None:
                self.emit(op)
            else:
                names.update(zip(op.results, replacements, strict=True))
        block.results = [names.get(var, var) for var in block.results]
        block.ops, self.ops = self.ops, outer

    def emit(self, *ops: Op) -> None:
        """Put ops before the one being rewritten."""
        self.ops += ops
        for op in ops:
            for var in op.results:
                self.makers[var] = op

    def made_by(self, var: Var, name: str) -> Op | None:
        """The op that defines `var`, if it is Paddle's op of that name and passes gradients."""
        op = self.makers.get(var)
        return op if op and op.name == f"pd_op.{name}" and passes_gradients(op) else None

    def known(self, var: Var) -> Array | None:
        """The value of `var` as an array, or None."""
        return literal(self.makers[var]) if var in self.makers else None

    def constant(self, array: Array) -> Var:
        block = Block()
        var = Builder(block).constant(array)
        self.emit(*block.ops)
        return var

    def call(self, name: str, *args: object) -> Var:
        """Emit Paddle's op `name`, given its operands as variables and then its attributes."""
        if self._recorder is None:
            self._contexts.enter_context(without_auto_cast())
            self._recorder = self._contexts.enter_context(recording(Block()))
        recorder = self._recorder
        values = [recorder.value(arg) if isinstance(arg, Var) else arg for arg in args]
        recorder.var(kernels.run(name, *values))
        made = [op for op in recorder.block.ops if op.name != "write"]
        recorder.block.ops.clear()
        assert self._current is not None
        for op in made:
            op.location, op.differentiable = self._current.location, self._current.differentiable
        self.emit(*made)
        return made[-1].results[0]


def passes_gradients(op: Op) -> bool:
    """False for a float op under `no_grad`. Removing such an op would let gradients through."""
    return op.differentiable or not any(var.type.is_inexact for var in op.results)
