"""The Python state that hooks and PyLayers use, from a call until its backward pass.

A backward function is traced with the call, but eager mode runs it later. So a float that it reads
is an input of the graph, which the backward pass reads afresh. Anything else that it reads must not
have changed by then. What it stores is stored by an op of the backward program.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import paddle

from ...errors import ConversionError, Location, Site
from .places import Place
from .pytree import is_immutable, same


class Access(NamedTuple):
    """A place that a backward function uses, in one of the objects that the guard fetches."""

    kind: type[Place]
    owner: int
    key: Hashable
    label: str
    location: Location | None


class BackwardState(threading.local):
    """What a program's backward functions use. `call` is the one that this thread is running."""

    call: CallState

    def __init__(
        self, floats: dict[int, Access], fixed: list[Access], stored: list[Access]
    ) -> None:
        self.floats = floats  # by their positions among the graph's inputs
        self.fixed, self.stored = fixed, stored

    @contextlib.contextmanager
    def forward(self, objects: tuple[object, ...]) -> Iterator[None]:
        """Enclose a call of the program, its writes to Python objects included."""
        accesses = (*self.floats.values(), *self.fixed, *self.stored)
        call = CallState(self, {one: one.kind(objects[one.owner], one.key) for one in accesses})
        with self.running(call):
            yield
        call.seen = [call.places[access].get() for access in self.fixed]

    @contextlib.contextmanager
    def running(self, call: CallState) -> Iterator[None]:
        outer, self.call = getattr(self, "call", None), call
        try:
            yield
        finally:
            self.call = outer  # type: ignore[assignment]


class CallState:
    def __init__(self, state: BackwardState, places: dict[Access, Place]) -> None:
        self._state, self.places = state, places
        self.seen: list[object] = []

    @contextlib.contextmanager
    def backward(self) -> Iterator[dict[int, paddle.Tensor]]:
        """Enclose a backward pass, and give it the inputs that take the place of the call's."""
        state = self._state
        for access, seen in zip(state.fixed, self.seen, strict=True):
            if not is_unchanged(self.places[access].get(), seen):
                raise _changed(access)
        with state.running(self):
            yield {position: self._float(access) for position, access in state.floats.items()}

    def _float(self, access: Access) -> paddle.Tensor:
        if not isinstance(value := self.places[access].get(), (int, float)):
            raise _changed(access)
        return paddle.full([], value, "float64")


def is_unchanged(now: object, before: object) -> bool:
    if type(now) is tuple and type(before) is tuple:
        return len(now) == len(before) and all(map(is_unchanged, now, before))
    return now is before or (is_immutable(before) and same(now, before))


def _changed(access: Access) -> ConversionError:
    return ConversionError(
        f"`{access.label}` has changed since the converted function ran, and a backward function "
        "reads it",
        "Only a float in a variable, an attribute or a dict may change before the backward pass.",
        [Site(access.location)],
    )
