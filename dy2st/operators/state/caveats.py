"""Notes on where a program may differ from the Python, for `tracing.caveats` to warn of.

A merge gives one type to values that had several. That shows only if the code goes on to look at
the type, which a loop may do before the merge is traced. So both are noted, and matched at the end.
"""

from __future__ import annotations

import contextlib
import contextvars
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...errors import ConversionError, Location, Site, user_location
from ...ir import Var
from .graph_value import Value
from .trace import current, running

TypeTest = Callable[[type], bool]  # whether the code would see a difference in a value of this type


@dataclass
class Caveats:
    # The variables that hold a Python number as a wider one or as a tensor, with its own type.
    promoted: dict[Var, type] = field(default_factory=dict)
    type_reads: list[tuple[Var, TypeTest, Location | None]] = field(default_factory=list)
    shape_reads: dict[Var, Location | None] = field(default_factory=dict)
    # Of NumPy's arrays: each result of `reshape` or `ravel`, with the array and the line.
    array_reshapes: dict[Var, tuple[Var, Location | None]] = field(default_factory=dict)
    any_order: set[Var] = field(default_factory=set)  # NumPy may not have these in row-major order
    row_major: set[Var] = field(default_factory=set)  # and has these so, whatever they come from


_are_refused = contextvars.ContextVar("caveats_are_refused", default=False)


@contextlib.contextmanager
def refusing_caveats(is_on: bool = True) -> Iterator[None]:
    """Refuse where we would warn, for a program that the user did not ask for."""
    token = _are_refused.set(is_on)
    try:
        yield
    finally:
        _are_refused.reset(token)


def warn(location: Location | None, message: str) -> None:
    if _are_refused.get():
        raise ConversionError(message, "", [Site(location)])
    warnings.warn(f"{location}: {message}" if location else message, stacklevel=2)


def note_type_read(value: object, would_differ: TypeTest = lambda kind: True) -> None:
    if isinstance(value, Value) and (trace := running()):
        read = trace.recorder.var(value), would_differ, user_location()
        trace.side_table(Caveats).type_reads.append(read)


def note_shape_read(value: object) -> None:
    if isinstance(value, Value):
        reads, var = current().side_table(Caveats).shape_reads, current().recorder.var(value)
        if var not in reads:
            reads[var] = user_location()


def note_array_reshape(array: Value, result: Value) -> None:
    var = current().recorder.var
    current().side_table(Caveats).array_reshapes[var(result)] = var(array), user_location()


def in_any_order(array: Value) -> Value:
    current().side_table(Caveats).any_order.add(current().recorder.var(array))
    return array


def in_row_major(array: Value) -> Value:
    current().side_table(Caveats).row_major.add(current().recorder.var(array))
    return array
