"""Strings that are formatted from graph values, and so can be finished only at run time.

Formatting a graph value gives a *hole*: a marker with a number, under which the trace keeps the
value. Holes are filled when the string is printed, raised or returned.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NoReturn

import paddle

from ...errors import ConversionError
from .graph_value import Value
from .sentinels import Opaque
from .trace import Hole, running

# Private-use characters, around something that still reads well if it ends up in a log.
_OPEN = "\ue000<graph value "
HOLE = re.compile(_OPEN + r"(\d+)>\ue001")


def hole_for(value: Value, render: Callable[[paddle.Tensor], str]) -> str:
    """The marker that stands for a graph value's text. `render` gets the tensor at run time."""
    trace = running()
    if trace is None:
        return "<graph value>"
    # The tensor may be overwritten between here and where the text is used.
    [copy] = trace.recorder.add("detach", [var := trace.recorder.var(value)], [var.type])
    number = trace.add_hole(Hole(trace.recorder.value(copy).clone(), render))
    return f"{_OPEN}{number}>\ue001"


class StagedString(Opaque):
    """A string with holes. It is no `str`, whose length and comparisons would be wrong."""

    __slots__ = ("template",)

    def __init__(self, template: str) -> None:
        self.template = template

    def __add__(self, other: str) -> StagedString:
        return StagedString(self.template + template_of(other))

    def __radd__(self, other: str) -> StagedString:
        return StagedString(other + self.template)

    def __format__(self, spec: str) -> str:
        return self.refuse() if spec else self.template

    def __str__(self) -> str:
        return self.template

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise ConversionError(
            "this string is made from a tensor's value, which is not known until the graph runs",
            "Such a string can only be joined, printed, raised, stored or returned. "
            "Decide on the tensor itself, or use the string in `dy2st.in_python`.",
        )


def text(value: object) -> object:
    """Wrap a string that has holes as a `StagedString`, and return anything else as it is."""
    return StagedString(value) if type(value) is str and _OPEN in value else value


def template_of(value: object) -> Any:
    """The text of a `StagedString`, holes included. Anything else stays as it is."""
    return value.template if type(value) is StagedString else value
