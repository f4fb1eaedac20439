"""A first call whose guard fails at once, because another thread has changed what its trace read.

The call runs on the values that it read, as it might have in eager mode. But if it writes where the
other thread has written, that write would be lost, and so it is traced again.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from typing import TypeVar

import paddle

from ..errors import ConversionError
from ..operators.capture.environment import Environment

ATTEMPTS = 4

_T = TypeVar("_T")

Operands = tuple[list[paddle.Tensor], tuple[object, ...]]


class LostRace(ConversionError):
    """The call must be traced again. The user sees this once it has had its `ATTEMPTS`."""


def retrying(attempt: Callable[[], _T]) -> _T:
    """Make an attempt until it loses no race, or has had its `ATTEMPTS`."""
    for _ in range(ATTEMPTS - 1):
        with contextlib.suppress(LostRace):
            return attempt()
    return attempt()


def warn_of_overlap(name: str, replaced: list[str]) -> None:
    """A program reads its state as it starts and writes it as it ends, whatever came between."""
    if replaced:
        warnings.warn(
            f"`{name}` waited in Python for so long that another thread's call went ahead, and "
            f"has now written over any change that this made to {', '.join(replaced)}. Hold a "
            "lock around the calls",
            stacklevel=3,
        )


def operands_as_read(environment: Environment) -> Operands:
    """What the guard would have fetched while the call was traced."""
    inputs = environment.inputs.values()
    by_path = {path: environment.copies.as_given(value) for value, path in environment.objects()}
    by_path |= {one.path: one.example for one in inputs}
    if environment.is_overwritten() or not by_path.keys() >= environment.fetched.keys():
        raise LostRace(
            "each time this function is traced, something else changes the state that it changes",
            "Make the first call before other threads use that state, or hold their lock for it.",
        )
    tensors = [
        one.example if one.is_tensor else paddle.to_tensor(one.example, one.type.dtype)
        for one in inputs
    ]
    return tensors, tuple(by_path[path] for path in environment.fetched)
