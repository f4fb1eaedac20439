"""What a compiled program takes and gives, as both its code and its launcher see it."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import TensorType
from ...ir.constants import Array
from .sites import Site


class Argument(NamedTuple):
    name: str
    type: TensorType
    is_opaque: bool  # Only Paddle's kernels look at it.
    is_guarded: bool  # The caller has checked its type.
    receives: int | None = None  # the position of a result that is written to it


class Interface(NamedTuple):
    inputs: list[Argument]
    # The type of each result that the caller allocates. The others are delivered at a site.
    results: list[TensorType | None]

    @property
    def receivers(self) -> dict[int, int]:
        """For each result that is written to an input, the position of that input."""
        return {one.receives: at for at, one in enumerate(self.inputs) if one.receives is not None}

    @property
    def allocated(self) -> list[int]:
        """The results for which the caller passes a new tensor."""
        receivers = self.receivers
        return [at for at, kind in enumerate(self.results) if kind and at not in receivers]


class Binary(NamedTuple):
    """Object code, with all that it takes to load and call it."""

    code: bytes
    entry: str
    imports: tuple[str, ...]  # the functions of Python's C API that it calls
    interface: Interface
    sites: list[Site]
    constants: list[Array]
    held_count: int  # the results of calls that Python may have to hold at once
    is_threaded: bool  # It shares some kernel with the thread pool.


class Binaries(NamedTuple):
    """A compiled graph. The disk cache keeps these."""

    main: Binary
    preparation: Binary | None  # of its frozen weights: see `freezing`
