"""Tell whether two views of one tensor have no element in common, from their constant bounds."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from ...ir import Op, Var
from ...ir.constants import integers
from ...ir.ops import ViewKind, view_of

_NO_BOUND = 2**31 - 1  # what `x[a:]` is traced with, at the least


def are_apart(first: Var, second: Var, bases: Mapping[Var, Var], makers: Mapping[Var, Op]) -> bool:
    """True if two views take separate parts of the last base that they share, as `split`'s do."""
    chains = [_chain(var, bases) for var in (first, second)]
    fork = next(((a, b) for a, b in zip(*chains, strict=False) if a is not b), None)
    if fork is None or chains[0][0] is not chains[1][0]:
        return False
    if makers[fork[0]] is makers[fork[1]]:
        return True
    left, right = (_slices(makers[var], makers) for var in fork)
    shape = bases[fork[0]].tensor.shape
    return any(_are_disjoint(left[axis], right[axis], shape[axis]) for axis in left.keys() & right)


def _chain(var: Var, bases: Mapping[Var, Var]) -> list[Var]:
    """The views that lead to `var`, after their root."""
    chain = [var]
    while chain[-1] in bases:
        chain.append(bases[chain[-1]])
    return chain[::-1]


def _slices(op: Op, makers: Mapping[Var, Op]) -> dict[int, slice]:
    """What a view takes of each axis, where that is known."""
    if view_of(op) not in (ViewKind.SLICE, ViewKind.STRIDED_SLICE):
        return {}
    columns = [found for var in op.uses[1:] if (found := integers(makers.get(var))) is not None]
    if len(columns) < len(op.uses) - 1:
        return {}
    return {axis: slice(*row) for axis, *row in zip(op.attrs["axes"], *columns, strict=True)}


def _are_disjoint(first: slice, second: slice, size: int | None) -> bool:
    """An unknown size is tried wherever a bound from the start meets one from the end."""
    parts = [part for one in (first, second) for part in (one.start, one.stop, one.step or 1)]
    bounds = [abs(part) for part in parts if abs(part) < _NO_BOUND]
    meetings = {*map(sum, itertools.product(bounds, repeat=2)), 2 * sum(bounds)}
    sizes = meetings if size is None else [size]
    return all(set(range(n)[first]).isdisjoint(range(n)[second]) for n in sizes)
