"""The join of abstract values: widening one until it covers every value that reaches a place.

`abstract_values` defines the lattice. `outer` tells which values existed before the staged
statement, and so can stay as they are if every path gives the same one.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import paddle

from ...errors import user_location
from ...ir import TensorType
from ...ir.dtypes import is_float
from .. import tensors
from ..capture.environment import captured
from ..state.pytree import flatten_one_level
from ..state.sentinels import MISSING, PLACEHOLDER, Poison
from . import abstract_values as lattice
from . import choice, dynamic_lists
from .diagnostics import Difference, Mismatch
from .escape import ITEMS, OuterValues

if TYPE_CHECKING:
    from .abstract_values import AbstractValue

_NUMBER_KINDS = [bool, int, float]  # each can stand for those before it
_DEEPEST = 40


def widen(
    abstract: AbstractValue, value: object, outer: OuterValues, depth: int = 0
) -> AbstractValue:
    """The narrowest abstract value that covers both `abstract` and `value`."""
    if value is PLACEHOLDER or isinstance(abstract, lattice.Conflict):
        return abstract
    if isinstance(value, Poison):
        return lattice.Conflict(value)
    if depth > _DEEPEST:
        return _conflict(Difference.DEPTHS, abstract, value)
    if abstract is lattice.BOTTOM and outer.holds(value):
        return lattice.Static(value)
    if isinstance(abstract, lattice.Static):
        if lattice.equivalent(abstract.value, value):
            return abstract
        if type(abstract.value) is choice.Choice:
            return widen(_absorb(lattice.BOTTOM, abstract.value, outer, depth), value, outer, depth)
    return _absorb(abstract, value, outer, depth)


def first_guess(value: object, *, is_counter: bool = False) -> AbstractValue:
    """Abstract a loop variable's initial value, on the guess that the body will replace it."""
    is_variable = tensors.is_staged(value) or (is_counter and type(value) is int)
    return _abstract(value, OuterValues(), 0) if is_variable else lattice.Static(value)


def open_container(abstract: AbstractValue, outer: OuterValues) -> AbstractValue:
    """Abstract a static container's items now, before another path's writes to it are applied."""
    if not isinstance(abstract, lattice.Static) or type(abstract.value) is choice.Choice:
        return abstract
    is_data = lattice.tag_of(abstract.value) is lattice.Tag.DATA
    return _opened(abstract, outer, 0) if is_data else abstract


def memo_key(value: object) -> str:
    """A string that is equal for initial values that lead a loop to the same fixed point."""
    if isinstance(value, (list, tuple)) and not dynamic_lists.is_dynamic(value):
        return f"[{','.join(map(memo_key, value[:16]))}]"
    return "number" if lattice.number_kind(value) else lattice.summary(value)


def _conflict(difference: Difference, abstract: AbstractValue, value: object) -> AbstractValue:
    return lattice.Conflict(Mismatch(difference, (str(abstract), lattice.summary(value))))


def _absorb(
    abstract: AbstractValue, value: object, outer: OuterValues, depth: int
) -> AbstractValue:
    """Widen the option of `abstract` that has the value's tag, or add an option for it."""
    options = dict(abstract.options) if isinstance(abstract, lattice.OneOf) else {}
    if not options and abstract is not lattice.BOTTOM:
        options[_tag_of_abstract(abstract)] = abstract
    for one in value.options if type(value) is choice.Choice else [value]:
        tag = lattice.tag_of(one)
        if isinstance(one, Poison):
            return lattice.Conflict(one)
        if tag in options:
            options[tag] = _combine(options[tag], one, outer, depth)
        else:
            options[tag] = lattice.Static(one) if outer.holds(one) else _abstract(one, outer, depth)
    for option in options.values():
        if isinstance(option, lattice.Conflict):
            return option
    if not _reconcile(options, outer):
        return _conflict(Difference.TYPES, abstract, value)
    return lattice.OneOf(options) if len(options) > 1 else next(iter(options.values()))


