"""Origins: locations that also say which op of the source graph they were taken from.

Every stage passes an op's location on to the ops that it makes of it. So a kernel or a site can
be traced back to the ops behind it, and no stage has to keep a record.
"""

from __future__ import annotations

from ...errors import Location
from ...ir import Graph


class Origin(Location):
    name: str  # of the op
    position: int  # of the op, in a walk of its graph


def mark_origins(graph: Graph) -> None:
    """Replace each op's location by an equal one, which is an `Origin`."""
    for position, op in enumerate(graph.body.walk()):
        if op.location:
            op.location = origin = Origin(*op.location)
            origin.name, origin.position = op.name, position
