"""What a trace decided, kept for `explain`."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...errors import Location
from ...transformers import Converted


@dataclass
class Decision:
    """What became of one `if` or loop, over all the times that it ran."""

    kind: str  # "if", "while" or "for"
    staged: int = 0  # the times that it became a graph op
    in_python: int = 0  # the times that Python decided it, or the iterations that were unrolled
    carried: dict[str, str] = field(default_factory=dict)  # name -> dtype and shape


@dataclass(frozen=True)
class Callee:
    """A function that the trace called."""

    name: str
    location: Location  # of its definition
    skipped: str = ""  # why it was not converted
    conversion: Converted | None = None
    is_library: bool = False


@dataclass
class Events:
    """The decisions and callees of one trace."""

    decisions: dict[tuple[Location, str], Decision] = field(default_factory=dict)
    callees: dict[Location, Callee] = field(default_factory=dict)
    # The lines where a number has not the type that Python gives it, as after a merge.
    approximations: set[Location | None] = field(default_factory=set)

    def counts(self) -> dict[tuple[Location, str], tuple[int, int]]:
        """A checkpoint to give to `rewind`."""
        return {key: (one.staged, one.in_python) for key, one in self.decisions.items()}

    def rewind(self, counts: dict[tuple[Location, str], tuple[int, int]]) -> None:
        """Go back to a checkpoint, because the code traced since was thrown away."""
        for key, one in self.decisions.items():
            one.staged, one.in_python = counts.get(key, (0, 0))

    def note_callee(self, callee: Callee) -> bool:
        """Record a function that the trace calls. Return True if this is its first call."""
        return self.callees.setdefault(callee.location, callee) is callee

    def decision(self, location: Location, kind: str) -> Decision:
        key = location, kind
        return self.decisions.get(key) or self.decisions.setdefault(key, Decision(kind))
