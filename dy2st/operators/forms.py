"""Rule 2: the form that several values have in common, leaf by leaf.

A form says which parts stay Python and which the graph must carry. `widen` finds it, `flatten`
turns a value into the variables that a block yields, and `rebuild` turns such variables back.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import paddle

from ..errors import ConversionError
from ..ir import ListType, TensorType, Type, Var
from . import choices, runs, tensors
from .libraries import is_library
from .scopes import ITEMS, Scope
from .sentinels import MISSING, PLACEHOLDER, UNCHANGED, Conflict, Opaque, is_absent
from .structures import Layout, is_plain, same, take_apart
from .trace import current

_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64"}
_NUMBER_KINDS = list(_NUMBER_DTYPES)  # each can stand for those before it
_SELECTOR = TensorType("int64", ())
_DEEPEST = 40
_SIZE = getattr(paddle, "Size", list)  # the list that `x.shape` gives


@dataclass
class Rebuild:
    """The source of variables for `rebuild`, and what to do with what it makes."""

    vars: Iterator[Var]
    on_conflict: Callable[[Broken, str], Conflict]
    on_container: Callable[[Any, Struct], None] = lambda container, form: None


class Form:
    def types(self) -> list[Type]:
        return []

    def yields(self, value: Any) -> list[Var]:
        return []

    def rebuild(self, source: Rebuild, label: str) -> Any:
        return PLACEHOLDER

    def skeleton(self) -> Any:
        """Equal for forms that lay their variables out alike."""
        return type(self)

    def __str__(self) -> str:
        return "nothing"


NOTHING = Form()


@dataclass(eq=False)
class Same(Form):
    """One object, or equal Python values."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and equivalent(self.value, other.value)

    def rebuild(self, source: Rebuild, label: str) -> Any:
        return self.value

    def skeleton(self) -> Any:
        return self

    def __str__(self) -> str:
        return summary(self.value)


@dataclass
class Broken(Form):
    """Values with nothing in common."""

    difference: str = field(default="", compare=False)
    sides: tuple[str, str] = field(default=("", ""), compare=False)
    earlier: Conflict | None = field(default=None, compare=False)

    def rebuild(self, source: Rebuild, label: str) -> Any:
        return source.on_conflict(self, label) if self.earlier is None else self.earlier

    def __str__(self) -> str:
        return "values that cannot merge"


@dataclass
class Number(Form):
    kind: type
    sign: int = -1  # the lowest that it can have

    def types(self) -> list[Type]:
        return [TensorType(_NUMBER_DTYPES[self.kind], ())]

    def yields(self, value: Any) -> list[Var]:
        return [_as_tensor(value, TensorType(_NUMBER_DTYPES[self.kind], ()))]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        value = current().recorder.value(next(source.vars))
        number = tensors.Scalar(value, nonnegative=self.sign >= 0)
        number.positive = self.sign > 0
        return number

    def skeleton(self) -> Any:
        return self.kind

    def __str__(self) -> str:
        return self.kind.__name__


@dataclass
class Tensor(Form):
    type: TensorType
    is_array: bool = False
    stop_gradient: bool = field(default=True, compare=False)

    def types(self) -> list[Type]:
        return [self.type]

    def yields(self, value: Any) -> list[Var]:
        if _number_kind(value):
            return [_as_tensor(value, self.type)]
        return [current().recorder.var(value.value if self.is_array else value)]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        value = current().recorder.value(next(source.vars), stop_gradient=self.stop_gradient)
        return tensors.Array(value) if self.is_array else value

    def skeleton(self) -> Any:
        return self.type.dtype, len(self.type.shape), self.is_array

    def __str__(self) -> str:
        return f"{'a NumPy ' * self.is_array}{self.type}"


