"""Merging: widening a form, leaf by leaf, until it covers every value that reaches a place."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import paddle

from ...ir import TensorType
from .. import tensors
from ..capture.environment import captured
from ..state.pytree import flatten_one_level
from ..state.sentinels import MISSING, PLACEHOLDER, Poison
from . import abstract_values, choice, dynamic_lists
from .escape import ITEMS, OuterValues

_NUMBER_KINDS = [bool, int, float]  # each can stand for those before it
_DEEPEST = 40


def widen(
    abstract: abstract_values.AbstractValue, value: object, outer: OuterValues, depth: int = 0
) -> abstract_values.AbstractValue:
    """The narrowest form that covers both `abstract` and `value`."""
    if value is PLACEHOLDER or isinstance(abstract, abstract_values.Conflict):
        return abstract
    if isinstance(value, Poison):
        return abstract_values.Conflict(earlier=value)
    if depth > _DEEPEST:
        return abstract_values.Conflict(
            "nesting without end", (str(abstract), abstract_values.summary(value))
        )
    if abstract is abstract_values.BOTTOM and outer.holds(value):
        return abstract_values.Static(value)
    if isinstance(abstract, abstract_values.Static):
        if abstract_values.equivalent(abstract.value, value):
            return abstract
        if type(abstract.value) is choice.Choice:
            return widen(
                _absorb(abstract_values.BOTTOM, abstract.value, outer, depth), value, outer, depth
            )
    return _absorb(abstract, value, outer, depth)


def loosened(value: object, *, is_counter: bool = False) -> abstract_values.AbstractValue:
    """The form of a value that a loop is expected to replace."""
    is_variable = tensors.is_staged(value) or (is_counter and type(value) is int)
    return _abstract(value, OuterValues(), 0) if is_variable else abstract_values.Static(value)


def opened(
    abstract: abstract_values.AbstractValue, outer: OuterValues
) -> abstract_values.AbstractValue:
    """Look into a container now, before another path's writes to it are put in place."""
    is_container = (
        isinstance(abstract, abstract_values.Static)
        and abstract_values.tag_of(abstract.value) == "data"
    )
    if is_container and type(abstract.value) is not choice.Choice:  # type: ignore[attr-defined]
        return _opened(abstract, outer, 0)
    return abstract


def outline(value: object) -> str:
    """The same for values that a loop would settle alike."""
    if isinstance(value, (list, tuple)) and not dynamic_lists.is_dynamic(value):
        return f"[{','.join(map(outline, value[:16]))}]"
    return "number" if abstract_values.number_kind(value) else abstract_values.summary(value)


def _absorb(
    abstract: abstract_values.AbstractValue, value: object, outer: OuterValues, depth: int
) -> abstract_values.AbstractValue:
    options = dict(abstract.options) if isinstance(abstract, abstract_values.OneOf) else {}
    if not options and abstract is not abstract_values.BOTTOM:
        options[_tag_of_abstract(abstract)] = abstract
    for one in value.options if type(value) is choice.Choice else [value]:
        tag = abstract_values.tag_of(one)
        if isinstance(one, Poison):
            return abstract_values.Conflict(earlier=one)
        if tag in options:
            options[tag] = _combine(options[tag], one, outer, depth)
        else:
            options[tag] = (
                abstract_values.Static(one) if outer.holds(one) else _abstract(one, outer, depth)
            )
    if conflict := next(
        (one for one in options.values() if isinstance(one, abstract_values.Conflict)), None
    ):
        return conflict
    if difference := _reconcile(options, outer):
        return abstract_values.Conflict(difference, (str(abstract), abstract_values.summary(value)))
    return abstract_values.OneOf(options) if len(options) > 1 else next(iter(options.values()))


def _reconcile(options: dict[Hashable, abstract_values.AbstractValue], outer: OuterValues) -> str:
    """Fold a number into a tensor of one element, and say what is wrong with the rest."""
    if {"number", "data"} & options.keys() and any(type(tag) is tuple for tag in options):
        return "types"
    if "number" in options and "data" in options:
        number, data = (_opened(options[tag], outer, 0) for tag in ("number", "data"))
        if not isinstance(data, abstract_values.Tensor) or not isinstance(
            number, abstract_values.Number
        ):
            return "types"
        if all(size == 1 for size in data.type.shape):
            dtype = data.type.dtype
            widest = float if data.type.is_inexact else bool if dtype == "bool" else int
            if _NUMBER_KINDS.index(number.kind) <= _NUMBER_KINDS.index(widest):
                del options["number"]
                options["data"] = data
    return ""


def _opened(
    abstract: abstract_values.AbstractValue, outer: OuterValues, depth: int
) -> abstract_values.AbstractValue:
    return (
        _abstract(abstract.value, outer, depth)
        if isinstance(abstract, abstract_values.Static)
        else abstract
    )


def _abstract(value: object, outer: OuterValues, depth: int) -> abstract_values.AbstractValue:
    """The form of one value, with its outermost part left to the graph."""
    if kind := abstract_values.number_kind(value):
        return abstract_values.Number(
            kind, _lowest_sign(value) if kind is int and outer is not ITEMS else -1
        )
    if tensors.is_staged(value):
        return abstract_values.abstract_tensor(value)
    pieces = None if abstract_values.tag_of(value) != "data" else flatten_one_level(value)
    if pieces is None:
        return abstract_values.Static(value)
    if dynamic_lists.is_dynamic(value):
        return _combine(
            abstract_values.DynamicList(type(value), abstract_values.BOTTOM, []),
            value,
            outer,
            depth,
        )
    _read_whole(value)
    layout, children = flatten_one_level(value) or pieces
    return abstract_values.Struct(
        layout, [widen(abstract_values.BOTTOM, one, outer, depth + 1) for one in children], [value]
    )


