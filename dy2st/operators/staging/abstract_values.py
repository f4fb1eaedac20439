"""The form that several values have in common, leaf by leaf.

A form says which parts stay Python and which the graph must carry. `merging.widen` finds it,
`flatten` turns a value into the variables that a block yields, and `rebuild` turns those back.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir import ListType, TensorType, Type, Var
from .. import tensors
from ..state.pytree import Layout, is_plain, same, take_apart
from ..state.sentinels import MISSING, PLACEHOLDER, UNCHANGED, Conflict, Opaque, is_absent
from ..state.trace import current
from ..state.user_code import is_library
from . import choice, dynamic_lists

_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64"}
_SELECTOR = TensorType("int64", ())


@dataclass
class Rebuild:
    """The source of variables for `rebuild`, and what to do with what it makes."""

    vars: Iterator[Var]
    on_conflict: Callable[[Broken, str], Conflict]
    on_container: Callable[[Any, list[Any]], Any] = lambda container, sources: container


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
        if number_kind(value):
            return [_as_tensor(value, self.type)]
        return [current().recorder.var(value.value if isinstance(value, tensors.Array) else value)]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        current().merged.add(var := next(source.vars))
        value = current().recorder.value(var, stop_gradient=self.stop_gradient)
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
        pairs = zip(self.children, children_for(self.layout, value), strict=True)
        return [var for child, item in pairs for var in flatten(child, item)]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        pairs = zip(self.children, self.layout.labels(), strict=True)
        built = self.layout.build([child.rebuild(source, label + step) for child, step in pairs])
        if not self.is_ordered:
            current().unordered[id(built)] = built
        return source.on_container(built, self.sources)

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
        return [_SELECTOR, *(ListType(one) for one in dynamic_lists.item_types(self.item))]

    def yields(self, value: Any) -> list[Var]:
        run = dynamic_lists.pack(value, self.item)
        return [_as_tensor(run.length, _SELECTOR), *run.arrays]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        length = Number(int, 0).rebuild(source, label)
        arrays = [next(source.vars) for _ in self.item.types()]
        built = self.kind([dynamic_lists.Run(self.item, arrays, length, source.on_conflict, label)])
        return source.on_container(built, self.sources)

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
        is_choice = type(value) is choice.Choice
        given = {self._sort(one): one for one in (value.options if is_choice else [value])}
        positions = [list(self.options).index(sort) for sort in given]
        selector = value.renumbered(positions) if is_choice else positions[0]
        pairs = [(form, given.get(sort, PLACEHOLDER)) for sort, form in self.options.items()]
        return [_as_tensor(selector, _SELECTOR), *(var for p in pairs for var in flatten(*p))]

    def rebuild(self, source: Rebuild, label: str) -> Any:
        selector = Number(int, 0).rebuild(source, label)
        return choice.Choice(selector, [f.rebuild(source, label) for f in self.options.values()])

    def skeleton(self) -> Any:
        return [(sort, option.skeleton()) for sort, option in self.options.items()]

    def _sort(self, value: Any) -> Any:
        return sort if (sort := sort_of(value)) in self.options else "data"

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
    impersonal = all(is_plain(one) or is_absent(one) or one is UNCHANGED for one in constants)
    return impersonal and bool(form.types()) and not is_broken(form)


def slots(layout: Layout) -> list[tuple[bool, Any]]:
    return [(False, key) for key in layout.keys] + [(True, name) for name in layout.fields]


def children_for(layout: Layout, value: Any) -> list[Any]:
    own, children = take_apart(value) or (layout, [])
    found = dict(zip(slots(own), children, strict=True))
    return [found.get(slot, MISSING) for slot in slots(layout)]


def sort_of(value: Any) -> Any:
    """Values of different sorts never merge, but can be the options of a choice."""
    if value is None or value is UNCHANGED:
        return value
    if is_absent(value):
        return MISSING
    if number_kind(value):
        return "number"
    if isinstance(value, types.MethodType):
        return id(value.__func__), id(value.__self__)
    return (id(value),) if callable(value) and not isinstance(value, Opaque) else "data"


def number_kind(value: Any) -> type | None:
    if isinstance(value, tensors.Scalar):
        return value.kind
    if isinstance(value, (np.bool_, np.integer, np.floating)):
        value = value.item()
    if isinstance(value, int) and is_library(type(value).__module__) and callable(value):
        return int  # Paddle's `x.size`
    if type(value) is int and not -(2**63) <= value < 2**63:
        return float
    return type(value) if type(value) in _NUMBER_DTYPES else None


def equivalent(first: Any, second: Any) -> bool:
    if first is second or (is_absent(first) and is_absent(second)):
        return True
    tensor_types = (paddle.pir.Value, paddle.Tensor)
    if isinstance(first, tensor_types) and isinstance(second, tensor_types):
        var = current().recorder.var
        return number_kind(first) is number_kind(second) and var(first) is var(second)
    if isinstance(first, types.MethodType):
        return bool(sort_of(first) == sort_of(second))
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


def tensor_form(value: Any) -> Tensor:
    is_array = isinstance(value, tensors.Array)
    tensor = value.value if is_array else value
    return Tensor(current().recorder.var(tensor).tensor, is_array, tensor.stop_gradient)


def summary(value: Any) -> str:
    """A few words on a value, for an error."""
    if is_absent(value):
        return "not bound"
    if value is UNCHANGED:
        return "as before the call"
    if is_plain(value) and not isinstance(value, tuple):
        return f"{value!r:.40}"
    if tensors.is_staged(value):
        return kind.__name__ if (kind := number_kind(value)) else str(tensor_form(value))
    if type(value) is choice.Choice:
        return " or ".join(map(summary, value.options))
    if type(value) in (list, tuple) and not dynamic_lists.is_grown(value):
        return f"a {type(value).__name__} of {len(value)}"
    return f"a {type(value).__name__}"
