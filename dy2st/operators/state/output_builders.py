"""Output builders: functions that make a Python value from the tensors of one run of a program.

A graph gives only a flat list of tensors. The function's result, the values that it stores in
older objects, its exceptions and the arguments of `print` each have a builder.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ...ir import Var
from .places import Place
from .sentinels import UNCHANGED


class RunValues(NamedTuple):
    """What one run has to build from."""

    values: list[Any]  # what the graph gave
    objects: tuple[Any, ...]  # what the guard fetched
    built: dict[int, Any]  # so that one traced object becomes one real object


OutputBuilder = Callable[[RunValues], Any]


@dataclass(frozen=True)
class Positional:
    """The recipe for one of the graph's values as it is."""

    position: int

    def __call__(self, ran: RunValues) -> Any:
        return ran.values[self.position]


class WriteBack(NamedTuple):
    kind: type[Place]
    owner: int  # among the fetched objects
    key: Any
    value: OutputBuilder
    label: str

    def place(self, objects: tuple[Any, ...]) -> Place:
        return self.kind(objects[self.owner], self.key)


def write_back(writes: list[WriteBack], ran: RunValues) -> None:
    for write, value in [(write, write.value(ran)) for write in writes]:
        if value is not UNCHANGED:
            write.place(ran.objects).replay(value)


class OutputPacker(Protocol):
    """Makes builders, and collects the variables that they need. `staging` implements it."""

    @property
    def vars(self) -> list[Var]: ...

    def builder(self, value: object, label: str) -> OutputBuilder: ...

    def standalone(self, value: object, label: str) -> Callable[[list[Any]], Any]: ...

    def write_backs(self) -> list[WriteBack]: ...
