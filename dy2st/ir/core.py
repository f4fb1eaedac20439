"""The graph that tracing makes and that every later stage reads.

It is SSA with nested blocks, in plain Python objects, so that a pass can be wrong without ending
the process. An op means what its name, operands and attributes say, and attributes are plain,
immutable data. `ops` has what is known of each op, and `verify` says which graphs are valid.

An op named `pd_op.*` is Paddle's, with PIR's operands, in PIR's order, and its attributes. There
a list is a tuple, and a dtype or a place is its name. The op is a pure function even when its name
ends in `_`: `reuses` only says that its kernel would overwrite an operand, which a backend must
copy if it is still needed. The other ops are ours:

    constant()                  -> x           `value`: an array
    undefined()                 -> x           a tensor or list that no taken path looks at
    if(test)                    -> *results    two blocks; `test` is a bool of one element
    while(test, *initial)       -> *final      one block: (*carried) -> (test, *carried)
    detach(x)                   -> x           a view that stops gradients
    write(target, x)            ->             overwrite a tensor, as its aliases and views will see
    grad(ys, dys, xs)           -> dxs         `paddle.grad`; `create_graph`: bool. Flags may
                                               follow the results, to say which gradients exist
    backward(ys, dys, leaves)   -> dxs, flags  `Tensor.backward`; `retain_graph`: bool
    custom_gradient(xs, ys)     -> ys          `ys`, but with the gradient path of one block,
                                               (*dys) -> (*dxs), which runs only backwards
    print(values)               ->             `action`: called with the values, as tensors
    python(values)              -> *results    likewise, and it returns a tensor for each result
    raise(values, updates)      ->             `action` gets both lists and raises; `text` names it
    raise.fail(token)           -> token       a `raise` as data flow; see `graph.lower.raises`
    raise.after(x, token)       -> x           `x`, once the token is there
    list.new(items)             -> list
    list.append(list, x)        -> list
    list.pop(list)              -> list        without its last item
    list.get(list, i)           -> x           `i` is an int64[] with 0 <= i < length
    list.set(list, i, x)        -> list
    list.length(list)           -> int64[]
    list.stack(list)            -> x           `axis`: int, not negative; the list is not empty
    list.concat(list)           -> x           likewise

`write` exists only until a graph is functionalized. Until then the attribute `view` marks an op
whose eager counterpart may share its operand's memory. Lists are values: no op changes one.

A block may use the variables of the blocks around it. What a block yields may be more exact than
the variable it lands in: a dimension may be known, and a `[]` may land in a `[1?]`.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..errors import Location
from . import dtypes

Shape: TypeAlias = tuple[int | None, ...]

_LONGEST_SHOWN = 16  # elements of an attribute that a printed graph spells out


@dataclass(frozen=True, slots=True)
class TensorType:
    """A dtype and a shape, in which None is a size that is not known until the graph runs.

    Control flow may join a `[]` with a `[1]`, and so make a rank depend on the path taken.
    `graph.ranks` records that in the last two fields.
    """

    dtype: str  # see `dtypes`
    shape: Shape
    _: KW_ONLY
    optional_axis: int | None = None  # `[1?, 3]` is a `[1, 3]` or a `[3]`
    is_ranked: bool = True  # If false, the shape is only that of the path which was traced.

    def __str__(self) -> str:
        sizes = ["?" if n is None else str(n) for n in self.shape]
        if self.optional_axis is not None:
            sizes[self.optional_axis] += "?"
        return f"{self.dtype}[{', '.join(sizes) if self.is_ranked else '*'}]"

    @property
    def is_inexact(self) -> bool:
        return dtypes.is_inexact(self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_rank_exact(self) -> bool:
        """Whether every value of this type has `rank` dimensions."""
        return self.optional_axis is None and self.is_ranked

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        known = self.is_static and self.is_ranked
        return math.prod(n or 0 for n in self.shape) if known else None

    def admits_shape(self, other: TensorType) -> bool:
        """Whether `other` has the same rank, and each dimension that this type knows."""
        return self.rank == other.rank and all(
            wanted in (None, n) for wanted, n in zip(self.shape, other.shape, strict=True)
        )

    def admits(self, other: TensorType) -> bool:
        """Whether every value of type `other` is of this type too."""
        is_rank_covered = not self.is_ranked or (
            other.is_ranked and other.optional_axis in (None, self.optional_axis)
        )
        return self.dtype == other.dtype and self.admits_shape(other) and is_rank_covered


@dataclass(frozen=True, slots=True)
class ListType:
    item: TensorType

    def __str__(self) -> str:
        return f"list of {self.item}"

    @property
    def is_inexact(self) -> bool:
        return self.item.is_inexact


Type: TypeAlias = TensorType | ListType

FLAG = TensorType("bool", ())
INDEX = TensorType("int64", ())


@dataclass(eq=False, slots=True)
class Var:
    """A value, defined once: by an op, or as the argument of a block."""

    type: Type

    @property
    def tensor(self) -> TensorType:
        """The type of this tensor, or of this list's items."""
        return self.type.item if isinstance(self.type, ListType) else self.type

    @property
    def size(self) -> int | None:
        """How many elements this tensor has. None if that is not known, or if this is a list."""
        return self.type.size if isinstance(self.type, TensorType) else None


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
    template: object = None  # a cache that only `bridge.templates` reads
    scope: int | None = None  # the call of `recompute` that made it

    @property
    def uses(self) -> list[Var]:
        return list(flat(self.inputs))

    @property
    def results(self) -> list[Var]:
        return list(flat(self.outputs))

    def carry(self, initial: Var, arg: Var, following: Var) -> Var:
        """Have this loop carry one more value, known in its body as `arg`. Returns the last one."""
        [body], final = self.blocks, Var(arg.type)
        self.inputs.append(initial)
        self.outputs.append(final)
        body.args.append(arg)
        body.results.append(following)
        return final

    def keep_results(self, kept: Sequence[bool]) -> None:
        """Leave this `if` or `while` with only some of its results."""
        self.outputs = list(itertools.compress(self.outputs, kept))
        if self.name == "while":
            self.blocks[0].args = list(itertools.compress(self.blocks[0].args, kept))
            kept = [True, *kept]
            self.inputs = list(itertools.compress(self.inputs, kept))
        for block in self.blocks:
            block.results = list(itertools.compress(block.results, kept))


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

    def all_blocks(self) -> list[Block]:
        """This block and those nested in it, each before its own."""
        return [self, *(block for op in self.walk() for block in op.blocks)]

    def use_counts(self) -> Counter[Var]:
        """How often each variable is an operand or is yielded, here and in nested blocks."""
        counts = Counter(self.results)
        for op in self.walk():
            counts.update(itertools.chain(op.uses, *(inner.results for inner in op.blocks)))
        return counts

    def rename(self, names: Mapping[Var, Var]) -> None:
        """Replace each use of a key of `names`, here and in nested blocks."""
        for block in self.all_blocks() if names else ():
            for op in block.ops:
                op.inputs = [renamed(operand, names) for operand in op.inputs]
            block.results = [names.get(var, var) for var in block.results]

    def insert_after_definitions(self, sequels: Mapping[Var, Sequence[Op]]) -> None:
        """Put some ops straight after the definition of each key, here or in a nested block."""
        for block in self.all_blocks():
            ops = [new for var in block.args for new in sequels.get(var, ())]
            for op in block.ops:
                ops += [op, *(new for var in op.results for new in sequels.get(var, ()))]
            block.ops = ops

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
            extras = (op.location, op.differentiable, op.reuses, op.template, op.scope)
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
    is_guarded: bool = False  # a guard checks its type before each call
    receives: int | None = None  # the position of the result that the caller then writes to it