def _read_whole(value: object) -> None:
    environment = captured()
    if environment.has(value):
        (environment.observe if isinstance(value, (list, tuple, dict)) else environment.depend_on)(
            value
        )


def _combine(
    abstract: abstract_values.AbstractValue, value: Any, outer: OuterValues, depth: int
) -> abstract_values.AbstractValue:
    """Widen a form with a value of its own sort."""
    if isinstance(abstract, abstract_values.Static) and abstract_values.equivalent(
        abstract.value, value
    ):
        return abstract
    abstract = _opened(abstract, outer, depth)
    conflict = abstract_values.Conflict("types", (str(abstract), abstract_values.summary(value)))
    if isinstance(abstract, abstract_values.Conflict):
        return abstract
    if isinstance(abstract, abstract_values.Number):
        kind = max(
            abstract.kind, abstract_values.number_kind(value) or bool, key=_NUMBER_KINDS.index
        )
        return abstract_values.Number(
            kind, min(abstract.sign, _lowest_sign(value)) if kind is int else -1
        )
    if isinstance(abstract, abstract_values.Tensor):
        other = _abstract(value, outer, depth)
        return (
            _combine_tensors(abstract, other)
            if isinstance(other, abstract_values.Tensor)
            else conflict
        )
    if isinstance(abstract, abstract_values.Static):
        return replace(
            conflict, difference="values" if type(value) is type(abstract.value) else "types"
        )
    assert isinstance(abstract, (abstract_values.Struct, abstract_values.DynamicList))
    kind = abstract.layout.kind if isinstance(abstract, abstract_values.Struct) else abstract.kind
    if kind is not type(value) and {kind, type(value)} == {list, paddle.Size}:
        value = list(value)
        if isinstance(abstract, abstract_values.Struct):
            kind, abstract = list, replace(abstract, layout=replace(abstract.layout, kind=list))
    if type(value) is not kind:
        return conflict
    _read_whole(value)
    sources = [*abstract.sources, value]
    if isinstance(abstract, abstract_values.Struct) and not dynamic_lists.is_dynamic(value):
        if combined := _combine_structs(abstract, value, outer, depth):
            return replace(combined, sources=sources)
    if not isinstance(value, (list, tuple)) or kind not in (list, tuple):
        return replace(conflict, difference="structures")
    item = (
        abstract.item
        if isinstance(abstract, abstract_values.DynamicList)
        else dynamic_lists.abstract_item(abstract_values.sample(abstract))
    )
    for part in value:
        if isinstance(part, dynamic_lists.PoisonSegment):
            return abstract_values.Conflict(earlier=Poison(part.error))
    return abstract_values.DynamicList(kind, dynamic_lists.abstract_item(value, item), sources)


def _combine_tensors(
    first: abstract_values.Tensor, second: abstract_values.Tensor
) -> abstract_values.AbstractValue:
    one, other, sides = first.type.shape, second.type.shape, (str(first), str(second))
    if first.type.dtype != second.type.dtype:
        return abstract_values.Conflict("dtypes", sides)
    if {one, other} == {(), (1,)}:
        shape: tuple[int | None, ...] = (1,)  # Eager's integer `//` turns one into the other.
    elif len(one) == len(other):
        shape = tuple(a if a == b else None for a, b in zip(one, other, strict=True))
    else:
        return abstract_values.Conflict("ranks", sides)
    stopped = first.stop_gradient and second.stop_gradient
    return abstract_values.Tensor(
        TensorType(first.type.dtype, shape), first.is_array and second.is_array, stopped
    )


def _combine_structs(
    abstract: abstract_values.Struct, value: object, outer: OuterValues, depth: int
) -> abstract_values.Struct | None:
    """Widen child by child. A key that only one side has is absent on the other."""
    mine, theirs = abstract.layout, (flatten_one_level(value) or (abstract.layout,))[0]
    if mine.setting != theirs.setting or (mine.keys != theirs.keys and not isinstance(value, dict)):
        return None
    keys = tuple(dict.fromkeys(mine.keys + theirs.keys))
    layout = replace(mine, keys=keys, fields=tuple(dict.fromkeys(mine.fields + theirs.fields)))
    known = dict(zip(abstract_values.slots(mine), abstract.children, strict=True))
    children = [
        widen(known.get(slot, abstract_values.Static(MISSING)), child, outer, depth + 1)
        for slot, child in zip(
            abstract_values.slots(layout), abstract_values.children_for(layout, value), strict=True
        )
    ]
    in_order = [key for key in keys if key in theirs.keys] == list(theirs.keys)
    return abstract_values.Struct(
        layout, children, abstract.sources, abstract.is_ordered and in_order
    )


def _tag_of_abstract(abstract: abstract_values.AbstractValue) -> Hashable:
    if isinstance(abstract, abstract_values.Static):
        return abstract_values.tag_of(abstract.value)
    return "number" if isinstance(abstract, abstract_values.Number) else "data"


def _lowest_sign(number: Any) -> int:
    if isinstance(number, tensors.Scalar):
        return number.positive + number.nonnegative - 1
    return int(number > 0) - int(number < 0)
