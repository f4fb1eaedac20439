"""Merging: widening a form, leaf by leaf, until it covers every value that reaches a place."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import paddle

from ...ir import TensorType
from .. import tensors
from ..state.pytree import take_apart
from ..state.sentinels import MISSING, PLACEHOLDER, Conflict
from ..state.trace import current
from . import abstract_values, choice, dynamic_lists
from .escape import ITEMS, Scope

_NUMBER_KINDS = [bool, int, float]  # each can stand for those before it
_DEEPEST = 40


def widen(
    form: abstract_values.Form, value: Any, scope: Scope, depth: int = 0
) -> abstract_values.Form:
    """The narrowest form that covers both `form` and `value`."""
    if value is PLACEHOLDER or isinstance(form, abstract_values.Broken):
        return form
    if isinstance(value, Conflict):
        return abstract_values.Broken(earlier=value)
    if depth > _DEEPEST:
        return abstract_values.Broken(
            "nesting without end", (str(form), abstract_values.summary(value))
        )
    if form is abstract_values.NOTHING and scope.holds(value):
        return abstract_values.Same(value)
    if isinstance(form, abstract_values.Same):
        if abstract_values.equivalent(form.value, value):
            return form
        if type(form.value) is choice.Choice:
            return widen(
                _absorb(abstract_values.NOTHING, form.value, scope, depth), value, scope, depth
            )
    return _absorb(form, value, scope, depth)


def loosened(value: Any, *, is_counter: bool = False) -> abstract_values.Form:
    """The form of a value that a loop is expected to replace."""
    is_variable = tensors.is_staged(value) or (is_counter and type(value) is int)
    return _describe(value, Scope(), 0) if is_variable else abstract_values.Same(value)


def opened(form: abstract_values.Form, scope: Scope) -> abstract_values.Form:
    """Look into a container now, before another path's writes to it are put in place."""
    is_container = (
        isinstance(form, abstract_values.Same) and abstract_values.sort_of(form.value) == "data"
    )
    if is_container and type(form.value) is not choice.Choice:  # type: ignore[attr-defined]
        return _opened(form, scope, 0)
    return form


def outline(value: Any) -> str:
    """The same for values that a loop would settle alike."""
    if isinstance(value, (list, tuple)) and not dynamic_lists.is_grown(value):
        return f"[{','.join(map(outline, value[:16]))}]"
    return "number" if abstract_values.number_kind(value) else abstract_values.summary(value)


def _absorb(
    form: abstract_values.Form, value: Any, scope: Scope, depth: int
) -> abstract_values.Form:
    options = dict(form.options) if isinstance(form, abstract_values.OneOf) else {}
    if not options and form is not abstract_values.NOTHING:
        options[_sort_of_form(form)] = form
    for one in value.options if type(value) is choice.Choice else [value]:
        sort = abstract_values.sort_of(one)
        if isinstance(one, Conflict):
            return abstract_values.Broken(earlier=one)
        if sort in options:
            options[sort] = _combine(options[sort], one, scope, depth)
        else:
            options[sort] = (
                abstract_values.Same(one) if scope.holds(one) else _describe(one, scope, depth)
            )
    if broken := next(
        (one for one in options.values() if isinstance(one, abstract_values.Broken)), None
    ):
        return broken
    if difference := _reconcile(options, scope):
        return abstract_values.Broken(difference, (str(form), abstract_values.summary(value)))
    return abstract_values.OneOf(options) if len(options) > 1 else next(iter(options.values()))


def _reconcile(options: dict[Any, abstract_values.Form], scope: Scope) -> str:
    """Fold a number into a tensor of one element, and say what is wrong with the rest."""
    if {"number", "data"} & options.keys() and any(type(sort) is tuple for sort in options):
        return "types"
    if "number" in options and "data" in options:
        number, data = (_opened(options[sort], scope, 0) for sort in ("number", "data"))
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


def _opened(form: abstract_values.Form, scope: Scope, depth: int) -> abstract_values.Form:
    return _describe(form.value, scope, depth) if isinstance(form, abstract_values.Same) else form


def _describe(value: Any, scope: Scope, depth: int) -> abstract_values.Form:
    """The form of one value, with its outermost part left to the graph."""
    if kind := abstract_values.number_kind(value):
        return abstract_values.Number(
            kind, _lowest_sign(value) if kind is int and scope is not ITEMS else -1
        )
    if tensors.is_staged(value):
        return abstract_values.tensor_form(value)
    pieces = None if abstract_values.sort_of(value) != "data" else take_apart(value)
    if pieces is None:
        return abstract_values.Same(value)
    if dynamic_lists.is_grown(value):
        return _combine(
            abstract_values.Grown(type(value), abstract_values.NOTHING, []), value, scope, depth
        )
    _read_whole(value)
    layout, children = take_apart(value) or pieces
    return abstract_values.Struct(
        layout, [widen(abstract_values.NOTHING, one, scope, depth + 1) for one in children], [value]
    )


