"""Output builders: functions that make a Python value from the tensors of one run of a program.

A graph gives only a flat list of tensors. The function's result, the values that it stores in
older objects, its exceptions and the arguments of `print` each have a builder.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import paddle

from ...ir import Var
from .places import Place
from .sentinels import UNCHANGED


class RunValues:
    """What the builders are given after one run of a program."""

    __slots__ = ("built", "objects", "values")

    def __init__(self, values: list[paddle.Tensor], objects: tuple[object, ...] = ()) -> None:
        self.values = values  # the tensors that the graph gave
        self.objects = objects  # the older objects that the guard fetched
        self.built: dict[int, object] = {}  # so that one traced object becomes one real object


OutputBuilder = Callable[[RunValues], Any]


class FromTensors:
    """A builder that needs only the graph's tensors, and so can be called on their list."""

    def __init__(self, pick: Callable[[list[paddle.Tensor]], object]) -> None:
        self.pick = pick

    def __call__(self, ran: RunValues) -> Any:
        return self.pick(ran.values)


class Positional(FromTensors):
    """The builder that gives one of the graph's tensors as it is."""

    def __init__(self, position: int) -> None:
        super().__init__(operator.itemgetter(position))
        self.position = position


def tuple_of(items: list[OutputBuilder]) -> OutputBuilder:
    """The builder of a tuple. Most functions return tuples of tensors, so those are made quick."""
    positions = [item.position for item in items if isinstance(item, Positional)]
    if len(positions) == len(items) > 1:
        return FromTensors(operator.itemgetter(*positions))
    picks = [item.pick for item in items if isinstance(item, FromTensors)]
    if len(picks) == len(items):
        return FromTensors(lambda values: tuple([pick(values) for pick in picks]))
    return lambda ran: tuple([item(ran) for item in items])


class WriteBack(NamedTuple):
    """A write to an object that outlives the call, which is repeated after each run."""

    kind: type[Place]
    owner: int  # among the fetched objects
    key: Hashable
    value: OutputBuilder
    label: str
    within: tuple[str, ...]  # the labels of the containers of which it is an item, or part of one
    identity: int  # the hash of the place that the trace wrote to

    def place(self, objects: tuple[object, ...]) -> Place:
        return self.kind(objects[self.owner], self.key)


def write_back(writes: list[WriteBack], ran: RunValues) -> None:
    """Apply writes. All values are built first, since one may read what another replaces."""
    for write, value in [(write, write.value(ran)) for write in writes]:
        if value is not UNCHANGED:
            write.place(ran.objects).replay(value)


class OutputPacker(Protocol):
    """Makes builders, and collects the variables that they need. `staging` implements it."""

    labels: dict[Var, str]  # of the variables that the user gets as tensors

    @property
    def vars(self) -> list[Var]: ...

    def builder(self, value: object, label: str) -> OutputBuilder: ...

    def standalone(self, value: object, label: str) -> Callable[[list[paddle.Tensor]], Any]: ...

    def write_backs(self) -> list[WriteBack]: ...
