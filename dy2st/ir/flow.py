"""How values pass through `if` and `while`, for the passes that follow them or add to them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from .core import Block, Op, Type, Var

_Node = TypeVar("_Node", bound=Hashable)

Path = list[tuple[Block, Op]]  # from an outer block inwards, each block with the op that it holds


def flows(op: Op) -> Iterator[tuple[Var, list[Var]]]:
    """Each variable that an `if` or a `while` defines, with those whose value it may take.

    A result of an `if` takes what either branch yields. An argument of a loop's body takes the
    initial value or what the body yields, and a result of the loop takes that argument's last
    value. Any other op has no flows.
    """
    if op.name == "if":
        for result, *yielded in zip(op.results, *(one.results for one in op.blocks), strict=True):
            yield result, yielded
    elif op.name == "while":
        [body] = op.blocks
        rows = zip(op.results, body.args, op.uses[1:], body.results[1:], strict=True)
        for result, arg, initial, following in rows:
            yield arg, [initial, following]
            yield result, [arg]


def containing(block: Block, name: str) -> set[Op]:
    """The ops in a block that have this name, and all the ops in which those are nested."""
    found = set[Op]()
    for op in reversed(list(block.walk())):
        if op.name == name or any(not found.isdisjoint(inner.ops) for inner in op.blocks):
            found.add(op)
    return found


def paths_to(block: Block, is_wanted: Callable[[Op], bool]) -> Iterator[Path]:
    """The path to each wanted op in a block, in the order that they run."""
    for op in block.ops:
        if is_wanted(op):
            yield [(block, op)]
        for inner in op.blocks:
            yield from ([(block, op), *path] for path in paths_to(inner, is_wanted))


def sources_in(ops: Iterable[Op]) -> defaultdict[Var, list[Var]]:
    """The `flows` of some ops as a table, in which any other variable has no sources."""
    return defaultdict(list, (flow for op in ops for flow in flows(op)))


def closure(start: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """The nodes in `start`, and all that can be reached from them."""
    reached, pending = set[_Node](), list(start)
    while pending:
        node = pending.pop()
        if node not in reached:
            reached.add(node)
            pending += successors(node)
    return reached


def thread(
    op: Op,
    entering: Sequence[Var],
    visit: Callable[[Block, list[Var]], Sequence[Var]],
    types: Sequence[Type] = (),
) -> list[Var]:
    """Pass more values through an `if` or a `while`, and return the new results that hold them.

    `visit` is given each block with the variables that hold the values at its start. It may
    rewrite the block, and returns the variables that hold them at its end. `types` are those of
    the new variables, if they are looser than those of `entering`.
    """
    inside, types = list(entering), types or [var.type for var in entering]
    if op.name == "while":
        inside = [Var(kind) for kind in types]
        op.inputs = [*op.inputs, *entering]
        op.blocks[0].args = [*op.blocks[0].args, *inside]
    for block in op.blocks:
        leaving = visit(block, inside)
        block.results = [*block.results, *leaving]
    results = [Var(kind) for kind in types]
    op.outputs = [*op.outputs, *results]
    return results
