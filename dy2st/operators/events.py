"""What a trace decided, kept for `explain`."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..errors import Location


@dataclass
class Decision:
    """What became of one `if` or loop, over all the times that it ran."""

    kind: str  # "if", "while" or "for"
    staged: int = 0  # the times that it became a graph op
    in_python: int = 0  # the times that Python decided it, or the turns that were unrolled
    carried: dict[str, str] = field(default_factory=dict)  # name -> dtype and shape


@dataclass(frozen=True)
class Callee:
    name: str
    location: Location  # of its definition
    skipped: str = ""  # why it was not converted


@dataclass
class Events:
    decisions: dict[tuple[Location, str], Decision] = field(default_factory=dict)
    callees: dict[Location, Callee] = field(default_factory=dict)

    def decision(self, location: Location, kind: str) -> Decision:
        key = location, kind
        return self.decisions.get(key) or self.decisions.setdefault(key, Decision(kind))
