"""Warn, by line, where a recorded graph may be seen to differ from the Python that it came from."""

from __future__ import annotations

from collections.abc import Collection

from ..errors import Location
from ..graph.ranks import infer_ranks
from ..ir import Graph, Op, Var
from ..ir.constants import literal
from ..ir.flow import closure, flows
from ..ir.ops import Totality, base_name, has_effect, info
from ..operators.state.caveats import Caveats, warn
from .array_layouts import check_array_layouts

_ARITHMETIC = ("abs", "add", "subtract", "multiply", "floor_divide", "remainder")


def warn_of_caveats(graph: Graph, notes: Caveats, kept: Collection[Op]) -> None:
    """`kept` has the ops that will run even if nothing uses them."""
    ops = list(graph.body.walk())
    joins = dict(pair for op in ops for pair in flows(op))
    if notes.promoted and notes.type_reads:
        _check_types(ops, joins, notes)
    if any(one.tensor.rank != var.tensor.rank for var in joins for one in joins[var]):
        _check_ranks(graph, notes)
    if notes.array_reshapes and any(op.name == "write" for op in ops):
        check_array_layouts(graph, notes)
    _check_unused(graph, ops, kept)


def _check_types(ops: list[Op], joins: dict[Var, list[Var]], notes: Caveats) -> None:
    makers = {var: op for op in ops for var in op.results}

    def sources(var: Var) -> list[Var]:
        op = makers.get(var)
        if op is None or var in joins or base_name(op) not in _ARITHMETIC:
            return joins.get(var, [])
        # Arithmetic with a constant may hand on its other operand's type.
        others = [one for one in op.uses if one not in makers or literal(makers[one]) is None]
        return others if len(others) == 1 else []

    for var, would_differ, location in notes.type_reads:
        kinds = {notes.promoted.get(one) for one in closure([var], sources)}
        if kind := next(
            (one for one in (bool, int, float) if one in kinds and would_differ(one)), None
        ):
            warn(
                location,
                f"this looks at the type of a value that is a Python {kind.__name__} on some "
                f"paths, and that the program holds as {var.type} on all. Give it one type",
            )


def _check_ranks(graph: Graph, notes: Caveats) -> None:
    names: dict[Var, Var] = {}
    infer_ranks(Graph(graph.body.copy(names), graph.inputs))
    for var, location in notes.shape_reads.items():
        if var in names and not names[var].tensor.is_rank_exact:
            warn(
                location,
                "this reads the shape of a tensor that has one axis more on some paths, and gets "
                f"that of {var.type} on all. Integer `//` turns a shape [] into [1]: "
                "`.reshape([])` turns it back",
            )


def _check_unused(graph: Graph, ops: list[Op], kept: Collection[Op]) -> None:
    """Find the lines that are there only to fail, as a bare `cholesky(a)` is."""
    makers = {var: op for op in ops for var in op.results}

    def may_reject(op: Op) -> bool:
        if info(op).totality is Totality.WITH_DIVISOR:
            divisor = makers.get(op.uses[1])
            return not op.uses[1].type.is_inexact and (not divisor or literal(divisor) is None)
        return info(op).checks_values

    unused: dict[Location | None, Op] = {op.location: op for op in ops if may_reject(op)}
    if not unused:
        return
    for block in graph.body.all_blocks():
        uses = [(var, None) for var in block.results]
        for var, user in uses + [(var, op.location) for op in block.ops for var in op.uses]:
            if var in makers and makers[var].location != user:
                unused.pop(makers[var].location, None)
    for op in ops:
        if op.blocks or has_effect(op) or op in kept:
            unused.pop(op.location, None)
    for location, op in unused.items():
        if location and not location.text.lstrip().startswith("for "):
            warn(
                location,
                f"nothing uses this result, so the program leaves out its `{base_name(op)}`, and "
                "does not raise where that would fail",
            )