def _reconcile(options: dict[Hashable, AbstractValue], outer: OuterValues) -> bool:
    """Fold a number into a tensor of one element. Return False if the options cannot coexist."""
    tags = lattice.Tag
    if options.keys() & set(tags) and any(type(tag) is tuple for tag in options):
        return False
    if tags.NUMBER in options and tags.DATA in options:
        number, data = (_opened(options[tag], outer, 0) for tag in (tags.NUMBER, tags.DATA))
        if not isinstance(data, lattice.Tensor) or not isinstance(number, lattice.Number):
            return False
        is_single = all(size == 1 for size in data.type.shape)
        if is_single and captured().hints.may_approximate(user_location()):
            widest = float if data.type.is_inexact else bool if data.type.dtype == "bool" else int
            if _NUMBER_KINDS.index(number.kind) <= _NUMBER_KINDS.index(widest):
                del options[tags.NUMBER]
                options[tags.DATA] = data
    return True


def _opened(abstract: AbstractValue, outer: OuterValues, depth: int) -> AbstractValue:
    if isinstance(abstract, lattice.Static):
        return _abstract(abstract.value, outer, depth)
    return abstract


def _abstract(value: object, outer: OuterValues, depth: int) -> AbstractValue:
    """Abstract a value one level deep: a number or tensor is carried, and a container is opened."""
    if kind := lattice.number_kind(value):
        has_sign = kind is int and outer is not ITEMS
        return lattice.Number(kind, _lowest_sign(value) if has_sign else -1)
    if tensors.is_staged(value):
        return lattice.abstract_tensor(value)
    pieces = flatten_one_level(value) if lattice.tag_of(value) is lattice.Tag.DATA else None
    if pieces is None:
        return lattice.Static(value)
    if dynamic_lists.is_dynamic(value):
        return _combine(lattice.DynamicList(type(value), lattice.BOTTOM, []), value, outer, depth)
    _guard_whole(value)
    layout, children = flatten_one_level(value) or pieces  # Guarding may have replaced items.
    items = [widen(lattice.BOTTOM, one, outer, depth + 1) for one in children]
    return lattice.Struct(layout, items, [value])


def _guard_whole(value: object) -> None:
    environment = captured()
    if not environment.has(value):
        return
    if isinstance(value, (list, tuple, dict)):
        environment.guard_contents(value)
    else:
        environment.guard_reachable(value)


def _combine(abstract: AbstractValue, value: Any, outer: OuterValues, depth: int) -> AbstractValue:
    """Widen an abstract value with a value of the same tag."""
    if isinstance(abstract, lattice.Static) and lattice.equivalent(abstract.value, value):
        return abstract
    abstract = _opened(abstract, outer, depth)
    if isinstance(abstract, lattice.Conflict):
        return abstract
    if isinstance(abstract, lattice.Number):
        kind = max(abstract.kind, lattice.number_kind(value) or bool, key=_NUMBER_KINDS.index)
        return lattice.Number(kind, min(abstract.sign, _lowest_sign(value)) if kind is int else -1)
    if isinstance(abstract, lattice.Tensor):
        if isinstance(other := _abstract(value, outer, depth), lattice.Tensor):
            return _combine_tensors(abstract, other)
        return _conflict(Difference.TYPES, abstract, value)
    if isinstance(abstract, lattice.Static):
        is_same_type = type(value) is type(abstract.value)
        return _conflict(Difference.VALUES if is_same_type else Difference.TYPES, abstract, value)
    assert isinstance(abstract, (lattice.Struct, lattice.DynamicList))
    return _combine_containers(abstract, value, outer, depth)


