"""Real NumPy arrays that turn out to need staging.

`np.zeros(3)` gives a real array, which any library can take. Such an array cannot hold a staged
value, change under a staged test, or merge with another. Where one would have to, the trace starts
again, and the constructors called from that file give staged arrays.
"""

from __future__ import annotations

from ...errors import Location, user_location
from ..capture.environment import captured
from ..state.trace import Retrace, current


class _Files(set[str]):
    """The files from which this trace has called a constructor."""


def are_staged_here() -> bool:
    """Whether the constructor that is being called must give a staged array."""
    if (location := user_location()) is None:
        return False
    current().side_table(_Files).add(location.filename)
    return location.filename in captured().hints.staged_array_files


def retrace_for(location: Location | None) -> None:
    """Start again if that may stage an array that the code at `location` needs staged."""
    trace, staged = current(), captured().hints.staged_array_files
    # A loop that is staged on trial is better unrolled.
    if location and not trace.is_speculating and location.filename not in staged:
        if location.filename in trace.side_table(_Files):
            staged.add(location.filename)
            raise Retrace
