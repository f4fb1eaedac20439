"""Merging: widening a form, leaf by leaf, until it covers every value that reaches a place."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import paddle

from ..ir import TensorType
from . import choices, forms, runs, tensors
from .scopes import ITEMS, Scope
from .sentinels import MISSING, PLACEHOLDER, Conflict
from .structures import take_apart
from .trace import current

_NUMBER_KINDS = [bool, int, float]  # each can stand for those before it
_DEEPEST = 40


def widen(form: forms.Form, value: Any, scope: Scope, depth: int = 0) -> forms.Form:
    """The narrowest form that covers both `form` and `value`."""
    if value is PLACEHOLDER or isinstance(form, forms.Broken):
        return form
    if isinstance(value, Conflict):
        return forms.Broken(earlier=value)
    if depth > _DEEPEST:
        return forms.Broken("nesting without end", (str(form), forms.summary(value)))
    if form is forms.NOTHING and scope.holds(value):
        return forms.Same(value)
    if isinstance(form, forms.Same):
        if forms.equivalent(form.value, value):
            return form
        if type(form.value) is choices.Choice:
            return widen(_absorb(forms.NOTHING, form.value, scope, depth), value, scope, depth)
    return _absorb(form, value, scope, depth)


def loosened(value: Any, *, is_counter: bool = False) -> forms.Form:
    """The form of a value that a loop is expected to replace."""
    is_variable = tensors.is_staged(value) or (is_counter and type(value) is int)
    return _describe(value, Scope(), 0) if is_variable else forms.Same(value)


def opened(form: forms.Form, scope: Scope) -> forms.Form:
    """Look into a container now, before another path's writes to it are put in place."""
    is_container = isinstance(form, forms.Same) and forms.sort_of(form.value) == "data"
    if is_container and type(form.value) is not choices.Choice:  # type: ignore[attr-defined]
        return _opened(form, scope, 0)
    return form


def outline(value: Any) -> str:
    """The same for values that a loop would settle alike."""
    if isinstance(value, (list, tuple)) and not runs.is_grown(value):
        return f"[{','.join(map(outline, value[:16]))}]"
    return "number" if forms.number_kind(value) else forms.summary(value)


def _absorb(form: forms.Form, value: Any, scope: Scope, depth: int) -> forms.Form:
    options = dict(form.options) if isinstance(form, forms.OneOf) else {}
    if not options and form is not forms.NOTHING:
        options[_sort_of_form(form)] = form
    for one in value.options if type(value) is choices.Choice else [value]:
        sort = forms.sort_of(one)
        if isinstance(one, Conflict):
            return forms.Broken(earlier=one)
        if sort in options:
            options[sort] = _combine(options[sort], one, scope, depth)
        else:
            options[sort] = forms.Same(one) if scope.holds(one) else _describe(one, scope, depth)
    if broken := next((one for one in options.values() if isinstance(one, forms.Broken)), None):
        return broken
    if difference := _reconcile(options, scope):
        return forms.Broken(difference, (str(form), forms.summary(value)))
    return forms.OneOf(options) if len(options) > 1 else next(iter(options.values()))


def _reconcile(options: dict[Any, forms.Form], scope: Scope) -> str:
    """Fold a number into a tensor of one element, and say what is wrong with the rest."""
    if {"number", "data"} & options.keys() and any(type(sort) is tuple for sort in options):
        return "types"
    if "number" in options and "data" in options:
        number, data = (_opened(options[sort], scope, 0) for sort in ("number", "data"))
        if not isinstance(data, forms.Tensor) or not isinstance(number, forms.Number):
            return "types"
        if all(size == 1 for size in data.type.shape):
            dtype = data.type.dtype
            widest = float if data.type.is_inexact else bool if dtype == "bool" else int
            if _NUMBER_KINDS.index(number.kind) <= _NUMBER_KINDS.index(widest):
                del options["number"]
                options["data"] = data
    return ""


def _opened(form: forms.Form, scope: Scope, depth: int) -> forms.Form:
    return _describe(form.value, scope, depth) if isinstance(form, forms.Same) else form


def _describe(value: Any, scope: Scope, depth: int) -> forms.Form:
    """The form of one value, with its outermost part left to the graph."""
    if kind := forms.number_kind(value):
        return forms.Number(kind, _lowest_sign(value) if kind is int and scope is not ITEMS else -1)
    if tensors.is_staged(value):
        return forms.tensor_form(value)
    pieces = None if forms.sort_of(value) != "data" else take_apart(value)
    if pieces is None:
        return forms.Same(value)
    if runs.is_grown(value):
        return _combine(forms.Grown(type(value), forms.NOTHING, []), value, scope, depth)
    _read_whole(value)
    layout, children = take_apart(value) or pieces
    return forms.Struct(
        layout, [widen(forms.NOTHING, one, scope, depth + 1) for one in children], [value]
    )


