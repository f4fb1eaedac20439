"""From traced values to real ones: how to build a result, a write-back or an exception."""

from __future__ import annotations

import copy
import math
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir import TensorType, Var
from .. import tensors
from ..state import staged_strings
from ..state.places import Binding, Order, Place, Untracked
from ..state.pytree import is_plain, take_apart
from ..state.sentinels import MISSING, PLACEHOLDER, UNCHANGED, Opaque, is_absent
from ..state.trace import current
from . import abstract_values, choice, cond, dynamic_lists
from .escape import Scope


class Call(NamedTuple):
    """What one run has to build from."""

    values: list[Any]  # what the graph gave
    objects: tuple[Any, ...]  # what the guard fetched
    built: dict[int, Any]  # so that one traced object becomes one real object


Recipe = Callable[[Call], Any]


@dataclass(frozen=True)
class Positional:
    """The recipe for one of the graph's values as it is."""

    position: int

    def __call__(self, run: Call) -> Any:
        return run.values[self.position]


class WriteBack(NamedTuple):
    kind: type[Place]
    owner: int  # among the fetched objects
    key: Any
    value: Recipe
    label: str

    def place(self, objects: tuple[Any, ...]) -> Place:
        return self.kind(objects[self.owner], self.key)


def write_back(writes: list[WriteBack], run: Call) -> None:
    for write, value in [(write, write.value(run)) for write in writes]:
        if value is not UNCHANGED:
            write.place(run.objects).replay(value)


