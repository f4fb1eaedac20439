"""The primitives that combine many elements: reductions, scans and sorting."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ....graph.lower.decompose import Value
from ..array_ops import LENGTH, axes
from .builder import ArrayBuilder, Implementation
from .dimensions import are_equal, everywhere, items_of
from .indexing import read
from .shapes import constant_axes, reshaped, transpose


def _to_back(graph: ArrayBuilder, x: Value, moved: Sequence[int]) -> Value:
    return transpose(graph, x, perm=[*(n for n in range(x.rank) if n not in moved), *moved])


def _reduced(graph: ArrayBuilder, combine: str, x: Value, over: list[int], keepdims: int) -> Value:
    sizes = graph.sizes(x)
    kept = [size for axis, size in enumerate(sizes) if axis not in over]
    if combine.startswith("Arg"):
        has_elements = ~are_equal(graph, sizes[over[0]], 0)
        graph.check(has_elements, ValueError, "an empty dimension has no largest or smallest")
    elif all(sizes[axis] == 1 for axis in over):
        return x if keepdims else reshaped(graph, x, kept)
    dtype = "int64" if combine.startswith("Arg") else x.dtype
    rows = _to_back(graph, x, over)
    result = graph.emit("array.reduce", [rows], dtype, kept, combine=combine, count=len(over))
    ones = [1 if axis in over else size for axis, size in enumerate(sizes)]
    return reshaped(graph, result, ones) if keepdims else result


def reduce(combine: str, graph: ArrayBuilder, x: Value, over: Value, *, keepdims: int) -> Value:
    return _reduced(graph, combine, x, sorted(set(constant_axes(over, x.rank))), keepdims)


def arg_reduce(combine: str, graph: ArrayBuilder, x: Value, *, axis: int, keepdims: int) -> Value:
    if x.is_float:  # A NaN fails the comparison, and so gives way too.
        limit = float(np.finfo(x.dtype).max)
        is_max = combine == "ArgMax"
        x = graph.Where(x > -limit, x, -limit) if is_max else graph.Where(x < limit, x, limit)
    return _reduced(graph, combine, x, [axis % x.rank], keepdims)


def scan(graph: ArrayBuilder, x: Value, *, axis: int, combine: str) -> Value:
    sizes = graph.sizes(x)
    if sizes[axis] == 1:
        return x
    return graph.emit("array.scan", [x], x.dtype, sizes, axis=axis % x.rank, combine=combine)


def top_k(graph: ArrayBuilder, x: Value, k: Value, *, axis: int, largest: int) -> list[Value]:
    axis, [count] = axis % x.rank, items_of(graph, k.to("int64"))
    rows = _to_back(graph, x, [axis])
    *batch, size = graph.sizes(rows)
    fits = (count >= 0) & (count <= graph.scalar(size))
    graph.check(fits, ValueError, "cannot take the top {} of {} elements", count, size)
    wanted = graph.size(count, LENGTH)
    sizes = [*batch, max(wanted, 0) if isinstance(wanted, int) else wanted]
    if x.is_float:
        keys = graph.emit("array.map", [rows], "int64", [*batch, size], function="SortKey")
    else:
        keys = rows.to("int64")
    operands = [
        graph.BitwiseNot(keys) if largest else keys,
        graph.fresh("array.empty", "int64", [4 * size]),
    ]
    order = graph.emit("array.order", operands, "int64", sizes)
    values = read(graph, rows, sizes, [*axes(len(batch)), order])
    back = [*range(axis), x.rank - 1, *range(axis, x.rank - 1)]
    return [transpose(graph, result, perm=back) for result in (values, order)]


def require(
    graph: ArrayBuilder, test: Value, *, error: type[Exception], message: str
) -> list[Value]:
    graph.check(everywhere(test), error, message.replace("{", "{{").replace("}", "}}"))
    return []


IMPLEMENTATIONS: dict[str, Implementation] = {
    "ReduceSum": functools.partial(reduce, "Add"),
    "ReduceProd": functools.partial(reduce, "Mul"),
    "ReduceMax": functools.partial(reduce, "Max"),
    "ReduceMin": functools.partial(reduce, "Min"),
    "ArgMax": functools.partial(arg_reduce, "ArgMax"),
    "ArgMin": functools.partial(arg_reduce, "ArgMin"),
    "Scan": scan,
    "TopK": top_k,
    "Require": require,
}
