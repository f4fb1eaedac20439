"""Paddle's functions whose static branch does not do what their eager one does."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F

from ...bridge.ops import LEGACY, dtype_named, run
from ...bridge.recorder import eager_mode
from ...errors import ConversionError
from ...ir import Block, Var
from . import inplace
from .creation import to_tensor
from .indexing import get_item
from .scalars import Scalar, check, scalar
from .shape_inference import build
from .shapes import broadcast, dimension, shape_of
from .values import TENSORS, as_view, cast, dims, dtype_of, index_put, recorder

# These get their arguments with Scalars still marked as such.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **LEGACY,
    paddle.assign: inplace.assign,
    paddle.as_strided: inplace.refused("as_strided"),
    paddle.tolist: lambda x: x.tolist(),
    paddle.signbit: lambda x: paddle.copysign(paddle.ones_like(x), x) < 0,
    paddle.isposinf: lambda x: x == float("inf"),
    paddle.isneginf: lambda x: x == -float("inf"),
}


def replaces(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(replacement: Callable[..., Any]) -> Callable[..., Any]:
        REPLACEMENTS.update(dict.fromkeys(functions, replacement))
        return replacement

    return register


def scalars_as_tensors(item: Any) -> Any:
    """Scalars as the tensors that Paddle's static wrappers take in place of numbers."""
    if isinstance(item, Scalar):
        return item.tensor
    return type(item)(map(scalars_as_tensors, item)) if type(item) in (list, tuple) else item


@replaces(paddle.to_tensor)
def _to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Any:
    return to_tensor(data, dtype, stop_gradient)


@replaces(paddle.Tensor)
def _construct(*args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], TENSORS):
        return to_tensor(args[0])
    with eager_mode():
        tensor = paddle.Tensor(*args, **kwargs)
        data, stop_gradient = tensor.numpy(), tensor.stop_gradient
    return to_tensor(data, None, stop_gradient)


@replaces(paddle.index_put)
def _index_put(x: Any, indices: Any, value: Any, accumulate: bool = False, name: Any = None) -> Any:
    return index_put(x, indices, value, accumulate)


@replaces(paddle.is_tensor)
def _is_tensor(x: Any) -> bool:
    return isinstance(x, TENSORS) and not isinstance(x, Scalar)


@replaces(paddle.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, *args: Any, **options: Any) -> Any:
    if isinstance(fill_value, Scalar):
        dtype = dtype or ("bool" if fill_value.kind is bool else paddle.get_default_dtype())
        fill_value = cast(fill_value.tensor, dtype_named(dtype))
    return paddle.full(scalars_as_tensors(shape), fill_value, dtype, *args, **options)


@replaces(paddle.where)
def _where(condition: Any, x: Any = None, y: Any = None, name: Any = None, **aliases: Any) -> Any:
    choices = [aliases.get("input", x), aliases.get("other", y)]
    if any(choice is None for choice in choices):
        return paddle.where(condition, *choices)
    if dtype_of(condition) != "bool":
        raise ValueError(f"The `condition` must be a bool Tensor, not {condition.dtype}")
    choices = [to_tensor(c) if isinstance(c, Scalar) or np.isscalar(c) else c for c in choices]
    return run("where", *broadcast([condition, *choices]))


@replaces(paddle.view)
def _view(x: Any, *shape: Any, **named: Any) -> Any:
    named.pop("name", None)
    target = next(iter(named.values())) if named else shape[0] if len(shape) == 1 else shape
    if isinstance(target, int | Scalar):
        target = [target]
    if isinstance(target, list | tuple):
        return run("reshape", x, scalars_as_tensors(list(target)))
    return x if dtype_named(target) == dtype_of(x) else inplace.refused("view(dtype)")()


@replaces(paddle.view_as)
def _view_as(x: Any, other: Any, name: Any = None) -> Any:
    return _view(x, shape_of(other))


@replaces(paddle.unfold)
def _unfold(x: Any, axis: int = 0, size: int = 1, step: int = 1, **named: Any) -> Any:
    axis = named.get("dimension", axis) % x.ndim
    length = dimension(x, axis)
    check(length < size, ValueError(f"a window of {size} does not fit in dimension {axis}"))
    starts = paddle.arange(0, scalars_as_tensors(length - size + 1), step, "int64")
    places = (starts.unsqueeze(1) + paddle.arange(size)).unsqueeze(2)
    windows = as_view(run("gather_nd", paddle.moveaxis(x, axis, 0), places))
    return paddle.moveaxis(windows, [0, 1], [axis, x.ndim])


@replaces(F.prelu)
def _prelu(x: Any, weight: Any, *args: Any, **kwargs: Any) -> Any:
    if None in dims(weight):  # Its length decides which kernel runs.
        raise ConversionError("the weight of `prelu` must have a known length", "Give it one.")
    return F.prelu(x, weight, *args, **kwargs)


