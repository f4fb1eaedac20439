"""Strings that mention graph values, and so can be finished only at run time."""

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
    """Stand-in text for a graph value. `render` gets the real tensor, at run time."""
    trace = running()
    if trace is None:
        return "<graph value>"
    # The tensor may be overwritten between here and where the text is used.
    [copy] = trace.recorder.add("detach", [var := trace.recorder.var(value)], [var.type])
    number = trace.add_hole(Hole(trace.recorder.value(copy).clone(), render))
    return f"{_OPEN}{number}>\ue001"


class StagedString(Opaque):
    """A string with mentions in it. It is no `str`, whose length and comparisons would be wrong."""

    __slots__ = ("template",)

    def __init__(self, template: str) -> None:
        self.template = template

    def __add__(self, other: str) -> StagedString:
        return StagedString(self.template + unwrapped(other))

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
            "Decide on the tensor itself.",
        )


def text(value: object) -> object:
    """Wrap a string if it has mentions in it."""
    return StagedString(value) if type(value) is str and _OPEN in value else value


def unwrapped(value: object) -> Any:
    return value.template if type(value) is StagedString else value