def _read_whole(value: Any) -> None:
    outside = current().outside
    if outside.has(value):
        (outside.observe if isinstance(value, (list, tuple, dict)) else outside.depend_on)(value)


def _combine(
    form: abstract_values.Form, value: Any, scope: Scope, depth: int
) -> abstract_values.Form:
    """Widen a form with a value of its own sort."""
    if isinstance(form, abstract_values.Same) and abstract_values.equivalent(form.value, value):
        return form
    form = _opened(form, scope, depth)
    broken = abstract_values.Broken("types", (str(form), abstract_values.summary(value)))
    if isinstance(form, abstract_values.Broken):
        return form
    if isinstance(form, abstract_values.Number):
        kind = max(form.kind, abstract_values.number_kind(value) or bool, key=_NUMBER_KINDS.index)
        return abstract_values.Number(
            kind, min(form.sign, _lowest_sign(value)) if kind is int else -1
        )
    if isinstance(form, abstract_values.Tensor):
        other = _describe(value, scope, depth)
        return (
            _combine_tensors(form, other) if isinstance(other, abstract_values.Tensor) else broken
        )
    if isinstance(form, abstract_values.Same):
        return replace(broken, difference="values" if type(value) is type(form.value) else "types")
    assert isinstance(form, (abstract_values.Struct, abstract_values.Grown))
    kind = form.layout.kind if isinstance(form, abstract_values.Struct) else form.kind
    if kind is not type(value) and {kind, type(value)} == {list, paddle.Size}:
        value = list(value)
        if isinstance(form, abstract_values.Struct):
            kind, form = list, replace(form, layout=replace(form.layout, kind=list))
    if type(value) is not kind:
        return broken
    _read_whole(value)
    sources = [*form.sources, value]
    if isinstance(form, abstract_values.Struct) and not dynamic_lists.is_grown(value):
        if combined := _combine_structs(form, value, scope, depth):
            return replace(combined, sources=sources)
    if not isinstance(value, (list, tuple)) or kind not in (list, tuple):
        return replace(broken, difference="structures")
    item = (
        form.item
        if isinstance(form, abstract_values.Grown)
        else dynamic_lists.item_form(abstract_values.sample(form))
    )
    for part in value:
        if isinstance(part, dynamic_lists.BrokenRun):
            return abstract_values.Broken(earlier=Conflict(part.error))
    return abstract_values.Grown(kind, dynamic_lists.item_form(value, item), sources)


def _combine_tensors(
    first: abstract_values.Tensor, second: abstract_values.Tensor
) -> abstract_values.Form:
    one, other, sides = first.type.shape, second.type.shape, (str(first), str(second))
    if first.type.dtype != second.type.dtype:
        return abstract_values.Broken("dtypes", sides)
    if {one, other} == {(), (1,)}:
        shape: tuple[int | None, ...] = (1,)  # Eager's integer `//` turns one into the other.
    elif len(one) == len(other):
        shape = tuple(a if a == b else None for a, b in zip(one, other, strict=True))
    else:
        return abstract_values.Broken("ranks", sides)
    stopped = first.stop_gradient and second.stop_gradient
    return abstract_values.Tensor(
        TensorType(first.type.dtype, shape), first.is_array and second.is_array, stopped
    )


def _combine_structs(
    form: abstract_values.Struct, value: Any, scope: Scope, depth: int
) -> abstract_values.Struct | None:
    """Widen child by child. A key that only one side has is absent on the other."""
    mine, theirs = form.layout, (take_apart(value) or (form.layout,))[0]
    if mine.setting != theirs.setting or (mine.keys != theirs.keys and not isinstance(value, dict)):
        return None
    keys = tuple(dict.fromkeys(mine.keys + theirs.keys))
    layout = replace(mine, keys=keys, fields=tuple(dict.fromkeys(mine.fields + theirs.fields)))
    known = dict(zip(abstract_values.slots(mine), form.children, strict=True))
    children = [
        widen(known.get(slot, abstract_values.Same(MISSING)), child, scope, depth + 1)
        for slot, child in zip(
            abstract_values.slots(layout), abstract_values.children_for(layout, value), strict=True
        )
    ]
    in_order = [key for key in keys if key in theirs.keys] == list(theirs.keys)
    return abstract_values.Struct(layout, children, form.sources, form.is_ordered and in_order)


def _sort_of_form(form: abstract_values.Form) -> Any:
    if isinstance(form, abstract_values.Same):
        return abstract_values.sort_of(form.value)
    return "number" if isinstance(form, abstract_values.Number) else "data"


def _lowest_sign(number: Any) -> int:
    if isinstance(number, tensors.Scalar):
        return number.positive + number.nonnegative - 1
    return int(number > 0) - int(number < 0)
