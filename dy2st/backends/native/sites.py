"""Sites: the places where compiled code needs Python.

At a site, the two sides share a *record* of 64-bit words. A tensor that lies in native memory is
written there as its address and then its unknown sizes. Python *holds* the others, the inputs and
the results of calls, in a list that lasts for one call.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from ...errors import Location
from ...ir import TensorType
from .array_ops import Call


class Source(NamedTuple):
    """Where Python finds a tensor."""

    type: TensorType
    held: int | None  # its position among the held tensors, or None if it is in the record

    @property
    def word_count(self) -> int:
        return 1 + self.type.shape.count(None) if self.held is None else 0


class Destination(NamedTuple):
    """Where Python keeps the result of a call."""

    type: TensorType
    held: int
    is_opaque: bool  # Compiled code never reads it, so it need not be what its type says.


class Failure(NamedTuple):
    """Raise `error`. Each `{}` in `message` stands for a word of the record."""

    error: type[Exception]
    message: str
    numbers: int
    location: Location | None


class Invocation(NamedTuple):
    """Run an op. The record returns the address of each result, and then their unknown sizes."""

    call: Call
    operands: list[Source]
    results: list[Destination]


class Delivery(NamedTuple):
    """Copy out a result of the graph whose size was not known before the call."""

    position: int
    source: Source


Site: TypeAlias = Failure | Invocation | Delivery
