"""The graph that tracing makes and that every later stage reads.

It is PIR's ops in plain Python objects, so that a pass can be wrong without ending the process.
`bridge.recorder` reads PIR into it, and `bridge.writer` turns it back.

An op named `pd_op.*` is Paddle's, with PIR's operands, in PIR's order, and its attributes. It is
a pure function even when its name ends in `_`: `reuses` only says that its kernel would overwrite
an operand, which the writer must copy if it is still needed. The other ops are ours:

    constant()                  -> x           `value`: an array
    undefined()                 -> x           a tensor or list that no taken path looks at
    if(test)                    -> *results    two blocks; `test` is a bool of one element
    while(test, *initial)       -> *final      one block: (*carried) -> (test, *carried)
    detach(x)                   -> x           a view that stops gradients
    write(target, x)            ->             overwrite a tensor, as its aliases and views will see
    grad(ys, dys, xs)           -> dxs         `paddle.grad`; `create_graph`: bool
    custom_gradient(xs, ys)     -> ys          one block: (*dys) -> (*dxs), run only backwards
    print(values)               ->             `action`: called with the values, as tensors
    raise(values, updates)      ->             `action` gets both lists and raises; `text` names it
    list.new(items)             -> list
    list.append(list, x)        -> list
    list.pop(list)              -> list        without its last item
    list.get(list, i)           -> x           `i` is an int64[] with 0 <= i < length
    list.set(list, i, x)        -> list
    list.length(list)           -> int64[]
    list.stack(list)            -> x           `axis`: int, not negative; the list is not empty
    list.concat(list)           -> x           likewise

`write` exists only until `graph.purify` has run. Lists are values: no op changes one.

A block may use the variables of the blocks around it. What a block yields may be more exact than
the variable it lands in: a dimension may be known, and one element may have shape `[]` for `[1]`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..errors import Location

Shape: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: str  # as NumPy spells it, and "bfloat16"
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"

    @property
    def is_inexact(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype


@dataclass(frozen=True, slots=True)
class ListType:
    item: TensorType

    def __str__(self) -> str:
        return f"list of {self.item}"

    @property
    def is_inexact(self) -> bool:
        return self.item.is_inexact


Type: TypeAlias = TensorType | ListType


@dataclass(eq=False, slots=True)
class Var:
    """A value, defined once: by an op, or as the argument of a block."""

    type: Type

    @property
    def tensor(self) -> TensorType:
        """The type of this tensor, or of this list's items."""
        return self.type.item if isinstance(self.type, ListType) else self.type


# A tuple stands for PIR's vector of tensors, and None for an optional one that is absent.
Operand: TypeAlias = Var | tuple[Var, ...] | None


def flat(operands: Iterable[Operand]) -> Iterator[Var]:
    for operand in operands:
        if isinstance(operand, Var):
            yield operand
        elif operand:
            yield from operand


def renamed(operand: Operand, names: Mapping[Var, Var]) -> Operand:
    if isinstance(operand, Var):
        return names.get(operand, operand)
    return operand and tuple(names.get(var, var) for var in operand)


@dataclass(eq=False, slots=True)
class Op:
    name: str
    inputs: list[Operand]
    outputs: list[Operand]
    attrs: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    location: Location | None = None
    differentiable: bool = True  # false under `no_grad`
    reuses: dict[int, int] = field(default_factory=dict)  # output position -> input position
    template: Any = None  # the PIR op to copy when writing; `attrs` only mirrors it

    @property
    def uses(self) -> list[Var]:
        return list(flat(self.inputs))

    @property
    def results(self) -> list[Var]:
        return list(flat(self.outputs))


@dataclass(eq=False, slots=True)
class Block:
    args: list[Var] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Var] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every op, each before the ops nested in it."""
        pending = self.ops[::-1]
        while pending:
            op = pending.pop()
            yield op
            for block in reversed(op.blocks):
                pending.extend(reversed(block.ops))

    def captures(self) -> list[Var]:
        """The variables of outer blocks that this one uses, in order of first use."""
        defined, used = set(self.args), list[Var]()
        for op in self.walk():
            used += op.uses
            defined.update(op.results)
            for block in op.blocks:
                defined.update(block.args)
                used += block.results
        return [var for var in dict.fromkeys(used + self.results) if var not in defined]

    def copy(self, names: dict[Var, Var]) -> Block:
        """The same block over fresh variables. `names` renames captures and gains the rest."""
        names.update({var: Var(var.type) for var in self.args})
        ops = []
        for op in self.ops:
            blocks = [block.copy(names) for block in op.blocks]
            inputs = [renamed(operand, names) for operand in op.inputs]
            names.update({var: Var(var.type) for var in op.results})
            outputs = [renamed(operand, names) for operand in op.outputs]
            extras = (op.location, op.differentiable, op.reuses, op.template)
            ops.append(Op(op.name, inputs, outputs, dict(op.attrs), blocks, *extras))
        args = [names[var] for var in self.args]
        return Block(args, ops, [names.get(var, var) for var in self.results])


@dataclass(frozen=True, slots=True)
class Input:
    """What is known of one argument of a graph."""

    name: str  # as the user would write it: `x`, `cache[0][1]`, `self.head.weight`
    requires_grad: bool = False
    weight: Any = None  # the tensor met while tracing, if it was captured and not passed
    needs_contiguity: bool = False  # it is overwritten, and a reshape is taken for a view of it


@dataclass(eq=False, slots=True)
class Graph:
    body: Block
    inputs: list[Input]  # one for each of `body.args`

    def copy(self) -> Graph:
        return Graph(self.body.copy({}), list(self.inputs))

    def __str__(self) -> str:
        numbers, labels = itertools.count(), dict[Var, str]()

        def label(operand: Operand) -> str:
            if not isinstance(operand, Var):
                return "None" if operand is None else f"[{', '.join(map(label, operand))}]"
            return labels.get(operand) or labels.setdefault(operand, f"%{next(numbers)}")

        def declare(variables: Iterable[Var]) -> str:
            return ", ".join(f"{label(var)}: {var.type}" for var in variables)

        def lines(block: Block, indent: str) -> Iterator[str]:
            yield f"{indent}({declare(block.args)}) {{"
            for op in block.ops:
                attrs = [f"{key}={value!r:.40}" for key, value in op.attrs.items()]
                call = f"{op.name}({', '.join([*map(label, op.inputs), *attrs])})"
                yield f"{indent}  {declare(op.results)}{' = ' if op.results else ''}{call}"
                for inner in op.blocks:
                    yield from lines(inner, indent + "  ")
            yield f"{indent}}} -> {', '.join(map(label, block.results))}"

        return "\n".join(lines(self.body, ""))
