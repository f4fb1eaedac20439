"""Give their true shapes to the results that some kernels make of empty operands.

They return early, before they read the parameters that are tensors. `interpolate` and `topk`
then leave the -1 of an unknown dimension, and `gather` takes its axis for the first.
"""

from __future__ import annotations

from collections.abc import Callable

import paddle

from ...bridge.recorder import Recorder, recording, without_auto_cast
from ...graph.rewriter import Rewriter
from ...ir import Block, Graph, Op, Var, flat

_RESIZES = {f"pd_op.{kind}_interp" for kind in "nearest linear bilinear bicubic trilinear".split()}
_NO_INDEX_SELECT = ("uint8", "int8", "int16")


def shape_empty_results(graph: Graph) -> None:
    if any(op.name in (*_RESIZES, "pd_op.topk", "pd_op.gather") for op in graph.body.walk()):
        _Shaper(graph).run()


class _Shaper(Rewriter):
    def rewrite(self, op: Op) -> list[Var] | None:
        if op.name in _RESIZES:
            return self._resize(op)
        if op.name == "pd_op.topk":
            return self._topk(op)
        return self._gather(op) if op.name == "pd_op.gather" else None

    def _resize(self, op: Op) -> list[Var] | None:
        x, result, sizes = op.uses[0], op.results[0], list(flat(op.inputs[1:3]))
        is_channels_first = op.attrs["data_format"].startswith("NC")
        spatial = result.tensor.shape[2:] if is_channels_first else result.tensor.shape[1:-1]
        if x.tensor.shape[0] or not sizes or None not in spatial:
            return None
        return self._reshaped(op, 2 if is_channels_first else 1, len(spatial), sizes)

    def _topk(self, op: Op) -> list[Var] | None:
        x, k = op.uses
        axis = op.attrs["axis"] % max(len(x.tensor.shape), 1)
        return self._reshaped(op, axis, 1, [k]) if _may_be_empty_beside(x, axis) else None

    def _gather(self, op: Op) -> list[Var] | None:
        """The axis of `index_select` is an attribute. A `gather` still checks the indices."""
        x, index, along = op.uses
        known = self.known(along)
        if known is None or not (x.tensor.is_rank_exact and index.tensor.is_rank_exact):
            return None
        axis, dtype = known.item() % max(len(x.tensor.shape), 1), x.tensor.dtype
        if axis == 0 or (all(index.tensor.shape) and not _may_be_empty_beside(x, axis)):
            return None

        def select(recorder: Recorder) -> list[paddle.Tensor]:
            source = recorder.value(x)
            size = x.tensor.shape[axis] or paddle.shape(source)[axis]
            wanted = recorder.value(index).flatten()
            positions = paddle.gather(paddle.arange(size, dtype="int64"), wanted)
            wide = source.astype("int32") if dtype in _NO_INDEX_SELECT else source
            picked = paddle.index_select(wide, positions, axis).astype(dtype)
            return [picked if index.tensor.shape else picked.squeeze(axis)]

        return self._recorded(op, select)

    def _reshaped(self, op: Op, first: int, count: int, sizes: list[Var]) -> list[Var]:
        """The op's results in its operand's shape, but with `sizes` for `count` of its axes."""
        rank = len(op.uses[0].tensor.shape)

        def reshape(recorder: Recorder) -> list[paddle.Tensor]:
            own = paddle.shape(recorder.value(op.uses[0]))
            given = [recorder.value(var).astype("int64").reshape([-1]) for var in sizes]
            before = [own[:first]] if first else []
            after = [own[first + count :]] if first + count < rank else []
            shape = paddle.concat([*before, *given, *after]).reshape([rank])
            return [recorder.value(result).reshape(shape) for result in op.results]

        self.emit(op)
        return self._recorded(op, reshape)

    def _recorded(self, op: Op, build: Callable[[Recorder], list[paddle.Tensor]]) -> list[Var]:
        """Emit the ops of `build`, whose tensors stand for the results of `op`."""
        block = Block()
        with without_auto_cast(), recording(block) as recorder:
            made = [*map(recorder.var, build(recorder))]
        for new, old in zip(made, op.results, strict=True):
            new.type = old.type
        for one in block.ops:
            one.location, one.differentiable = op.location, op.differentiable
        self.emit(*block.ops)
        return made


def _may_be_empty_beside(x: Var, axis: int) -> bool:
    sizes = x.tensor.shape
    return x.tensor.is_rank_exact and not all(sizes[:axis] + sizes[axis + 1 :])