@dataclass(eq=False, slots=True)
class Graph:
    body: Block
    inputs: list[Input]  # one for each of `body.args`
    numbers: frozenset[int] = frozenset()  # the `int64[]` results of which only the value is wanted

    def copy(self) -> Graph:
        return Graph(self.body.copy({}), list(self.inputs))

    def __str__(self) -> str:
        return self.text({})

    def text(self, names: Mapping[Var, str]) -> str:
        """The graph as `text.parse` reads it. Variables without a name are numbered."""
        numbers, labels = itertools.count(), dict(names)

        def label(operand: Operand) -> str:
            if not isinstance(operand, Var):
                return "None" if operand is None else f"[{', '.join(map(label, operand))}]"
            return labels.get(operand) or labels.setdefault(operand, f"%{next(numbers)}")

        def declare(variables: Iterable[Var]) -> str:
            return ", ".join(f"{label(var)}: {var.type}" for var in variables)

        def lines(block: Block, indent: str) -> Iterator[str]:
            yield f"{indent}({declare(block.args)}) {{"
            for op in block.ops:
                attrs = [f"{k}={_shown(value)}" for k, value in op.attrs.items() if k != "action"]
                call = f"{op.name}({', '.join([*map(label, op.inputs), *attrs])})"
                yield f"{indent}  {declare(op.results)}{' = ' if op.results else ''}{call}"
                for inner in op.blocks:
                    yield from lines(inner, indent + "  ")
            yield f"{indent}}} -> {', '.join(map(label, block.results))}".rstrip()

        return "\n".join(lines(self.body, ""))


def _shown(value: object) -> str:
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= _LONGEST_SHOWN else "..."
    return "..." if isinstance(value, tuple) and len(value) > _LONGEST_SHOWN else repr(value)
