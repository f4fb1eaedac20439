"""Named dimensions: one name has one size in a call, and that size lies within its bounds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from ..operators.state.access_paths import GraphInput
from ..operators.state.graph_value import Value

_FAULTS = {"min": "below its min of {0}", "max": "above its max of {0}", "same": "but {0} in {1}"}


class Violation(NamedTuple):
    rule: Literal["min", "max", "same"]
    size: int  # the bound, or the size that the name has already
    place: str  # where the name was first seen


class NamedSizes:
    """The sizes that names have taken so far in one call."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, str]] = {}

    def bind(
        self, name: str, size: int, place: str, low: int | None, high: int | None
    ) -> Violation | None:
        """Record that `name` has `size` at `place`, and return the rule that this breaks."""
        first, where = self._seen.setdefault(name, (size, place))
        if size != first:
            return Violation("same", first, where)
        if low is not None and size < low:
            return Violation("min", low, where)
        if high is not None and size > high:
            return Violation("max", high, where)
        return None

    def known(self) -> Iterator[tuple[str, int]]:
        return ((name, size) for name, (size, _) in self._seen.items())


def dimension_check(inputs: Sequence[GraphInput]) -> Callable[[Sequence[Value]], None] | None:
    """Make a function that raises ValueError where a call's tensors break a named dimension.

    Return None if no input has one.
    """
    named = [
        (position, axis, dim, f"dimension {axis} of `{one.path.label}`")
        for position, one in enumerate(inputs)
        if one.spec
        for axis, dim in one.spec.dims.items()
    ]

    def check(tensors: Sequence[Value]) -> None:
        sizes = NamedSizes()
        for position, axis, dim, place in named:
            size = tensors[position].shape[axis]
            if violation := sizes.bind(dim.name, size, place, dim.min, dim.max):
                fault = _FAULTS[violation.rule].format(violation.size, violation.place)
                raise ValueError(f"{dim.name!r} is {size} in {place}, {fault}")

    return check if named else None
