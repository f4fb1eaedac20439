"""Made-up inputs, for trying a file whose user gave only their types."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..ir import TensorType, dtypes
from ..ir.constants import Array
from ..tracing.specs import Dim
from .naming import bounds_of

# A size for first axes, and one for the others. Images and sentences suit the early ones, and
# matrices that are multiplied the later.
_SIZES = ((1, 32), (3, 64), (3, 3), (2, 2), (1, 1))
_MOST_ELEMENTS = 2**24


class Values(enum.Enum):
    """The range of the floats, and the one value of the integers."""

    UNIT = (0, 1, 1)  # suits pixels, probabilities, indices, counts and divisors alike
    SIGNED = (-1, 1, 1)
    NEGATIVE = (-3, -2, -3)
    ZERO = (0, 0, 2)
    LARGE = (1e3, 2e3, 9)


PLAUSIBLE = (Values.UNIT, Values.SIGNED)


class Sample(NamedTuple):
    """One array for each input."""

    arrays: list[Array]
    values: Values | None = None  # None for the user's own examples

    def __str__(self) -> str:
        if self.values is None:
            return "the examples"
        shapes = ", ".join(str(list(array.shape)) for array in self.arrays)
        low, high, whole = self.values.value
        notes = {"f": f"floats from {low:g} to {high:g}", "i": f"integers of {whole}"}
        kinds = dict.fromkeys(notes.get(array.dtype.kind) for array in self.arrays)
        return ", ".join([f"made-up inputs of shape {shapes or '[]'}", *filter(None, kinds)])


class Sampler:
    """Makes the same samples on every export. Plausible ones keep any example of a fixed shape."""

    def __init__(
        self,
        types: Sequence[TensorType],
        dims: Mapping[int, Mapping[int, Dim]],
        examples: Sequence[Array | None],
    ) -> None:
        self._types, self._dims, self._examples = types, dims, examples
        self._random = np.random.default_rng(0)

    def shapes(self) -> Iterator[list[tuple[int, ...]]]:
        """The distinct ways of sizing the inputs, with the likeliest to be accepted first."""
        seen = []
        for first, other in _SIZES:
            shapes = self._sized(first, other)
            sizes = zip(self._types, map(math.prod, shapes), strict=True)
            if shapes not in seen and all(t.is_static or n <= _MOST_ELEMENTS for t, n in sizes):
                seen.append(shapes)
                yield shapes

    def draw(self, shapes: Sequence[tuple[int, ...]], values: Values) -> Sample:
        low, high, whole = values.value
        arrays: list[Array] = []
        for kind, shape, example in zip(self._types, shapes, self._examples, strict=True):
            if example is not None and kind.is_static and values in PLAUSIBLE:
                array = example
            elif kind.is_inexact:
                array = np.asarray(self._random.uniform(low, high, shape))
            else:
                array = np.full(shape, whole > 0 if kind.dtype == "bool" else whole)
            arrays.append(array.astype(dtypes.numpy_dtype(kind.dtype)))
        return Sample(arrays, values)

    def _sized(self, first: int, other: int) -> list[tuple[int, ...]]:
        bounds = bounds_of(self._dims)
        named: dict[str, int] = {}

        def size(position: int, axis: int) -> int:
            wanted = other if axis else first
            if (dim := self._dims.get(position, {}).get(axis)) is None:
                return wanted
            own = bounds.get(dim.name, {})
            wanted = max(wanted, own.get("min", 0))
            return named.setdefault(dim.name, min(wanted, own.get("max", wanted)))

        return [
            tuple(size(position, axis) if n is None else n for axis, n in enumerate(kind.shape))
            for position, kind in enumerate(self._types)
        ]