class Packer:
    """Collects the variables that some recipes need from the graph."""

    def __init__(self) -> None:
        self._positions: dict[Var, int] = {}
        self._recipes: dict[int, tuple[Any, Recipe | None]] = {}
        self.gives_tensors = False  # for arrays, as Paddle's converter does given NumPy arguments
        self._can_fetch = True
        self._stand_ins: dict[Var, Recipe] = {}

    @property
    def vars(self) -> list[Var]:
        return list(self._positions)

    def position(self, var: Var) -> int:
        return self._positions.setdefault(var, len(self._positions))

    def write_backs(self) -> list[WriteBack]:
        """What the path so far has written to objects that outlive the call."""
        trace, found = current(), []
        for place in sorted(trace.journal.written(), key=lambda place: type(place) is Order):
            if type(place) in (Binding, Untracked) or not trace.outside.has(place.owner):
                continue
            if trace.outside.is_as_read(place):
                continue
            if type(place) is not Order or trace.outside.is_observed(place.owner):
                path = trace.outside.path(place.owner)
                label, owner = f"`{place.label(path.label)}`", trace.outside.fetch(path)
                recipe = self.recipe(place.get(), label)
                found.append(WriteBack(type(place), owner, place.key, recipe, label))
        return found

    def standalone(self, value: Any, label: str) -> Callable[[list[Any]], Any]:
        """A recipe for use in the middle of a run, which has only the graph's values."""
        self._can_fetch = False
        current().outside.depend_on(value)
        recipe = self.recipe(value, label)
        return lambda values: recipe(Call(values, (), {}))

    def recipe(self, value: Any, label: str) -> Recipe:
        if is_absent(value) or value is PLACEHOLDER:
            return _constant(MISSING)
        if type(value) is str or type(value) is staged_strings.Text:
            return self._text(staged_strings.unwrapped(value))
        if value is UNCHANGED or (is_plain(value) and type(value) is not tuple):
            return _constant(value)
        if tensors.is_staged(value):
            return self._staged(value)
        if type(value) is choice.Choice:
            selector = self._staged(value.selector)
            options = [self.recipe(option, label) for option in _numbers_as_tensors(value.options)]
            return lambda run: options[selector(run)](run)
        if isinstance(value, Opaque):
            value.refuse()
        outside = current().outside
        if outside.has(value) and type(value) is not tuple:
            if self._can_fetch:
                return _fetched(outside.fetch(outside.path(value)))
            if not isinstance(value, (list, dict)):
                outside.pin(value)
                return _constant(value)
        if id(value) not in self._recipes:
            self._recipes[id(value)] = value, None
            self._recipes[id(value)] = value, self._made(value, label)
        if (recipe := self._recipes[id(value)][1]) is None:
            raise ConversionError(f"{label} contains itself, which a graph cannot give")
        return recipe

    def _staged(self, value: Any) -> Recipe:
        trace = current()
        tensor = value.value if isinstance(value, tensors.Array) else value
        var = trace.recorder.var(tensor)
        feed = trace.outside.feeds.get(var)
        if feed and self._can_fetch and not isinstance(value, tensors.Scalar):
            if feed.is_tensor:
                return _fetched(trace.outside.fetch(feed.path))
        raw = self._stand_ins.get(var) or self._value(var)
        if isinstance(value, tensors.Scalar):
            return lambda run: raw(run).item()
        is_array = isinstance(value, tensors.Array) and not self.gives_tensors
        return (lambda run: raw(run).numpy()) if is_array else raw

    def _value(self, var: Var) -> Recipe:
        return Positional(self.position(var))

    def _text(self, template: str) -> Recipe:
        pieces = staged_strings.MENTION.split(template)
        if len(pieces) == 1:
            return _constant(template)
        mentions = [current().mentions[int(number)] for number in pieces[1::2]]
        holes = [(self._value(current().recorder.var(v)), render) for v, render in mentions]

        def fill(run: Call) -> str:
            pairs = zip(holes, pieces[2::2], strict=True)
            return pieces[0] + "".join(render(v(run)) + after for (v, render), after in pairs)

        return fill

    def _made(self, value: Any, label: str) -> Recipe:
        """An object that the call itself made, and so makes again each time."""
        key, pieces = id(value), take_apart(value)
        if pieces is None:
            return _opaque(value, label)
        layout, children = pieces
        make: Recipe
        if dynamic_lists.is_grown(value):
            parts = [self._items(part, label) for part in children]
            make = lambda run: layout.kind(one for part in parts for one in part(run))  # noqa: E731
        else:
            recipes = [self.recipe(child, label) for child in children]
            if layout.kind is tuple:
                return lambda run: tuple([recipe(run) for recipe in recipes])
            make = lambda run: layout.build([recipe(run) for recipe in recipes])  # noqa: E731
            if isinstance(value, BaseException) and value.__cause__ is not None:
                make = _caused(make, self.recipe(value.__cause__, label))

        def once(run: Call) -> Any:
            if key not in run.built:
                run.built[key] = make(run)
            return run.built[key]

        return once

    def _items(self, part: Any, label: str) -> Callable[[Call], Iterator[Any]]:
        if type(part) is not dynamic_lists.Run:
            single = self.recipe(part, label)
            return lambda run: iter([single(run)])
        length = self.recipe(part.length, label)
        columns = [self._column(part, position) for position in range(len(part.arrays))]
        leaves = [Var(kind) for kind in part.item.types()]
        inner = Packer()
        inner._can_fetch = False
        inner._stand_ins = {var: Positional(n) for n, var in enumerate(leaves)}
        example = part.item.rebuild(
            abstract_values.Rebuild(iter(leaves), part.on_conflict), part.label
        )
        item = inner.recipe(example, label)

        def items(run: Call) -> Iterator[Any]:
            count = length(run)
            rows = zip(*(column(run) for column in columns), strict=True) if count else ()
            return (item(Call(list(row), (), {})) for row in (rows if columns else [()] * count))

        return items

    def _column(self, part: dynamic_lists.Run, position: int) -> Callable[[Call], list[Any]]:
        """Engines give back no lists, so one array leaves as its flat items and their shapes."""
        array = part.arrays[position]
        source = dynamic_lists.Run(abstract_values.Tensor(array.tensor), [array], part.length)

        def joined(dtype: str, change: Callable[[Any], Any]) -> Recipe:
            def fill() -> Any:
                changed = dynamic_lists.pack([], abstract_values.Tensor(TensorType(dtype, (None,))))
                changed = changed.extended(part.length, lambda n: change(source.at(n)))
                return dynamic_lists.join("list.concat", changed, 0)

            found = cond.choose(part.length > 0, fill, lambda: PLACEHOLDER)
            return self._value(current().recorder.var(found))

        flat = joined(array.tensor.dtype, lambda x: x.reshape([-1]))
        shape = array.tensor.shape
        shapes = joined("int64", paddle.shape) if None in shape else None

        def split(run: Call) -> list[Any]:
            data = flat(run)
            if shapes is None:
                return list(data.reshape([-1, *shape]).unbind(0))
            sizes = shapes(run).reshape([-1, len(shape)]).tolist()
            chunks = paddle.split(data, [math.prod(one) for one in sizes])
            return [chunk.reshape(one) for chunk, one in zip(chunks, sizes, strict=True)]

        return split


def _numbers_as_tensors(options: tuple[Any, ...]) -> list[Any]:
    """A number against a tensor leaves as a tensor, of one element."""
    if not any(tensors.is_staged(one) and not choice.is_number(one) for one in options):
        return list(options)
    return [tensors.scalar(one).tensor if choice.is_number(one) else one for one in options]


def _constant(value: Any) -> Recipe:
    return lambda run: value


def _caused(error: Recipe, cause: Recipe) -> Recipe:
    def make(run: Call) -> Any:
        (made := error(run)).__cause__ = cause(run)
        return made

    return make


def _fetched(position: int) -> Recipe:
    return lambda run: run.objects[position]


def _opaque(value: Any, label: str) -> Recipe:
    scope = Scope([value])
    holds_values = not isinstance(value, type) and scope.reaches(paddle.pir.Value)
    if holds_values or isinstance(value, Iterator):
        kind = "function" if isinstance(value, types.FunctionType) else type(value).__name__
        raise ConversionError(
            f"{label} is a {kind} that was made while tracing, and cannot outlive the trace",
            "Return or store tensors, numbers, and containers or plain objects of them.",
        )
    if isinstance(value, (set, np.ndarray, bytearray)):
        return lambda run: copy.copy(value)
    return _constant(value)
