"""Abstract values: what the values that reach one place on several paths have in common.

An abstract value says which parts of a value stay Python objects, and which the graph *carries* as
results of an `if` or variables of a `while`. They form a lattice, from `BOTTOM` (no value yet) to
`Conflict` (values that cannot merge), and `join.widen` moves up it. `flatten` turns a value into
the variables that a block yields, and `rebuild` makes a value from such variables.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle

from ...errors import ConversionError, user_location
from ...ir import INDEX, ListType, TensorType, Type, Var
from ...ir.dtypes import NUMBER_DTYPES
from ...user_code import is_library
from .. import tensors
from ..state.caveats import Caveats, warn
from ..state.graph_value import Value
from ..state.pytree import Layout, flatten_one_level, is_immutable, same
from ..state.sentinels import MISSING, PLACEHOLDER, UNCHANGED, Opaque, Poison, is_absent
from ..state.trace import current
from . import choice, dynamic_lists
from .diagnostics import Mismatch


class Tag(enum.Enum):
    """The tags of values that may merge with others of their tag. See `tag_of`."""

    NUMBER = enum.auto()
    DATA = enum.auto()  # tensors, containers and every other object that is not callable


@dataclass
class Rebuild:
    """What `rebuild` needs: the variables, and callbacks for conflicts and new containers."""

    vars: Iterator[Var]
    on_conflict: Callable[[Mismatch, str], Poison]
    on_container: Callable[[object, list[object]], object] = lambda container, sources: container


class AbstractValue:
    """The base class. Its only direct instance is `BOTTOM`."""

    def types(self) -> list[Type]:
        """The types of the variables that carry such a value."""
        return []

    def yields(self, value: object) -> list[Var]:
        """The variables that carry `value`, which this abstract value covers."""
        return []

    def rebuild(self, source: Rebuild, label: str) -> object:
        """Make a value from variables. `label` names it within its place, for errors."""
        return PLACEHOLDER

    def skeleton(self) -> object:
        """A key that is equal for abstract values whose variables correspond one to one."""
        return type(self)

    def __str__(self) -> str:
        return "nothing"


BOTTOM = AbstractValue()


@dataclass(eq=False)
class Static(AbstractValue):
    """The same object, or equal Python values, on every path. The graph carries nothing."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and equivalent(self.value, other.value)

    def rebuild(self, source: Rebuild, label: str) -> object:
        return self.value

    def skeleton(self) -> object:
        return self

    def __str__(self) -> str:
        return summary(self.value)


@dataclass
class Conflict(AbstractValue):
    """Values that cannot merge. The result is a Poison, so that only a use of it is an error."""

    cause: Mismatch | Poison = field(compare=False)  # a Poison, if one of them had failed before

    def rebuild(self, source: Rebuild, label: str) -> Poison:
        cause = self.cause
        return cause if isinstance(cause, Poison) else source.on_conflict(cause, label)

    def __str__(self) -> str:
        return "values that cannot merge"


@dataclass
class Number(AbstractValue):
    """A Python number that differs between paths, carried as a Scalar."""

    kind: type
    sign: int = -1  # the lowest that it can have

    def types(self) -> list[Type]:
        return [TensorType(NUMBER_DTYPES[self.kind], ())]

    def yields(self, value: object) -> list[Var]:
        var = _as_tensor(value, TensorType(NUMBER_DTYPES[self.kind], ()))
        is_own = self.kind is (int if type(value) is int else number_kind(value))
        return [var if is_own else _promoted(value, var)]

    def rebuild(self, source: Rebuild, label: str) -> tensors.Scalar:
        value = current().recorder.value(next(source.vars))
        number = tensors.Scalar(value, nonnegative=self.sign >= 0)
        number.positive = self.sign > 0
        return number

    def skeleton(self) -> object:
        return self.kind

    def __str__(self) -> str:
        return self.kind.__name__


@dataclass
class Tensor(AbstractValue):
    """A tensor or a staged NumPy array. Sizes that differ between paths are unknown."""

    type: TensorType
    is_array: bool = False
    stop_gradient: bool = field(default=True, compare=False)
    is_number: bool = False  # These two are as in `tensors.Array`, and hold if they do on any path.
    is_snapshot: bool = False

    def types(self) -> list[Type]:
        return [self.type]

    def yields(self, value: Any) -> list[Var]:
        if number_kind(value):
            return [_promoted(value, _as_tensor(value, self.type))]
        return [current().recorder.var(tensors.held_value(value))]

    def rebuild(self, source: Rebuild, label: str) -> object:
        current().mark_merged(var := next(source.vars))
        value = current().recorder.value(var, stop_gradient=self.stop_gradient)
        if not self.is_array:
            return value
        return tensors.Array(value, is_number=self.is_number, is_snapshot=self.is_snapshot)

    def skeleton(self) -> object:
        return self.type.dtype, len(self.type.shape), self.is_array

    def __str__(self) -> str:
        return f"{'a NumPy ' * self.is_array}{self.type}"


