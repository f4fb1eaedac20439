"""Making output builders, which turn a run's tensors into results, stored values and exceptions."""

from __future__ import annotations

import copy
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir import TensorType, Var
from .. import tensors
from ..capture.environment import captured
from ..state import staged_strings
from ..state.graph_value import Value
from ..state.output_builders import (
    FromTensors,
    OutputBuilder,
    Positional,
    RunValues,
    WriteBack,
    tuple_of,
)
from ..state.places import Binding, Item, Order, Untracked
from ..state.pytree import flatten_one_level, is_immutable
from ..state.sentinels import MISSING, PLACEHOLDER, UNCHANGED, Opaque, is_absent
from ..state.trace import current
from . import abstract_values, choice, cond, dynamic_lists
from .escape import OuterValues


class Packer:
    """Makes output builders for traced values, and collects the variables that they need.

    Those variables become the results of the graph, or the operands of a `print` or a `raise`.
    """

    def __init__(self) -> None:
        self._positions: dict[Var, int] = {}
        self._builders: dict[int, tuple[object, OutputBuilder | None]] = {}
        self.gives_tensors = False  # for arrays, as Paddle's converter does given NumPy arguments
        self.tensor_positions: set[int] = set()  # of the values that the user gets as tensors
        self.labels: dict[Var, str] = {}  # of those, and of the dynamic lists of tensors
        self.retyped: list[str] = []  # the labels of the values in which an array becomes a tensor
        self._can_fetch = True
        self._stand_ins: dict[Var, Positional] = {}

    @property
    def vars(self) -> list[Var]:
        return list(self._positions)

    def position(self, var: Var) -> int:
        """The position of a variable's tensor among those that the builders are given."""
        return self._positions.setdefault(var, len(self._positions))

    def write_backs(self) -> list[WriteBack]:
        """Make a write-back for each place that the path so far has changed in an older object."""
        trace, found = current(), []
        for place in sorted(trace.journal.written(), key=lambda place: type(place) is Order):
            if type(place) in (Binding, Untracked) or not captured().has(place.owner):
                continue
            if captured().is_as_read(place):
                continue
            if type(place) is not Order or captured().contents.is_guarded(place.owner):
                path = captured().path(place.owner)
                label, owner = f"`{place.label(path.label)}`", captured().fetch(path)
                builder = self.builder(place.get(), label)
                holders = [*path.containers(), *[path] * (type(place) is Item)]
                within = tuple(f"`{holder.label}`" for holder in holders)
                found.append(
                    WriteBack(type(place), owner, place.key, builder, label, within, hash(place))
                )
        return found

    def standalone(self, value: object, label: str) -> Callable[[list[paddle.Tensor]], Any]:
        """Make a builder for use in the middle of a run, without the guard's objects."""
        self._can_fetch = False
        captured().guard_reachable(value)
        builder = self.builder(value, label)
        return lambda values: builder(RunValues(values))

    def builder(self, value: object, label: str) -> OutputBuilder:
        """Make the builder of a value. `label` names the value in errors."""
        if is_absent(value) or value is PLACEHOLDER:
            return _constant(MISSING)
        if type(value) is str or type(value) is staged_strings.StagedString:
            return self._text(staged_strings.template_of(value))
        if value is UNCHANGED or (is_immutable(value) and type(value) is not tuple):
            return _constant(value)
        if tensors.is_staged(value):
            return self._staged(value, label)
        if type(value) is choice.Choice:
            selector = self.builder(value.selector, label)
            options = [self.builder(option, label) for option in _numbers_as_tensors(value.options)]
            return lambda ran: options[selector(ran)](ran)
        if isinstance(value, Opaque):
            value.refuse()
        environment = captured()
        if environment.has(value) and type(value) is not tuple:
            if self._can_fetch:
                return _fetched(environment.fetch(environment.path(value)))
            if not isinstance(value, (list, dict)):
                environment.guard_identity(value)
                return _constant(value)
        if id(value) not in self._builders:
            self._builders[id(value)] = value, None
            self._builders[id(value)] = value, self._made(value, label)
        if (builder := self._builders[id(value)][1]) is None:
            raise ConversionError(f"{label} contains itself, which a graph cannot give")
        return builder

    def _staged(self, value: Value | tensors.Array, label: str) -> OutputBuilder:
        trace = current()
        tensor = tensors.held_value(value)
        var = trace.recorder.var(tensor)
        graph_input = captured().inputs.get(var)
        if graph_input and self._can_fetch and not isinstance(value, tensors.Scalar):
            if graph_input.is_tensor:
                return _fetched(captured().fetch(graph_input.path))
        raw = self._stand_ins.get(var) or self._value(var)
        if isinstance(value, tensors.Scalar):
            return FromTensors(lambda values: values[raw.position].item())
        if isinstance(value, tensors.Array):
            if self.gives_tensors:
                self.retyped.append(label)
                return raw
            if value.is_number:
                return lambda ran: raw(ran).numpy()[()]
            return lambda ran: raw(ran).numpy()
        self.tensor_positions.add(raw.position)
        self.labels[var] = label
        return raw

    def _value(self, var: Var) -> Positional:
        return Positional(self.position(var))

    def _text(self, template: str) -> OutputBuilder:
        pieces = staged_strings.HOLE.split(template)
        if len(pieces) == 1:
            return _constant(template)
        found = [current().hole(int(number)) for number in pieces[1::2]]
        holes = [(self._value(current().recorder.var(v)), render) for v, render in found]

        def fill(ran: RunValues) -> str:
            pairs = zip(holes, pieces[2::2], strict=True)
            return pieces[0] + "".join(render(v(ran)) + after for (v, render), after in pairs)

        return fill

    def _made(self, value: object, label: str) -> OutputBuilder:
        """Make the builder of an object that the call created, and so creates on each run."""
        key, pieces = id(value), flatten_one_level(value)
        if pieces is None:
            captured().copies.give_up()  # It may hold one.
            return _opaque(value, label)
        layout, children = pieces
        make: OutputBuilder
        if dynamic_lists.is_dynamic(value):
            parts = [self._items(part, label) for part in children]
            make = lambda ran: layout.kind(one for part in parts for one in part(ran))  # noqa: E731
        else:
            builders = [self.builder(child, label) for child in children]
            if layout.kind is tuple:
                return tuple_of(builders)
            make = lambda ran: layout.build([builder(ran) for builder in builders])  # noqa: E731
            if isinstance(value, BaseException) and value.__cause__ is not None:
                make = _caused(make, self.builder(value.__cause__, label))

        def once(ran: RunValues) -> object:
            if key not in ran.built:
                ran.built[key] = make(ran)
            return ran.built[key]

        return once

    def _items(self, part: object, label: str) -> Callable[[RunValues], Iterator[object]]:
        if type(part) is not dynamic_lists.Segment:
            single = self.builder(part, label)
            return lambda ran: iter([single(ran)])
        length = self.builder(part.length, label)
        columns = [self._column(part, position) for position in range(len(part.arrays))]
        leaves = [Var(kind) for kind in part.item.types()]
        inner = Packer()
        inner._can_fetch = False
        inner._stand_ins = {var: Positional(n) for n, var in enumerate(leaves)}
        example = part.item.rebuild(
            abstract_values.Rebuild(iter(leaves), part.on_conflict), part.label
        )
        item = inner.builder(example, label)
        self.labels.update({part.arrays[position]: label for position in inner.tensor_positions})

        def items(ran: RunValues) -> Iterator[object]:
            count = length(ran)
            rows = zip(*(column(ran) for column in columns), strict=True) if count else ()
            return (item(RunValues(list(row))) for row in (rows if columns else [()] * count))

        return items

    def _column(
        self, part: dynamic_lists.Segment, position: int
    ) -> Callable[[RunValues], list[paddle.Tensor]]:
        """Make the builder of one array's items, as a list of tensors.

        An executable returns no lists, so the items leave as one flat tensor, and their shapes as
        another.
        """
        array = part.arrays[position]
        source = dynamic_lists.Segment(abstract_values.Tensor(array.tensor), [array], part.length)

        def joined(dtype: str, change: Callable[[Value], Value]) -> OutputBuilder:
            def fill() -> Value:
                changed = dynamic_lists.pack([], abstract_values.Tensor(TensorType(dtype, (None,))))
                changed = changed.extended(part.length, lambda n: change(source.at(n)))
                return dynamic_lists.joined("list.concat", changed, 0)

            found = cond.select(part.length > 0, fill, lambda: PLACEHOLDER)
            return self._value(current().recorder.var(found))

        flat = joined(array.tensor.dtype, lambda x: x.reshape([-1]))
        shape = array.tensor.shape
        shapes = joined("int64", paddle.shape) if None in shape else None

        def split(ran: RunValues) -> list[paddle.Tensor]:
            data = flat(ran)
            if shapes is None:
                return list(data.reshape([-1, *shape]).unbind(0))
            sizes = shapes(ran).reshape([-1, len(shape)]).tolist()
            chunks = paddle.split(data, [math.prod(one) for one in sizes])
            return [chunk.reshape(one) for chunk, one in zip(chunks, sizes, strict=True)]

        return split


