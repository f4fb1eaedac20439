"""Find the views in a graph, read them again from new contents, and write through them.

A *view* is a result that shares memory with its operand, its *base*, in eager Paddle. `ir.ops` says
which ops make one. Whether a reshape does depends on its base's strides, so those are followed too.
A variable is *scattered* when it is not known to be contiguous.
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import NamedTuple

import paddle

from ...bridge.ops import with_slice
from ...bridge.recorder import Value, recording
from ...ir import Block, Op, TensorType, Var, dtypes
from ...ir.constants import integers
from ...ir.flow import flows
from ...ir.ops import ViewKind, base_name, info, moved, view_of

_SELECTIONS = (
    ViewKind.SLICE,
    ViewKind.STRIDED_SLICE,
    ViewKind.SELECT,
    ViewKind.UNBIND,
    ViewKind.DIAGONAL,
)
_IDENTITIES = (ViewKind.IDENTITY, ViewKind.CONTIGUOUS)
_UNKNOWN_STRIDE = 0  # of an axis of size 1. Eager's views have no stride of 0.


class View(NamedTuple):
    """Result number `position` of `op` looks at the memory of `base`."""

    op: Op
    position: int
    base: Var
    root: Var  # the end of the chain of bases
    dropped: list[int]  # the axes of `base` that an index removes

    @property
    def keeps_elements(self) -> bool:
        """Whether each element of the view is one element of the base."""
        return view_of(self.op) is not ViewKind.RETYPE


class Views:
    """The views of a graph."""

    def __init__(self, body: Block) -> None:
        self.of: dict[Var, View] = {}
        self.opaque: dict[Var, Var] = {}  # may share memory with a base, in a way not followed
        self._makers: dict[Var, Op] = {}
        self._scattered: set[Var] = set()  # not known to be contiguous
        self._strides: dict[Var, list[int] | None] = {}  # of scattered variables
        self._visit(body)

    def root(self, var: Var) -> Var:
        return self.of[var].root if var in self.of else var

    def reshaped(self) -> list[Var]:
        """The roots of views that would be copies if those roots were not contiguous."""
        return [
            view.root
            for view in self.of.values()
            if view_of(view.op) in (ViewKind.CONTIGUOUS, ViewKind.RESHAPE)
            and len(view.base.tensor.shape) > 1
            and not self._is_whole(view.op)
        ]

    def _is_whole(self, op: Op) -> bool:
        """Whether an op is `x[:]`, which is traced as a reshape that keeps every size."""
        is_reshape = view_of(op) is ViewKind.RESHAPE and base_name(op) == "reshape"
        return is_reshape and self._constant(op) == [0] * op.uses[0].tensor.rank

    def synonyms(self) -> dict[Var, Var]:
        """The results of `contiguous` that are the very tensor it was called on."""
        found: dict[Var, Var] = {}
        for var, view in self.of.items():
            if view_of(view.op) is ViewKind.CONTIGUOUS:
                found[var] = found.get(view.base, view.base)
        return found

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            self._makers.update(dict.fromkeys(op.results, op))
            if view_of(op):
                for position, var in enumerate(op.results):
                    self._add(op, position, var)
            else:
                self._pass_through(op)

    def _pass_through(self, op: Op) -> None:
        """Follow layouts through control flow and lists, which hand on the tensors they get."""
        joins = [(op.results[0], moved(op))] if info(op).moves else list(flows(op))
        while True:
            for block in op.blocks:
                self._visit(block)
            found = {var for var, sources in joins if self._scattered.intersection(sources)}
            is_fixed_point = op.name != "while" or found <= self._scattered
            self._scattered |= found
            if is_fixed_point:
                return

    def _add(self, op: Op, position: int, var: Var) -> None:
        kind = view_of(op)
        base = op.uses[position - len(op.results)] if op.blocks else op.uses[0]
        self.of.pop(var, None)  # A loop's body is visited again when its layouts change.
        shared: bool | None = None if kind is ViewKind.OPAQUE else True
        if kind is ViewKind.RESHAPE and base.tensor.rank == 0 < var.tensor.rank:
            shared = False  # Eager finds no strides for these axes, and copies.
        elif kind is ViewKind.RESHAPE and base in self._scattered and not self._is_whole(op):
            shared = _can_restride(base, self._strides.get(base), var)
        elif kind is ViewKind.CONTIGUOUS and base in self._scattered:
            shared = _is_dense(base, self._strides.get(base))
        if shared is False:
            return
        if shared:
            self.of[var] = View(op, position, base, self.root(base), self._dropped_axes(op))
        else:
            self.opaque[var] = base
        is_contiguous = base not in self._scattered and _keeps_contiguity(
            op, self._dropped_axes(op)
        )
        if var.tensor.rank and not is_contiguous:
            self._scattered.add(var)
            self._strides[var] = self._strides_after(op, base, var) if shared else None

    def _constant(self, op: Op) -> list[int] | None:
        """The value of an op's last operand, if it is known."""
        return integers(self._makers.get(op.uses[-1]))

    def _dropped_axes(self, op: Op) -> list[int]:
        if view_of(op) is ViewKind.SELECT:
            axes = self._constant(op)
            assert axes is not None
        else:
            axes = (
                [op.attrs["axis"]]
                if view_of(op) is ViewKind.UNBIND
                else op.attrs.get("decrease_axis", [])
            )
        return [axis % len(op.uses[0].tensor.shape) for axis in axes]

    def _strides_after(self, op: Op, base: Var, var: Var) -> list[int] | None:
        kind, shape = view_of(op), _static_shape(base)
        if shape is None:
            return None
        strides = self._strides.get(base) if base in self._scattered else _dense_strides(shape)
        if (
            strides is None
            or kind in _IDENTITIES
            or (base_name(op) == "reshape" and var.type == base.type)
        ):
            return strides
        if kind is ViewKind.TRANSPOSE:
            return [strides[axis] for axis in op.attrs["perm"]]
        if kind in (ViewKind.SLICE, ViewKind.SELECT, ViewKind.UNBIND):
            dropped = self.of[var].dropped
            return [stride for axis, stride in enumerate(strides) if axis not in dropped]
        if kind is ViewKind.STRIDED_SLICE and (known := self._constant(op)):
            steps = dict(zip(op.attrs["axes"], known, strict=True))
            return [stride * steps.get(axis, 1) for axis, stride in enumerate(strides)]
        if kind is ViewKind.UNIT_RESHAPE and _static_shape(var) is not None:
            kept = (stride for n, stride in zip(shape, strides, strict=True) if n != 1)
            return [_UNKNOWN_STRIDE if n == 1 else next(kept) for n in var.tensor.shape]
        return None


