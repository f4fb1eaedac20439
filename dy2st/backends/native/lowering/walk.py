"""Walk a pure graph, and lower each op: by its rule if it has one, or else to a call of Python."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....graph.lower.decompose import Unsupported, Value, apply_rule, rule_for
from ....ir import Block, Graph, Input, ListType, Op, Operand, TensorType, Var, flat
from ....ir.sizes import Size, sized
from ..array_ops import LENGTH, Call, unknown_sizes
from ..interface import Argument, Interface
from ..target import Target, this_processor
from . import (
    arithmetic,
    convolution,
    indexing,
    lists,
    pooling,
    products,
    reductions,
    resampling,
    shapes,
)
from .builder import ArrayBuilder
from .control_flow import NUMBERS, LoopFacts, Unspecified, branch, loop

_IMPLEMENTATIONS = {
    name: implementation
    for family in (arithmetic, shapes, indexing, reductions, products)
    for name, implementation in family.IMPLEMENTATIONS.items()
}
# The rules that are not shared, since ONNX has operators for these.
_OWN_RULES = convolution.RULES | pooling.RULES | resampling.RULES


class Lowered(NamedTuple):
    """A graph of array ops. It takes the original's inputs, and then their unknown sizes."""

    graph: Graph
    interface: Interface
    # The inputs and the results of calls that only Python looks at. They pass through as they are,
    # whatever their types say: Paddle declares some workspaces wrongly, or never fills them.
    opaque: set[Var]
    frozen: set[Var]  # the frozen inputs, and what is computed from them alone


def lower(graph: Graph, target: Target | None = None, frozen: Iterable[int] = ()) -> Lowered:
    """`frozen` has the positions of the inputs that are the same in every call."""
    return _Walk(graph.body, target or this_processor()).run(graph.inputs, frozen)


def _part_types(var: Var) -> list[TensorType]:
    """The tensors that hold a value."""
    return lists.part_shapes(var.tensor) if isinstance(var.type, ListType) else [var.tensor]


