"""Find the ops of the user's graph that each kernel was made of.

A value that was in the graph before fusion, and is gone after it, is evaluated by the kernels that
use it. So the members of a kernel are found by walking back from its results to stored values.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from ....errors import Location
from ....ir import Graph, Op, Var
from ..array_ops import BIT, INTEGER, LENGTH, is_view
from ..origins import Origin

_TAKE_NO_TIME = ("constant", "if", "while", "array.symbol", "array.empty", "array.check")
_LIGHT = ("index", "map", "gather", "copy", "reduce", "scan", "scatter")
_SYMBOL = re.compile(rf"\b[{LENGTH}{BIT}{INTEGER}]\d+\b")


class Launch(NamedTuple):
    """One place where a program runs a kernel: its own, or one of Paddle's."""

    ops: tuple[str, ...]  # those that it computes, in the order of the graph
    lines: tuple[Location, ...]  # of those ops
    shares: dict[Location | None, float]  # the part of its work that each line asked for
    result: str  # its type
    extents: tuple[int | None, ...]  # of its loops
    text: str  # its loop nest, if it has one
    is_left_to_paddle: bool


class _Member(NamedTuple):
    """An array op, as it was before fusion."""

    location: Location | None
    uses: list[Var]
    rank: int  # 0 for a view, 1 for a pass over the elements, and 2 for a product or the like


class Provenance:
    def __init__(self, unfused: Graph, caller: Location | None) -> None:
        """An op at the line `caller` counts as having no line."""
        self._caller = caller
        self._makers: dict[Var, _Member] = {}
        literals: set[Var] = set()  # Many ops share one, and it has the location of the first.
        for op in unfused.body.walk():
            if op.name == "constant" or (is_view(op) and op.uses[0] in literals):
                literals.update(op.results)
            else:
                self._makers |= dict.fromkeys(op.results, _Member(op.location, op.uses, _rank(op)))

    def launches(self, fused: Graph) -> dict[Op, Launch]:
        ops = list(fused.body.walk())
        stored = {var for op in ops for var in op.results}
        return {op: self._launch(op, stored) for op in ops if op.name not in _TAKE_NO_TIME}

    def _launch(self, op: Op, stored: set[Var]) -> Launch:
        members = self._members(op, stored) or [_Member(op.location, [], 1)]
        origins = {at.position: at for at, _, _ in members if isinstance(at, Origin)}
        call, kernel = op.attrs.get("call"), op.attrs.get("kernel")
        extents = kernel.extents + kernel.inner if kernel else ()
        return Launch(
            tuple(origins[position].name for position in sorted(origins)),
            tuple(sorted(filter(None, set(map(self._line, origins.values()))))),
            self._shares(members),
            _type(op.results[0]) if op.results else "",
            tuple(size if isinstance(size, int) else None for size in extents),
            _renumbered(repr(kernel)) if kernel else "",
            call is not None and "action" not in call.op.attrs,
        )

    def _line(self, at: Location | None) -> Location | None:
        return None if at is None or at == self._caller else Location(*at)

    def _shares(self, members: list[_Member]) -> dict[Location | None, float]:
        """The heaviest members share the work evenly: a bias costs nothing beside its product."""
        heaviest = max(member.rank for member in members)
        counts = Counter(self._line(at) for at, _, rank in members if rank == heaviest)
        return {at: count / counts.total() for at, count in counts.items()}

    def _members(self, op: Op, stored: set[Var]) -> list[_Member]:
        found: dict[Var, _Member] = {}
        pending = op.results
        while pending:
            var = pending.pop()
            if var in self._makers and var not in found:
                found[var] = self._makers[var]
                pending += (used for used in found[var].uses if used not in stored)
        return list(found.values())


def _rank(op: Op) -> int:
    if is_view(op) or op.name == "array.reshape":
        return 0
    return 1 if op.name.removeprefix("array.") in _LIGHT else 2


def _type(var: Var) -> str:
    """The type as the user knows it, with `?` for each size that the compiler has a symbol for."""
    sizes = (str(size) if isinstance(size, int) else "?" for size in var.tensor.shape)
    return f"{var.tensor.dtype}[{', '.join(sizes)}]"


def _renumbered(text: str) -> str:
    """Number the symbols from 0, so that the kernels of repeated layers read the same."""
    numbers: dict[str, int] = {}
    return _SYMBOL.sub(lambda at: f"{at[0][0]}{numbers.setdefault(at[0], len(numbers))}", text)
