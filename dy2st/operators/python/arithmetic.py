"""Python's binary operators, with the user's own special methods converted."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ...errors import user_location
from .. import tensors
from ..capture.environment import captured
from ..staging import choice, mutation
from ..state import caveats, staged_strings
from ..state.conversions import is_convertible
from ..state.graph_value import Value
from ..state.sentinels import MISSING
from ..state.trace import running
from . import calls, formatting, sequences

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def binary(left: object, name: str, right: object) -> Any:
    """Evaluate a binary operator: `left + right`, for `name="add"`."""
    if running() is None:
        return getattr(operator, f"__{name}__")(left, right)
    if name == "mod" and isinstance(left, (str, staged_strings.StagedString)):
        return formatting.format_percent(staged_strings.template_of(left), right)
    reflected = _MIRRORED.get(name, f"r{name}")
    for one, other, special in ((left, right, name), (right, left, reflected)):
        if name == "mul" and isinstance(one, (list, tuple)) and isinstance(other, tensors.Scalar):
            return sequences.repeated(one, other)
        method = calls.special_method(type(one), f"__{special}__")
        if is_convertible(method):
            if (result := calls.callee(method)(one, other)) is not NotImplemented:
                return result
        elif method is not MISSING and not isinstance(one, (int, float, list, tuple)):
            break  # Its own method has the first say.
    return getattr(operator, f"__{name}__")(left, right)


def augmented(target: object, name: str, value: object) -> object:
    """Evaluate an augmented assignment's new value: `target += value`, for `name="iadd"`."""
    if isinstance(target, tensors.Array) and not target.is_number:
        mutation.prepare_array_write(target, value)
        changed = binary(target, name.removeprefix("i"), value)
        changed = changed.numpy() if tensors.is_tensor(changed) else changed
        if not np.can_cast(changed.dtype, target.dtype, "same_kind"):
            raise TypeError(f"a {changed.dtype} result cannot be stored in a {target.dtype} array")
        target[...] = changed
        return target
    if running() and type(target) is Value and (given := captured().inputs.of(target)):
        if isinstance(given.example, np.ndarray):  # It is traced as a tensor, as a last resort.
            message = f"the caller's NumPy array `{given.path.label}` is left as it was"
            caveats.warn(user_location(), message)
    if running() is None or tensors.is_staged(target):
        return getattr(operator, name)(target, value)
    if type(target) is choice.Choice:
        target = choice.not_none(target, TypeError("unsupported operand type: 'NoneType'"))
        if type(target) is choice.Choice:
            return target.apply(lambda option: augmented(option, name, value))
    if isinstance(target, np.ndarray):
        mutation.prepare_array_write(target, value)
        return getattr(operator, name)(target, value)
    if (method := calls.special_method(type(target), f"__{name}__")) is not MISSING:
        if (result := calls.callee(method)(target, value)) is not NotImplemented:
            return result
    return binary(target, name.removeprefix("i"), value)
