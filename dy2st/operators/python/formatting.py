"""Formatting. Unlike f-strings, `%` and `join` do not call a value's `__format__`."""

from __future__ import annotations

import re
from typing import Any

from .. import tensors
from ..capture.environment import captured
from ..state import staged_strings
from ..state.trace import running
from . import iteration

_CONVERSION = re.compile(r"%(?:\((?P<key>[^)]*)\))?(?P<spec>[-#0 +]*\d*(?:\.\d+)?[a-zA-Z%])")


def formatted(value: object) -> object:
    """Prepare a field of an f-string, whose special methods Python is about to call."""
    if running():
        captured().show(value)
    return value


def format_percent(template: str, values: Any) -> object:
    captured().show(values)
    given = values if isinstance(values, tuple) else [values]
    parts = values.values() if isinstance(values, dict) else given
    if not any(
        tensors.is_staged(part) or type(part) is staged_strings.StagedString for part in parts
    ):
        return staged_strings.text(template % values)
    remaining = iter(given)

    def fill(match: re.Match[str]) -> str:
        spec = "%" + match["spec"]
        if spec == "%%":
            return "%"
        value = next(remaining) if match["key"] is None else values[match["key"]]
        if spec == "%s" or not tensors.is_staged(value):
            return spec % (value,)
        tensor = value.value if isinstance(value, tensors.Array) else value
        return staged_strings.hole_for(
            tensor, lambda real: spec % (real if spec == "%r" else real.item(),)
        )

    return staged_strings.text(_CONVERSION.sub(fill, template))


def join(separator: str, parts: object) -> object:
    return staged_strings.text(
        separator.join(map(staged_strings.template_of, iteration.iterate(parts)))
    )