def _combine_containers(
    abstract: lattice.Struct | lattice.DynamicList, value: Any, outer: OuterValues, depth: int
) -> AbstractValue:
    """Widen child by child if the layouts allow it. Sequences of two lengths become dynamic."""
    kind = abstract.layout.kind if isinstance(abstract, lattice.Struct) else abstract.kind
    if kind is not type(value) and {kind, type(value)} == {list, paddle.Size}:
        value = list(value)
        if isinstance(abstract, lattice.Struct):
            kind, abstract = list, replace(abstract, layout=replace(abstract.layout, kind=list))
    if type(value) is not kind:
        return _conflict(Difference.TYPES, abstract, value)
    _guard_whole(value)
    sources = [*abstract.sources, value]
    if isinstance(abstract, lattice.Struct) and not dynamic_lists.is_dynamic(value):
        if combined := _combine_structs(abstract, value, outer, depth):
            return replace(combined, sources=sources)
    if not isinstance(value, (list, tuple)) or kind not in (list, tuple):
        return _conflict(Difference.STRUCTURES, abstract, value)
    if isinstance(abstract, lattice.DynamicList):
        item = abstract.item
    else:
        item = dynamic_lists.abstract_item(lattice.sample(abstract))
    for part in value:
        if isinstance(part, dynamic_lists.PoisonSegment):
            return lattice.Conflict(Poison(part.error))
    return lattice.DynamicList(kind, dynamic_lists.abstract_item(value, item), sources)


def _combine_tensors(first: lattice.Tensor, second: lattice.Tensor) -> AbstractValue:
    one, other, sides = first.type.shape, second.type.shape, (str(first), str(second))
    if first.type.dtype != second.type.dtype:
        suggested = max(first.type.dtype, second.type.dtype, key=is_float)
        return lattice.Conflict(Mismatch(Difference.DTYPES, sides, suggested))
    if {one, other} == {(), (1,)}:
        shape: tuple[int | None, ...] = (1,)  # Eager's integer `//` turns one into the other.
    elif len(one) == len(other):
        shape = tuple(a if a == b else None for a, b in zip(one, other, strict=True))
    else:
        return lattice.Conflict(Mismatch(Difference.RANKS, sides))
    return lattice.Tensor(
        TensorType(first.type.dtype, shape),
        is_array=first.is_array and second.is_array,
        stop_gradient=first.stop_gradient and second.stop_gradient,
        is_number=not shape and (first.is_number or second.is_number),
        is_snapshot=first.is_snapshot or second.is_snapshot,
    )


def _combine_structs(
    abstract: lattice.Struct, value: object, outer: OuterValues, depth: int
) -> lattice.Struct | None:
    """Widen child by child. A key that only one side has is absent on the other."""
    mine, theirs = abstract.layout, (flatten_one_level(value) or (abstract.layout,))[0]
    if mine.setting != theirs.setting or (mine.keys != theirs.keys and not isinstance(value, dict)):
        return None
    keys = tuple(dict.fromkeys(mine.keys + theirs.keys))
    layout = replace(mine, keys=keys, fields=tuple(dict.fromkeys(mine.fields + theirs.fields)))
    known = dict(zip(lattice.slots(mine), abstract.children, strict=True))
    given = zip(lattice.slots(layout), lattice.children_for(layout, value), strict=True)
    children = [
        widen(known.get(slot, lattice.Static(MISSING)), child, outer, depth + 1)
        for slot, child in given
    ]
    in_order = [key for key in keys if key in theirs.keys] == list(theirs.keys)
    return lattice.Struct(layout, children, abstract.sources, abstract.is_ordered and in_order)


def _tag_of_abstract(abstract: AbstractValue) -> Hashable:
    if isinstance(abstract, lattice.Static):
        return lattice.tag_of(abstract.value)
    return lattice.Tag.NUMBER if isinstance(abstract, lattice.Number) else lattice.Tag.DATA


def _lowest_sign(number: Any) -> int:
    if isinstance(number, tensors.Scalar):
        return number.positive + number.nonnegative - 1
    return int(number > 0) - int(number < 0)