@dataclass
class Struct(AbstractValue):
    """A container or plain object with the same layout on every path."""

    layout: Layout
    children: list[AbstractValue]
    sources: list[object] = field(compare=False)  # the objects that a rebuilt one may be
    is_ordered: bool = True

    def types(self) -> list[Type]:
        return [one for child in self.children for one in child.types()]

    def yields(self, value: Any) -> list[Var]:
        pairs = zip(self.children, children_for(self.layout, value), strict=True)
        return [var for child, item in pairs for var in flatten(child, item)]

    def rebuild(self, source: Rebuild, label: str) -> object:
        pairs = zip(self.children, self.layout.labels(), strict=True)
        built = self.layout.build([child.rebuild(source, label + step) for child, step in pairs])
        if not self.is_ordered:
            current().mark_unordered(built)
        return source.on_container(built, self.sources)

    def skeleton(self) -> object:
        return self.layout, [child.skeleton() for child in self.children]

    def __str__(self) -> str:
        if self.layout.kind in (list, tuple):
            return f"a {self.layout.kind.__name__} of {len(self.children)}"
        return f"a {self.layout.kind.__name__}"


@dataclass
class DynamicList(AbstractValue):
    """A list or tuple whose length depends on a tensor."""

    kind: type
    item: AbstractValue
    sources: list[object] = field(compare=False)

    def types(self) -> list[Type]:
        return [INDEX, *(ListType(one) for one in dynamic_lists.item_types(self.item))]

    def yields(self, value: Any) -> list[Var]:
        segment = dynamic_lists.pack(value, self.item)
        return [_as_tensor(segment.length, INDEX), *segment.arrays]

    def rebuild(self, source: Rebuild, label: str) -> object:
        length = Number(int, 0).rebuild(source, label)
        arrays = [next(source.vars) for _ in self.item.types()]
        built = self.kind(
            [dynamic_lists.Segment(self.item, arrays, length, source.on_conflict, label)]
        )
        return source.on_container(built, self.sources)

    def skeleton(self) -> object:
        return self.kind, self.item.skeleton()

    def __str__(self) -> str:
        return f"a {self.kind.__name__} of {self.item}"


@dataclass
class OneOf(AbstractValue):
    """Values with different tags, carried side by side with a selector. It rebuilds a Choice."""

    options: dict[Hashable, AbstractValue]

    def types(self) -> list[Type]:
        return [INDEX, *(one for option in self.options.values() for one in option.types())]

    def yields(self, value: Any) -> list[Var]:
        is_choice = type(value) is choice.Choice
        given = {self._tag(one): one for one in (value.options if is_choice else [value])}
        positions = [list(self.options).index(tag) for tag in given]
        selector = value.renumbered(positions) if is_choice else positions[0]
        pairs = [(abstract, given.get(tag, PLACEHOLDER)) for tag, abstract in self.options.items()]
        return [_as_tensor(selector, INDEX), *(var for p in pairs for var in flatten(*p))]

    def rebuild(self, source: Rebuild, label: str) -> object:
        selector = Number(int, 0).rebuild(source, label)
        return choice.Choice(selector, [f.rebuild(source, label) for f in self.options.values()])

    def skeleton(self) -> object:
        return [(tag, option.skeleton()) for tag, option in self.options.items()]

    def _tag(self, value: object) -> Hashable:
        return tag if (tag := tag_of(value)) in self.options else Tag.DATA

    def __str__(self) -> str:
        return " or ".join(map(str, self.options.values()))


def flatten(abstract: AbstractValue, value: object) -> list[Var]:
    """The variables that carry `value`. A placeholder gets undefined ones."""
    if value is PLACEHOLDER:
        return [current().builder.undefined(one) for one in abstract.types()]
    return abstract.yields(value)


def sample(abstract: AbstractValue) -> Any:
    """Make a value that `abstract` covers, from variables of no graph. It is only to be joined."""
    unreached = Poison(lambda: ConversionError("the items of a list cannot merge"))
    variables = (Var(one) for one in abstract.types())
    return abstract.rebuild(Rebuild(variables, lambda mismatch, label: unreached), "")


def parts(abstract: AbstractValue) -> Iterator[AbstractValue]:
    """Yield an abstract value and all those inside it."""
    yield abstract
    if isinstance(abstract, (Struct, DynamicList, OneOf)):
        inner = [abstract.item] if isinstance(abstract, DynamicList) else []
        inner += abstract.children if isinstance(abstract, Struct) else []
        for one in abstract.options.values() if isinstance(abstract, OneOf) else inner:
            yield from parts(one)


