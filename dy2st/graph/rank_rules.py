"""What each op does with an optional axis, a term that `graph.ranks` defines.

A rule applies only if the op computes the same elements whether the axis is there or not, so that
a backend may always compute as if it were. Otherwise it returns None.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, TypeAlias

from ..ir import Op, Var
from ..ir.ops import ViewKind, base_name, data_operands, info, view_of


class Outcome(NamedTuple):
    axis: int | None = None  # the optional axis of the op's results
    sources: Sequence[Var] = ()  # It is absent when it is absent from all of these.
    alike: Sequence[Var] = ()  # The op fails if it is absent from only some of these.
    required: Sequence[Var] = ()  # The op fails if it is absent from any of these.


class Context(NamedTuple):
    known: Callable[[Var], list[int] | None]  # the value of a constant
    shapes: dict[Var, Var]  # the shape of a tensor that has an optional axis -> that tensor
    indices: Container[Var]  # what `gather_nd` takes its coordinates from


_Rule: TypeAlias = Callable[[Op, Context], Outcome | None]
_EXACT = Outcome()


def outcome_of(op: Op, context: Context) -> Outcome | None:
    """What becomes of the optional axes of an op's operands, if types can say it."""
    about, name = info(op), base_name(op)
    if name == "numel":
        return _EXACT
    if any(var in context.shapes for var in op.uses):
        return _shaped_like(op, context)
    if not _optional(data_operands(op)) or about.reads_shape:
        return _EXACT
    if about.elementwise:
        return _broadcast(op)
    if about.reduction:
        return _reduce(op, context)
    if about.along_axis:
        return _along_axis(op, context)
    return _RULES[name](op, context) if name in _RULES else None


def _optional(variables: Sequence[Var]) -> list[Var]:
    return [var for var in dict.fromkeys(variables) if var.tensor.optional_axis is not None]


def _axis(var: Var) -> int:
    assert var.tensor.optional_axis is not None
    return var.tensor.optional_axis


def _is_stable(x: Var, axis: int) -> bool:
    """Whether a number names the same axis of `x` with and without the optional one."""
    return axis < _axis(x) if axis >= 0 else axis + x.tensor.rank > _axis(x)


def _without(x: Var, axes: Sequence[int]) -> Outcome:
    """The outcome of dropping some stable axes."""
    return Outcome(_axis(x) - sum(axis >= 0 for axis in axes), [x])


def _axes(op: Op, context: Context) -> list[int] | None:
    """The axes that an op takes, as an attribute or as its last operand."""
    if "axis" not in op.attrs:
        return context.known(op.uses[-1])
    return list(axis) if isinstance(axis := op.attrs["axis"], tuple) else [axis]


def _same(op: Op, context: Context) -> Outcome | None:
    """The result starts with the axes of the first operand, the only one that may have one."""
    x, *others = data_operands(op)
    return None if _optional(others) else Outcome(_axis(x), [x])


def _shaped_like(op: Op, context: Context) -> Outcome | None:
    position = info(op).shape_operand
    shape = None if position is None else op.inputs[position]
    if not isinstance(shape, Var) or [var for var in op.uses if var in context.shapes] != [shape]:
        return None
    if base_name(op) == "expand" and op.uses[0].tensor.rank:
        return None
    return Outcome(_axis(context.shapes[shape]), [context.shapes[shape]])


def _broadcast(op: Op) -> Outcome | None:
    operands, rank = list(dict.fromkeys(data_operands(op))), op.results[0].tensor.rank
    optional = _optional(operands)
    if not any(map(_axis, optional)):  # Broadcasting itself supplies a leading axis.
        longest = [var for var in operands if var.tensor.rank == rank]
        return Outcome(0, longest) if _optional(longest) == longest else _EXACT
    x, others = optional[0], [var for var in operands if var is not optional[0]]
    if all(var.size == 1 and var.tensor.rank < x.tensor.rank for var in others) and _axis(x):
        return Outcome(_axis(x), [x])
    return None


def _reduce(op: Op, context: Context) -> Outcome | None:
    x, axes = op.uses[0], _axes(op, context)
    keeps = op.attrs.get("keepdim", op.attrs.get("keepdims"))
    if axes is None:
        return None
    if not axes or op.attrs.get("reduce_all") or op.attrs.get("flatten"):
        return Outcome(0, [x]) if keeps else _EXACT
    if x.tensor.rank == 1:  # A `[]` takes the axes 0 and -1, and `argmax` keeps one even so.
        return Outcome(0, [x]) if keeps and base_name(op) not in ("argmax", "argmin") else _EXACT
    if all(_is_stable(x, axis) for axis in axes):
        return _without(x, () if keeps else axes)
    return None


def _along_axis(op: Op, context: Context) -> Outcome | None:
    x, axes = op.uses[0], _axes(op, context)
    if op.attrs.get("flatten"):
        return _EXACT
    if axes and (x.tensor.rank == 1 or _is_stable(x, axes[0])):
        return Outcome(_axis(x), [x])
    return None


def _reshape(op: Op, context: Context) -> Outcome | None:
    x, sizes = op.uses[0], context.known(op.uses[1]) or []
    if view_of(op) is ViewKind.CONTIGUOUS or sizes == [0] * x.tensor.rank:  # That is `x[...]`.
        return Outcome(_axis(x), [x])
    return None if 0 in sizes[_axis(x) :] else _EXACT  # A 0 copies a size.