def _read_whole(value: Any) -> None:
    outside = current().outside
    if outside.has(value):
        (outside.observe if isinstance(value, (list, tuple, dict)) else outside.depend_on)(value)


def _combine(form: forms.Form, value: Any, scope: Scope, depth: int) -> forms.Form:
    """Widen a form with a value of its own sort."""
    if isinstance(form, forms.Same) and forms.equivalent(form.value, value):
        return form
    form = _opened(form, scope, depth)
    broken = forms.Broken("types", (str(form), forms.summary(value)))
    if isinstance(form, forms.Broken):
        return form
    if isinstance(form, forms.Number):
        kind = max(form.kind, forms.number_kind(value) or bool, key=_NUMBER_KINDS.index)
        return forms.Number(kind, min(form.sign, _lowest_sign(value)) if kind is int else -1)
    if isinstance(form, forms.Tensor):
        other = _describe(value, scope, depth)
        return _combine_tensors(form, other) if isinstance(other, forms.Tensor) else broken
    if isinstance(form, forms.Same):
        return replace(broken, difference="values" if type(value) is type(form.value) else "types")
    assert isinstance(form, (forms.Struct, forms.Grown))
    kind = form.layout.kind if isinstance(form, forms.Struct) else form.kind
    if kind is not type(value) and {kind, type(value)} == {list, paddle.Size}:
        value = list(value)
        if isinstance(form, forms.Struct):
            kind, form = list, replace(form, layout=replace(form.layout, kind=list))
    if type(value) is not kind:
        return broken
    _read_whole(value)
    sources = [*form.sources, value]
    if isinstance(form, forms.Struct) and not runs.is_grown(value):
        if combined := _combine_structs(form, value, scope, depth):
            return replace(combined, sources=sources)
    if not isinstance(value, (list, tuple)) or kind not in (list, tuple):
        return replace(broken, difference="structures")
    item = form.item if isinstance(form, forms.Grown) else runs.item_form(forms.sample(form))
    for part in value:
        if isinstance(part, runs.BrokenRun):
            return forms.Broken(earlier=Conflict(part.error))
    return forms.Grown(kind, runs.item_form(value, item), sources)


def _combine_tensors(first: forms.Tensor, second: forms.Tensor) -> forms.Form:
    one, other, sides = first.type.shape, second.type.shape, (str(first), str(second))
    if first.type.dtype != second.type.dtype:
        return forms.Broken("dtypes", sides)
    if {one, other} == {(), (1,)}:
        shape: tuple[int | None, ...] = (1,)  # Eager's integer `//` turns one into the other.
    elif len(one) == len(other):
        shape = tuple(a if a == b else None for a, b in zip(one, other, strict=True))
    else:
        return forms.Broken("ranks", sides)
    stopped = first.stop_gradient and second.stop_gradient
    return forms.Tensor(
        TensorType(first.type.dtype, shape), first.is_array and second.is_array, stopped
    )


def _combine_structs(
    form: forms.Struct, value: Any, scope: Scope, depth: int
) -> forms.Struct | None:
    """Widen child by child. A key that only one side has is absent on the other."""
    mine, theirs = form.layout, (take_apart(value) or (form.layout,))[0]
    if mine.setting != theirs.setting or (mine.keys != theirs.keys and not isinstance(value, dict)):
        return None
    keys = tuple(dict.fromkeys(mine.keys + theirs.keys))
    layout = replace(mine, keys=keys, fields=tuple(dict.fromkeys(mine.fields + theirs.fields)))
    known = dict(zip(forms.slots(mine), form.children, strict=True))
    children = [
        widen(known.get(slot, forms.Same(MISSING)), child, scope, depth + 1)
        for slot, child in zip(forms.slots(layout), forms.children_for(layout, value), strict=True)
    ]
    in_order = [key for key in keys if key in theirs.keys] == list(theirs.keys)
    return forms.Struct(layout, children, form.sources, form.is_ordered and in_order)


def _sort_of_form(form: forms.Form) -> Any:
    if isinstance(form, forms.Same):
        return forms.sort_of(form.value)
    return "number" if isinstance(form, forms.Number) else "data"


def _lowest_sign(number: Any) -> int:
    if isinstance(number, tensors.Scalar):
        return number.positive + number.nonnegative - 1
    return int(number > 0) - int(number < 0)
