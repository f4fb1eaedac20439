"""Elementwise primitives, and the broadcasting and the arithmetic on sizes that go with them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from ....graph.lower.decompose import Unsupported, Value
from ....graph.lower.decompose.arrays import number
from ....ir.sizes import Size, Sizes, product, quotient, terms
from ..array_ops import BIT, INTEGER, LENGTH, axes
from .builder import ArrayBuilder, Implementation

LONGEST_AXIS = 2**48
_LONGEST_PACKED = 12  # elements of a vector that is taken for sizes
_TESTS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN")
_NAMES = """Add Sub Mul Div Pow Max Min Mod Neg Abs Floor Ceil Round Sqrt CopySign And Or Xor Not
    BitwiseAnd BitwiseOr BitwiseXor BitwiseNot ShiftLeft ShiftRight Where Cast Exp Expm1 Log Log1p
    Log2 Log10 Erf Erfc Sigmoid Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
    Atan2""".split()


def elementwise(op: str, graph: ArrayBuilder, *xs: Value, **attrs: int | str) -> Value:
    sizes = broadcast_sizes(graph, [graph.sizes(x) for x in xs])
    if op == "Pow" and xs[0].is_float and (power := _simple_power(graph, *xs)):
        return broadcast_to(graph, power, sizes)
    if not sizes and (simpler := _simplified(graph, op, xs)):
        return simpler
    if sizes and (by_scalars := _on_scalars(graph, op, xs, sizes, attrs)):
        return by_scalars
    if op in ("Div", "Mod") and not xs[1].is_float:
        is_empty = graph.Equal(graph.scalar(product(sizes)), 0)
        is_safe = everywhere(~graph.Equal(xs[1], 0)) | is_empty
        graph.check(is_safe, ZeroDivisionError, "integer division by zero")
    dtype = "bool" if op in _TESTS else str(attrs.get("to", xs[-1].dtype))
    operands = [broadcast_to(graph, x, sizes) for x in xs]
    function = "Fmod" if attrs.get("fmod") else op
    return graph.emit("array.map", operands, dtype, sizes, function=function)


IMPLEMENTATIONS: dict[str, Implementation] = {
    name: functools.partial(elementwise, name) for name in (*_NAMES, *_TESTS)
}


# The exponents that take a few instructions. Each formula is given `x` and the root of `abs(x)`.
_POWERS: dict[float, Callable[[Value, Value], Value]] = {
    2: lambda x, root: x * x,
    4: lambda x, root: (x * x) * (x * x),
    -1: lambda x, root: 1 / x,
    -2: lambda x, root: 1 / x / x,
    0.5: lambda x, root: root,
    1.5: lambda x, root: x.graph.Abs(x) * root,
    -0.5: lambda x, root: 1 / root,
    -1.5: lambda x, root: 1 / x.graph.Abs(x) / root,
}


def _simple_power(graph: ArrayBuilder, x: Value, y: Value) -> Value | None:
    exponent = number(graph.uniform(y) or y)
    if exponent is None or exponent not in _POWERS:
        return None
    power = _POWERS[exponent](x, graph.Sqrt(graph.Abs(x)))
    return graph.Where((x < 0) & (x > -math.inf), math.nan, power) if exponent % 1 else power


def _on_scalars(
    graph: ArrayBuilder, op: str, xs: Sequence[Value], sizes: Sizes, attrs: dict[str, int | str]
) -> Value | None:
    """Compute once for tensors that are filled with one value, and apart for a few sizes."""
    xs = [broadcast_to(graph, x, sizes) for x in xs]
    fills = [fill for x in xs if (fill := graph.uniform(x))]
    if len(fills) == len(xs):
        return graph.view(graph.node(op, *fills, **attrs)[0], sizes, ())  # type: ignore[arg-type]
    if any(is_packed(graph, x) for x in xs) and len(sizes) == 1:
        rows = zip(*(items_of(graph, x) for x in xs), strict=True)
        return pack(graph, [graph.node(op, *row, **attrs)[0] for row in rows])  # type: ignore[arg-type]
    return None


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


# Sizes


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


def _simplified(graph: ArrayBuilder, op: str, xs: Sequence[Value]) -> Value | None:
    """The result of an op on scalars, if it follows without computing."""
    known = [None if x.constant is None else x.constant.item() for x in xs]
    if op == "Where":
        if known[0] is not None:
            return xs[1] if known[0] else xs[2]
        return xs[1] if graph.var(xs[1]) is graph.var(xs[2]) else None
    if op in ("And", "Or"):
        for value, one, other in zip(known, xs, xs[::-1], strict=True):
            if value is not None:
                return other if value == (op == "And") else one
    if not xs[0].is_float and (op, known[-1]) in (("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1)):
        return xs[0]
    sizes = [size for x in xs if (size := graph.known_size(x)) is not None]
    return _of_sizes(graph, op, *sizes) if len(sizes) == len(xs) else None


def _of_sizes(graph: ArrayBuilder, op: str, a: Size, b: Size = 0) -> Value | None:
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
            return _of_sizes(graph, "Greater" if op == "Less" else "GreaterOrEqual", b, a)
        case "Greater" | "GreaterOrEqual":
            least = b + (op == "Greater")  # the least `a` for which it holds
            if _is_at_least(a, least) or _is_at_least(least - 1, a):
                return graph.constant(_is_at_least(a, least))
            if _cannot_overflow(a) and _cannot_overflow(b):  # one form, so that equal tests merge
                operands = [graph.scalar(a - least), graph.scalar(0)]
                return graph.emit("array.map", operands, "bool", (), function="GreaterOrEqual")
    return None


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


# Broadcasting


def broadcast_sizes(graph: ArrayBuilder, shapes: Sequence[Sizes]) -> Sizes:
    """What the shapes broadcast to, if they do. `broadcast_to` checks that."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(sizes)) + sizes for sizes in shapes]
    wider = functools.partial(_wider, graph)
    return tuple(functools.reduce(wider, column) for column in zip(*padded, strict=True))


def _wider(graph: ArrayBuilder, a: Size, b: Size) -> Size:
    if b in (1, a) or b in graph.covers.get(a, ()) or (isinstance(a, int) and a != 1):
        return a
    if a == 1 or a in graph.covers.get(b, ()) or isinstance(b, int):
        return b
    a, b = sorted([a, b], key=str)
    size = graph.size(graph.Where(are_equal(graph, a, 1), graph.scalar(b), graph.scalar(a)), LENGTH)
    graph.covers.setdefault(size, set()).update({a, b}, *(graph.covers.get(n, ()) for n in (a, b)))
    return size


def broadcast_to(graph: ArrayBuilder, x: Value, sizes: Sequence[Size]) -> Value:
    own = graph.sizes(x)
    if own == tuple(sizes):
        return x
    if x.rank > len(sizes):
        raise Unsupported("on operands of these ranks")
    index: list[Size] = []
    lead = len(sizes) - x.rank
    for size, wanted, at in zip(own, sizes[lead:], axes(len(sizes))[lead:], strict=True):
        if size not in (1, wanted):
            is_one = are_equal(graph, size, 1)
            message = f"{spell(own)} cannot be broadcast to {spell(sizes)}"
            graph.check(is_one | are_equal(graph, size, wanted), ValueError, message, *own, *sizes)
            at = at * graph.size(~is_one, BIT)
        index.append(0 if size == 1 else at)
    return graph.view(x, sizes, index)
