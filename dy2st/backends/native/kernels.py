"""Kernels: loop nests as plain data, so that equal ones are compiled once.

An *expression* is a list of *steps*, each of which computes one element from earlier steps. In a
kernel's sizes, `i0`, `i1`... are the loop variables, `v0`, `v1`... are the values of the steps of
the same expression, and any other symbol is a parameter.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...ir import dtypes
from ...ir.sizes import Size, Sizes, assign, coefficient, product, symbol


@dataclass(frozen=True, slots=True)
class Step:
    """A `constant`, `scalar`, `load`, `index` or `total`, or an elementwise primitive of `args`."""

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
            case "total":
                return "total"
            case "constant":
                return str(np.frombuffer(self.literal, dtypes.numpy_dtype(self.dtype))[0])
        return f"{self.op}({', '.join(f'v{arg}' for arg in self.args)})"


@dataclass(frozen=True, slots=True)
class Expression:
    steps: tuple[Step, ...]
    value: int  # the number of the step that gives the result

    def __str__(self) -> str:
        return "".join(f"v{number} = {step}; " for number, step in enumerate(self.steps))

    @property
    def dtype(self) -> str:
        return self.steps[self.value].dtype

    @property
    def offsets(self) -> list[Size]:
        return [step.index for step in self.steps]

    def renamed(self, names: Mapping[str, Size]) -> Expression:
        steps = (replace(step, index=assign(step.index, names)) for step in self.steps)
        return Expression(tuple(steps), self.value)


@dataclass(frozen=True, slots=True)
class Reduction:
    """The values of `terms`, combined. A scan also gives the total so far after each."""

    combine: str
    terms: Expression
    is_scan: bool = False

    def __str__(self) -> str:
        action = "scan" if self.is_scan else "reduce"
        return f"{self.terms}{action} {self.combine} v{self.terms.value}"

    @property
    def offsets(self) -> list[Size]:
        return self.terms.offsets

    def renamed(self, names: Mapping[str, Size]) -> Reduction:
        return replace(self, terms=self.terms.renamed(names))


@dataclass(frozen=True, slots=True)
class Product:
    """The sum of `x0[left] * x1[right]`, as in a matrix product.

    The kernel's outer loops are `batch` loops, then those of the rows, on which `right` does not
    depend, then one of the columns, on which `left` does not. The columns of `x1` are adjacent in
    memory. If it is *packed*, that holds within each panel of `panel` columns.
    """

    dtype: str
    batch: int
    left: Size
    right: Size  # of the first column
    panel: int = 0
    panel_stride: Size = 0

    def __str__(self) -> str:
        column = f"column in panels of {self.panel}" if self.panel else "column"
        return f"reduce Add x0[{self.left}] * x1[{self.right} + {column}]"

    @property
    def offsets(self) -> list[Size]:
        return [self.left, self.right]

    def renamed(self, names: Mapping[str, Size]) -> Product:
        return replace(self, left=assign(self.left, names), right=assign(self.right, names))


@dataclass(frozen=True, slots=True)
class Kernel:
    """At each point of a loop nest, evaluate `element` and write it at offset `target`.

    `combine`, if any, is first applied to it and to what was there. If there is a `total`, it is
    taken over the `inner` loops, and `element` is its *epilogue*, which reads it as a step.
    """

    extents: Sizes
    element: Expression
    target: Size
    combine: str | None = None
    inner: Sizes = ()
    total: Reduction | Product | None = None

    def __repr__(self) -> str:
        loops = [f"i{axis} < {extent}" for axis, extent in enumerate(self.extents + self.inner)]
        outer, inner = ", ".join(loops[: len(self.extents)]), ", ".join(loops[len(self.extents) :])
        total = f"for ({inner}) {{ {self.total} }} " if self.total else ""
        store = " ".join(filter(None, ["store", self.combine, f"v{self.element.value}"]))
        return f"for ({outer}) {{ {total}{self.element}{store} at [{self.target}] }}"

    @property
    def points(self) -> Size:
        return product(self.extents + self.inner)

    def simplified(self) -> Kernel:
        """The same kernel with the fewest loops.

        A loop of one iteration goes. Two neighbours of one kind become one where every offset
        steps over the whole of the second as the first advances.
        """
        total, extents, kinds = self.total, self.extents + self.inner, self._kinds()
        offsets = [self.target, *self.element.offsets, *(total.offsets if total else ())]
        groups: list[list[int]] = []
        for axis, extent in enumerate(extents):
            if extent == 1 and kinds[axis] != "column":
                continue
            before = groups[-1][-1] if groups else None
            if (
                before is not None
                and kinds[before] == kinds[axis]
                and all(
                    coefficient(offset, f"i{before}") == coefficient(offset, f"i{axis}") * extent
                    for offset in offsets
                )
            ):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        if len(groups) == len(extents):
            return self
        names: dict[str, Size] = {f"i{axis}": 0 for axis in range(len(extents))}
        names |= {f"i{group[-1]}": symbol(f"i{axis}") for axis, group in enumerate(groups)}
        merged = tuple(product(extents[axis] for axis in group) for group in groups)
        kinds = [kinds[group[0]] for group in groups]
        if isinstance(total, Product):
            total = replace(total, batch=kinds.count("batch"))
        outer = len(merged) - kinds.count("inner")
        element, target = self.element.renamed(names), assign(self.target, names)
        total = total and total.renamed(names)
        return Kernel(merged[:outer], element, target, self.combine, merged[outer:], total)

    def _kinds(self) -> list[str]:
        kinds = ["outer"] * len(self.extents)
        if isinstance(self.total, Product):
            kinds[: self.total.batch], kinds[-1] = ["batch"] * self.total.batch, "column"
        return kinds + ["inner"] * len(self.inner)
