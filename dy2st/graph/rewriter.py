"""The forward walk that most passes share."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from ..bridge import ops as kernels
from ..bridge.recorder import Recorder, recording
from ..ir import Block, Graph, Op, TensorType, Var, renamed

LARGEST_CONSTANT = 1 << 14  # elements; a larger one is cheaper to make than to keep
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def size(var: Var) -> int | None:
    """How many elements a tensor has, if that is known."""
    if not isinstance(var.type, TensorType) or None in var.type.shape:
        return None
    return math.prod(n or 0 for n in var.type.shape)


def can_stand_for(new: Var, old: Var) -> bool:
    """Whether ops that were made for `old` suit `new`, given that the values are equal."""
    ours, theirs = new.tensor.shape, old.tensor.shape
    return len(ours) == len(theirs) and all(
        wanted in (None, n) for n, wanted in zip(ours, theirs, strict=True)
    )


def literal(op: Op) -> Any:
    """The array that an op spells out, or None."""
    if op.name == "constant":
        return op.attrs["value"] if op.results[0].tensor.dtype != "bfloat16" else None
    if op.name not in ("pd_op.full", "pd_op.full_int_array"):
        return None
    [result], value = op.results, op.attrs["value"]
    count, dtype = size(result), result.tensor.dtype
    if op.name == "pd_op.full_int_array":
        return np.array(value, dtype)
    if count is None or count > LARGEST_CONSTANT or not isinstance(value, int | float):
        return None
    # Out of range, NumPy and C++ convert a number differently.
    if dtype in ("bool", "float64") or (
        dtype == "float32" and not _FLOAT32_MAX < abs(value) < math.inf
    ):
        return np.full(result.tensor.shape, value, dtype)
    if dtype in ("int32", "int64") and abs(value) < 2**31:
        return np.full(result.tensor.shape, int(value), dtype)
    return None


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

    def known(self, var: Var) -> Any:
        """The value of `var` as an array, or None."""
        return literal(self.makers[var]) if var in self.makers else None

    def constant(self, array: Any) -> Var:
        var = Var(TensorType(array.dtype.name, array.shape))
        self.emit(Op("constant", [], [var], {"value": array}))
        return var

    def call(self, name: str, *args: Any) -> Var:
        """Emit Paddle's op `name`, given its operands as variables and then its attributes."""
        if self._recorder is None:
            self._contexts.enter_context(paddle.amp.auto_cast(enable=False))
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
    """False for an op under `no_grad`, which is more than its value: it is also a `detach`."""
    return op.differentiable or not any(var.type.is_inexact for var in op.results)
