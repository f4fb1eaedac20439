"""Notes on where a program may differ from the Python, for `tracing.caveats` to warn of.

A merge gives one type to values that had several. That shows only if the code goes on to look at
the type, which a loop may do before the merge is traced. So both are noted, and matched at the end.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from ...errors import Location, user_location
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


def warn(location: Location | None, message: str) -> None:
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
