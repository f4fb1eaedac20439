"""Which ops share memory with their operand in eager Paddle, and how to write through them.

The tables were found by experiment. `split`, `unstack`, `expand` and indexing by arrays copy.
Tracing marks two more with the attribute `view`: a `gather` that stands for `x[i]`, and a `reshape`
that stands for `x.contiguous()`. On any other op it means an opaque view of the first operand.
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any, NamedTuple

import paddle

from ...bridge.ops import with_slice
from ...bridge.recorder import recording
from ...ir import Block, Op, TensorType, Var

_IDENTITIES = frozenset({"detach", "custom_gradient", "contiguous"})
_UNIT_RESHAPES = frozenset({"squeeze", "unsqueeze"})
_RESHAPES = frozenset({"reshape", "flatten", "view_shape"})  # They copy where strides cannot do it.
_SELECTIONS = frozenset({"slice", "strided_slice", "select", "unbind", "diagonal"})
_RETYPINGS = {"as_complex": "as_real", "as_real": "as_complex"}
_OPAQUE = frozenset({"as_strided", "tensor_unfold", "view_dtype", "real", "imag"})
_MARKED = {"gather": "select", "reshape": "contiguous"}
_VIEWS = _IDENTITIES | _UNIT_RESHAPES | _RESHAPES | _SELECTIONS | {"transpose", *_RETYPINGS}


def _kind(op: Op) -> str:
    name = op.name.removeprefix("pd_op.").removesuffix("_")
    return _MARKED.get(name, "as_strided") if op.attrs.get("view") else name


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
        return _kind(self.op) not in _RETYPINGS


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
        kinds = {"contiguous", *_RESHAPES}
        return [
            view.root
            for view in self.of.values()
            if _kind(view.op) in kinds
            and len(view.base.tensor.shape) > 1
            and not self._is_whole(view.op)
        ]

    def _is_whole(self, op: Op) -> bool:
        """Whether an op is `x[:]`, which is traced as a reshape that keeps every size."""
        return _kind(op) == "reshape" and self._constant(op) == [0] * len(op.uses[0].tensor.shape)

    def synonyms(self) -> dict[Var, Var]:
        """The results of `contiguous` that are the very tensor it was called on."""
        found: dict[Var, Var] = {}
        for var, view in self.of.items():
            if _kind(view.op) == "contiguous":
                found[var] = found.get(view.base, view.base)
        return found

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            self._makers.update(dict.fromkeys(op.results, op))
            kind = _kind(op)
            if kind in _VIEWS or kind in _OPAQUE:
                for position, var in enumerate(op.results):
                    self._add(op, position, var)
            else:
                self._pass_through(op)

    def _pass_through(self, op: Op) -> None:
        """Follow layouts through control flow and lists, which hand on the tensors they get."""
        while True:
            for block in op.blocks:
                self._visit(block)
            if op.name != "while":
                break
            (body,) = op.blocks
            carried = zip(body.args, op.uses[1:], body.results[1:], strict=True)
            found = {arg for arg, *sources in carried if self._scattered.intersection(sources)}
            if found <= self._scattered:
                break
            self._scattered |= found
        if op.name == "if":
            columns = list(zip(*(block.results for block in op.blocks), strict=True))
        elif op.name == "while":
            columns = [(arg,) for arg in op.blocks[0].args]
        elif op.name in LIST_CARRIERS:
            columns = [tuple(list_sources(op))]
        else:
            return
        for var, sources in zip(op.results, columns, strict=True):
            if self._scattered.intersection(sources):
                self._scattered.add(var)

    def _add(self, op: Op, position: int, var: Var) -> None:
        kind = _kind(op)
        base = op.uses[position - len(op.results)] if kind == "custom_gradient" else op.uses[0]
        self.of.pop(var, None)  # A loop's body is visited again when its layouts change.
        shared: bool | None = kind not in _OPAQUE or None
        if kind in _RESHAPES and base in self._scattered and not self._is_whole(op):
            shared = _can_restride(base, self._strides.get(base), var)
        elif kind == "contiguous" and base in self._scattered:
            shared = _is_dense(base, self._strides.get(base))
        if shared is False:
            return
        if shared:
            self.of[var] = View(op, position, base, self.root(base), self._dropped_axes(op))
        else:
            self.opaque[var] = base
        if base in self._scattered or not _keeps_contiguity(op, self._dropped_axes(op)):
            self._scattered.add(var)
            self._strides[var] = self._strides_after(op, base, var) if shared else None

    def _constant(self, op: Op) -> Any:
        """The value of an op's last operand, if it is known."""
        maker = self._makers.get(op.uses[-1])
        if maker is None or maker.name not in ("pd_op.full", "pd_op.full_int_array"):
            return None
        return maker.attrs["value"]

    def _dropped_axes(self, op: Op) -> list[int]:
        if _kind(op) == "select":
            axes = [int(self._constant(op))]
        else:
            axes = (
                [op.attrs["axis"]] if _kind(op) == "unbind" else op.attrs.get("decrease_axis", [])
            )
        return [axis % len(op.uses[0].tensor.shape) for axis in axes]

    def _strides_after(self, op: Op, base: Var, var: Var) -> list[int] | None:
        kind, shape = _kind(op), _static_shape(base)
        if shape is None:
            return None
        strides = self._strides.get(base) if base in self._scattered else _dense_strides(shape)
        if strides is None or kind in _IDENTITIES or (kind == "reshape" and var.type == base.type):
            return strides
        if kind == "transpose":
            return [strides[axis] for axis in op.attrs["perm"]]
        if kind in ("slice", "select", "unbind"):
            dropped = self.of[var].dropped
            return [stride for axis, stride in enumerate(strides) if axis not in dropped]
        if kind == "strided_slice" and (known := self._constant(op)):
            steps = dict(zip(op.attrs["axes"], known, strict=True))
            return [stride * steps.get(axis, 1) for axis, stride in enumerate(strides)]
        if kind in _UNIT_RESHAPES and _static_shape(var) is not None:
            kept = (stride for n, stride in zip(shape, strides, strict=True) if n != 1)
            return [1 if n == 1 else next(kept) for n in var.tensor.shape]
        return None


