"""Find the tensors whose rank depends on the path taken, and say so in their types.

Eager's `n // 2` turns a `[]` into a `[1]`, so tracing lets control flow join those two shapes. The
join is typed `[1?]`: its one axis is *optional*, and *absent* on the paths that brought a `[]`. Ops
hand the axis on, so that `table[n]` is a `[1?, 3]`. Where the two cases differ by more than one
axis of size 1, as in `table[n].sum(0)`, the result is *unranked*, and prints as `[*]`.

>>> from dy2st.ir.text import show
>>> show(infer_ranks, '''
... (%test: bool[], %a: int64[], %b: int64[1]) {
...   %n: int64[1] = if(%test)
...   () {
...   } -> %a
...   () {
...   } -> %b
...   %either: int64[1] = pd_op.add(%n, %a)
...   %vector: int64[1] = pd_op.add(%n, %b)
... } -> %either, %vector''')
(%test: bool[], %a: int64[], %b: int64[1]) {
  %n: int64[1?] = if(%test)
  () {
  } -> %a
  () {
  } -> %b
  %either: int64[1?] = pd_op.add(%n, %a)
  %vector: int64[1] = pd_op.add(%n, %b)
} -> %either, %vector
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from ..ir import Graph, ListType, Op, TensorType, Var, flat
from ..ir.constants import integers
from ..ir.flow import flows
from ..ir.ops import calls_python, info, moved
from .rank_rules import Context, Outcome, outcome_of


@dataclasses.dataclass
class Ranks:
    """What the analysis found, beyond the types that it set."""

    is_exact: bool = True  # whether every type's rank is
    outcomes: dict[Op, Outcome] = dataclasses.field(default_factory=dict)
    lost_at: dict[Op, None] = dataclasses.field(default_factory=dict)  # where ranks become unknown


def infer_ranks(graph: Graph) -> Ranks:
    """Set `optional_axis` and `is_ranked` afresh in all types but those of the graph's inputs."""
    ops, ranks = list(graph.body.walk()), Ranks()
    clear_marks(ops)
    ranks.is_exact = all(var.tensor.is_rank_exact for var in graph.body.args) and not any(
        source.tensor.rank != target.tensor.rank
        for op in ops
        for target, sources in joins(op)
        for source in sources
    )
    if ranks.is_exact:
        return ranks
    makers = {var: op for op in ops for var in op.results}
    indices = {op.uses[1] for op in ops if op.name == "pd_op.gather_nd"}
    context = Context(lambda var: integers(makers.get(var)), {}, indices)
    changed = True
    while changed:  # Types only get looser, so this reaches a fixed point.
        changed = False
        for op in ops:
            for var, kind in _types(op, context, ranks):
                changed |= _retype(var, kind)
    return ranks


def clear_marks(ops: Sequence[Op]) -> None:
    """Make the rank exact in the type of each variable that these ops, or their blocks, define."""
    for op in ops:
        for var in flat([*op.outputs, *(tuple(block.args) for block in op.blocks)]):
            if not var.tensor.is_rank_exact:
                _retype(var, _with_axis(var.tensor, None))


def joins(op: Op) -> Iterator[tuple[Var, list[Var]]]:
    """Each variable to which an op only passes values on, with the sources of those values."""
    if op.name == "custom_gradient":
        yield from zip(op.results, ([var] for var in flat(op.inputs[1:])), strict=True)
    elif op.blocks:
        yield from flows(op)
    elif info(op).moves:
        yield op.results[0], moved(op)


def _types(op: Op, context: Context, ranks: Ranks) -> Iterator[tuple[Var, TensorType]]:
    """The types of the variables that an op defines, given those that it reads now."""
    if op.blocks or info(op).moves:
        for target, sources in joins(op):
            kind = _joined(target.tensor, [var.tensor for var in sources])
            if not kind.is_ranked and target.tensor.is_ranked:
                if all(var.tensor.is_ranked for var in sources):
                    ranks.lost_at[op] = None
            yield target, kind
        return
    if calls_python(op):
        return
    if all(var.tensor.is_rank_exact and var not in context.shapes for var in op.uses):
        return
    outcome = None
    if all(var.tensor.is_ranked for var in op.uses):
        if (outcome := outcome_of(op, context)) is None:
            ranks.lost_at[op] = None
    if outcome is None:
        yield from ((var, _unranked(var.tensor)) for var in op.results)
        return
    ranks.outcomes[op] = outcome
    if info(op).reads_shape:
        context.shapes[op.results[0]] = op.uses[0]
        yield op.results[0], TensorType(op.results[0].tensor.dtype, (None,))
    elif outcome.axis is not None:
        for var in op.results:
            yield var, _widened(var.tensor, outcome.axis)


def _joined(target: TensorType, sources: list[TensorType]) -> TensorType:
    for source in sources:
        if not source.is_ranked:
            return _unranked(target)
        if source.rank < target.rank:
            target = _widened(target, 0)
        elif not target.admits_shape(source):  # the shape of a tensor with an optional axis
            return _unranked(target)
        elif source.optional_axis is not None:
            target = _widened(target, source.optional_axis)
    return target


def _widened(kind: TensorType, axis: int) -> TensorType:
    """`kind` with one more axis that is optional. A type can hold only one."""
    if axis >= kind.rank:  # a side result of some other shape
        return _unranked(kind)
    while axis and kind.shape[axis - 1] == kind.shape[axis] == 1:  # `[1, 1?]` is `[1?, 1]`.
        axis -= 1
    fits = kind.is_ranked and kind.optional_axis in (None, axis)
    return _with_axis(kind, axis) if fits else _unranked(kind)


def _with_axis(kind: TensorType, axis: int | None) -> TensorType:
    return dataclasses.replace(kind, optional_axis=axis, is_ranked=True)


def _unranked(kind: TensorType) -> TensorType:
    return dataclasses.replace(kind, optional_axis=None, is_ranked=False)


def _retype(var: Var, kind: TensorType) -> bool:
    """Give a tensor, or a list's items, a type. Returns whether it is a new one."""
    is_new = var.tensor != kind
    var.type = ListType(kind) if isinstance(var.type, ListType) else kind
    return is_new
