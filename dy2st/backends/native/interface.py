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


class Interface(NamedTuple):
    inputs: list[Argument]
    # The type of each result that the caller allocates. The others are delivered at a site.
    results: list[TensorType | None]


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