def _flatten(op: Op, context: Context) -> Outcome | None:
    return _EXACT if op.results[0].tensor.rank == 1 and op.attrs["start_axis"] == 0 else None


def _squeeze(op: Op, context: Context) -> Outcome | None:
    x, axes = op.uses[0], _axes(op, context)
    shape, own = x.tensor.shape, _axis(x)
    if axes is None or shape[own] is None:
        return None
    if not axes or len(shape) == 1:
        return _EXACT
    if axes == [own] and own + 1 < len(shape) and shape[own + 1] not in (1, None):
        return _EXACT
    if all(_is_stable(x, axis) for axis in axes):
        return _without(x, [axis for axis in axes if shape[axis] == 1])
    return None


def _after_inserting(x: Var, axes: Sequence[int]) -> int | None:
    """Where the optional axis is once new ones are inserted, if they have the same places."""
    own, rank = _axis(x), x.tensor.rank
    for axis in axes:
        rank += 1
        if 0 <= axis <= own:
            own += 1
        elif axis >= 0 or axis + rank <= own:
            return None
    return own


def _unsqueeze(op: Op, context: Context) -> Outcome | None:
    x, axes = op.uses[0], _axes(op, context)
    if axes is not None and (own := _after_inserting(x, axes)) is not None:
        return Outcome(own, [x])
    return Outcome(required=[x]) if axes in ([1], [-2]) and x.tensor.rank == 1 else None


def _stack(op: Op, context: Context) -> Outcome | None:
    items, optional = list(dict.fromkeys(op.uses)), _optional(op.uses)
    own = _after_inserting(optional[0], [op.attrs["axis"]])
    if len(set(map(_axis, optional))) > 1:
        return None
    if op.results[0] in context.indices and op.attrs["axis"] == -1 and own == 0:
        # This is `x[i, j]`, whose indices broadcast.
        return Outcome(0, items) if optional == items else _EXACT
    if optional != items or (own is None and optional[0].tensor.rank == 1):
        return Outcome(required=optional)
    return None if own is None else Outcome(own, items[:1], alike=items)


def _concat(op: Op, context: Context) -> Outcome | None:
    items = list(dict.fromkeys(data_operands(op)))
    optional, axes = _optional(items), _axes(op, context)
    if optional != items or items[0].tensor.rank == 1:
        return Outcome(required=optional)
    if axes and len(set(map(_axis, items))) == 1 and _is_stable(items[0], axes[0]):
        return Outcome(_axis(items[0]), items[:1], alike=items)
    return None


def _expand(op: Op, context: Context) -> Outcome | None:
    x, sizes = op.uses[0], context.known(op.uses[1])
    copies_it = sizes is not None and sizes[-x.tensor.rank :][:1] == [-1]
    return None if _axis(x) or copies_it else _EXACT


def _tile(op: Op, context: Context) -> Outcome | None:
    x, count = op.uses[0], op.uses[1].size
    if _axis(x) or count is None:
        return None
    return _EXACT if count >= x.tensor.rank else Outcome(0, [x])


def _gather(op: Op, context: Context) -> Outcome | None:
    x, index, axes = op.uses[0], op.uses[1], _axes(op, context)
    if axes and _optional([x, index]) == [index] and index.tensor.rank == 1 and x is not index:
        return Outcome(axes[0] % x.tensor.rank, [index])
    return None


def _gather_nd(op: Op, context: Context) -> Outcome | None:
    x, index = op.uses
    if _optional([x]) or _axis(index) == index.tensor.rank - 1:
        return None
    return Outcome(_axis(index), [index])


def _index_select(op: Op, context: Context) -> Outcome | None:
    return None if _optional(op.uses[:1]) else Outcome(required=op.uses[1:])


def _update(op: Op, context: Context) -> Outcome | None:
    """The indices and the new values broadcast, and the result has the first operand's shape."""
    x, *others = data_operands(op)
    return None if _optional([x]) or any(map(_axis, _optional(others))) else _EXACT


def _matmul(op: Op, context: Context) -> Outcome | None:
    x, weight, *_ = op.uses
    if op.attrs.get("transpose_x") or weight.tensor.rank > 2:
        return None
    found = _same(op, context)
    return found if found and _axis(x) < x.tensor.rank - 1 else None


_RULES: dict[str, _Rule] = {
    "concat": _concat,
    "embedding": _same,
    "expand": _expand,
    "flatten": _flatten,
    "gather": _gather,
    "gather_nd": _gather_nd,
    "index_put": _update,
    "index_select": _index_select,
    "linear_v2": _matmul,
    "list.concat": lambda op, _: Outcome(required=op.uses) if op.uses[0].tensor.rank == 1 else None,
    "list.length": lambda op, _: _EXACT,
    "list.stack": _stack,
    "matmul": _matmul,
    "one_hot": _same,
    "reshape": _reshape,
    "scatter": _update,
    "set_value_with_tensor": _update,
    "squeeze": _squeeze,
    "stack": _stack,
    "tile": _tile,
    "unsqueeze": _unsqueeze,
}
