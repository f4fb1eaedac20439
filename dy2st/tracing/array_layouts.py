"""Warn where the order of a NumPy array's items in memory decides what a write changes.

NumPy computes a new array in the order of its operands, and `reshape` and `ravel` give a view or a
copy as that order allows. In a graph, every new array is in row-major order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ..ir import Graph, Var
from ..ir.flow import closure, flows
from ..ir.ops import ViewKind, view_of
from ..operators.state.caveats import Caveats, warn


def check_array_layouts(graph: Graph, notes: Caveats) -> None:
    """Find the reshapes of such arrays after which one side is changed, and the other is used."""
    ops = list(graph.body.walk())
    makers = {var: op for op in ops for var in op.results}
    joins = dict(pair for op in ops for pair in flows(op))
    bases = {var: op.uses[:1] for var, op in makers.items() if view_of(op) and not op.blocks}
    sharers = defaultdict[Var, list[Var]](list)
    for var, sources in (bases | joins).items():
        for source in sources:
            sharers[source].append(var)

    def memory_of(var: Var) -> list[Var]:
        return joins.get(var) or bases.get(var, [])

    def order_of(var: Var) -> Iterable[Var]:
        if var in notes.row_major or var.tensor.rank < 2:
            return ()
        return joins.get(var) or (makers[var].uses if var in makers else ())

    def is_reordered(var: Var) -> bool:
        is_transposed = var in makers and view_of(makers[var]) is ViewKind.TRANSPOSE
        return is_transposed or var in notes.any_order

    for view, (array, location) in notes.array_reshapes.items():
        if view not in makers:  # Its attempt was dropped.
            continue
        owners = closure([array], memory_of)
        after = closure([view], sharers.__getitem__)
        before = closure(owners, sharers.__getitem__) - after
        later = ops[ops.index(makers[view]) + 1 :]
        written = {op.uses[0] for op in later if op.name == "write"}
        used = {*graph.body.results, *(var for op in later for var in op.uses)}
        if (written & after and used & before) or (written & before and used & after):
            new = [var for var in owners if not memory_of(var)]
            if any(map(is_reordered, closure(new, order_of))):
                warn(
                    location,
                    "this array may not be in row-major order, and then NumPy's choice between a "
                    "view of it and a copy is not the program's, which a later write shows. Take "
                    "a `.copy()` of the array first",
                )
