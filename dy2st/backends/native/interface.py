"""What a compiled program takes and gives, as both its code and its launcher see it."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import TensorType


class Argument(NamedTuple):
    name: str
    type: TensorType
    is_opaque: bool  # Only Paddle's kernels look at it.
    is_guarded: bool  # The caller has checked its type.


class Interface(NamedTuple):
    inputs: list[Argument]
    # The type of each result that the caller allocates. The others are delivered at a site.
    results: list[TensorType | None]
