"""Make the rank in every type exact, for a backend that needs to know its ranks.

Each tensor with an optional axis (see `graph.ranks`) is then always computed with that axis, and
a flag beside it is true when eager would not have it. A list has a list of flags. The flags matter
only where a shape can be seen: in the graph's results, in what `print` and `raise` are given, in
`shape`, and in ops such as `stack`, which fail if ranks differ.

>>> from dy2st.ir.text import show
>>> show(make_ranks_exact, '''
... (%test: bool[], %a: int64[], %b: int64[1]) {
...   %n: int64[1?] = if(%test)
...   () {
...   } -> %a
...   () {
...   } -> %b
... } -> %n''')
(%test: bool[], %a: int64[], %b: int64[1]) {
  %n: int64[1], %0: bool[] = if(%test)
  () {
    %1: int64[1] = constant(value=[1])
    %2: int64[1] = pd_op.reshape(%a, %1)
    %3: bool[] = constant(value=True)
  } -> %2, %3
  () {
    %4: bool[] = constant(value=False)
  } -> %b, %4
} -> %n, %0
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import paddle

from ...ir import FLAG, Block, Graph, ListType, Op, TensorType, Type, Var, flat, renamed
from ...ir.builder import Builder
from ...ir.ops import base_name, calls_python, info
from ...ir.passes import after_pass
from ..executable import Fallback
from ..rank_rules import Outcome
from ..ranks import Ranks, clear_marks, infer_ranks, joins
from ..simplify.dead_code import remove_dead_code


class Squeeze(NamedTuple):
    """In a list of tensors, the one at `position` loses `axis` if the one at `flag` is true."""

    position: int
    axis: int
    flag: int


class ExactRanks(NamedTuple):
    squeezes: list[Squeeze]  # The graph has gained a last result for the flag of each.
    # The ops whose results differ by more than an axis. If there are any, no rank was made exact.
    inexpressible: list[Fallback]


def make_ranks_exact(graph: Graph) -> ExactRanks:
    if infer_ranks(graph).is_exact:
        return ExactRanks([], [])
    remove_dead_code(graph)
    ranks, body = infer_ranks(graph), graph.body
    lost = [Fallback(op.name, op.location) for op in ranks.lost_at]
    lost += [Fallback("input", None) for var in body.args if not var.tensor.is_rank_exact]
    if lost:
        return ExactRanks([], lost)
    lowering = _Lowering(ranks)
    lowering.block(body)
    squeezes, flags = lowering.squeezes(body.results)
    body.results = body.results + flags
    clear_marks(list(body.walk()))
    after_pass("make_ranks_exact", graph)
    return ExactRanks(squeezes, [])


def squeezed(tensors: list[paddle.Tensor], squeezes: Sequence[Squeeze]) -> list[paddle.Tensor]:
    """Give tensors the shapes that eager has, and drop the flags that follow them."""
    for position, axis, flag in squeezes:
        if tensors[flag].item():
            tensors[position] = paddle.squeeze(tensors[position], axis)
    return tensors[: len(tensors) - len(squeezes)]


class _Lowering:
    def __init__(self, ranks: Ranks) -> None:
        self._outcomes = ranks.outcomes
        self._flags: dict[Var, Var] = {}
        self._full_shapes: dict[Var, Var] = {}  # a shape as eager has it -> with the optional axis
        self._build = Builder(Block())

    def block(self, block: Block) -> None:
        ops, block.ops = block.ops, []
        with self._build.inside(block):
            for op in ops:
                self._build.location = op.location
                self._lower(op)

    def squeezes(self, values: list[Var]) -> tuple[list[Squeeze], list[Var]]:
        """The flags to put after `values`, and what to do with them."""
        axes = {at: var.tensor.optional_axis for at, var in enumerate(values)}
        optional = [(at, axis) for at, axis in axes.items() if axis is not None]
        squeezes = [Squeeze(*one, flag) for flag, one in enumerate(optional, len(values))]
        return squeezes, [self._flags[values[at]] for at, _ in optional]

    def _lower(self, op: Op) -> None:
        if op.name == "if":
            self._branch(op)
        elif op.name == "while":
            self._loop(op)
        elif op.name == "custom_gradient":
            self.block(op.blocks[0])
            self._flags.update({y: self._flags[x] for y, [x] in joins(op) if x in self._flags})
        elif calls_python(op):
            self._call(op)
        elif info(op).moves and _has_flag(op.results[0]):
            self._move(op)
        elif op in self._outcomes and info(op).reads_shape:
            return self._shape(op)
        elif op in self._outcomes:
            self._kernel(op, self._outcomes[op])
        self._build.extend([op])

    # Joins

    def _branch(self, op: Op) -> None:
        results = op.results
        for block in op.blocks:
            self.block(block)
            with self._build.inside(block):
                block.results = self._land(block.results, results)
        op.outputs = [*op.outputs, *self._declare(results)]

    def _loop(self, op: Op) -> None:
        [body], args = op.blocks, op.blocks[0].args
        op.inputs = [op.uses[0], *self._land(op.uses[1:], args)]
        body.args = args + self._declare(args)
        self.block(body)
        with self._build.inside(body):
            body.results = [body.results[0], *self._land(body.results[1:], args)]
        op.outputs = [*op.outputs, *self._declare(op.results)]

    def _move(self, op: Op) -> None:
        """Do to the flags of a list what the op does to the list."""
        [result] = op.results
        [(_, sources)] = joins(op)
        padded = {var: self._pad(var, result.tensor) for var in dict.fromkeys(sources)}
        values, flags = ({var: pair[side] for var, pair in padded.items()} for side in (0, 1))
        operands = [renamed(operand, flags) for operand in op.inputs]
        changed = [renamed(operand, values) for operand in op.inputs]
        if op.name in ("list.get", "list.set"):  # An index may be the item as well.
            operands[1] = changed[1] = op.inputs[1]
        self._flags[result] = self._build.op(op.name, operands, _flag_type(result))
        op.inputs = changed

    def _declare(self, variables: list[Var]) -> list[Var]:
        flags = {var: Var(_flag_type(var)) for var in variables if _has_flag(var)}
        self._flags.update(flags)
        return list(flags.values())

    def _land(self, sources: list[Var], targets: list[Var]) -> list[Var]:
        """What to pass to `targets` and to their flags."""
        values, flags = list(sources), []
        for position, target in enumerate(targets):
            if _has_flag(target):
                values[position], flag = self._pad(sources[position], target.tensor)
                flags.append(flag)
        return values + flags

    def _pad(self, var: Var, kind: TensorType) -> tuple[Var, Var]:
        """A tensor, or a list of them, with the rank of `kind`, and its flag."""
        build = self._build
        if var in self._flags:
            return var, self._flags[var]
        is_absent, full = var.tensor.rank < kind.rank, TensorType(kind.dtype, (1,))

        def pad(item: Var) -> Var:
            return build.op("pd_op.reshape", [item, build.constant(np.ones(1, "int64"))], full)

        if not isinstance(var.type, ListType):
            return pad(var) if is_absent else var, build.flag(is_absent)
        length = build.length(var)
        items = build.tabulate(length, full, lambda i: pad(build.get(var, i))) if is_absent else var
        return items, build.tabulate(length, FLAG, lambda _: build.flag(is_absent))

    # Other ops

    def _kernel(self, op: Op, outcome: Outcome) -> None:
        if base_name(op) != "numel":
            op.inputs = [renamed(operand, self._full_shapes) for operand in op.inputs]
        problems = [self._fold("or", var) for var in outcome.required]
        if len(outcome.alike) > 1 or any(isinstance(var.type, ListType) for var in outcome.alike):
            some, every = (self._fold(how, *outcome.alike) for how in ("or", "and"))
            problems.append(self._logical("xor", some, every))
        for problem in problems:
            with self._build.block() as failing:
                text = f"`{base_name(op).removeprefix('list.')}` is given a tensor of too few axes"
                action = functools.partial(_fail, text, op)
                self._build.add("raise", [(), ()], action=action, text=f"ValueError: {text}")
            self._build.add("if", [problem], [], [failing, Block()])
        if outcome.axis is not None:
            self._flags.update(dict.fromkeys(op.results, self._fold("and", *outcome.sources)))

    def _logical(self, how: str, left: Var, right: Var) -> Var:
        return self._build.op(f"pd_op.logical_{how}", [left, right], FLAG)

    def _fold(self, how: str, *variables: Var) -> Var:
        """The "and" or the "or" of all the flags of some tensors and lists."""
        build, combine = self._build, functools.partial(self._logical, how)

        def over_items(flags: Var) -> Var:
            def step(index: Var, so_far: Var) -> list[Var]:
                return [combine(so_far, build.get(flags, index))]

            return build.repeat(build.length(flags), step, build.flag(how == "and"))[0]

        flags = dict.fromkeys(self._flags[var] for var in variables)
        return functools.reduce(combine, [f if f.type == FLAG else over_items(f) for f in flags])

    def _shape(self, op: Op) -> None:
        [x], [result], build = op.uses, op.results, self._build
        dtype, rank = result.tensor.dtype, x.tensor.rank
        full = self._full_shapes[result] = build.op(op.name, [x], TensorType(dtype, (rank,)))

        def shorter() -> Var:
            if rank == 1:
                return build.constant(np.zeros(0, dtype))
            axes = build.constant([axis for axis in range(rank) if axis != x.tensor.optional_axis])
            kind = TensorType(dtype, (rank - 1,))
            return build.op("pd_op.gather", [full, axes, build.index(0)], kind)

        with build.block() as block:
            build.choose(self._flags[x], result.type, shorter, lambda: full)
        block.ops[-1].outputs = [result]
        build.extend(block.ops)

    def _call(self, op: Op) -> None:
        groups = [list(flat([operand])) for operand in op.inputs]
        plans = [self.squeezes(group) for group in groups]
        if any(flags for _, flags in plans):
            op.inputs = [(*group, *flags) for group, (_, flags) in zip(groups, plans, strict=True)]
            action = functools.partial(_call, op.attrs["action"], [plan for plan, _ in plans])
            op.attrs = {**op.attrs, "action": action}


def _has_flag(var: Var) -> bool:
    return var.tensor.optional_axis is not None


def _flag_type(var: Var) -> Type:
    return ListType(FLAG) if isinstance(var.type, ListType) else FLAG


def _call(
    action: Callable[..., object], plans: list[list[Squeeze]], *groups: list[paddle.Tensor]
) -> object:
    return action(*map(squeezed, groups, plans))


def _fail(text: str, op: Op, *operands: list[paddle.Tensor]) -> None:
    raise ValueError(
        f"{text}\n  {op.location}  {op.location.text.strip()}" if op.location else text
    )