def _static_shape(var: Var) -> list[int] | None:
    known = [n for n in var.tensor.shape if n is not None]
    return known if len(known) == len(var.tensor.shape) else None


def _dense_strides(shape: list[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _keeps_contiguity(op: Op, dropped: list[int]) -> bool:
    kind = view_of(op)
    if kind is ViewKind.SLICE:  # `x[i, j, a:b]`
        axes = list(op.attrs["axes"])
        return axes == list(range(len(axes))) and set(axes[:-1]) <= set(dropped)
    if kind is ViewKind.TRANSPOSE:
        return list(op.attrs["perm"]) == sorted(op.attrs["perm"])
    if kind in (ViewKind.SELECT, ViewKind.UNBIND):
        return dropped == [0]
    return kind not in _SELECTIONS and kind is not ViewKind.OPAQUE


def _is_dense(var: Var, strides: list[int] | None) -> bool | None:
    """Eager's `is_contiguous`, which compares the strides of axes of size 1 as well."""
    shape = _static_shape(var)
    if strides is None or shape is None:
        return None
    pairs = zip(strides, _dense_strides(shape), strict=True)
    if any(stride not in (dense, _UNKNOWN_STRIDE) for stride, dense in pairs):
        return False
    return None if _UNKNOWN_STRIDE in strides else True


def _can_restride(base: Var, strides: list[int] | None, result: Var) -> bool | None:
    """Whether a reshape is a view: each jump in memory must fall between two of the new axes."""
    old, new = _static_shape(base), _static_shape(result)
    if strides is None or old is None or new is None:
        return None
    borders = set(itertools.accumulate(new, operator.mul))
    axes = [(n, stride) for n, stride in zip(old, strides, strict=True) if n != 1]
    passed = 1
    for (n, stride), (inner_n, inner_stride) in itertools.pairwise(axes):
        passed *= n
        if stride != inner_n * inner_stride and passed not in borders:
            return False
    return True


def replay(block: Block, view: View, base: Var) -> Var:
    """Emit the view's op again on another base: new contents, or the places of the old."""
    op = view.op
    if view_of(op) in _IDENTITIES:
        return base
    (copy,) = Block(ops=[op]).copy({}).ops
    copy.inputs[0] = base
    if view.keeps_elements:
        for var in copy.results:
            var.type = TensorType(base.tensor.dtype, var.tensor.shape)
    block.ops.append(copy)
    return copy.results[view.position]


def write_through(block: Block, view: View, base: Var, new: Var) -> Var:
    """The contents of a view's base, which were `base`, once the view holds `new`."""
    op, kind = view.op, view_of(view.op)
    if kind in _IDENTITIES:
        return new
    if kind not in (*_SELECTIONS, ViewKind.TRANSPOSE, ViewKind.RETYPE):
        return reshape_like(block, new, base)
    if kind is ViewKind.DIAGONAL:
        places = number_elements(block, base)
        return overlay(block, base, places, new, replay(block, view, places))
    with recording(block) as recorder:
        whole, part = recorder.value(base), recorder.value(new)
        if kind is ViewKind.TRANSPOSE:
            order = [axis % whole.ndim for axis in op.attrs["perm"]]
            whole = paddle.transpose(part, [order.index(axis) for axis in range(whole.ndim)])
        elif kind is ViewKind.RETYPE:
            whole = (paddle.as_complex if dtypes.is_complex(base.tensor.dtype) else paddle.as_real)(
                part
            )
        elif kind in (ViewKind.SELECT, ViewKind.UNBIND):
            axes, start = view.dropped, view.position
            if kind is ViewKind.SELECT:  # Its index is in range, but may count from the end.
                start = recorder.value(op.uses[1]).astype("int64") % _sizes(whole)[axes[0]]
            whole = with_slice(whole, part, [[start], [start + 1], [1]], axes, axes)
        else:
            axes, bounds = op.attrs["axes"], [recorder.value(var) for var in op.uses[1:]]
            if kind is ViewKind.SLICE:
                bounds.append([1] * len(axes))
            whole = with_slice(whole, part, bounds, axes, view.dropped)
        return recorder.var(whole)


def number_elements(block: Block, var: Var) -> Var:
    """Emit a tensor that holds 0, 1, 2, ... in the shape of `var`."""
    with recording(block) as recorder:
        shape = _sizes(recorder.value(var))
        return recorder.var(paddle.arange(math.prod(shape), dtype="int64").reshape(shape))


def overlay(block: Block, old: Var, old_places: Var, new: Var, new_places: Var) -> Var:
    """Emit a copy of `old` that has the elements of `new` where both lie in the same place."""
    with recording(block) as recorder:
        under, over = (recorder.value(var).flatten() for var in (old, new))
        here, there = (recorder.value(var).flatten() for var in (old_places, new_places))
        size = paddle.concat([here, there, paddle.zeros([1], "int64")]).max() + 1
        memory = paddle.index_put(paddle.zeros([size], under.dtype), [here], under)
        memory = paddle.index_put(memory, [there], over)
        return recorder.var(paddle.gather(memory, here).reshape(_sizes(recorder.value(old))))


def reshape_like(block: Block, var: Var, like: Var) -> Var:
    with recording(block) as recorder:
        return recorder.var(paddle.reshape(recorder.value(var), _sizes(recorder.value(like))))


def _sizes(value: Value) -> list[int | Value]:
    return [n if n >= 0 else paddle.shape(value)[axis] for axis, n in enumerate(value.shape)]
