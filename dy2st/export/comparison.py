"""Tell whether a file's results are eager's, as far as rounding allows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..ir import Block, Graph, Var
from ..ir.constants import Array
from ..ir.ops import OpInfo, info

# Fused kernels round differently, by an amount that follows the size of a result's values.
_TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-5}
_QUANTIZED = 5e-2  # of the largest value, since a rounding moves an element by a whole level


def difference(want: Array, got: Array, *, is_quantized: bool = False) -> str | None:
    """What sets `got` apart, as the rest of a sentence about it."""
    if want.dtype != got.dtype or want.shape != got.shape:
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if tolerance := _TOLERANCES.get(want.dtype.name):
        # The median, so that a few huge values, such as those of a mask, do not excuse the rest.
        finite = np.abs(want[np.isfinite(want)].astype("float64"))
        slack = tolerance * max(float(np.median(finite)) if finite.size else 0.0, 0.01)
        slack += _QUANTIZED * float(finite.max(initial=0)) * is_quantized
        wrong = ~np.isclose(got, want, tolerance, slack, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return None
    index = tuple(int(i) for i in np.argwhere(wrong)[0])
    return (
        f"is {got[index]} at {list(index)}, not {want[index]} "
        f"({wrong.sum()} of {want.size} elements differ)"
    )


def nudged(array: Array, random: np.random.Generator) -> Array:
    """Floats moved by about as much as a long computation rounds them."""
    if (tolerance := _TOLERANCES.get(array.dtype.name)) is None:
        return array
    factors = 1 + random.uniform(-1, 1, array.shape) * tolerance / 100
    return np.asarray(np.multiply(array, factors)).astype(array.dtype)


def results_after(graph: Graph, is_marked: Callable[[OpInfo], bool]) -> list[bool]:
    """For each result, whether an op of some kind may have had a part in it."""
    reached: set[Var] = set()
    for op in graph.body.ops:
        whole = Block(ops=[op])
        if any(is_marked(info(one)) for one in whole.walk()) or reached & {*whole.captures()}:
            reached.update(op.results)
    return [var in reached for var in graph.body.results]