@dataclass
class Struct(Form):
    layout: Layout
    children: list[Form]
    sources: list[Any] = field(compare=False)  # the objects that a rebuilt one may be
    is_ordered: bool = True

    def types(self) -> list[Type]:
        return [one for child in self.children for one in child.types()]

    def yields(self, value: Any) -> list[Var]:
        pairs = zip(self.children, _children_for(self.layout, value), strict=True)
        return [var for child, item in pairs for var in flatten(child, item)]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        pairs = zip(self.children, self.layout.labels(), strict=True)
        built = self.layout.build([child.rebuild(source, label + step) for child, step in pairs])
        if not self.is_ordered:
            current().unordered[id(built)] = built
        source.on_container(built, self)
        return built

    def skeleton(self) -> Any:
        return self.layout, [child.skeleton() for child in self.children]

    def __str__(self) -> str:
        if self.layout.kind in (list, tuple):
            return f"a {self.layout.kind.__name__} of {len(self.children)}"
        return f"a {self.layout.kind.__name__}"


@dataclass
class Grown(Form):
    """A list or tuple whose length depends on a tensor."""

    kind: type
    item: Form
    sources: list[Any] = field(compare=False)

    def types(self) -> list[Type]:
        return [_SELECTOR, *(ListType(one) for one in runs.item_types(self.item))]

    def yields(self, value: Any) -> list[Var]:
        run = runs.pack(value, self.item)
        return [_as_tensor(run.length, _SELECTOR), *run.arrays]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        length = Number(int, 0).rebuild(source, label)
        arrays = [next(source.vars) for _ in self.item.types()]
        built = self.kind([runs.Run(self.item, arrays, length, source.on_conflict, label)])
        source.on_container(built, Struct(Layout(self.kind, ()), [], self.sources))
        return built

    def skeleton(self) -> Any:
        return self.kind, self.item.skeleton()

    def __str__(self) -> str:
        return f"a {self.kind.__name__} of {self.item}"


@dataclass
class OneOf(Form):
    """Values of unlike sorts, with a selector that says which is meant."""

    options: dict[Any, Form]

    def types(self) -> list[Type]:
        return [_SELECTOR, *(one for option in self.options.values() for one in option.types())]

    def yields(self, value: Any) -> list[Var]:
        is_choice = type(value) is choices.Choice
        given = {self._sort(one): one for one in (value.options if is_choice else [value])}
        positions = [list(self.options).index(sort) for sort in given]
        selector = value.renumbered(positions) if is_choice else positions[0]
        pairs = [(form, given.get(sort, PLACEHOLDER)) for sort, form in self.options.items()]
        return [_as_tensor(selector, _SELECTOR), *(var for p in pairs for var in flatten(*p))]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        selector = Number(int, 0).rebuild(source, label)
        return choices.Choice(selector, [f.rebuild(source, label) for f in self.options.values()])

    def skeleton(self) -> Any:
        return [(sort, option.skeleton()) for sort, option in self.options.items()]

    def _sort(self, value: Any) -> Any:
        return sort if (sort := _sort_of(value)) in self.options else "data"

    def __str__(self) -> str:
        return " or ".join(map(str, self.options.values()))


def flatten(form: Form, value: Any) -> list[Var]:
    if value is PLACEHOLDER:
        return [current().recorder.add("undefined", types=[one])[0] for one in form.types()]
    return form.yields(value)


def sample(form: Form) -> Any:
    """A value of this form that belongs to no graph, only to be widened with."""
    unreached = Conflict(lambda: ConversionError("the items of a list cannot merge"))
    variables = (Var(one) for one in form.types())
    return form.rebuild(Rebuild(variables, lambda broken, label: unreached), "")


def widen(form: Form, value: Any, scope: Scope, depth: int = 0) -> Form:
    """The narrowest form that covers both `form` and `value`."""
    if value is PLACEHOLDER or isinstance(form, Broken):
        return form
    if isinstance(value, Conflict):
        return Broken(earlier=value)
    if depth > _DEEPEST:
        return Broken("nesting without end", (str(form), summary(value)))
    if form is NOTHING and scope.holds(value):
        return Same(value)
    if isinstance(form, Same):
        if equivalent(form.value, value):
            return form
        if type(form.value) is choices.Choice:
            return widen(_absorb(NOTHING, form.value, scope, depth), value, scope, depth)
    return _absorb(form, value, scope, depth)


