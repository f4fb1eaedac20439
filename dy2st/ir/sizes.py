"""Dimensions with identity.

A *size* is an int, or a polynomial in *symbols*: named integers that are known only at run time.
Polynomials are kept in one normal form, so two sizes that are equal as expressions compare equal,
and a polynomial whose symbols cancel is an int again. Indices and offsets are sizes too.

>>> n, m = symbol("n"), symbol("m")
>>> (n + 1) * m - m * n
m
>>> quotient(6 * n * m, 2 * n)
3*m
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from .core import TensorType, Var

Monomial: TypeAlias = tuple[str, ...]  # a product of symbols, sorted; the empty one is 1


@dataclass(frozen=True, slots=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...]  # sorted, and none has a coefficient of 0

    def __add__(self, other: Size) -> Size:
        return _collect([*self.terms, *terms(other)]) if other else self

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        return _collect(
            (tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in terms(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __repr__(self) -> str:
        products = ([str(n)] * (n != 1 or not names) + [*names] for names, n in self.terms[::-1])
        return " + ".join(map("*".join, products))


Size: TypeAlias = int | Polynomial
Sizes: TypeAlias = tuple[Size, ...]


@dataclass(frozen=True, slots=True)
class SizedType(TensorType):
    """A tensor type that names the dimensions which `shape` leaves unknown."""

    sizes: Sizes = field(kw_only=True)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.sizes))}]"


def sized(dtype: str, sizes: Sequence[Size]) -> SizedType:
    shape = tuple(n if isinstance(n, int) else None for n in sizes)
    return SizedType(dtype, shape, sizes=tuple(sizes))


def sizes_of(var: Var) -> Sizes:
    assert isinstance(var.type, SizedType)
    return var.type.sizes


def symbol(name: str) -> Polynomial:
    return Polynomial((((name,), 1),))


def terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Polynomial):
        return size.terms
    return (((), size),) if size else ()


def symbols(size: Size) -> list[str]:
    """The symbols that a size mentions, each once."""
    return list(dict.fromkeys(name for names, _ in terms(size) for name in names))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result *= size
    return result


def substitute(size: Size, value: Callable[[str], Size]) -> Size:
    """Replace every symbol by `value(name)`."""
    if isinstance(size, int):
        return size
    parts = (product(map(value, names)) * n for names, n in size.terms)
    return _collect(term for part in parts for term in terms(part))


def assign(size: Size, values: Mapping[str, Size]) -> Size:
    """Replace the symbols that `values` has, and leave the others."""
    return substitute(size, lambda name: values[name] if name in values else symbol(name))


def coefficient(size: Size, name: str) -> Size:
    """What a symbol is multiplied by, in a size that is linear in it."""
    return _collect(
        (tuple(other for other in names if other != name), n)
        for names, n in terms(size)
        if name in names
    )


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """The size that gives `dividend` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    result: Size = 0
    names, n = _leading(divisor)
    while dividend != 0:
        others, m = _leading(dividend)
        if m % n or Counter(names) - Counter(others):
            return None
        part = _collect([(tuple(sorted((Counter(others) - Counter(names)).elements())), m // n)])
        result, dividend = result + part, dividend - part * divisor
    return result


def linear_index(index: Sequence[Size], sizes: Sequence[Size]) -> Size:
    """The position of an element in row-major order."""
    position: Size = 0
    for at, size in zip(index, sizes, strict=True):
        position = position * size + at
    return position


def estimate(size: Size, typical: int) -> int:
    """What a size would be if every symbol were `typical`."""
    return sum(n * typical ** len(names) for names, n in terms(size))


def _leading(size: Size) -> tuple[Monomial, int]:
    return max(terms(size), key=lambda term: (len(term[0]), term[0]))


def _collect(parts: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for names, n in parts:
        sums[names] = sums.get(names, 0) + n
    kept = sorted(term for term in sums.items() if term[1])
    if len(kept) > 1 or (kept and kept[0][0]):
        return Polynomial(tuple(kept))
    return kept[0][1] if kept else 0
