"""Lists whose length depends on a tensor.

Such a *dynamic list* stays the Python list that it was, so that its aliases agree. One element of
it, a *segment*, stands for any number of items, which the graph holds in its own lists, here called
*arrays*. So `+`, `append`, `extend` and copying work on it as they do on any list.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeGuard

from ...errors import ConversionError
from ...ir import INDEX, ListType, TensorType, Type, Var
from .. import tensors
from ..capture.environment import captured
from ..state.graph_value import Value
from ..state.pytree import flatten_one_level
from ..state.sentinels import Opaque, Poison
from ..state.trace import current, running
from ..tensors import Integer, Scalar
from ..tensors.scalars import in_range
from ..tensors.values import emit
from . import abstract_values, join
from .diagnostics import Mismatch
from .escape import ITEMS

_FLIPPABLE = ("int32", "int64", "float32", "float64")
_STORED = "it is an item of a list whose length depends on a tensor"


class Segment(Opaque):
    """Any number of items that `item` covers, in one array for each variable that carries one.

    A segment never changes. Its methods return new ones.
    """

    __slots__ = ("arrays", "item", "label", "length", "on_conflict")

    def __init__(
        self,
        item: abstract_values.AbstractValue,
        arrays: list[Var],
        length: Integer,
        on_conflict: Callable[[Mismatch, str], Poison] | None = None,
        label: str = "",
    ) -> None:
        self.item, self.arrays, self.length = item, arrays, length
        self.on_conflict, self.label = on_conflict or _unlike_items, label
        current().note_dynamic_list()

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise ConversionError(
            "the length of this list depends on a tensor, so its items cannot be spelt out here",
            "Index it, loop over it, or pass it to `paddle.stack` or `paddle.concat`.",
        )

    def at(self, position: Integer) -> Any:
        """Read the item at a position, which must be in range and not negative."""
        index = _index(position)
        leaves = [current().builder.get(array, index) for array in self.arrays]
        source = abstract_values.Rebuild(
            iter(leaves), self.on_conflict, lambda built, _: _seal(built)
        )
        return self.item.rebuild(source, self.label + "[...]")

    @in_range()
    def appended(self, value: object) -> Segment:
        return self._changed("list.append", [], value, self.length + 1)

    def replaced(self, position: Integer, value: object) -> Segment:
        return self._changed("list.set", [_index(position)], value, self.length)

    @in_range()
    def shortened(self) -> Segment:
        return self._with([*map(current().builder.pop, self.arrays)], self.length - 1)

    @in_range()
    def extended(self, count: Integer, item: Callable[[Scalar], object]) -> Segment:
        """Append `item(0)` to `item(count - 1)` in a loop. `count` is not negative."""
        # The item may be wider than the arrays' own types, which `Builder.repeat` would carry.
        kinds = [ListType(one) for one in item_types(self.item)]
        recorder = current().recorder
        initial = [recorder.var(tensors.scalar(0) < count), _index(0), *self.arrays]
        with current().builder.block(INDEX, *kinds) as body:
            position = tensors.Scalar(recorder.value(body.args[0]))
            longer = self._with(body.args[1:], 0).appended(item(position))
            following = position + 1
            body.results = [recorder.var(following < count), _index(following), *longer.arrays]
        arrays = recorder.add("while", initial, [INDEX, *kinds], [body])[1:]
        return self._with(arrays, self.length + count)

    @in_range()
    def reversed(self) -> Segment:
        last = self.length - 1
        backwards = pack([], self.item).extended(self.length, lambda n: self.at(last - n))
        current().side_table(_Reversals).update(zip(backwards.arrays, self.arrays, strict=True))
        return backwards

    def _changed(self, name: str, where: list[Var], value: object, length: Integer) -> Segment:
        _seal(value)
        leaves = zip(
            self.arrays, abstract_values.flatten(self.item, value), self.item.types(), strict=True
        )
        arrays = [
            current().builder.op(name, [array, *where, leaf], ListType(_tensor(kind)))
            for array, leaf, kind in leaves
        ]
        return self._with(arrays, length)

    def _with(self, arrays: list[Var], length: Integer) -> Segment:
        return Segment(self.item, arrays, length, self.on_conflict, self.label)


class _Reversals(dict[Var, Var]):
    """For each array that is another one backwards, that other one."""


class PoisonSegment(Poison):
    """Stands for the items of a list that failed to merge, or that an alias may have changed."""

    __slots__ = ()


def is_dynamic(value: object) -> TypeGuard[Sequence[Any]]:
    """True for a list, tuple or deque that holds a segment."""
    trace = running()
    if (
        trace is None
        or not trace.has_dynamic_lists
        or not isinstance(value, (list, tuple, collections.deque))
    ):
        return False
    captured().drafts.open_if_dynamic(value)
    return any(type(item) is Segment or type(item) is PoisonSegment for item in value)


def poisoned_contents(poison: Poison) -> tuple[PoisonSegment]:
    """The contents of a list that may not be used."""
    current().note_dynamic_list()
    return (PoisonSegment(poison.error),)


def item_types(item: abstract_values.AbstractValue) -> list[TensorType]:
    return [_tensor(kind) for kind in item.types()]


def abstract_item(
    parts: Iterable[object], abstract: abstract_values.AbstractValue | None = None
) -> abstract_values.AbstractValue:
    """Widen `abstract` until it covers every item of a sequence, those in segments included."""
    abstract = abstract or abstract_values.BOTTOM
    for part in parts:
        if type(part) is not Segment:
            abstract = join.widen(abstract, part, ITEMS)
        elif abstract is abstract_values.BOTTOM or isinstance(part.item, abstract_values.Conflict):
            abstract = part.item
        elif abstract != part.item:
            abstract = join.widen(abstract, abstract_values.sample(part.item), ITEMS)
    return abstract


def pack(parts: Sequence[object], item: abstract_values.AbstractValue | None = None) -> Segment:
    """Put all the items of a sequence, dynamic or not, into one segment."""
    parts = list(parts)
    for part in parts:
        if type(part) is PoisonSegment:
            part.refuse()
    item = item or abstract_item(parts)
    if parts and type(first := parts[0]) is Segment and first.item.skeleton() == item.skeleton():
        segment, parts = (
            Segment(item, first.arrays, first.length, first.on_conflict, first.label),
            parts[1:],
        )
    else:
        segment = Segment(item, [*map(current().builder.new_list, item_types(item))], 0)
    for part in parts:
        segment = (
            segment.extended(part.length, part.at)
            if type(part) is Segment
            else segment.appended(part)
        )
    return segment


def joined(op: str, segment: Segment, axis: int) -> Value:
    """Apply `list.stack` or `list.concat` to a segment of tensors, which must not be empty."""
    [item] = item_types(segment.item)
    rank = len(item.shape) + (op == "list.stack")
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    axis %= rank
    shape = (*item.shape[:axis], None, *item.shape[axis + (op == "list.concat") :])
    recorder = current().recorder
    # Flipping a stack saves the loop that would have reversed the list.
    can_flip = op == "list.stack" and item.dtype in _FLIPPABLE
    forwards = current().side_table(_Reversals).get(segment.arrays[0]) if can_flip else None
    arrays = [forwards] if forwards else segment.arrays
    [joined] = recorder.add(op, arrays, [TensorType(item.dtype, shape)], axis=axis)
    value = tensors.value_of(joined, stop_gradient=getattr(segment.item, "stop_gradient", True))
    return emit("flip", value, [axis]) if forwards else value


@in_range()
def length(parts: Sequence[object]) -> Integer:
    fixed = sum(not isinstance(part, (Segment, PoisonSegment)) for part in parts)
    first, *others = [part.length for part in parts if isinstance(part, (Segment, PoisonSegment))]
    return sum([*others, fixed] if fixed else others, first)


def _index(position: Integer) -> Var:
    return abstract_values.flatten(abstract_values.Number(int), position)[0]


def _tensor(kind: Type) -> TensorType:
    if isinstance(kind, ListType):
        raise ConversionError(
            "a list whose length depends on a tensor cannot hold another such list",
            "Join the inner list with `paddle.stack` or `paddle.concat` before it is appended.",
        )
    assert isinstance(kind, TensorType)
    return kind


def _seal(value: object) -> object:
    """Forbid changes to a stored item: the arrays hold copies, so a change would be lost."""
    trace = current()
    if not trace.why_sealed(value) and not callable(value) and (parts := flatten_one_level(value)):
        trace.seal(value, _STORED)
        for child in parts[1]:
            _seal(child)
    return value


def _unlike_items(mismatch: Mismatch, label: str) -> Poison:
    first, second = mismatch.sides
    return Poison(
        lambda: ConversionError(
            f"the items of a list whose length depends on a tensor have different "
            f"{mismatch.difference.value}: {first} and {second}",
            "Such a list holds tensors of one dtype and rank, or like structures of them.",
        )
    )
