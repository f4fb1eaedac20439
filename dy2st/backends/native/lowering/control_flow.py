"""`if` and `while` over array ops, and the sizes of what they yield.

A size that is the same on every path keeps its identity. The others are carried as scalars, and
those that are equal on every path share one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ....graph.lower.decompose import Value
from ....ir import Block, Var
from ....ir.sizes import Size, sized, symbols
from ..array_ops import LENGTH
from .builder import ArrayBuilder
from .shapes import transpose

Dimension: TypeAlias = tuple[int, int]  # the position of a carried value, and one of its axes


@dataclass(frozen=True)
class Unspecified:
    """What a branch yields for a tensor that nothing will look at."""

    dtype: str
    sizes: tuple[int, ...]

    def make(self, graph: ArrayBuilder, sizes: Sequence[Size] | None = None) -> Value:
        sizes = self.sizes if sizes is None else sizes
        if all(size == 1 for size in sizes) and self.dtype in NUMBERS:
            return graph.view(graph.constant(0, self.dtype), sizes, ())
        return graph.fresh("array.empty", self.dtype, sizes)


NUMBERS = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
Arm: TypeAlias = Callable[[], Sequence[Value | Unspecified]]


def branch(graph: ArrayBuilder, test: Value, then: Arm, otherwise: Arm) -> list[Value]:
    test = graph.Reshape(test, [])
    if test.constant is not None:
        taken = (then if test.constant else otherwise)()
        return [x if isinstance(x, Value) else x.make(graph) for x in taken]
    blocks, sides, known = [Block(), Block()], [], graph.symbol_count
    for block, arm in zip(blocks, (then, otherwise), strict=True):
        with graph.inside(block):
            sides.append(arm())
    yields = []
    for block, own, others in zip(blocks, sides, sides[::-1], strict=True):
        with graph.inside(block):
            yields.append(
                [_specified(graph, *pair, known) for pair in zip(own, others, strict=True)]
            )

    carried: dict[tuple[Size, Size], Size] = {}

    def join(a: Size, b: Size) -> Size:
        if a != b and (a, b) not in carried:
            carried[a, b] = graph.new_symbol(LENGTH)
        return carried.get((a, b), a)

    results = [
        Var(sized(x.dtype, list(map(join, graph.sizes(x), graph.sizes(y)))))
        for x, y in zip(*yields, strict=True)
    ]
    for side, block in enumerate(blocks):
        with graph.inside(block):
            lengths = [graph.scalar(pair[side]) for pair in carried]
            block.results = [graph.var(x) for x in yields[side] + lengths]
    scalars = [Var(sized("int64", ())) for _ in carried]
    graph.add("if", [test], results + scalars, blocks)
    _declare(graph, list(carried.values()), scalars)
    return [graph.value(var) for var in results]


def _specified(
    graph: ArrayBuilder, x: Value | Unspecified, other: Value | Unspecified, known: int
) -> Value:
    """An unspecified tensor takes the other side's sizes, if they were known before the `if`."""
    if isinstance(x, Value):
        return x
    if isinstance(other, Unspecified):
        return x.make(graph)
    pairs = zip(graph.sizes(other), x.sizes, strict=True)
    sizes = [n if all(int(s[1:]) < known for s in symbols(n)) else own for n, own in pairs]
    return x.make(graph, sizes)


def _declare(graph: ArrayBuilder, names: Sequence[Size], scalars: Sequence[Var]) -> None:
    for name, var in zip(names, scalars, strict=True):
        graph.declare(name, graph.value(var))


@dataclass
class LoopFacts:
    """What has been found out about a loop. It is kept while an enclosing loop is lowered again."""

    # The dimensions that change. Two with one label, and one initial size, always stay equal.
    labels: dict[Dimension, Hashable] = field(default_factory=dict)
    # The axis along which a carried value grows. It is laid out with that axis first, so that
    # appending to it moves nothing.
    growth: dict[int, int] = field(default_factory=dict)


Step: TypeAlias = Callable[[list[Value]], Sequence[Value]]  # carried -> (test, *carried)


def loop(
    graph: ArrayBuilder, test: Value, initial: Sequence[Value], step: Step, facts: LoopFacts
) -> list[Value]:
    """Lower the body again and again, each time supposing less, until what is supposed holds."""
    while (final := _try_loop(graph, test, initial, step, facts)) is None:
        pass
    return final


def _try_loop(
    graph: ArrayBuilder, test: Value, initial: Sequence[Value], step: Step, facts: LoopFacts
) -> list[Value] | None:
    groups: dict[Hashable, list[Dimension]] = {}
    for (position, axis), label in facts.labels.items():
        groups.setdefault((label, graph.sizes(initial[position])[axis]), []).append(
            (position, axis)
        )
    orders = [_order(x.rank, facts.growth.get(at, 0)) for at, x in enumerate(initial)]

    def variables() -> tuple[list[Var], list[Size]]:
        """The carried values as they are laid out, then their changing sizes."""
        names = [graph.new_symbol(LENGTH) for _ in groups]
        sizes = [list(graph.sizes(x)) for x in initial]
        for name, members in zip(names, groups.values(), strict=True):
            for position, axis in members:
                sizes[position][axis] = name
        triples = zip(initial, sizes, orders, strict=True)
        tensors = [Var(sized(x.dtype, [own[n] for n in order])) for x, own, order in triples]
        return tensors + [Var(sized("int64", ())) for _ in names], names

    def unpacked(carried: list[Var], names: list[Size]) -> list[Value]:
        _declare(graph, names, carried[len(initial) :])
        return [
            transpose(graph, graph.value(var), perm=[order.index(n) for n in range(len(order))])
            for var, order in zip(carried, orders, strict=False)
        ]

    def packed(test: Value, values: Sequence[Value]) -> list[Value]:
        laid_out = [
            transpose(graph, x, perm=order) for x, order in zip(values, orders, strict=True)
        ]
        lengths = [graph.sizes(values[at])[axis] for (at, axis), *_ in groups.values()]
        return [graph.Reshape(test, []), *laid_out, *map(graph.scalar, lengths)]

    args, names = variables()
    body = Block(args)
    with graph.inside(body, is_loop=True):
        carried = unpacked(args, names)
        again, *following = step(carried)
        if _learn(graph, facts, groups, args, carried, following):
            return None
        body.results = [graph.var(x) for x in packed(again, following)]
    results, names = variables()
    graph.add("while", packed(test, initial), results, [body])
    return unpacked(results, names)


def _order(rank: int, first: int) -> list[int]:
    return sorted(range(rank), key=lambda axis: axis != first)


def _learn(
    graph: ArrayBuilder,
    facts: LoopFacts,
    groups: dict[Hashable, list[Dimension]],
    args: Sequence[Var],
    before: Sequence[Value],
    after: Sequence[Value],
) -> bool:
    """Correct what one iteration shows to be wrong in `facts`. True if anything was."""
    labels, growth = dict(facts.labels), dict(facts.growth)
    for members in groups.values():
        sizes = [graph.sizes(after[position])[axis] for position, axis in members]
        for member, size in zip(members, sizes, strict=True):
            if size != sizes[0]:
                facts.labels[member] = members[sizes.index(size)], labels[member]
    for position, (old, new) in enumerate(zip(before, after, strict=True)):
        for axis, (a, b) in enumerate(zip(graph.sizes(old), graph.sizes(new), strict=True)):
            if a != b:
                facts.labels.setdefault((position, axis), None)
        if (position, graph.appended.get(args[position])) in labels:
            facts.growth.setdefault(position, graph.appended[args[position]])
    return (labels, growth) != (facts.labels, facts.growth)
