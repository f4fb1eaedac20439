"""What a function asks of a tensor's gradient, kept in the attribute `mark` of an identity op."""

from __future__ import annotations

import enum

from ..ir import Block, Graph, Op, Var
from ..ir.flow import closure, flows
from ..ir.ops import moved


class Mark(enum.Enum):
    # On a `detach` whose result is not used:
    LEAF = enum.auto()  # `stop_gradient = False`
    RETAINED = enum.auto()  # `retain_grads()`
    # On a `custom_gradient`:
    HOOK = enum.auto()  # `register_hook`
    REWRITTEN = enum.auto()  # a tensor that keeps its history through a write
    PINNED = enum.auto()  # a result of the graph
    PINNED_LEAF = enum.auto()  # a result of the graph that is a leaf


def mark_of(op: Op) -> Mark | None:
    return op.attrs.get("mark")


def marked(body: Block, mark: Mark) -> dict[Var, Op]:
    """The variables that have been given a mark, each with the op that gave it."""
    return {op.uses[0]: op for op in body.walk() if mark_of(op) is mark}


class Origins:
    """Finds the earlier variables that may be the very same eager tensor as a later one."""

    def __init__(self, body: Block) -> None:
        self._inputs = set(body.args)
        self._steps: dict[Var, list[Var]] = {}
        for op in body.walk():
            for target, sources in flows(op):
                # A loop's result is what its argument would have been next, and not what it was.
                is_final = op.name == "while" and target in op.results
                self._steps[target] = self._steps[sources[0]] if is_final else sources
            if moved(op):
                self._steps[op.results[0]] = moved(op)
            elif op.name == "custom_gradient" and mark_of(op):
                self._steps[op.results[0]] = op.uses[:1]

    def of(self, var: Var) -> set[Var]:
        """`var` and those variables, but for the graph's inputs."""
        return self.with_inputs(var) - self._inputs

    def with_inputs(self, var: Var) -> set[Var]:
        return closure([var], lambda one: self._steps.get(one, ()))


def may_give_leaf(graph: Graph) -> bool:
    """True if a result may be a tensor whose `stop_gradient` the function has turned off."""
    flagged = marked(graph.body, Mark.LEAF).keys()
    if not flagged:
        return False
    return any(flagged & names for names in map(Origins(graph.body).of, graph.body.results))