def loosened(value: Any, *, is_counter: bool = False) -> Form:
    """The form of a value that a loop is expected to replace."""
    is_variable = tensors.is_staged(value) or (is_counter and type(value) is int)
    return _describe(value, Scope(), 0) if is_variable else Same(value)


def opened(form: Form, scope: Scope) -> Form:
    """Look into a container now, before another path's writes to it are put in place."""
    is_container = isinstance(form, Same) and _sort_of(form.value) == "data"
    if is_container and type(form.value) is not choices.Choice:  # type: ignore[attr-defined]
        return _opened(form, scope, 0)
    return form


def parts(form: Form) -> Iterator[Form]:
    """A form and all those inside it."""
    yield form
    if isinstance(form, (Struct, Grown, OneOf)):
        inner = [form.item] if isinstance(form, Grown) else []
        inner += form.children if isinstance(form, Struct) else []
        for one in form.options.values() if isinstance(form, OneOf) else inner:
            yield from parts(one)


def is_broken(form: Form) -> bool:
    return any(isinstance(one, Broken) for one in parts(form))


def is_general(form: Form) -> bool:
    """Whether a form carries something, and names no object of one particular attempt."""
    constants = [one.value for one in parts(form) if isinstance(one, Same)]
    impersonal = all(is_plain(one) or is_absent(one) for one in constants)
    return impersonal and bool(form.types()) and not is_broken(form)


def outline(value: Any) -> str:
    """The same for values that a loop would settle alike."""
    if isinstance(value, (list, tuple)) and not runs.is_grown(value):
        return f"[{','.join(map(outline, value[:16]))}]"
    return "number" if _number_kind(value) else summary(value)


def _absorb(form: Form, value: Any, scope: Scope, depth: int) -> Form:
    options = dict(form.options) if isinstance(form, OneOf) else {}
    if not options and form is not NOTHING:
        options[_sort_of_form(form)] = form
    for one in value.options if type(value) is choices.Choice else [value]:
        sort = _sort_of(one)
        if isinstance(one, Conflict):
            return Broken(earlier=one)
        if sort in options:
            options[sort] = _combine(options[sort], one, scope, depth)
        else:
            options[sort] = Same(one) if scope.holds(one) else _describe(one, scope, depth)
    if broken := next((one for one in options.values() if isinstance(one, Broken)), None):
        return broken
    if difference := _reconcile(options, scope):
        return Broken(difference, (str(form), summary(value)))
    return OneOf(options) if len(options) > 1 else next(iter(options.values()))


def _reconcile(options: dict[Any, Form], scope: Scope) -> str:
    """Fold a number into a tensor of one element, and say what is wrong with the rest."""
    if {"number", "data"} & options.keys() and any(type(sort) is tuple for sort in options):
        return "types"
    if "number" in options and "data" in options:
        number, data = (_opened(options[sort], scope, 0) for sort in ("number", "data"))
        if not isinstance(data, Tensor) or not isinstance(number, Number):
            return "types"
        if all(size == 1 for size in data.type.shape):
            dtype = data.type.dtype
            widest = float if data.type.is_inexact else bool if dtype == "bool" else int
            if _NUMBER_KINDS.index(number.kind) <= _NUMBER_KINDS.index(widest):
                del options["number"]
                options["data"] = data
    return ""


def _opened(form: Form, scope: Scope, depth: int) -> Form:
    return _describe(form.value, scope, depth) if isinstance(form, Same) else form


