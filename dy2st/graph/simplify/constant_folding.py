"""Compute at conversion what depends on no input: shape arithmetic, masks, constant tests.

Eager's own kernels do the computing, so a folded value has the bits that eager would give.

>>> from dy2st.ir.text import show
>>> show(fold_constants, '''
... (%x: float32[2, 3]) {
...   %shape: int64[2] = pd_op.shape64(%x)
...   %squares: int64[2] = pd_op.multiply(%shape, %shape)
... } -> %squares''')
(%x: float32[2, 3]) {
  %0: int64[2] = constant(value=[2, 3])
  %1: int64[2] = constant(value=[4, 9])
} -> %1
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import paddle

from ...bridge.eager_kernels import Tensors, kernel_for
from ...bridge.recorder import eager_mode, type_of
from ...ir import Graph, Op, Operand, Var
from ...ir.constants import LARGEST_CONSTANT, Array
from ...ir.ops import base_name, cannot_fail, info, is_kernel
from ..rewriter import Rewriter


def fold_constants(graph: Graph) -> None:
    _Folder(graph).run()


class _Folder(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if not is_kernel(op) or len(op.outputs) != 1 or not isinstance(op.outputs[0], Var):
            return None
        result = op.outputs[0]
        count = result.size
        if not count or count > LARGEST_CONSTANT or result.tensor.dtype == "bfloat16":
            return None
        if info(op).is_literal or not result.tensor.is_rank_exact:
            return None
        array = self._from_shapes(op)
        if array is None:
            array = self._evaluate(op, result)
        if array is None or array.size != count:
            return None
        shape = [n or 0 for n in result.tensor.shape]
        return [self.constant(array.astype(result.tensor.dtype).reshape(shape))]

    def _from_shapes(self, op: Op) -> Array | None:
        """The value of an op that reads only dimensions, if those are known."""
        dims: Sequence[int | None] = [None]
        if info(op).reads_shape:
            dims = op.uses[0].tensor.shape
        elif op.name == "pd_op.numel":
            dims = [op.uses[0].size]
        elif op.name == "pd_op.slice" and len(op.uses) == 3:
            whole, (start, end) = self.makers.get(op.uses[0]), map(self.known, op.uses[1:])
            if (
                whole
                and info(whole).reads_shape
                and whole.results[0].size
                and start is not None
                and end is not None
            ):
                dims = whole.uses[0].tensor.shape[start.item() : end.item()]
        return None if None in dims else np.array(dims)

    def _evaluate(self, op: Op, result: Var) -> Array | None:
        name = base_name(op)
        # Only its shape is read.
        unread = op.uses[0] if name == "full_like" and op.uses[0].size else None
        if any(self.known(var) is None for var in op.uses if var is not unread):
            return None
        if name != "arange" and not cannot_fail(op, self.known):
            return None
        if (kernel := kernel_for(op)) is None:
            return None

        def tensors(operand: Operand) -> Tensors:
            if not isinstance(operand, Var):
                return None if operand is None else [tensors(var) for var in operand]
            if operand is unread:
                return paddle.empty(operand.tensor.shape, "bool")
            return paddle.to_tensor(self.known(operand))

        with eager_mode():
            operands = [*map(tensors, op.inputs)]
            try:
                value: paddle.Tensor = kernel(operands)[0]
            except (ValueError, RuntimeError):  # a bad value, or a dtype that has no kernel
                return None  # It is for the program to fail, if it gets this far.
            return np.array(value.numpy()) if type_of(value).dtype == result.tensor.dtype else None
