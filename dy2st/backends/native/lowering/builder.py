"""The builder that turns primitives into array ops, and keeps track of their sizes.

It simplifies as it goes. An op that repeats an earlier one is not made again, a view of a view is
one view, and arithmetic on sizes stays symbolic. So two dimensions that are computed alike get one
symbol, and most checks of shapes are decided here and cost nothing at run time.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ....graph.lower.decompose import Builder, Value
from ....graph.lower.decompose.builder import Attrs
from ....graph.lower.decompose.folding import Array
from ....ir import Block, Op, Var
from ....ir.sizes import Size, Sizes, assign, estimate, sized, sizes_of, symbol, symbols
from ..array_ops import INTEGER, axes, count_of, is_single, is_view, needs_only_operands
from ..target import Target

# It is given the builder, a primitive's operands, and by keyword its attributes.
Implementation: TypeAlias = Callable[..., Value | list[Value]]


class View(NamedTuple):
    """A value as `source[at]`. Any value is at least a view of itself."""

    source: Var
    at: Sizes


class _Scope(NamedTuple):
    block: Block
    is_loop: bool
    hoisted: dict[Hashable, Op]  # the ops that were put before this loop


class ArrayBuilder(Builder):
    def __init__(
        self, body: Block, implementations: Mapping[str, Implementation], target: Target
    ) -> None:
        super().__init__()
        self._implementations, self.target = implementations, target
        self._scopes = [_Scope(body, is_loop=False, hoisted={})]
        self._vars: dict[Value, Var] = {}
        self._makers: dict[Var, Op] = {}
        self._depths: dict[Var, int] = {}  # which of the scopes defines each variable
        self._made: dict[Hashable, Op] = {}  # the ops that have certainly run, newest last
        self._constants: dict[Hashable, Var] = {}
        self._arrays: dict[Var, Array] = {}
        self._parts: defaultdict[Var, list[Hashable]] = defaultdict(list)  # keys of smaller views
        self.symbol_count = 0
        # The scalars of which a short vector of sizes or flags was made.
        self.packed: dict[Var, list[Var]] = {}
        # For a size that came from broadcasting, the sizes that it was made of.
        self.covers: dict[Size, set[Size]] = {}
        # The axis along which something was appended to a variable, at the cost of copying it.
        self.appended: dict[Var, int] = {}
        # The frozen weights, and what can be computed from them before the first call.
        self.frozen: set[Var] = set()

    def primitive(
        self, op: str, inputs: list[Value | None], attrs: Attrs, outputs: int, rank: int | None
    ) -> list[Value]:
        made = self._implementations[op](self, *inputs, **attrs)
        return made if isinstance(made, list) else [made]

    # Values and variables

    def value(self, var: Var) -> Value:
        if var in self._arrays:
            return self.constant(self._arrays[var])
        value = Value(self, var.tensor.dtype, var.tensor.shape)
        self._vars[value] = var
        return value

    def var(self, x: Value) -> Var:
        if x not in self._vars:
            assert x.constant is not None
            self._vars[x] = self._constant(x.constant)
        return self._vars[x]

    def sizes(self, x: Value) -> Sizes:
        return sizes_of(self._vars[x]) if x.constant is None else x.constant.shape

    def maker(self, var: Var) -> Op | None:
        return self._makers.get(var)

    def _constant(self, array: Array) -> Var:
        data = array.tobytes()
        key = array.dtype, array.shape, data
        if key not in self._constants:
            if array.ndim and array.size and data == data[: array.itemsize] * array.size:
                inputs = [self._constant(np.array(array.flat[0]))]
                op = self._op("array.gather", inputs, array.dtype.name, array.shape, index=())
            else:
                op = self._op("constant", [], array.dtype.name, array.shape, value=array.copy())
            self._append(op, depth=0)
            self._constants[key], self._arrays[op.results[0]] = op.results[0], array
        return self._constants[key]

    # Ops

    def emit(
        self,
        name: str,
        operands: Sequence[Value],
        dtype: str,
        sizes: Sequence[Size],
        **attrs: object,
    ) -> Value:
        """The result of a pure op."""
        inputs = [self.var(x) for x in operands]
        key = name, *inputs, dtype, tuple(sizes), *attrs.values()
        if key not in self._made:
            if name == "array.scatter":
                self._save_parts(inputs[0])
            op = self._made[key] = self._append(self._op(name, inputs, dtype, sizes, **attrs))
            if is_view(op) and _is_smaller(op.results[0], inputs[0]):
                self._parts[inputs[0]].append(key)
        return self.value(self._made[key].results[0])

    def _save_parts(self, source: Var) -> None:
        """Copy the small views of a tensor that is about to be written, for `view` to build on.

        A swap would otherwise read the old tensor after the write, which forces a copy of all of
        it. The copies that go unused are dead code.
        """
        for key in filter(self._made.__contains__, self._parts[source]):
            [part] = self._made[key].results
            if ("saved", part) not in self._made:
                copy = self._op("array.copy", [part], part.tensor.dtype, sizes_of(part))
                self._made["saved", part] = self._append(copy)

    def fresh(self, name: str, dtype: str, sizes: Sequence[Size], **attrs: object) -> Value:
        """The result of an op without operands, which is never merged with another."""
        return self.value(self._append(self._op(name, [], dtype, sizes, **attrs)).results[0])

    def copy(self, x: Value) -> Value:
        return self.emit("array.copy", [x], x.dtype, self.sizes(x))

    def is_frozen(self, x: Value) -> bool:
        """Whether a value comes from frozen weights and constants alone."""
        return x.constant is None and self._vars[x] in self.frozen

    @contextlib.contextmanager
    def hoisted(self, x: Value) -> Iterator[None]:
        """For a while, append before any loop in which the view `x` does not change.

        The ops must read nothing but views of `x` and constants.
        """
        if (depth := self._hoisting_depth(x)) is None:
            yield
            return
        scopes, made = self._scopes, self._made
        self._scopes, self._made = scopes[: depth + 1], scopes[depth + 1].hoisted
        try:
            yield
        finally:
            self._scopes, self._made = scopes, made

    def can_hoist(self, x: Value) -> bool:
        return self._hoisting_depth(x) is not None

    def _hoisting_depth(self, x: Value) -> int | None:
        depths = range(self._depths.get(self.as_view(x).source, 0), len(self._scopes) - 1)
        depth = next((at for at in depths if self._scopes[at + 1].is_loop), None)
        is_safe = depth is not None and (self.permutation(x) is not None or self._is_box(x))
        return depth if is_safe else None

    def _is_box(self, x: Value) -> bool:
        """Whether `x` is known to lie within its source, and only slices and transposes that."""
        source, index = self.as_view(x)
        lengths = dict(zip(axes(x.rank), self.sizes(x), strict=True))
        origin = {f"i{axis}": 0 for axis in range(x.rank)}
        for at, size in zip(index, sizes_of(source), strict=True):
            start = assign(at, origin)
            length = lengths.pop(at - start, None) if at != start else 1
            match start, length, size:
                case int(first), int(count), int(room) if 0 <= first <= room - count:
                    continue
            return False
        return all(length == 1 for length in lengths.values())

    def add(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Var],
        blocks: Sequence[Block] = (),
        **attrs: object,
    ) -> None:
        """Append an op whose results the caller has made."""
        inputs = [self.var(x) for x in operands]
        self._append(Op(name, [*inputs], [*results], attrs, [*blocks], self.location))

    def check(
        self, test: Value, error: type[Exception], message: str, *numbers: Size | Value
    ) -> None:
        """Unless a bool[] holds, raise `error`. Each `{}` in `message` stands for a number."""
        if test.constant is not None and test.constant.item():
            return
        if (key := ("array.check", self.var(test))) not in self._made:
            values = [n if isinstance(n, Value) else self.scalar(n) for n in numbers]
            self.add("array.check", [test, *values], [], error=error, message=message)
            self._made[key] = self._scopes[-1].block.ops[-1]

    def _op(
        self, name: str, inputs: Sequence[Var], dtype: str, sizes: Sequence[Size], **attrs: object
    ) -> Op:
        return Op(name, [*inputs], [Var(sized(dtype, sizes))], attrs, location=self.location)

    def _append(self, op: Op, depth: int | None = None) -> Op:
        depth = len(self._scopes) - 1 if depth is None else depth
        self._scopes[depth].block.ops.append(op)
        for var in op.results:
            self._makers[var], self._depths[var] = op, depth
        if not self.frozen.isdisjoint(op.uses) and needs_only_operands(op):
            if all(var in self.frozen or self._is_literal(var) for var in op.uses):
                self.frozen.update(op.results)
        return op

    def _is_literal(self, var: Var) -> bool:
        """Whether a variable is made from nothing, as a constant is, or is a view of a constant."""
        maker = self._makers.get(var)
        if maker is None or not needs_only_operands(maker):
            return False
        return not maker.uses or (is_view(maker) and maker.uses[0] in self._arrays)

    @contextlib.contextmanager
    def inside(self, block: Block, *, is_loop: bool = False) -> Iterator[None]:
        """Append to a nested block for a while."""
        known, location = len(self._made), self.location
        self._depths.update(dict.fromkeys(block.args, len(self._scopes)))
        self._scopes.append(_Scope(block, is_loop, hoisted={}))
        try:
            yield
        finally:
            self._scopes.pop()
            self.location = location
            self._forget(known)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises, what it has checked is no longer checked."""
        ops, known = self._scopes[-1].block.ops, len(self._made)
        start = len(ops)
        try:
            yield
        except Exception:
            ops[start:] = [op for op in ops[start:] if op.results and op.results[0] in self._arrays]
            self._forget(known)
            raise

    def _forget(self, count: int) -> None:
        while len(self._made) > count:
            self._made.popitem()

    # Sizes

    def scalar(self, size: Size) -> Value:
        """A size as an int64[]."""
        if isinstance(size, int):
            return self.constant((size + 2**63) % 2**64 - 2**63, "int64")
        return self.emit("array.index", [], "int64", (), index=size)

    def known_size(self, x: Value) -> Size | None:
        """The size that an int64[] was made from, if any."""
        if x.dtype != "int64" or x.rank:
            return None
        if x.constant is not None:
            return int(x.constant)
        maker = self._makers.get(self._vars[x])
        return maker.attrs["index"] if maker and maker.name == "array.index" else None

    def size(self, x: Value, kind: str = INTEGER) -> Size:
        """An integer of one element as a size. If need be, it gets a symbol of that kind."""
        x = self.view(x, (), [0] * x.rank).to("int64")
        if (size := self.known_size(x)) is not None:
            return size
        if (key := ("array.symbol", self.var(x), kind)) not in self._made:
            self.declare(self.new_symbol(kind), x)
            self._made[key] = self._scopes[-1].block.ops[-1]
        return symbol(self._made[key].attrs["name"])

    def new_symbol(self, kind: str) -> Size:
        self.symbol_count += 1
        return symbol(f"{kind}{self.symbol_count - 1}")

    def declare(self, name: Size, x: Value) -> None:
        """Give a new symbol its value."""
        op = Op("array.symbol", [self.var(x)], [], {"name": symbols(name)[0]})
        self._append(op)

    # Views

    def as_view(self, x: Value) -> View:
        var = self.var(x)
        maker = self._makers.get(var)
        if maker and is_view(maker):
            return View(maker.uses[0], maker.attrs["index"])
        return View(var, _identity(sizes_of(var)))

    def view(self, x: Value, sizes: Sequence[Size], index: Sequence[Size]) -> Value:
        """`x[index]` at each position of a result of `sizes`."""
        sizes = tuple(sizes)
        units = {f"i{axis}": 0 for axis, size in enumerate(sizes) if size == 1}
        position = {f"i{axis}": assign(at, units) for axis, at in enumerate(index)}
        if x.constant is not None and x.constant.size == 1 and all(size == 1 for size in sizes):
            return self.constant(x.constant.reshape([1] * len(sizes)))
        if saved := self._made.get(("saved", self.var(x))):
            x = self.value(saved.results[0])
        source, inner = self.as_view(x)
        composed = tuple(assign(at, position) for at in inner)
        if sizes == sizes_of(source) and composed == _identity(sizes):
            return self.value(source)
        if (item := self._item(source, composed)) is not None:
            return self.view(item, sizes, ())
        return self.emit("array.gather", [self.value(source)], x.dtype, sizes, index=composed)

    def _item(self, source: Var, index: Sizes) -> Value | None:
        """The scalar at a constant index, if it is known."""
        shape = source.tensor.shape
        fixed = [
            at
            for at, n in zip(index, shape, strict=True)
            if isinstance(at, int) and 0 <= at < (n or 0)
        ]
        if not shape or len(fixed) < len(shape):
            return None
        if source in self._arrays:
            return self.constant(self._arrays[source][tuple(fixed)])
        return self.value(self.packed[source][fixed[0]]) if source in self.packed else None

    def permutation(self, x: Value) -> list[int] | None:
        """If `x` only transposes its source: for each axis of the source, that of `x`."""
        source, index = self.as_view(x)
        sizes, own = self.sizes(x), axes(x.rank)
        units = (axis for axis, size in enumerate(sizes) if size == 1)
        order = [own.index(at) if at in own else next(units, -1) if at == 0 else -1 for at in index]
        if sorted(order) != [*range(x.rank)] or tuple(sizes[n] for n in order) != sizes_of(source):
            return None
        return order

    def uniform(self, x: Value) -> Value | None:
        """The scalar that fills `x`, if one is known to."""
        if x.constant is not None and x.constant.size == 1:
            return self.constant(x.constant.reshape(()))
        if is_single(self.var(x)):
            return self.view(x, (), [0] * x.rank)
        source, _ = self.as_view(x)
        return None if sizes_of(source) else self.value(source)


def _is_smaller(part: Var, whole: Var) -> bool:
    return estimate(count_of(part), 64) < estimate(count_of(whole), 64)


def _identity(sizes: Sizes) -> Sizes:
    return tuple(0 if size == 1 else at for size, at in zip(sizes, axes(len(sizes)), strict=True))