def _describe(value: Any, scope: Scope, depth: int) -> Form:
    """The form of one value, with its outermost part left to the graph."""
    if kind := _number_kind(value):
        return Number(kind, _lowest_sign(value) if kind is int and scope is not ITEMS else -1)
    if tensors.is_staged(value):
        is_array = isinstance(value, tensors.Array)
        tensor = value.value if is_array else value
        return Tensor(current().recorder.var(tensor).tensor, is_array, tensor.stop_gradient)
    pieces = None if _sort_of(value) != "data" else take_apart(value)
    if pieces is None:
        return Same(value)
    if runs.is_grown(value):
        return _combine(Grown(type(value), NOTHING, []), value, scope, depth)
    _read_whole(value)
    layout, children = take_apart(value) or pieces
    return Struct(layout, [widen(NOTHING, one, scope, depth + 1) for one in children], [value])


def _read_whole(value: Any) -> None:
    outside = current().outside
    if outside.has(value):
        (outside.observe if isinstance(value, (list, tuple, dict)) else outside.depend_on)(value)


def _combine(form: Form, value: Any, scope: Scope, depth: int) -> Form:
    """Widen a form with a value of its own sort."""
    if isinstance(form, Same) and equivalent(form.value, value):
        return form
    form = _opened(form, scope, depth)
    broken = Broken("types", (str(form), summary(value)))
    if isinstance(form, Broken):
        return form
    if isinstance(form, Number):
        kind = max(form.kind, _number_kind(value) or bool, key=_NUMBER_KINDS.index)
        return Number(kind, min(form.sign, _lowest_sign(value)) if kind is int else -1)
    if isinstance(form, Tensor):
        other = _describe(value, scope, depth)
        alike = isinstance(other, Tensor) and other.is_array == form.is_array
        return _combine_tensors(form, other) if alike and isinstance(other, Tensor) else broken
    if isinstance(form, Same):
        return replace(broken, difference="values" if type(value) is type(form.value) else "types")
    assert isinstance(form, (Struct, Grown))
    kind = form.layout.kind if isinstance(form, Struct) else form.kind
    if kind is not type(value) and {kind, type(value)} == {list, _SIZE}:
        value = list(value)
        if isinstance(form, Struct):
            kind, form = list, replace(form, layout=replace(form.layout, kind=list))
    if type(value) is not kind:
        return broken
    _read_whole(value)
    sources = form.sources + [value] * all(value is not one for one in form.sources)
    if isinstance(form, Struct) and not runs.is_grown(value):
        if combined := _combine_structs(form, value, scope, depth):
            return replace(combined, sources=sources)
    if kind not in (list, tuple):
        return replace(broken, difference="structures")
    item = form.item if isinstance(form, Grown) else runs.item_form(sample(form))
    for part in value:
        if isinstance(part, runs.BrokenRun):
            return Broken(earlier=Conflict(part.error))
    return Grown(kind, runs.item_form(value, item), sources)


def _combine_tensors(first: Tensor, second: Tensor) -> Form:
    one, other, sides = first.type.shape, second.type.shape, (str(first), str(second))
    if first.type.dtype != second.type.dtype:
        return Broken("dtypes", sides)
    if {one, other} == {(), (1,)}:
        shape: tuple[int | None, ...] = (1,)  # Eager's integer `//` turns one into the other.
    elif len(one) == len(other):
        shape = tuple(a if a == b else None for a, b in zip(one, other, strict=True))
    else:
        return Broken("ranks", sides)
    stopped = first.stop_gradient and second.stop_gradient
    return Tensor(TensorType(first.type.dtype, shape), first.is_array, stopped)


