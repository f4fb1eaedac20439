"""Dimensions as values: shapes held as scalars, arithmetic on sizes, and checks of them.

A shape reaches a primitive as a short int64 vector. It is *packed* if the builder remembers the
scalars that it was made of, so that a size which goes into a shape comes out as the same symbol.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from ....graph.lower.decompose import Unsupported, Value
from ....ir.sizes import Size, product, quotient, terms
from ..array_ops import INTEGER, LENGTH, axes
from .builder import ArrayBuilder

LONGEST_AXIS = 2**48
_LONGEST_PACKED = 12  # elements of a vector that is taken for sizes


# Short vectors of sizes


def items_of(graph: ArrayBuilder, x: Value) -> list[Value]:
    """The elements of a vector of known length, or of a tensor of one element."""
    if x.constant is not None:
        return [graph.constant(item) for item in x.constant.flat]
    if x.rank != 1:
        return [graph.view(x, (), [0] * x.rank)]
    [length] = graph.sizes(x)
    if not isinstance(length, int):
        raise Unsupported("with a shape whose length is known only at run time")
    return [graph.view(x, (), [at]) for at in range(length)]


def is_packed(graph: ArrayBuilder, x: Value) -> bool:
    return x.constant is None and graph.as_view(x).source in graph.packed and is_short(graph, x)


def is_short(graph: ArrayBuilder, x: Value) -> bool:
    count = product(graph.sizes(x))
    return x.rank == 1 and isinstance(count, int) and 0 < count <= _LONGEST_PACKED


def pack(graph: ArrayBuilder, items: Sequence[Value]) -> Value:
    """A vector of scalars, from which each can be taken back at no cost."""
    if all(item.constant is not None for item in items):
        dtype = items[0].dtype if items else "int64"
        return graph.constant([item.constant for item in items], dtype)  # type: ignore[arg-type]
    dtype, sizes = items[0].dtype, [len(items)]
    if len(items) == 1:
        return graph.view(items[0], sizes, ())
    vector = graph.fresh("array.empty", dtype, sizes)
    for at, item in enumerate(items):
        vector = graph.emit(
            "array.scatter", [vector, item], dtype, sizes, index=(at,), combine=None
        )
    graph.packed[graph.var(vector)] = [graph.var(item) for item in items]
    return vector


# Arithmetic


def lower_bound(size: Size) -> int | None:
    """The least that a size can be, if it is too simple to overflow."""
    bound = 0
    for names, n in terms(size):
        if not names and abs(n) < 2**56:
            bound = n
        elif len(names) != 1 or names[0][0] == INTEGER or not 0 < n < 2**8:
            return None
    return bound if len(terms(size)) <= 8 else None


def _is_at_least(a: Size, b: Size) -> bool:
    """True if `a >= b` is certain."""
    if (isinstance(a, int) and a >= 2**62) or (isinstance(b, int) and b <= -(2**62)):
        return lower_bound(a) is not None or lower_bound(b) is not None
    bound = lower_bound(a - b)
    return bound is not None and bound >= 0 and all(map(_cannot_overflow, (a, b)))


def _cannot_overflow(size: Size) -> bool:
    return all(
        abs(n) < (2**8 if names else 2**56) and len(names) <= 1 and INTEGER not in "".join(names)
        for names, n in terms(size)
    )


def of_sizes(graph: ArrayBuilder, op: str, a: Size, b: Size = 0) -> Value | None:
    """The result of an elementwise primitive on sizes, if it follows from their polynomials."""
    match op:
        case "Add" | "Sub" | "Mul" if len(terms(a)) * len(terms(b)) <= 16:
            return graph.scalar(getattr(operator, op.lower())(a, b))
        case "Neg":
            return graph.scalar(-a)
        case "Abs" if _is_at_least(a, 0):
            return graph.scalar(a)
        case "Div" | "Mod" if isinstance(b, int) and b > 0 and _cannot_overflow(a):
            exact = quotient(a, b)
            return None if exact is None else graph.scalar(exact if op == "Div" else 0)
        case "Max" | "Min" if _is_at_least(a, b) or _is_at_least(b, a):
            return graph.scalar(a if _is_at_least(a, b) == (op == "Max") else b)
        case "Equal" if a == b or _is_at_least(a, b + 1) or _is_at_least(b, a + 1):
            return graph.constant(a == b)
        case "Less" | "LessOrEqual":
            return of_sizes(graph, "Greater" if op == "Less" else "GreaterOrEqual", b, a)
        case "Greater" | "GreaterOrEqual":
            least = b + (op == "Greater")  # the least `a` for which it holds
            if _is_at_least(a, least) or _is_at_least(least - 1, a):
                return graph.constant(_is_at_least(a, least))
            if _cannot_overflow(a) and _cannot_overflow(b):  # one form, so that equal tests merge
                operands = [graph.scalar(a - least), graph.scalar(0)]
                return graph.emit("array.map", operands, "bool", (), function="GreaterOrEqual")
    return None


# Checks


def length(graph: ArrayBuilder, x: Value) -> Size:
    """An integer as the length of an axis, which is checked to be one."""
    x = graph.view(x, (), [0] * x.rank).to("int64")
    known = graph.known_size(x)
    if known is None or not _is_at_least(known, 0) or isinstance(known, int):
        graph.check(x >= 0, ValueError, "a dimension cannot be {}", x)
        graph.check(x < LONGEST_AXIS, MemoryError, "a dimension of {} is too large", x)
    size = graph.size(x, LENGTH)
    return size if not isinstance(size, int) or 0 <= size < LONGEST_AXIS else 0


def check_count(graph: ArrayBuilder, sizes: Sequence[Size]) -> None:
    """Make sure that the number of elements, and so every offset, fits in 64 bits."""
    if sum(size != 1 for size in sizes) > 1:
        fixed = math.prod(max(size, 1) for size in sizes if isinstance(size, int))
        count = graph.constant(float(fixed))
        for size in sizes:
            if not isinstance(size, int):
                count = count * graph.Max(graph.scalar(size), 1).to("float64")
        graph.check(
            count < float(LONGEST_AXIS), MemoryError, f"{spell(sizes)} is too large", *sizes
        )


def spell(sizes: Sequence[Size]) -> str:
    """A shape in the message of a check."""
    return f"shape [{', '.join('{}' for _ in sizes)}]"


def are_equal(graph: ArrayBuilder, a: Size, b: Size) -> Value:
    return graph.constant(True) if a == b else graph.Equal(graph.scalar(a), graph.scalar(b))


def everywhere(test: Value) -> Value:
    if test.constant is not None:
        return test.graph.constant(test.constant.all())
    return test.graph.ReduceMin(test, range(test.rank), keepdims=0) if test.rank else test


def conform(graph: ArrayBuilder, x: Value, sizes: Sequence[Size]) -> Value:
    """`x` with those sizes, which it is checked to have."""
    own = graph.sizes(x)
    if len(own) != len(sizes):
        raise Unsupported("on operands of these ranks")
    for a, b in zip(own, sizes, strict=True):
        message = f"expected {spell(sizes)}, but got {spell(own)}"
        graph.check(are_equal(graph, a, b), ValueError, message, *sizes, *own)
    return graph.view(x, sizes, axes(x.rank))
