"""Give a resized batch of no images its shape.

Paddle's kernels for `interpolate` return early on such a batch, before they read sizes that are
tensors. The result is then left with the -1 of an unknown dimension.
"""

from __future__ import annotations

import paddle

from ...bridge.recorder import recording, without_auto_cast
from ...graph.rewriter import Rewriter
from ...ir import Block, Graph, Op, Var, flat

_RESIZES = {f"pd_op.{kind}_interp" for kind in "nearest linear bilinear bicubic trilinear".split()}


def shape_empty_resizes(graph: Graph) -> None:
    if any(op.name in _RESIZES for op in graph.body.walk()):
        _Reshaper(graph).run()


class _Reshaper(Rewriter):
    def rewrite(self, op: Op) -> list[Var] | None:
        if op.name not in _RESIZES:
            return None
        x, result, sizes = op.uses[0], op.results[0], list(flat(op.inputs[1:3]))
        is_channels_first = op.attrs["data_format"].startswith("NC")
        spatial = result.tensor.shape[2:] if is_channels_first else result.tensor.shape[1:-1]
        if x.tensor.shape[0] or not sizes or None not in spatial:
            return None
        block = Block()
        with without_auto_cast(), recording(block) as recorder:
            own = paddle.shape(recorder.value(x))
            given = [recorder.value(var).astype("int64").reshape([-1]) for var in sizes]
            parts = [own[:2], *given] if is_channels_first else [own[:1], *given, own[-1:]]
            shape = paddle.concat(parts).reshape([result.tensor.rank])
            shaped = recorder.var(recorder.value(result).reshape(shape))
        shaped.type = result.type
        for made in block.ops:
            made.location, made.differentiable = op.location, op.differentiable
        self.emit(op, *block.ops)
        return [shaped]
