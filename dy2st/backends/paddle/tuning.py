"""Steer ops to the fast paths of Paddle's kernels, where that changes no bit of a result.

`use_faster_kernels` pads before a convolution, and repeats a bias before adding it:

>>> from dy2st.ir.text import show
>>> show(use_faster_kernels, '''
... (%x: float32[64, 64], %bias: float32[64]) {
...   %y: float32[64, 64] = pd_op.add(%x, %bias)
... } -> %y''')
(%x: float32[64, 64], %bias: float32[64]) {
  %0: int64[2] = pd_op.full_int_array(value=(64, 64), dtype='int64', place='cpu')
  %1: float32[64, 64] = pd_op.expand(%bias, %0)
  %y: float32[64, 64] = pd_op.add(%x, %1)
} -> %y

`ready_constants` turns the ops that spell out a constant into tensors that are made only once:

>>> show(ready_constants, '''
... () {
...   %shape: int64[2] = pd_op.full_int_array(value=(2, 3), dtype='int64', place='cpu')
... } -> %shape''')
() {
  %shape: int64[2] = constant(value=[2, 3])
} -> %shape
"""

from __future__ import annotations

from collections.abc import Sequence

from ...bridge import ops as kernels
from ...graph.rewriter import Rewriter
from ...ir import Graph, Op, Var
from ...ir.constants import literal
from ...ir.ops import is_kernel

_CONVOLUTIONS = ("pd_op.conv2d", "pd_op.depthwise_conv2d")
_SMALLEST_EXPANDED = 1 << 12  # elements; below it, one more op costs more than it saves
_LARGEST_EXPANDED = 1 << 17  # Above it, the copy no longer fits the cache.


def use_faster_kernels(graph: Graph) -> None:
    if kernels.current_place().is_cpu_place():
        _Steerer(graph).run()


class _Steerer(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if op.name in _CONVOLUTIONS:
            return self._pad_first(op)
        if op.name == "pd_op.add":
            self._expand_bias(op)
        return None

    def _pad_first(self, op: Op) -> Sequence[Var] | None:
        """Patches are copied a row at a time only for a padding of 0 or 1, else one by one."""
        (x, weight), attrs = op.uses, op.attrs
        paddings = attrs["paddings"]
        if max(paddings) < 2 or min(paddings) < 0 or attrs["padding_algorithm"] != "EXPLICIT":
            return None
        if {*attrs["strides"], *attrs["dilations"]} != {1} or attrs["data_format"] != "NCHW":
            return None
        if x.tensor.dtype not in ("float32", "float64") or not x.size:
            return None
        sides = paddings if len(paddings) == 4 else [n for n in paddings for _ in range(2)]
        padded = self.call("pad", x, [0, 0, 0, 0, *sides], 0.0)
        geometry = [attrs["dilations"], attrs["groups"]]
        if op.name == "pd_op.depthwise_conv2d":
            geometry.reverse()
        name = op.name.removeprefix("pd_op.")
        return [self.call(name, padded, weight, [1, 1], [0, 0], "EXPLICIT", *geometry, "NCHW")]

    def _expand_bias(self, op: Op) -> None:
        """Addition is vectorised only between equal shapes, and repeating a row is a `memcpy`."""
        (x, bias), [result] = op.uses, op.results
        count, row = result.size or 0, bias.tensor.shape
        if x.type == result.type != bias.type and row and row == x.tensor.shape[-1:]:
            is_float32 = bias.tensor.dtype == x.tensor.dtype == "float32"
            if is_float32 and _SMALLEST_EXPANDED <= count <= _LARGEST_EXPANDED:
                op.inputs = [x, self.call("expand", bias, list(x.tensor.shape))]


def ready_constants(graph: Graph) -> None:
    on_cpu = kernels.current_place().is_cpu_place()
    for op in graph.body.walk():
        # On another device, shapes and axes must stay where the host can read them.
        if is_kernel(op) and (array := literal(op)) is not None:
            if on_cpu or op.attrs["place"] != "cpu":
                op.name, op.attrs = "constant", {"value": array}
