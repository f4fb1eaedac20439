"""The checks that refuse, at run time, an input on which a graph cannot do as eager does."""

from __future__ import annotations

import warnings
from collections.abc import Container

from ..errors import ConversionError, Location, UndefinedVarError
from ..ir import Graph, Op

REFUSALS = (ConversionError.__name__, UndefinedVarError.__name__)


def staged_refusals(graph: Graph) -> list[Op]:
    raises = (op for op in graph.body.walk() if op.name == "raise")
    return [op for op in raises if op.attrs.get("text", "").partition(":")[0] in REFUSALS]


def without_sites(message: str) -> list[str]:
    """A refusal's rule, and its remedy if it has one."""
    return [line for line in message.splitlines() if line[:1] != " "]


def warn_of_refusals(
    graph: Graph, excused: Container[Location | None] = (), *, stacklevel: int
) -> None:
    """Name each line at which a file may refuse an input."""
    texts = {op.location: op.attrs["text"] for op in staged_refusals(graph)}
    for location, text in texts.items():
        if location not in excused:
            lines = without_sites(text.partition(": ")[2])
            warnings.warn(
                f"{location}: a run of the file fails if its inputs lead here: {'. '.join(lines)}",
                stacklevel=stacklevel + 1,
            )