@replaces(paddle.narrow)
def _narrow(input: Any, dim: int, start: Any, length: Any) -> Any:
    size, start = dimension(input, dim), scalar(start) if isinstance(start, TENSORS) else start
    start = start + (start < 0) * size
    is_out = (start < 0) | (length < 0) | (start + length > size)
    check(is_out, AssertionError(f"the range to keep does not lie within dimension {dim}"))
    return get_item(input, (*[slice(None)] * (dim % input.ndim), slice(start, start + length)))


@replaces(paddle.tensor_split)
def _tensor_split(x: Any = None, num_or_indices: Any = None, axis: int = 0, **named: Any) -> Any:
    x, axis = named.get("input", x), named.get("dim", axis)
    cuts = next((named[key] for key in _SECTIONS if key in named), num_or_indices)
    if isinstance(size := dimension(x, axis), int):
        return paddle.tensor_split(x, cuts, axis)
    before = [slice(None)] * (axis % x.ndim)
    if isinstance(cuts, int):
        each, spare = divmod(size, cuts)
        sizes = [each + (spare > k) for k in range(cuts)]
        return paddle.split(x, scalars_as_tensors(sizes), axis)
    return [get_item(x, (*before, slice(*ends))) for ends in itertools.pairwise([0, *cuts, None])]


_SECTIONS = ("indices_or_sections", "indices", "sections")
REPLACEMENTS |= {
    paddle.hsplit: lambda x, num_or_indices: _tensor_split(x, num_or_indices, int(x.ndim > 1)),
    paddle.vsplit: lambda x, num_or_indices: _tensor_split(x, num_or_indices, 0),
    paddle.dsplit: lambda x, num_or_indices: _tensor_split(x, num_or_indices, 2),
}


@replaces(F.local_response_norm)
def _local_response_norm(
    x: Any,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: Any = None,
) -> Any:
    if None not in dims(x)[1:]:
        return F.local_response_norm(x, size, alpha, beta, k, data_format)
    axis = x.ndim - 1 if data_format[-1] == "C" else 1
    margins = [0, 0] * axis + [size // 2, (size - 1) // 2] + [0, 0] * (x.ndim - axis - 1)
    energy = _unfold(run("pad", x * x, margins, 0.0), axis, size, 1).mean(-1)
    return x / (energy * alpha + k) ** beta


@replaces(F.fold)
def _fold(
    x: Any,
    output_sizes: Any,
    kernel_sizes: Any,
    strides: Any = 1,
    paddings: Any = 0,
    dilations: Any = 1,
    name: Any = None,
) -> Any:
    options = [output_sizes, kernel_sizes, strides, paddings, dilations]
    if None not in dims(x):
        return F.fold(x, *options)
    lists = [[one] * 2 if isinstance(one, int) else list(one) for one in options]
    lists[3] = (lists[3] * 2)[:4]
    return build("fold", functools.partial(run, "fold"), [x, *lists])


@replaces(F.cosine_similarity)
def _cosine_similarity(x1: Any, x2: Any, axis: int = 1, eps: float = 1e-8, dim: Any = None) -> Any:
    axis = axis if dim is None else dim
    if None not in (dims(x1)[axis], dims(x2)[axis]):
        return F.cosine_similarity(x1, x2, axis, eps)
    x1, x2 = broadcast([x1, x2])
    norms = (x1 * x1).sum(axis) * (x2 * x2).sum(axis)
    return (x1 * x2).sum(axis) / norms.clip(min=eps * eps).sqrt()


@replaces(paddle.isin)
def _isin(x: Any, test_x: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    if None not in dims(x) + dims(test_x):
        return paddle.isin(x, test_x, assume_unique, invert)
    found = (x.unsqueeze(-1) == test_x.flatten()).any(-1)
    return ~found if invert else found


@replaces(paddle.gcd)
def _gcd(x: Any = None, y: Any = None, name: Any = None, **aliases: Any) -> Any:
    """Euclid's algorithm, as a loop of ours."""
    pair = broadcast([abs(aliases.get("input", x)), abs(aliases.get("other", y))])
    graph = recorder()
    initial = [graph.var(value) for value in ((pair[1] != 0).any(), *pair)]
    body = Block([Var(var.type) for var in initial[1:]])
    with graph.inside(body):
        a, b = map(graph.value, body.args)
        is_done = b == 0
        rest = a % (b + cast(is_done, dtype_of(b)))
        body.results = [
            graph.var(v) for v in ((rest != 0).any(), run("where", is_done, a, b), rest)
        ]
    return graph.value(graph.add("while", initial, [var.type for var in body.args], [body])[0])


@replaces(paddle.lcm)
def _lcm(x: Any = None, y: Any = None, name: Any = None, **aliases: Any) -> Any:
    x, y = aliases.get("input", x), aliases.get("other", y)
    divisor = _gcd(x, y)
    return abs(x * y) // (divisor + cast(divisor == 0, dtype_of(divisor)))
