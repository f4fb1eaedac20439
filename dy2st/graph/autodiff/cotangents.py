"""Gradients that may turn out not to exist, and their sums.

In eager mode a value that the taken path did not use gets no gradient, which is not a gradient of
zero: an optimizer skips such a parameter, and `0 * inf` never makes a NaN further back. So a
gradient that exists on some paths only travels with a flag.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import paddle

from ...ir import FLAG, ListType, TensorType, Type, Var
from .builder import Builder
from .saving.residuals import Residuals


@dataclass(frozen=True, slots=True)
class Cotangent:
    """The gradient of a tensor, or the gradients of a list's items.

    `present` is None if it always exists, and otherwise a flag, or a list with one for each item.
    A missing tensor still has the right shape, and holds zeros if `clean`. A missing item may be
    anything.
    """

    value: Var
    present: Var | None = None
    clean: bool = False


def flag_type(kind: Type) -> Type:
    return ListType(FLAG) if isinstance(kind, ListType) else FLAG


class Algebra:
    """Writes the ops that make and combine cotangents."""

    def __init__(self, build: Builder, residuals: Residuals, create_graph: bool) -> None:
        self.build, self.residuals = build, residuals
        self.create_graph = create_graph  # whether these ops may be differentiated too
        self._covers: dict[Var, frozenset[Var]] = {}  # a flag -> those that it is the `or` of

    def zeros(self, var: Var) -> Var:
        """Zeros shaped like a forward tensor."""
        return self._shaped(paddle.zeros, var)

    def empty(self, var: Var) -> Var:
        """A tensor with the shape of a forward one, which then need not be saved."""
        if self.residuals.is_input(var):
            return var
        return self._shaped(paddle.empty, var)

    def _shaped(self, make: Callable[..., paddle.Tensor], var: Var) -> Var:
        made = self.build.call(make, self.residuals.shape(var), var.tensor.dtype)
        made.type = TensorType(var.tensor.dtype, var.tensor.shape)
        return made

    def missing(self, var: Var) -> Cotangent:
        """The cotangent of a variable that has no gradient, as values that a block can yield."""
        build = self.build
        if not isinstance(var.type, ListType):
            return Cotangent(self.zeros(var), build.flag(False), clean=True)
        length = self.residuals.length(var)
        items = build.tabulate(length, var.tensor, lambda _: build.filler(var.tensor))
        return Cotangent(items, build.tabulate(length, FLAG, lambda _: build.flag(False)))

    def flags(self, cotangent: Cotangent, var: Var) -> Var:
        """The `present` of `var`'s cotangent, spelt out even if it always holds."""
        build = self.build
        if cotangent.present is not None:
            return cotangent.present
        if isinstance(cotangent.value.type, ListType):
            return build.tabulate(self.residuals.length(var), FLAG, lambda _: build.flag(True))
        return build.flag(True)

    def or_zeros(self, cotangent: Cotangent) -> Var:
        """A tensor's gradient where it exists, and zeros where it does not."""
        build, value = self.build, cotangent.value
        if cotangent.present is None or cotangent.clean:
            return value
        return build.choose(
            cotangent.present,
            value.type,
            lambda: value,
            lambda: build.call(paddle.zeros_like, value),
        )

    def either(self, first: Var | None, second: Var | None) -> Var | None:
        """The `or` of two flags, in which None stands for one that is always true."""
        if first is None or second is None:
            return None
        left, right = (self._covers.get(flag, frozenset([flag])) for flag in (first, second))
        if left >= right or left <= right:
            return first if left >= right else second
        result = self.build.call(paddle.logical_or, first, second)
        self._covers[result] = left | right
        return result

    def add(self, first: Cotangent, second: Cotangent) -> Cotangent:
        build = self.build
        if isinstance(first.value.type, ListType):
            return self._add_lists(first, second)
        present = self.either(first.present, second.present)
        # What lies under the flag of the sum need not be zeroed: it is missing only if both are.
        terms = [t.value if t.present is present else self.or_zeros(t) for t in (first, second)]
        clean = all(t.clean or t.present is not present for t in (first, second))
        return Cotangent(build.call(paddle.add, *terms), present, clean)

    def item(self, items: Cotangent, index: Var, var: Var) -> Cotangent:
        """One item of a list's cotangent, as the cotangent of `var`."""
        build = self.build
        if items.present is None:
            return Cotangent(build.get(items.value, index))
        present = build.get(items.present, index)
        value = build.choose(
            present, var.type, lambda: build.get(items.value, index), lambda: self.zeros(var)
        )
        return Cotangent(value, present, clean=True)

    def add_item(self, items: Cotangent, index: Var, term: Cotangent) -> Cotangent:
        """`items[index] += term`."""
        build, kind = self.build, items.value.tensor
        old = build.get(items.value, index)
        had = items.present and build.get(items.present, index)

        def total() -> Var:
            def add() -> Var:
                return build.call(paddle.add, old, term.value)

            return build.choose(had, kind, add, lambda: term.value) if had else add()

        new = build.choose(term.present, kind, total, lambda: old) if term.present else total()
        flags = items.present
        if flags is not None:
            flags = build.set(flags, index, self.either(had, term.present) or build.flag(True))
        return Cotangent(build.set(items.value, index, new), flags)

    def _add_lists(self, first: Cotangent, second: Cotangent) -> Cotangent:
        build = self.build
        if second.present is None:
            first, second = second, first

        def parts(items: Cotangent) -> list[Var]:
            return [items.value] if items.present is None else [items.value, items.present]

        def step(index: Var, value: Var, present: Var | None = None) -> list[Var]:
            exists = second.present and build.get(second.present, index)
            term = Cotangent(build.get(second.value, index), exists)
            return parts(self.add_item(Cotangent(value, present), index, term))

        length = build.length(first.present or first.value)
        value, *present = build.repeat(length, step, *parts(first))
        return Cotangent(value, present[0] if present else None)


class Cotangents(dict[Var, Cotangent]):
    """The gradient gathered so far for each active variable that has one."""

    def __init__(self, algebra: Algebra, active: set[Var]) -> None:
        self.algebra, self.active = algebra, active

    def add(self, var: Var, term: Cotangent | None) -> None:
        if term is None or var not in self.active:
            return
        term = Cotangent(self.algebra.build.fit(term.value, var.type), term.present, term.clean)
        self[var] = self.algebra.add(self[var], term) if var in self else term
