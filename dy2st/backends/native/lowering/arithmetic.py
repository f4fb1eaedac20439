"""The elementwise primitives, and the shortcuts that spare computing them at run time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from ....graph.lower.decompose import Value
from ....graph.lower.decompose.arrays import number
from ....ir.sizes import Sizes, product
from .broadcasting import broadcast_sizes, broadcast_to
from .builder import ArrayBuilder, Implementation
from .dimensions import everywhere, is_packed, items_of, of_sizes, pack
from .layout import memory_order, permuted, restored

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
    can_fail = op in ("Div", "Mod") and not xs[1].is_float
    may_be_empty = not (isinstance(count := product(sizes), int) and count)
    if (
        sizes
        and not (can_fail and may_be_empty)
        and (by_scalars := _on_scalars(graph, op, xs, sizes, attrs))
    ):
        return by_scalars
    if can_fail:
        is_empty = graph.Equal(graph.scalar(count), 0)
        is_safe = everywhere(~graph.Equal(xs[1], 0)) | is_empty
        graph.check(is_safe, ZeroDivisionError, "integer division by zero")
    dtype = "bool" if op in _TESTS else str(attrs.get("to", xs[-1].dtype))
    operands = [broadcast_to(graph, x, sizes) for x in xs]
    function = "Fmod" if attrs.get("fmod") else op
    if order := memory_order(graph, operands):
        operands = [permuted(graph, x, order) for x in operands]
    y = graph.emit("array.map", operands, dtype, graph.sizes(operands[0]), function=function)
    return restored(graph, y, order) if order else y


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
    """Compute on scalars, if each operand is filled with one value or is a packed shape."""
    xs = [broadcast_to(graph, x, sizes) for x in xs]
    fills = [fill for x in xs if (fill := graph.uniform(x))]
    if len(fills) == len(xs):
        return graph.view(graph.node(op, *fills, **attrs)[0], sizes, ())  # type: ignore[arg-type]
    if any(is_packed(graph, x) for x in xs) and len(sizes) == 1:
        rows = zip(*(items_of(graph, x) for x in xs), strict=True)
        return pack(graph, [graph.node(op, *row, **attrs)[0] for row in rows])  # type: ignore[arg-type]
    return None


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
    return of_sizes(graph, op, *sizes) if len(sizes) == len(xs) else None
