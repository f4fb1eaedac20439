"""Change the layout in which a graph computes, and keep that of its inputs and results.

An op that states a layout is given its image transposed, and its result is transposed back. An op
that then reads such a result works on it as it was before that, and transposes its own. So the
transposes sink to where an op needs the old order, and all others are left unused.

>>> from dy2st.ir.text import show
>>> show(lambda graph: compute_in(graph, "NHWC"), '''
... (%x: float32[1, 4, 8, 8]) {
...   %mixed: float32[1, 4, 8, 8] = pd_op.channel_shuffle(%x, groups=2, data_format='NCHW')
...   %y: float32[1, 4, 8, 8] = pd_op.add(%mixed, %x)
... } -> %y''')
(%x: float32[1, 4, 8, 8]) {
  %0: float32[1, 8, 8, 4] = pd_op.transpose(%x, perm=(0, 2, 3, 1))
  %1: float32[1, 8, 8, 4] = pd_op.channel_shuffle(%0, groups=2, data_format='NHWC')
  %2: float32[1, 8, 8, 4] = pd_op.add(%1, %0)
  %y: float32[1, 4, 8, 8] = pd_op.transpose(%2, perm=(0, 3, 1, 2))
} -> %y

Native code has no such pass. There a layout is the strides of a view, which Paddle's ops lack.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..bridge.templates import template_of
from ..graph.rewriter import Rewriter
from ..graph.simplify.algebraic import remove_identities
from ..graph.simplify.cse import merge_common_subexpressions
from ..graph.simplify.dead_code import remove_dead_code
from ..ir import Graph, Op, TensorType, Var, renamed
from ..ir.constants import integers
from ..ir.ops import base_name, data_operands, info, is_random
from ..ir.passes import after_pass, run_passes
from .layout import CHANNEL_AXES, channel_axes

# Their kernels take either layout for their first operand, and keep it in their first result.
_STATE_A_LAYOUT = frozenset(
    """batch_norm bicubic_interp bilinear_interp channel_shuffle conv2d conv2d_transpose
    depthwise_conv2d depthwise_conv2d_transpose group_norm lp_pool2d nearest_interp pad3d
    pixel_shuffle pixel_unshuffle pool2d prelu""".split()
)
_OF_ANY_RANK = ("batch_norm", "pad3d")
_CHANNELS_LAST = {"NCHW": "NHWC", "NCDHW": "NDHWC"}
_AXES_IN_ATTRIBUTE = {"flip": "axis", "log_softmax": "axis", "softmax": "axis"} | dict.fromkeys(
    ("slice", "strided_slice"), "axes"
)


def compute_in(graph: Graph, layout: str) -> None:
    """Rewrite a simplified graph's convolutions, pooling and norms for "NCHW" or "NHWC"."""
    sinker = _Sinker(graph, layout)
    if any(map(sinker.must_change, graph.body.walk())):
        sinker.run()
        after_pass("compute_in", graph)
        run_passes(graph, [remove_identities, merge_common_subexpressions, remove_dead_code])


