"""Kernels: loop nests as plain data, so that equal ones are compiled once.

A kernel's body is a list of *steps*, each of which computes one element from earlier steps. In its
sizes, `i0`, `i1`... are the loop variables, `v0`, `v1`... are the values of steps, and any other
symbol is a parameter.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...ir import dtypes
from ...ir.sizes import Size, Sizes, assign, coefficient, product, symbol


@dataclass(frozen=True, slots=True)
class Step:
    """One of `constant`, `scalar`, `load` and `index`, or an elementwise primitive of `args`."""

    op: str
    dtype: str
    args: tuple[int, ...] = ()  # the numbers of earlier steps
    operand: int = -1  # which of the kernel's operands a `scalar` is, or a `load` reads
    index: Size = 0  # the offset of a `load`, or the value of an `index`
    literal: bytes = b""  # the value of a `constant`

    def __str__(self) -> str:
        match self.op:
            case "scalar":
                return f"x{self.operand}"
            case "load":
                return f"x{self.operand}[{self.index}]"
            case "index":
                return str(self.index)
            case "constant":
                return str(np.frombuffer(self.literal, dtypes.numpy_dtype(self.dtype))[0])
        return f"{self.op}({', '.join(f'v{arg}' for arg in self.args)})"


@dataclass(frozen=True, slots=True)
class Loops:
    """At each point of a loop nest, evaluate `steps`, and then do `action` with step `value`.

    - `store` writes it at offset `target`, after applying `combine`, if any, to what was there.
    - `reduce` combines it over the last `inner` loops, and writes the total at `target`.
    - `scan` does likewise, but writes the total so far at every point.
    """

    action: Literal["store", "reduce", "scan"]
    extents: Sizes
    steps: tuple[Step, ...]
    value: int
    target: Size
    combine: str | None = None
    inner: int = 0

    def __repr__(self) -> str:
        loops = ", ".join(f"i{axis} < {extent}" for axis, extent in enumerate(self.extents))
        steps = "".join(f"v{number} = {step}; " for number, step in enumerate(self.steps))
        how = " ".join(filter(None, [self.action, self.combine]))
        return f"for ({loops}) {{ {steps}{how} v{self.value} at [{self.target}] }}"

    def simplified(self) -> Loops:
        """The same kernel with the fewest loops.

        A loop of one iteration goes. Two neighbours become one where every offset steps over the
        whole of the second as the first advances.
        """
        offsets = [self.target, *(step.index for step in self.steps)]
        first_inner = len(self.extents) - self.inner
        groups: list[list[int]] = []
        for axis, extent in enumerate(self.extents):
            if extent == 1:
                continue
            before = groups[-1][-1] if groups else None
            if (
                before is not None
                and (before >= first_inner) == (axis >= first_inner)
                and all(
                    coefficient(offset, f"i{before}") == coefficient(offset, f"i{axis}") * extent
                    for offset in offsets
                )
            ):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        if len(groups) == len(self.extents):
            return self
        names: dict[str, Size] = {f"i{axis}": 0 for axis in range(len(self.extents))}
        names |= {f"i{group[-1]}": symbol(f"i{axis}") for axis, group in enumerate(groups)}
        return replace(
            self,
            extents=tuple(product(self.extents[axis] for axis in group) for group in groups),
            steps=tuple(replace(step, index=assign(step.index, names)) for step in self.steps),
            target=assign(self.target, names),
            inner=sum(group[0] >= first_inner for group in groups),
        )


@dataclass(frozen=True, slots=True)
class Product:
    """A batch of matrix products, into a contiguous result.

    `left` and `right` are offsets into the two operands. The batch's loop variables come first,
    then the row and the column of that operand. The columns of `right` are adjacent in memory.
    """

    dtype: str
    batch: Sizes
    rows: Size
    depth: Size
    columns: Size
    left: Size
    right: Size


Kernel = Loops | Product
