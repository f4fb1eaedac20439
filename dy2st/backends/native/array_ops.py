"""The array ops: the few that native code is generated from.

They make a `Graph` like any other, but every type is a `SizedType`, nothing broadcasts, and
nothing but `check` and `call` can fail. An `index` attribute is made of sizes, in which `i0`,
`i1`... stand for a position in the result (for `scatter`, in `values`), and `j0`, `j1`... for the
elements of `indices` at that position. Checks that come earlier keep every index in range.

    constant()                         `value`: an array
    array.symbol(n)                    from here on, the symbol `name` is this int64[]
    array.index()                      int64: `index` at each position
    array.map(*xs)                     `function`, an elementwise primitive, at each position
    array.gather(x, *indices)          `x[index]` at each position; without `indices`, a *view*
    array.reshape(x)                   the same elements in row-major order
    array.reduce(x)                    `combine` over the last `count` axes, which are dropped
    array.scan(x)                      `combine` of the elements so far along `axis`
    array.contract(a, b)               [*batch, *rows, *depth] times [*batch, *depth, columns] is
                                       [*batch, *rows, columns], with `batch` axes in front. If it
                                       `is_packed`, `b` is [*batch, panels, *depth, some columns]
    array.order(keys, scratch)         where the smallest int64s of each row are, in stable order
    array.empty()                      unspecified elements
    array.copy(x)                      the same elements, in a buffer of their own
    array.resize(x)                    the first elements of `x`, then unspecified ones
    array.scatter(x, values, *indices) `x[index] = value`, or `combine` of both, in row-major order
    array.check(test, *numbers)        unless `test`, raise `error` with `message` about `numbers`
    array.call(*xs)                    run `call`, an op of the original graph, in Python

`if` and `while` are as in any graph. A size that differs between paths is carried as one more
int64[], which an `array.symbol` then names. The same goes for the sizes of a call's results.

A symbol's first letter says what is known of it: `n` is the length of an axis, `b` is 0 or 1, and
`k` is any integer.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...ir import Op, Var
from ...ir.constants import Array
from ...ir.sizes import Size, Sizes, product, sizes_of, symbol, symbols

LENGTH, BIT, INTEGER = "n", "b", "k"


@dataclass(frozen=True, eq=False)
class Call:
    """An op that Python runs."""

    op: Op
    operands: list[Var]  # those of `op` that the `array.call` takes, each once
    constants: dict[Var, Array]  # the values of the others
    results: list[Var]  # those of `op` that are used; the `array.call` gives them, then their sizes

    def __repr__(self) -> str:
        return self.op.name


def axes(rank: int) -> Sizes:
    """The symbols for a position in a tensor of that rank."""
    return tuple(symbol(f"i{axis}") for axis in range(rank))


def index_operand(position: int) -> Size:
    """The symbol for the element of one of `indices`."""
    return symbol(f"j{position}")


def count_of(var: Var) -> Size:
    return product(sizes_of(var))


def unknown_sizes(var: Var) -> list[Size]:
    return [size for size in sizes_of(var) if not isinstance(size, int)]


def is_single(var: Var) -> bool:
    """Whether a tensor is known to have exactly one element."""
    return all(size == 1 for size in var.tensor.shape)


def is_view(op: Op) -> bool:
    return op.name == "array.gather" and len(op.inputs) == 1


def needs_only_operands(op: Op) -> bool:
    """Whether an op can run anywhere: it reads no symbol, and relies on no check."""
    if op.blocks or has_effect(op) or not all(var.tensor.is_static for var in op.uses + op.results):
        return False
    index = op.attrs.get("index", ())
    parts = index if isinstance(index, tuple) else [index]
    return all(name[0] == "i" for part in parts for name in symbols(part))


def has_effect(op: Op) -> bool:
    """Whether an op must stay even if no other takes its results as operands."""
    return op.name in ("array.symbol", "array.check", "array.call")