class _Sinker(Rewriter):
    def __init__(self, graph: Graph, layout: str) -> None:
        super().__init__(graph)
        self._is_last = layout == "NHWC"
        pairs = _CHANNELS_LAST.items()
        self._formats = dict(pairs if self._is_last else ((new, old) for old, new in pairs))
        old_axis = CHANNEL_AXES["NCHW" if self._is_last else "NHWC"]
        self._images = {var for var, axis in channel_axes(graph).items() if axis == old_axis}
        self._twins: dict[Var, Var] = {}  # a value that we transpose back -> what it was before
        self._sequels: dict[Op, list[Op]] = {}  # transposes to go after an `if` or a `while`

    def must_change(self, op: Op) -> bool:
        if base_name(op) == "instance_norm":
            return self._is_last and _rank(op.uses[0]) == 4 and bool(op.uses[0].tensor.shape[1])
        return self._states_old_layout(op) and _rank(op.uses[0]) == 4

    def _states_old_layout(self, op: Op) -> bool:
        is_per_element = op.attrs.get("mode") == "element"  # `prelu` with an image of slopes
        is_stated = base_name(op) in _STATE_A_LAYOUT and op.attrs["data_format"] in self._formats
        return is_stated and not is_per_element

    def _order(self, rank: int) -> list[int]:
        """For each axis in the new layout, the old one."""
        return [0, *range(2, rank), 1] if self._is_last else [0, rank - 1, *range(1, rank - 1)]

    def _channel(self, rank: int) -> int:
        """The axis of the channels, in the old layout."""
        return 1 if self._is_last else rank - 1

    def _moved(self, axes: Sequence[int], rank: int) -> list[int]:
        return [self._order(rank).index(axis % rank) for axis in axes]

    # Ops

    def rewrite(self, op: Op) -> Sequence[Var] | None:
        if op.blocks:
            self.emit(op, *self._sequels.pop(op, ()))
            return op.results
        name = base_name(op)
        has_twin = any(var in self._twins for var in data_operands(op))
        if name == "instance_norm" and self.must_change(op):
            return self._instance_norm(op)
        if self.must_change(op) or (
            has_twin and name in _OF_ANY_RANK and self._states_old_layout(op)
        ):
            op.attrs["data_format"] = self._formats[op.attrs["data_format"]]
            results = self._turn(op, op.uses[:1], op.results[:1])
            if name == "pixel_unshuffle":
                _make_template(op, op.attrs["downscale_factor"])
            return results
        if name == "reshape" and (shuffled := self._channel_shuffle(op)):
            return shuffled
        if not has_twin or is_random(op) or not all(map(_is_exact, op.uses + op.results)):
            return None
        if info(op).elementwise:
            return self._turn(op, data_operands(op), op.results)
        if name == "concat" and self._move_operand(op, -1, _rank(op.results[0])):
            return self._turn(op, op.uses[:-1], op.results)
        return self._along_axes(op, name) if op.uses[0] in self._twins else None

    def _along_axes(self, op: Op, name: str) -> Sequence[Var] | None:
        """Rewrite an op on one image, by renumbering the axes that it names."""
        x, rank = op.uses[0], _rank(op.uses[0])
        if name == "transpose":  # It takes the twin as it is.
            op.inputs[0], op.attrs["perm"] = self._twins[x], (*self._moved(op.attrs["perm"], rank),)
            return None
        if info(op).reads_shape:
            order = self.constant(np.array(self._moved(range(rank), rank)))
            return [self.call("index_select", self.call(name, self._twins[x]), order, 0)]
        if info(op).reduction:
            return self._reduction(op)
        if name in ("squeeze", "unsqueeze"):
            axes, longer = integers(self.makers.get(op.uses[-1])), max(rank, _rank(op.results[0]))
            is_one = axes and len(axes) == abs(rank - _rank(op.results[0])) == 1 and longer > 3
            if not (axes and is_one and axes[0] % longer not in (0, self._channel(longer))):
                return None
            self._move_operand(op, 1, longer)
        elif name in ("split", "split_with_num"):
            if not self._move_operand(op, -1, rank):
                return None
        elif name == "flatten":
            start, stop = (op.attrs[key] % rank for key in ("start_axis", "stop_axis"))
            if not {0, self._channel(rank)}.isdisjoint(range(start, stop + 1)):
                return None
            op.attrs["start_axis"], op.attrs["stop_axis"] = self._moved([start, stop], rank)
        elif name == "pad":
            ends = op.attrs["paddings"]
            op.attrs["paddings"] = tuple(ends[2 * a + n] for a in self._order(rank) for n in (0, 1))
        elif (key := _AXES_IN_ATTRIBUTE.get(name)) and not op.attrs.get("decrease_axis"):
            self._move_attribute(op, key, rank)
        else:
            return None
        return self._turn(op, [x], op.results)

    def _reduction(self, op: Op) -> Sequence[Var] | None:
        x, rank = op.uses[0], _rank(op.uses[0])
        axes = op.attrs["axis"] if "axis" in op.attrs else integers(self.makers.get(op.uses[-1]))
        if axes is None or op.attrs.get("flatten"):
            return None
        if not axes:  # It reduces over all.
            return self._turn(op, [x], [])
        kept = [axis for axis in self._order(rank) if axis not in {one % rank for one in axes}]
        keeps_rank = _rank(op.results[0]) == rank
        if not keeps_rank and kept != sorted(kept):
            return None
        if "axis" in op.attrs:
            self._move_attribute(op, "axis", rank)
        else:
            self._move_operand(op, 1, rank)
        return self._turn(op, [x], op.results if keeps_rank else [])

    def _channel_shuffle(self, op: Op) -> Sequence[Var] | None:
        """Make one op of ShuffleNet's two reshapes around a transpose of the channels."""
        swap = self.made_by(op.uses[0], "transpose")
        split = swap and self.made_by(swap.uses[0], "reshape")
        if not (self._is_last and swap and split and swap.attrs["perm"] == (0, 2, 1, 3, 4)):
            return None
        x, (_, groups, each, *plane) = split.uses[0], split.results[0].tensor.shape
        is_kept = x.type == op.results[0].type and x.tensor.shape[2:] == (*plane,) and all(plane)
        if not (
            x in self._twins and is_kept and groups and each and x.tensor.shape[1] == groups * each
        ):
            return None
        op.name, op.inputs, op.reuses = "pd_op.channel_shuffle", [x], {}
        op.attrs = {"groups": groups, "data_format": "NHWC"}
        return self._turn(op, [x], op.results)

    def _instance_norm(self, op: Op) -> Sequence[Var]:
        """Its kernel has one layout, but it is a group norm with a channel in each group."""
        x, scale, bias = op.inputs
        assert isinstance(x, Var)
        self.call(
            "group_norm",
            self._turned(x, 4),
            scale,
            bias,
            op.attrs["epsilon"],
            x.tensor.shape[1],
            "NHWC",
        )
        norm, result = self.ops[-1], Var(op.results[0].type)
        self.emit(op)  # For the sake of its statistics, if any is used.
        norm.outputs[0] = self._twin(result)
        self.emit(*self._back(result))
        return [result, *op.results[1:]]

    def _move_attribute(self, op: Op, key: str, rank: int) -> None:
        old = op.attrs[key]
        new = self._moved(old if isinstance(old, tuple) else [old], rank)
        op.attrs[key] = tuple(new) if isinstance(old, tuple) else new[0]

    def _move_operand(self, op: Op, position: int, rank: int) -> bool:
        """Renumber the axes in an operand. False if they are not constants."""
        old = op.inputs[position]
        if not isinstance(old, Var) or not (axes := integers(self.makers.get(old))):
            return False
        new, kind = self._moved(axes, rank), old.tensor
        op.inputs[position] = self._literal(new, kind)
        return True

    def _literal(self, numbers: list[int], kind: TensorType) -> Var:
        """Paddle infers shapes from an axis only if one of its own ops spells it out."""
        attrs = {"dtype": kind.dtype, "place": "cpu"}
        if kind.dtype == "int64" and kind.shape:
            made = Op("pd_op.full_int_array", [], [Var(kind)], {"value": (*numbers,), **attrs})
        else:
            attrs |= {"shape": kind.shape, "value": float(numbers[0])}  # type: ignore[dict-item]
            made = Op("pd_op.full", [], [Var(kind)], dict(attrs))
        self.emit(made)
        return made.results[0]

    def _turn(self, op: Op, operands: Sequence[Var], results: Sequence[Var]) -> Sequence[Var]:
        """Emit an op with these operands and results in the new layout."""
        rank = max(map(_rank, operands))
        turned = {var: self._turned(var, rank) for var in operands}
        op.inputs = [renamed(operand, turned) for operand in op.inputs]
        twins = {var: self._twin(var) for var in results}
        op.outputs = [renamed(output, twins) for output in op.outputs]
        self.emit(op, *(made for var in results for made in self._back(var)))
        return op.results  # What reads the old ones now reads those transposes.

    # Transposes

    def _turned(self, var: Var, rank: int) -> Var:
        """A value in the new layout, to be broadcast against images of some rank."""
        if var.size == 1 and _rank(var) < rank:
            return var
        if _rank(var) < rank:
            shape = (1,) * (rank - _rank(var)) + var.tensor.shape
            var = self.call("unsqueeze", var, list(range(rank - _rank(var))))
            var.type = TensorType(var.tensor.dtype, shape)
        order = self._order(rank)
        if var in self._twins:
            return self._twins[var]
        if inner := self.made_by(var, "transpose"):
            var, order = inner.uses[0], [inner.attrs["perm"][axis] % rank for axis in order]
        result = Var(_permuted(var.tensor, order))
        self.emit(*self._transpose(var, order, result))
        return result

    def _twin(self, var: Var) -> Var:
        twin = self._twins[var] = Var(_permuted(var.tensor, self._order(_rank(var))))
        return twin

    def _back(self, var: Var) -> list[Op]:
        return self._transpose(self._twins[var], self._moved(range(_rank(var)), _rank(var)), var)

    def _transpose(self, x: Var, order: Sequence[int], result: Var) -> list[Op]:
        """Where only axes of size 1 move, as in a bias or a pooled image, this is a reshape."""
        long, (batch, *sizes) = [a for a in order if x.tensor.shape[a] != 1], result.tensor.shape
        if long != sorted(long) or order[0] or not all(sizes) or order == sorted(order):
            return [Op("pd_op.transpose", [x], [result], {"perm": tuple(order)})]
        shape = Var(TensorType("int64", (len(order),)))
        attrs = {"value": (batch or 0, *sizes), "dtype": "int64", "place": "cpu"}
        return [
            Op("pd_op.full_int_array", [], [shape], attrs),
            Op("pd_op.reshape", [x, shape], [result]),
        ]

    # Control flow

    def enter(self, op: Op) -> None:
        """Have branches yield, and loops carry, their images in the new layout."""
        is_loop, order = op.name == "while", self._order(4)
        for position, result in enumerate(op.results if op.name in ("if", "while") else ()):
            if result not in self._images or not _is_exact(result):
                continue
            op.outputs[position] = self._twin(result)
            self._sequels.setdefault(op, []).extend(self._back(result))
            for block in op.blocks:
                old = block.results[position + is_loop]
                new = block.results[position + is_loop] = Var(_permuted(old.tensor, order))
                block.ops.append(Op("pd_op.transpose", [old], [new], {"perm": tuple(order)}))
            if is_loop:
                [body], initial = op.blocks, op.uses[position + 1]
                op.inputs[position + 1] = self._turned(initial, 4)
                arg = body.args[position]
                body.args[position] = self._twin(arg)
                body.ops[:0] = self._back(arg)


def _make_template(op: Op, size: int) -> None:
    """Paddle refuses to make this op for unknown sizes, so make it for some that it accepts."""
    kind = op.uses[0].tensor
    sample = Var(TensorType(kind.dtype, tuple(n or size for n in kind.shape)))
    template_of(sized := dataclasses.replace(op, inputs=[sample]))
    op.template = sized.template


def _rank(var: Var) -> int:
    return var.tensor.rank


def _is_exact(var: Var) -> bool:
    return isinstance(var.type, TensorType) and var.type.is_rank_exact


def _permuted(kind: TensorType, order: Sequence[int]) -> TensorType:
    return TensorType(kind.dtype, tuple(kind.shape[axis] for axis in order))
