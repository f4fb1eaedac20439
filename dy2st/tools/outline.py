"""A graph as `explain` draws it: names and types as plain data, which keeps no tensor alive."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import Location
from ..ir import Block, Graph, Op, Operand, Var
from ..ir.constants import literal

_TITLES = {"if": ("then", "else"), "while": ("each iteration",), "custom_gradient": ("backward",)}
_LONGEST_LITERAL = 4
_SUBLAYER = re.compile(r"_sub_layers\['(\w+)'\]")  # shortened as `state_dict` does


class Value(NamedTuple):
    name: str
    type: str


class Step(NamedTuple):
    name: str
    operands: str
    results: list[Value]
    location: Location | None
    regions: list[Region]


class Region(NamedTuple):
    title: str
    takes: list[Value]
    steps: list[Step]
    gives: str


def short_name(op: str) -> str:
    return op.removeprefix("pd_op.")


def outline(graph: Graph) -> Region:
    """Describe a graph, with the user's names for inputs, and small constants written inline."""
    names = {
        var: _SUBLAYER.sub(r"\1", one.name).removeprefix("self.")
        for var, one in zip(graph.body.args, graph.inputs, strict=True)
    }
    numbers = itertools.count(1)

    def label(operand: Operand) -> str:
        if isinstance(operand, Var):
            return names.get(operand) or names.setdefault(operand, f"%{next(numbers)}")
        return f"[{labels(operand or ())}]"

    def labels(operands: Iterable[Operand]) -> str:
        return ", ".join(label(operand) for operand in operands if operand)

    def values(variables: Iterable[Var]) -> list[Value]:
        return [Value(label(var), str(var.type)) for var in variables]

    def region(title: str, block: Block) -> Region:
        takes, steps = values(block.args), []
        for op in block.ops:
            if literal := _literal(op):
                names[op.results[0]] = literal
                continue
            operands, titles = labels(op.inputs), _TITLES.get(op.name, ())
            regions = list(map(region, titles, op.blocks))
            steps.append(
                Step(short_name(op.name), operands, values(op.results), op.location, regions)
            )
        return Region(title, takes, steps, labels(block.results))

    return region("inputs", graph.body)


def _literal(op: Op) -> str | None:
    if op.name == "undefined":
        return "_"
    value = literal(op)
    if value is None or value.size > _LONGEST_LITERAL or value.dtype.kind not in "biuf":
        return None
    items = [
        f"{item:g}" if isinstance(item, float) else str(item) for item in value.ravel().tolist()
    ]
    return items[0] if value.size == 1 else f"[{', '.join(items)}]"
