"""A short way to write ops, branches and loops over variables."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import paddle

from ...bridge.recorder import Recorder
from ...ir import Block, ListType, Op, Operand, TensorType, Type, Var, renamed
from ..tuning import Tuning

FLAG = TensorType("bool", ())
INDEX = TensorType("int64", ())


def is_static(var: Var) -> bool:
    return None not in var.tensor.shape


def rename(block: Block, names: Mapping[Var, Var]) -> None:
    """Make `block` use other variables."""
    if not names:
        return
    blocks = [block]
    for op in block.walk():
        op.inputs = [renamed(operand, names) for operand in op.inputs]
        blocks += op.blocks
    for each in blocks:
        each.results = [names.get(var, var) for var in each.results]


def carry(loop: Op, initial: Var, arg: Var, following: Var) -> Var:
    """Have a loop carry one more value, known in its body as `arg`. Returns its final value."""
    [body], final = loop.blocks, Var(arg.type)
    loop.inputs.append(initial)
    loop.outputs.append(final)
    body.args.append(arg)
    body.results.append(following)
    return final


class Builder:
    """Appends to the recorder's current block."""

    def __init__(self, recorder: Recorder, tuning: Tuning) -> None:
        self.recorder, self.tuning = recorder, tuning

    def call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Var:
        """Call one of Paddle's functions, with variables in place of tensors."""

        def value(arg: Any) -> Any:
            if isinstance(arg, list):
                return [value(item) for item in arg]
            return self.recorder.value(arg) if isinstance(arg, Var) else arg

        return self.recorder.var(function(*map(value, args), **options))

    def op(self, name: str, inputs: Sequence[Operand], result: Type, **attrs: Any) -> Var:
        return self.recorder.add(name, inputs, [result], **attrs)[0]

    def extend(self, ops: Sequence[Op]) -> None:
        self.recorder.flush()
        self.recorder.block.ops += ops

    @contextlib.contextmanager
    def block(self, *args: Type) -> Iterator[Block]:
        """Append to a new block for a while."""
        block = Block([Var(kind) for kind in args])
        with self.recorder.inside(block):
            yield block

    def flag(self, value: bool) -> Var:
        return self.call(paddle.full, [], value, "bool")

    def index(self, value: int) -> Var:
        return self.call(paddle.full, [], value, "int64")

    def shift(self, index: Var, by: int) -> Var:
        return self.call(paddle.add, index, self.index(by))

    def filler(self, kind: TensorType) -> Var:
        """Zeros of this type, to stand where nothing will be looked at."""
        return self.call(paddle.zeros, [1 if n is None else n for n in kind.shape], kind.dtype)

    def fit(self, var: Var, kind: Type) -> Var:
        """`var` as a value of the type that it is known to have, or as a gradient of one."""
        if isinstance(kind, ListType) or var.type == kind:
            return var
        if "complex" in var.tensor.dtype and "complex" not in kind.dtype:
            var = self.call(paddle.real, var)
        if var.tensor.dtype != kind.dtype:
            var = self.call(paddle.cast, var, kind.dtype)
        found = var.tensor.shape
        if len(found) != len(kind.shape):
            return self.call(paddle.reshape, var, [-1 if n is None else n for n in kind.shape])
        if any(n not in (None, m) for n, m in zip(kind.shape, found, strict=True)):
            return self.call(paddle.reshape, var, [n or 0 for n in kind.shape])  # 0 keeps a size
        return var

    def choose(
        self, test: Var, kind: Type, then: Callable[[], Var], otherwise: Callable[[], Var]
    ) -> Var:
        branches = []
        for build in (then, otherwise):
            with self.block() as branch:
                branch.results = [self.fit(build(), kind)]
            branches.append(branch)
        return self.recorder.add("if", [test], [kind], branches)[0]

    def repeat(self, count: Var, step: Callable[..., Sequence[Var]], *initial: Var) -> list[Var]:
        """`for i in range(count): state = step(i, *state)`."""
        kinds = [INDEX, *(var.type for var in initial)]
        with self.block(*kinds) as body:
            state, following = step(*body.args), self.shift(body.args[0], 1)
            body.results = [self.call(paddle.less_than, following, count), following, *state]
        zero = self.index(0)
        test = self.call(paddle.less_than, zero, count)
        return self.recorder.add("while", [test, zero, *initial], kinds, [body])[1:]

    def new_list(self, kind: TensorType, *items: Var) -> Var:
        return self.op("list.new", [items], ListType(kind))

    def tabulate(self, count: Var, kind: TensorType, item: Callable[[Var], Var]) -> Var:
        """`[item(i) for i in range(count)]`."""
        empty = self.new_list(kind)
        return self.repeat(count, lambda i, items: [self.append(items, item(i))], empty)[0]

    def length(self, items: Var) -> Var:
        return self.op("list.length", [items], INDEX)

    def get(self, items: Var, index: Var) -> Var:
        return self.op("list.get", [items, index], items.tensor)

    def set(self, items: Var, index: Var, item: Var) -> Var:
        return self.op("list.set", [items, index, self.fit(item, items.tensor)], items.type)

    def append(self, items: Var, item: Var) -> Var:
        return self.op("list.append", [items, self.fit(item, items.tensor)], items.type)

    def pop(self, items: Var) -> Var:
        return self.op("list.pop", [items], items.type)

    def stack(self, items: Var) -> Var:
        kind = TensorType(items.tensor.dtype, (None, *items.tensor.shape))
        return self.op("list.stack", [items], kind, axis=0)

    def split(self, var: Var, widths: Sequence[int | None], axis: int) -> list[Var]:
        parts = paddle.split(self.recorder.value(var), widths, axis % len(var.tensor.shape))
        return [self.recorder.var(part) for part in parts]

    def row(self, table: Var, index: Var, axis: int = 0) -> Var:
        if axis == 0:
            return self.call(paddle.gather, table, index, 0)
        # On other axes, the gradient kernel of `gather` mishandles a 0-d index.
        rows = self.call(paddle.gather, table, self.call(paddle.reshape, index, [1]), axis)
        return self.call(paddle.squeeze, rows, axis)

    def piece(self, whole: Var, ends: Var, index: Var, axis: int = 0) -> Var:
        """`whole[ends[index - 1] : ends[index]]`, along an axis."""
        start, end = self.row(ends, self.shift(index, -1)), self.row(ends, index)
        return self.call(paddle.slice, whole, [axis], [start], [end])