def _numbers_as_tensors(options: tuple[object, ...]) -> list[object]:
    """Turn a choice's numbers into tensors of one element, if another option is a tensor."""
    if not any(tensors.is_staged(one) and not choice.is_number(one) for one in options):
        return list(options)
    if not any(map(choice.is_number, options)) or not captured().hints.may_approximate(None):
        return list(options)
    current().events.approximations.add(None)
    return [tensors.scalar(one).tensor if choice.is_number(one) else one for one in options]


def _constant(value: object) -> OutputBuilder:
    return lambda ran: value


def _caused(error: OutputBuilder, cause: OutputBuilder) -> OutputBuilder:
    def make(ran: RunValues) -> object:
        (made := error(ran)).__cause__ = cause(ran)
        return made

    return make


def _fetched(position: int) -> OutputBuilder:
    return lambda ran: ran.objects[position]


def _opaque(value: object, label: str) -> OutputBuilder:
    """Make the builder of an object that cannot be taken apart, if it can outlive the trace."""
    outer = OuterValues([value])
    holds_values = not isinstance(value, type) and outer.reaches(Value)
    if holds_values or isinstance(value, Iterator):
        kind = "function" if isinstance(value, types.FunctionType) else type(value).__name__
        raise ConversionError(
            f"{label} is a {kind} that was made while tracing, and cannot outlive the trace",
            "Return or store tensors, numbers, and containers or plain objects of them.",
        )
    if isinstance(value, (set, np.ndarray, bytearray)):
        return lambda ran: copy.copy(value)
    return _constant(value)