def has_conflict(abstract: AbstractValue) -> bool:
    return any(isinstance(one, Conflict) for one in parts(abstract))


def is_general(abstract: AbstractValue) -> bool:
    """True if an abstract value carries something, and can be reused when code is traced again."""
    constants = [one.value for one in parts(abstract) if isinstance(one, Static)]
    impersonal = all(is_immutable(one) or is_absent(one) or one is UNCHANGED for one in constants)
    return impersonal and bool(abstract.types()) and not has_conflict(abstract)


def slots(layout: Layout) -> list[tuple[bool, Hashable]]:
    """A key for each child of a layout: whether it is an attribute, and its name or position."""
    return [(False, key) for key in layout.keys] + [(True, name) for name in layout.fields]


def children_for(layout: Layout, value: object) -> list[object]:
    """A value's children in the order of a wider layout, with MISSING for those that it lacks."""
    own, children = flatten_one_level(value) or (layout, [])
    found = dict(zip(slots(own), children, strict=True))
    return [found.get(slot, MISSING) for slot in slots(layout)]


def tag_of(value: object) -> Hashable:
    """Classify a value. Values with different tags do not merge, but become options of a Choice.

    None and absence each have a tag, and so has every callable.
    """
    if value is None or value is UNCHANGED:
        return value
    if is_absent(value):
        return MISSING
    if number_kind(value):
        return Tag.NUMBER
    if isinstance(value, types.MethodType):
        return id(value.__func__), id(value.__self__)
    return (id(value),) if callable(value) and not isinstance(value, Opaque) else Tag.DATA


def number_kind(value: object) -> type | None:
    """The Python type that carries a number, staged or not. None for anything else."""
    if isinstance(value, tensors.Scalar):
        return value.kind
    if isinstance(value, (np.bool_, np.integer, np.floating)):
        value = value.item()
    if isinstance(value, int) and is_library(type(value).__module__) and callable(value):
        return int  # Paddle's `x.size`
    if type(value) is int and not -(2**63) <= value < 2**63:
        return float
    return type(value) if type(value) in NUMBER_DTYPES else None


def equivalent(first: object, second: object) -> bool:
    """True if either value can stand for the other, so that nothing has to be carried."""
    if first is second or (is_absent(first) and is_absent(second)):
        return True
    tensor_types = (Value, paddle.Tensor)
    if isinstance(first, tensor_types) and isinstance(second, tensor_types):
        var = current().recorder.var
        return number_kind(first) is number_kind(second) and var(first) is var(second)
    if isinstance(first, types.MethodType):
        return bool(tag_of(first) == tag_of(second))
    comparable = is_immutable(second) or type(second) in (np.ndarray, set)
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


def _promoted(number: object, var: Var) -> Var:
    """Note that a variable holds a number in another type, and warn if that changes an int."""
    if type(number) is int and var.tensor.dtype in ("float32", "float64"):
        with np.errstate(over="ignore"):
            if (held := np.array(float(number), var.tensor.dtype).item()) != number:
                warn(user_location(), f"{number} merges into {var.type}, and becomes {held}")
    if isinstance(number, tensors.Scalar) and var is current().recorder.var(number):
        var = current().recorder.var(tensors.values.copy(number))  # The number keeps its type.
    kind = int if type(number) is int else number_kind(number) or float
    current().side_table(Caveats).promoted[var] = kind
    current().events.approximations.add(user_location())
    return var


def abstract_tensor(value: Value | tensors.Array) -> Tensor:
    tensor = tensors.held_value(value)
    kind = current().recorder.var(tensor).tensor
    if isinstance(value, tensors.Array):
        return Tensor(kind, True, tensor.stop_gradient, value.is_number, value.is_snapshot)
    return Tensor(kind, False, tensor.stop_gradient)


def summary(value: object) -> str:
    """Describe a value in a few words, for an error."""
    if is_absent(value):
        return "not bound"
    if value is UNCHANGED:
        return "as before the call"
    if is_immutable(value) and not isinstance(value, tuple):
        return f"{value!r:.40}"
    if tensors.is_staged(value):
        return kind.__name__ if (kind := number_kind(value)) else str(abstract_tensor(value))
    if type(value) is choice.Choice:
        return " or ".join(map(summary, value.options))
    if (type(value) is list or type(value) is tuple) and not dynamic_lists.is_dynamic(value):
        return f"a {type(value).__name__} of {len(value)}"
    return f"a {type(value).__name__}"