def _combine_structs(form: Struct, value: Any, scope: Scope, depth: int) -> Struct | None:
    """Widen child by child. A key that only one side has is absent on the other."""
    mine, theirs = form.layout, (take_apart(value) or (form.layout,))[0]
    if mine.setting != theirs.setting or (mine.keys != theirs.keys and not isinstance(value, dict)):
        return None
    keys = tuple(dict.fromkeys(mine.keys + theirs.keys))
    layout = replace(mine, keys=keys, fields=tuple(dict.fromkeys(mine.fields + theirs.fields)))
    known = dict(zip(_slots(mine), form.children, strict=True))
    children = [
        widen(known.get(slot, Same(MISSING)), child, scope, depth + 1)
        for slot, child in zip(_slots(layout), _children_for(layout, value), strict=True)
    ]
    in_order = [key for key in keys if key in theirs.keys] == list(theirs.keys)
    return Struct(layout, children, form.sources, form.is_ordered and in_order)


def _slots(layout: Layout) -> list[tuple[bool, Any]]:
    return [(False, key) for key in layout.keys] + [(True, name) for name in layout.fields]


def _children_for(layout: Layout, value: Any) -> list[Any]:
    own, children = take_apart(value) or (layout, [])
    found = dict(zip(_slots(own), children, strict=True))
    return [found.get(slot, MISSING) for slot in _slots(layout)]


def _sort_of(value: Any) -> Any:
    """Values of different sorts never merge, but can be the options of a choice."""
    if value is None or value is UNCHANGED:
        return value
    if is_absent(value):
        return MISSING
    if _number_kind(value):
        return "number"
    if isinstance(value, types.MethodType):
        return id(value.__func__), id(value.__self__)
    return (id(value),) if callable(value) and not isinstance(value, Opaque) else "data"


def _sort_of_form(form: Form) -> Any:
    if isinstance(form, Same):
        return _sort_of(form.value)
    return "number" if isinstance(form, Number) else "data"


def _number_kind(value: Any) -> type | None:
    if isinstance(value, tensors.Scalar):
        return value.kind
    if isinstance(value, (np.bool_, np.integer, np.floating)):
        value = value.item()
    if isinstance(value, int) and is_library(type(value).__module__) and callable(value):
        return int  # Paddle's `x.size`
    if type(value) is int and not -(2**63) <= value < 2**63:
        return float
    return type(value) if type(value) in _NUMBER_DTYPES else None


def _lowest_sign(number: Any) -> int:
    if isinstance(number, tensors.Scalar):
        return number.positive + number.nonnegative - 1
    return int(number > 0) - int(number < 0)


def equivalent(first: Any, second: Any) -> bool:
    if first is second or (is_absent(first) and is_absent(second)):
        return True
    tensor_types = (paddle.pir.Value, paddle.Tensor)
    if isinstance(first, tensor_types) and isinstance(second, tensor_types):
        var = current().recorder.var
        return _number_kind(first) is _number_kind(second) and var(first) is var(second)
    if isinstance(first, types.MethodType):
        return bool(_sort_of(first) == _sort_of(second))
    comparable = is_plain(second) or type(second) in (np.ndarray, set)
    return comparable and same(first, second)


def _as_tensor(number: Any, kind: TensorType) -> Var:
    recorder, shape = current().recorder, [1] * len(kind.shape)
    if not isinstance(number, tensors.Scalar):
        dtype = "float32" if kind.dtype == "bfloat16" else kind.dtype
        with np.errstate(over="ignore"):
            number = recorder.constant(np.full(shape, number, dtype))
    elif shape:
        number = paddle.reshape(number, shape)
    if recorder.var(number).tensor.dtype != kind.dtype:
        number = paddle.cast(number, kind.dtype)
    return recorder.var(number)


def summary(value: Any) -> str:
    """A few words on a value, for an error."""
    if is_absent(value):
        return "not bound"
    if value is UNCHANGED:
        return "as before the call"
    if is_plain(value) and not isinstance(value, tuple):
        return f"{value!r:.40}"
    if tensors.is_staged(value):
        return str(_describe(value, ITEMS, 0))
    if type(value) is choices.Choice:
        return " or ".join(map(summary, value.options))
    if type(value) in (list, tuple) and not runs.is_grown(value):
        return f"a {type(value).__name__} of {len(value)}"
    return f"a {type(value).__name__}"