class _Walk:
    def __init__(self, source: Block, target: Target) -> None:
        self._source, self._body = source, Block()
        self._graph = ArrayBuilder(self._body, _IMPLEMENTATIONS, target)
        self._parts: dict[Var, list[Var]] = {}  # the array variables that hold each of the source's
        self._unspecified: set[Var] = set()
        self._opaque: set[Var] = set()
        self._loops: defaultdict[Op, LoopFacts] = defaultdict(LoopFacts)
        self._used = source.use_counts()

    def run(self, inputs: list[Input], frozen: Iterable[int]) -> Lowered:
        body, opaque = self._body, self._opaque
        tensors, sizes = self._from_python(self._source.args)
        body.args = tensors + sizes
        self._declare(tensors, sizes)
        self._graph.frozen.update(tensors[position] for position in frozen)
        self._block(self._source)
        body.results = [self._parts[var][0] for var in self._source.results]
        opaque -= set(tensors).intersection(body.results)
        results = [
            v.tensor if v.tensor.is_static and v not in opaque else None for v in body.results
        ]
        arguments, returned = [], set(body.results)
        for one, source, var in zip(inputs, self._source.args, tensors, strict=True):
            at = one.receives
            if at is not None and results[at] == var.tensor and var not in returned:
                opaque.discard(var)
            else:
                at = None
            arguments.append(Argument(one.name, source.tensor, var in opaque, one.is_guarded, at))
        graph = Graph(body, inputs + [Input("size")] * len(sizes))
        return Lowered(graph, Interface(arguments, results), opaque, self._graph.frozen)

    def _block(self, block: Block) -> None:
        graph = self._graph
        for op in block.ops:
            graph.location = op.location or graph.location
            match op.name:
                case "if":
                    arms = (functools.partial(self._arm, inner, op.results) for inner in op.blocks)
                    self._bind(op.results, branch(graph, self._value(op.uses[0]), *arms))
                case "while":
                    self._loop(op)
                case "undefined":
                    self._unspecified.update(op.results)
                    self._bind(
                        op.results, [x.make(graph) for var in op.results for x in _blanks(var)]
                    )
                case "constant" if op.results[0].tensor.dtype not in NUMBERS:
                    dtype, array = op.results[0].tensor.dtype, op.attrs["value"]
                    self._bind(
                        op.results, [graph.fresh("constant", dtype, array.shape, value=array)]
                    )
                case "detach" | "custom_gradient":
                    passed = (self._parts[var] for var in flat(op.inputs[-1:]))
                    self._parts.update(zip(op.results, passed, strict=True))
                case "list.new":
                    items = self._values(op.uses)
                    self._bind(op.results, lists.new_list(graph, op.results[0].tensor, items))
                case name if name.startswith("list."):
                    self._list_op(op)
                case _:
                    self._kernel(op)

    # Values

    def _values(self, variables: Iterable[Var]) -> list[Value]:
        parts = [part for var in variables for part in self._parts[var]]
        self._opaque.difference_update(parts)
        return [self._graph.value(part) for part in parts]

    def _value(self, var: Var) -> Value:
        return self._values([var])[0]

    def _bind(self, variables: Sequence[Var], values: Iterable[Value]) -> None:
        remaining = iter(values)
        for var in variables:
            self._parts[var] = [self._graph.var(next(remaining)) for _ in _part_types(var)]

    def _passed(self, var: Var, to: Var) -> list[Value]:
        """A value as another variable holds it. A list's type may say less of its items there."""
        parts = self._values([var])
        if isinstance(var.type, ListType):
            return lists.convert(self._graph, parts, var.tensor, to.tensor)
        return parts

    def _list_op(self, op: Op) -> None:
        """A list that is about to take an item of another size is first made ragged."""
        (items, *rest), [result] = op.uses, op.results
        like = result if isinstance(result.type, ListType) else items
        held = lists.held_in(self._graph, like.tensor, self._passed(items, like))
        method = getattr(held, op.name.removeprefix("list."))
        self._bind(op.results, method(*self._values(rest), **op.attrs))

    # Control flow

    def _arm(self, block: Block, results: Sequence[Var]) -> list[Value | Unspecified]:
        self._block(block)
        yielded: list[Value | Unspecified] = []
        for var, result in zip(block.results, results, strict=True):
            is_blank = var in self._unspecified and not isinstance(var.type, ListType)
            yielded += _blanks(result) if is_blank else self._passed(var, result)
        return yielded

    def _loop(self, op: Op) -> None:
        graph, [body], facts = self._graph, op.blocks, self._loops[op]

        def carried(variables: Sequence[Var]) -> list[Value]:
            pairs = zip(variables, body.args, strict=True)
            return [part for var, arg in pairs for part in self._passed(var, arg)]

        def step(values: list[Value]) -> list[Value]:
            self._bind(body.args, values)
            self._block(body)
            return [self._value(body.results[0]), *carried(body.results[1:])]

        initial = carried(op.uses[1:])
        # Tracing has seen these change, which spares one attempt.
        for position, kind in enumerate(part for arg in body.args for part in _part_types(arg)):
            for axis, size in enumerate(graph.sizes(initial[position])):
                if isinstance(size, int) and kind.shape[axis] is None:
                    facts.labels.setdefault((position, axis), None)
        self._bind(body.args, loop(graph, self._value(op.uses[0]), initial, step, facts))
        pairs = zip(body.args, op.results, strict=True)
        self._bind(op.results, [part for arg, var in pairs for part in self._passed(arg, var)])

    # Paddle's ops

    def _kernel(self, op: Op) -> None:
        used = [var for var in op.results if var in self._used]
        opaque = self._opaque.intersection(self._parts[var][0] for var in op.uses)
        try:
            with self._graph.attempt():
                self._bind(used, self._by_rule(op, used))
        except Unsupported:
            self._opaque |= opaque
            self._call(op, used)

    def _call(self, op: Op, used: list[Var]) -> None:
        values = {var: self._graph.value(self._parts[var][0]) for var in op.uses}
        constants = {var: x.constant for var, x in values.items() if x.constant is not None}
        operands = {var: x for var, x in values.items() if var not in constants}
        results, sizes = self._from_python(used)
        call = Call(op, [*operands], constants, used)
        self._graph.add("array.call", [*operands.values()], results + sizes, call=call)
        self._declare(results, sizes)

    def _by_rule(self, op: Op, used: list[Var]) -> list[Value]:
        rule = _OWN_RULES.get(op.name) or rule_for(op.name)
        if rule is None or any(var.tensor.dtype not in NUMBERS for var in op.uses + op.results):
            raise Unsupported
        made = apply_rule(rule, self._graph, op, [self._operand(one) for one in op.inputs])
        if any(var not in made or made[var].rank != len(var.tensor.shape) for var in used):
            raise Unsupported
        return [made[var] for var in used]

    def _operand(self, operand: Operand) -> Value | list[Value] | None:
        if isinstance(operand, Var):
            return self._value(operand)
        return None if operand is None else self._values(operand)

    def _from_python(self, variables: Sequence[Var]) -> tuple[list[Var], list[Var]]:
        """Variables for tensors that Python supplies, and for their unknown sizes."""
        tensors = []
        for var in variables:
            shape = var.tensor.shape
            sizes: list[Size] = [self._graph.new_symbol(LENGTH) if n is None else n for n in shape]
            tensors.append(Var(sized(var.tensor.dtype, sizes)))
            self._parts[var] = tensors[-1:]
        self._opaque.update(tensors)
        return tensors, [Var(sized("int64", ())) for var in tensors for _ in unknown_sizes(var)]

    def _declare(self, tensors: Sequence[Var], scalars: Sequence[Var]) -> None:
        names = [name for var in tensors for name in unknown_sizes(var)]
        for name, var in zip(names, scalars, strict=True):
            self._graph.declare(name, self._graph.value(var))


def _blanks(var: Var) -> list[Unspecified]:
    """An undefined list is empty. An unknown dimension of an undefined tensor is 1."""
    unknown = 0 if isinstance(var.type, ListType) else 1
    return [
        Unspecified(kind.dtype, tuple(unknown if n is None else n for n in kind.shape))
        for kind in _part_types(var)
    ]