LIST_CARRIERS = frozenset({"list.new", "list.append", "list.pop", "list.get", "list.set"})


def list_sources(op: Op) -> list[Var]:
    """The lists and tensors whose memory is in the result of one of `LIST_CARRIERS`."""
    return op.uses[::2] if op.name in ("list.get", "list.set") else op.uses


def _static_shape(var: Var) -> list[int] | None:
    known = [n for n in var.tensor.shape if n is not None]
    return known if len(known) == len(var.tensor.shape) else None


def _dense_strides(shape: list[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _keeps_contiguity(op: Op, dropped: list[int]) -> bool:
    kind = _kind(op)
    if kind == "slice":  # `x[i, j, a:b]`
        axes = list(op.attrs["axes"])
        return axes == list(range(len(axes))) and set(axes[:-1]) <= set(dropped)
    if kind == "transpose":
        return list(op.attrs["perm"]) == sorted(op.attrs["perm"])
    if kind in ("select", "unbind"):
        return dropped == [0]
    return kind not in _SELECTIONS and kind not in _OPAQUE


def _is_dense(var: Var, strides: list[int] | None) -> bool | None:
    shape = _static_shape(var)
    if strides is None or shape is None:
        return None
    return all(
        n == 1 or a == b for n, a, b in zip(shape, strides, _dense_strides(shape), strict=True)
    )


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
    """Take the same view of other contents, or of element numbers."""
    op = view.op
    if _kind(op) in _IDENTITIES:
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
    op, kind = view.op, _kind(view.op)
    if kind in _IDENTITIES:
        return new
    if kind not in _SELECTIONS and kind != "transpose" and kind not in _RETYPINGS:
        return reshape_like(block, new, base)
    if kind == "diagonal":
        places = number_elements(block, base)
        return overlay(block, base, places, new, replay(block, view, places))
    with recording(block) as recorder:
        whole, part = recorder.value(base), recorder.value(new)
        if kind == "transpose":
            order = [axis % whole.ndim for axis in op.attrs["perm"]]
            whole = paddle.transpose(part, [order.index(axis) for axis in range(whole.ndim)])
        elif kind in _RETYPINGS:
            whole = getattr(paddle, _RETYPINGS[kind])(part)
        elif kind in ("select", "unbind"):
            axes, start = view.dropped, view.position
            if kind == "select":  # Its index is in range, but may count from the end.
                start = recorder.value(op.uses[1]).astype("int64") % _sizes(whole)[axes[0]]
            whole = with_slice(whole, part, [[start], [start + 1], [1]], axes, axes)
        else:
            axes, bounds = op.attrs["axes"], [recorder.value(var) for var in op.uses[1:]]
            if kind == "slice":
                bounds.append([1] * len(axes))
            whole = with_slice(whole, part, bounds, axes, view.dropped)
        return recorder.var(whole)


def number_elements(block: Block, var: Var) -> Var:
    """0, 1, 2, ... in the shape of `var`."""
    with recording(block) as recorder:
        shape = _sizes(recorder.value(var))
        return recorder.var(paddle.arange(math.prod(shape), dtype="int64").reshape(shape))


def overlay(block: Block, old: Var, old_places: Var, new: Var, new_places: Var) -> Var:
    """`old`, with the elements of `new` wherever the two have the same place."""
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


def _sizes(value: Any) -> list[Any]:
    return [n if n >= 0 else paddle.shape(value)[axis] for axis, n in enumerate(value.shape)]
