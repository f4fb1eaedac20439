"""Paddle's functions whose static branch does not do what their eager one does."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F

from ...bridge.ops import LEGACY, dtype_named
from ...bridge.recorder import eager_mode
from ...errors import ConversionError
from ..capture.environment import captured
from ..capture.histories import may_have_gradients
from ..python.paddle_code import converted
from ..python.unconverted_calls import for_each_option
from ..state.caveats import note_type_read
from ..state.graph_value import Value
from ..state.registry import Function, Overrides
from ..tensors import inplace
from ..tensors.creation import to_tensor
from ..tensors.indexing import get_item, set_item
from ..tensors.scalars import (
    Integer,
    Real,
    Scalar,
    as_dtype,
    check,
    is_tensor,
    scalar,
    scalars_as_tensors,
)
from ..tensors.shape_inference import build
from ..tensors.shapes import broadcast, dimension, shape_of, size_of
from ..tensors.values import (
    TENSORS,
    as_view,
    builder,
    cast,
    copy,
    dims,
    dtype_of,
    emit,
    index_put,
    only_element,
    recorder,
    reshape,
    value_of,
)

OVERRIDES = Overrides()

_Sizes = int | Sequence[int]


@OVERRIDES.call(paddle.is_tensor)
@for_each_option
def _is_tensor(x: object) -> bool:
    note_type_read(x, lambda kind: is_tensor(x))
    return is_tensor(x)


@OVERRIDES.paddle_function(paddle.Tensor)
def _construct(*args: object, **kwargs: object) -> object:
    if args and isinstance(args[0], TENSORS):
        return to_tensor(args[0])
    with eager_mode():
        tensor = paddle.Tensor(*args, **kwargs)
        data, stop_gradient = tensor.numpy(), tensor.stop_gradient
    return to_tensor(data, None, stop_gradient)


@OVERRIDES.paddle_function(paddle.tensor.create_tensor)
def _create_tensor(dtype: object, name: str | None = None, persistable: bool = False) -> Value:
    """A target for `paddle.assign`. Static mode would give a variable of Paddle's old IR."""
    return to_tensor(0, dtype)


@OVERRIDES.paddle_function(paddle.index_put)
def _index_put(
    x: Value,
    indices: Iterable[Value],
    value: Value,
    accumulate: bool = False,
    name: str | None = None,
) -> Value:
    return index_put(x, indices, value, accumulate)


@OVERRIDES.paddle_function(paddle.full)
def _full(
    shape: object, fill_value: object, dtype: object = None, *args: object, **options: object
) -> object:
    if isinstance(fill_value, Scalar):
        dtype = dtype or ("bool" if fill_value.kind is bool else paddle.get_default_dtype())
        fill_value = cast(fill_value.tensor, dtype_named(dtype))
    return paddle.full(scalars_as_tensors(shape), fill_value, dtype, *args, **options)


@OVERRIDES.paddle_function(paddle.atan2)
def _atan2(x: Value, y: Value, name: str | None = None) -> object:
    """The kernel does not broadcast, and Paddle's wrapper cannot expand to an unknown size."""
    return paddle.atan2(*broadcast([x, y]))


@OVERRIDES.paddle_function(paddle.where)
def _where(
    condition: Value, x: Any = None, y: Any = None, name: str | None = None, **aliases: object
) -> object:
    choices: list[Any] = [aliases.get("input", x), aliases.get("other", y)]
    if any(choice is None for choice in choices):
        return paddle.where(condition, *choices)
    if dtype_of(condition) != "bool":
        raise ValueError(f"The `condition` must be a bool Tensor, not {condition.dtype}")
    choices = [to_tensor(c) if isinstance(c, Scalar) or np.isscalar(c) else c for c in choices]
    return emit("where", *broadcast([condition, *choices]))


@OVERRIDES.paddle_function(paddle.view)
def _view(x: Value, *shape: object, **named: object) -> object:
    named.pop("name", None)
    target = next(iter(named.values())) if named else shape[0] if len(shape) == 1 else shape
    if isinstance(target, int | Scalar):
        target = [target]
    if isinstance(target, list | tuple):
        return emit("reshape", x, scalars_as_tensors(list(target)))
    return x if dtype_named(target) == dtype_of(x) else inplace.refused("view(dtype)")()


@OVERRIDES.paddle_function(paddle.view_as)
def _view_as(x: Value, other: Value, name: str | None = None) -> object:
    return _view(x, shape_of(other))


@OVERRIDES.paddle_function(paddle.unfold)
def _unfold(x: Value, axis: int = 0, size: int = 1, step: int = 1, **named: int) -> Value:
    axis = named.get("dimension", axis) % x.ndim
    length = dimension(x, axis)
    check(length < size, ValueError(f"a window of {size} does not fit in dimension {axis}"))
    starts = paddle.arange(0, scalars_as_tensors(length - size + 1), step, "int64")
    places = (starts.unsqueeze(1) + paddle.arange(size)).unsqueeze(2)
    windows = as_view(emit("gather_nd", paddle.moveaxis(x, axis, 0), places))
    return windows.moveaxis([0, 1], [axis, x.ndim])


@OVERRIDES.paddle_function(F.prelu)
def _prelu(x: Value, weight: Value, data_format: str = "NCHW", name: str | None = None) -> object:
    if dims(weight) != (None,):
        return F.prelu(x, weight, data_format)
    # Its length would decide which kernel runs.
    axis = 1 if data_format[1] == "C" and x.ndim > 1 else x.ndim - 1
    length, channels = dimension(weight, 0), dimension(x, axis) if x.ndim > 1 else 1
    error = AssertionError("the weight of `prelu` must have one item, or one for each channel")
    check((length != 1) & (length != channels), error)
    slopes = weight.reshape([-1 if n == axis else 1 for n in range(x.ndim)])
    return _where(x > 0, x, x * slopes)


@OVERRIDES.paddle_function(paddle.increment)
def _increment(x: Value, value: float = 1.0, name: str | None = None) -> object:
    with paddle.no_grad():  # Eager has no backward for it, so `x` keeps its history.
        if None not in dims(x):
            paddle.increment(x, value)
        else:
            only = only_element(x, ValueError("only a tensor of one element can be incremented"))
            set_item(x, ..., paddle.increment(copy(only), value))
    return x


@OVERRIDES.paddle_function(paddle.assign)
def _assign(x: object, output: Value | None = None) -> Value:
    """In eager, `output` keeps its history unless `x` brings one."""
    new = inplace.assign(x)
    if output is None:
        return new
    is_plain = new.stop_gradient and not output.stop_gradient
    if is_plain and not may_have_gradients([recorder().var(new)]):
        return inplace.store_contents(output, new)
    if paddle.is_grad_enabled() and (graph_input := captured().inputs.of(output)):
        graph_input.is_assigned = True
    return inplace.store(output, new)


@OVERRIDES.paddle_function(paddle.narrow)
def _narrow(input: Value, dim: int, start: Integer, length: Integer) -> Value:
    size, start = dimension(input, dim), scalar(start) if isinstance(start, TENSORS) else start
    start = start + (start < 0) * size
    is_out = (start < 0) | (length < 0) | (start + length > size)
    check(is_out, AssertionError(f"the range to keep does not lie within dimension {dim}"))
    return get_item(input, (*[slice(None)] * (dim % input.ndim), slice(start, start + length)))


@OVERRIDES.paddle_function(F.local_response_norm)
def _local_response_norm(
    x: Value,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> object:
    if None not in dims(x)[1:]:
        return F.local_response_norm(x, size, alpha, beta, k, data_format)
    axis = x.ndim - 1 if data_format[-1] == "C" else 1
    margins = [0, 0] * axis + [size // 2, (size - 1) // 2] + [0, 0] * (x.ndim - axis - 1)
    energy = _unfold(emit("pad", x * x, margins, 0.0), axis, size, 1).mean(-1)
    return x / (energy * alpha + k) ** beta


@OVERRIDES.paddle_function(F.fold)
def _fold(
    x: Value,
    output_sizes: _Sizes,
    kernel_sizes: _Sizes,
    strides: _Sizes = 1,
    paddings: _Sizes = 0,
    dilations: _Sizes = 1,
    name: str | None = None,
) -> object:
    options = [output_sizes, kernel_sizes, strides, paddings, dilations]
    if None not in dims(x):
        return F.fold(x, *options)
    lists = [[one] * 2 if isinstance(one, int) else list(one) for one in options]
    lists[3] = (lists[3] * 2)[:4]
    return build("fold", functools.partial(emit, "fold"), [x, *lists])


@OVERRIDES.paddle_function(F.cosine_similarity)
def _cosine_similarity(
    x1: Value, x2: Value, axis: int = 1, eps: float = 1e-8, dim: int | None = None
) -> object:
    axis = axis if dim is None else dim
    if None not in (dims(x1)[axis], dims(x2)[axis]):
        return F.cosine_similarity(x1, x2, axis, eps)
    x1, x2 = broadcast([x1, x2])
    norms = (x1 * x1).sum(axis) * (x2 * x2).sum(axis)
    return (x1 * x2).sum(axis) / norms.clip(min=eps * eps).sqrt()


@OVERRIDES.paddle_function(paddle.isin)
def _isin(x: Value, test_x: Value, assume_unique: bool = False, invert: bool = False) -> object:
    if None not in dims(x) + dims(test_x):
        return paddle.isin(x, test_x, assume_unique, invert)
    found = (x.unsqueeze(-1) == test_x.flatten()).any(-1)
    return ~found if invert else found


@OVERRIDES.paddle_function(paddle.take)
def _take(x: Value, index: Value, mode: str = "raise", name: str | None = None) -> object:
    if mode == "clip" and None in dims(x):  # Paddle clips only if it sees a positive size.
        size = size_of(x)
        index = index.clip(0, as_dtype(size - (size > 0), dtype_of(index)))
    return paddle.take(x, index, mode)


@OVERRIDES.paddle_function(paddle.gcd)
def _gcd(x: Any = None, y: Any = None, name: str | None = None, **aliases: Value) -> Value:
    """Euclid's algorithm, as a loop of ours."""
    pair = broadcast([abs(aliases.get("input", x)), abs(aliases.get("other", y))])
    graph = recorder()
    initial = [graph.var(value) for value in ((pair[1] != 0).any(), *pair)]
    kinds = [var.type for var in initial[1:]]
    with builder().block(*kinds) as body:
        a, b = map(value_of, body.args)
        is_done = b == 0
        rest = a % (b + cast(is_done, dtype_of(b)))
        body.results = [
            graph.var(v) for v in ((rest != 0).any(), emit("where", is_done, a, b), rest)
        ]
    return value_of(graph.add("while", initial, kinds, [body])[0])


@OVERRIDES.paddle_function(paddle.lcm)
def _lcm(x: Any = None, y: Any = None, name: str | None = None, **aliases: Value) -> object:
    x, y = aliases.get("input", x), aliases.get("other", y)
    divisor = _gcd(x, y)
    return abs(x * y) // (divisor + cast(divisor == 0, dtype_of(divisor)))


@OVERRIDES.paddle_function(F.adaptive_log_softmax_with_loss)
def _adaptive_log_softmax(
    input: Value,
    label: Value,
    head_weight: Value,
    tail_weights: Iterable[Sequence[Value]],
    cutoffs: Sequence[int],
    head_bias: Value | None = None,
    name: str | None = None,
) -> tuple[Value, Value]:
    """Paddle's own squeezes the rows of each cluster, and so gives one row a rank of its own."""
    if label.ndim > 1 or input.ndim != label.ndim + 1:
        raise ValueError("`input` must have one more dimension than `label`, and at most two")
    rows, labels = (input, label) if label.ndim else (input.unsqueeze(0), label.unsqueeze(0))
    is_out = ((labels < 0) | (labels >= cutoffs[-1])).any()
    check(is_out, ValueError("label values should be in [0, n_classes - 1]"))

    def chosen(logits: Value, classes: Value) -> Value:
        picked: Value = paddle.take_along_axis(F.log_softmax(logits, 1), classes.unsqueeze(1), 1)
        return picked.squeeze(1)

    in_head, output = labels, paddle.zeros_like(labels, input.dtype)
    for n, ((low, high), weights) in enumerate(
        zip(itertools.pairwise(cutoffs), tail_weights, strict=False)
    ):
        is_member = (labels >= low) & (labels < high)
        members = is_member.nonzero().flatten()
        logits = F.linear(F.linear(rows.gather(members), weights[0]), weights[1])
        output = output.index_add(members, 0, chosen(logits, labels.gather(members) - low))
        in_head = in_head.masked_fill(is_member, cutoffs[0] + n)
    output = output + chosen(F.linear(rows, head_weight, head_bias), in_head)
    return output if label.ndim else output.squeeze(0), (-output).mean()


def _always_converted(function: FunctionType) -> None:
    """Trace a function along the branch that eager mode takes, since its static one misleads."""
    OVERRIDES.call(function)(lambda *args, **kwargs: converted(function)(*args, **kwargs))


# The first omits a conjugate and a write to its argument. The last builds its own control flow.
for _misleading in ("householder_product", "ormqr", "matrix_exp"):
    _always_converted(getattr(paddle.linalg, _misleading))


# Functions that take a size only as a Python int, given one that is staged


def _has_scalar(item: object) -> bool:
    return any(isinstance(n, Scalar) for n in (item if isinstance(item, list | tuple) else [item]))


def _given_scalars(function: Function) -> Callable[[Function], Function]:
    """Override `function` for calls with a Scalar. The override may return NotImplemented."""

    def register(replacement: Function) -> Function:
        def dispatch(*args: object, **kwargs: object) -> object:
            if any(map(_has_scalar, (*args, *kwargs.values()))):
                if (result := replacement(*args, **kwargs)) is not NotImplemented:
                    return result
            return function(
                *scalars_as_tensors(args),
                **{key: scalars_as_tensors(arg) for key, arg in kwargs.items()},
            )

        OVERRIDES.paddle_function(function)(dispatch)
        return replacement

    return register


@_given_scalars(F.pad)
def _pad(
    x: Value,
    pad: Sequence[Integer],
    mode: str = "constant",
    value: Real = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> object:
    is_spatial = mode != "constant" or len(pad) == 2 * (x.ndim - 2)
    if is_spatial or not _has_scalar(pad):
        return NotImplemented
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    if not (len(pairs) == x.ndim and pad_from_left_axis):
        pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    shape, inside = [], []
    for size, (before, after) in zip(shape_of(x), pairs, strict=True):
        check((before < 0) | (after < 0), ValueError("a padding must not be negative"))
        is_kept = not _has_scalar([before, after]) and before == after == 0
        shape.append(size if is_kept else before + size + after)
        inside.append(slice(None) if is_kept else slice(before, before + size))
    padded = paddle.full(scalars_as_tensors(shape), scalars_as_tensors(value), x.dtype)
    set_item(padded, tuple(inside), x)
    return padded


def _triangle(keeps: Callable[[Value, Integer], Value]) -> Callable[..., Value]:
    def triangle(x: Value, diagonal: Integer = 0, name: str | None = None) -> Value:
        rows, columns = (paddle.arange(scalars_as_tensors(dimension(x, axis))) for axis in (-2, -1))
        zero = paddle.zeros([], x.dtype)
        return x.masked_fill(~keeps(columns - rows.unsqueeze(1), diagonal), zero)

    return triangle


_given_scalars(paddle.triu)(_triangle(lambda offsets, diagonal: offsets >= diagonal))
_given_scalars(paddle.tril)(_triangle(lambda offsets, diagonal: offsets <= diagonal))


def _whole_pool(reduce: Function) -> Function:
    """A window can be staged only if it is the whole input, as in `max_pool1d(x, x.shape[2])`."""

    def pool(
        x: Value,
        kernel_size: Integer | Sequence[Integer],
        stride: object = None,
        *more: object,
        **options: object,
    ) -> object:
        if more or options or not _has_scalar(kernel_size):
            return NotImplemented
        axes = list(range(2, x.ndim))
        window = kernel_size if isinstance(kernel_size, list | tuple) else [kernel_size] * len(axes)
        error = ConversionError(
            "a pooling window whose size is not known until the graph runs must cover its input",
            "Give it as a Python int, or use adaptive pooling.",
        )
        for axis, size in zip(axes, window, strict=True):
            check(dimension(x, axis) != size, error)
        return reduce(x, axes, keepdim=True)

    return pool


for _rank in (1, 2, 3):
    _given_scalars(getattr(F, f"max_pool{_rank}d"))(_whole_pool(paddle.max))
    _given_scalars(getattr(F, f"avg_pool{_rank}d"))(_whole_pool(paddle.mean))


@_given_scalars(F.layer_norm)
def _layer_norm(
    x: Value, normalized_shape: Integer | Sequence[Integer], *more: object, **options: object
) -> object:
    sizes = normalized_shape if isinstance(normalized_shape, list | tuple) else [normalized_shape]
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        check(dimension(x, axis) != size, ValueError("`normalized_shape` does not match the input"))
    return F.layer_norm(x, list(x.shape[x.ndim - len(sizes) :]), *more, **options)


@_given_scalars(F.affine_grid)
def _affine_grid(
    theta: Value, out_shape: Iterable[Integer], align_corners: bool = True, name: str | None = None
) -> object:
    return build(
        "affine_grid",
        functools.partial(emit, "affine_grid"),
        [theta, scalars_as_tensors(list(out_shape)), align_corners],
    )


@_given_scalars(paddle.repeat_interleave)
def _repeat_interleave(
    x: Value, repeats: Integer, axis: int | None = None, name: str | None = None
) -> object:
    x, axis = (reshape(x, [-1]), 0) if axis is None else (x, axis % x.ndim)
    times = [1] * (axis + 1) + [scalars_as_tensors(repeats)] + [1] * (x.ndim - axis - 1)
    return paddle.tile(x.unsqueeze(axis + 1), times).flatten(axis, axis + 1)


@_given_scalars(paddle.Tensor.repeat)
def _repeat(x: Value, *repeats: object) -> object:
    times = repeats[0] if isinstance(repeats[0], list | tuple) else repeats
    return paddle.tile(x, scalars_as_tensors(list(times)))


@_given_scalars(paddle.scale)
def _scale(x: Value, scale: Real = 1.0, bias: Real = 0.0, bias_after_scale: bool = True) -> Value:
    return cast(x * scale + bias if bias_after_scale else (x + bias) * scale, dtype_of(x))


@_given_scalars(paddle.linspace)
def _linspace(
    start: Real, stop: Real, num: Integer, dtype: object = None, name: str | None = None
) -> object:
    dtype = dtype_named(dtype or paddle.get_default_dtype())
    ends = [as_dtype(n, dtype) if isinstance(n, Scalar) else n for n in (start, stop)]
    return paddle.linspace(*ends, scalars_as_tensors(num), dtype)


_ONE_LINERS: dict[object, Function] = {
    **LEGACY,
    paddle.as_strided: inplace.refused("as_strided"),
    paddle.signbit: lambda x: paddle.copysign(paddle.ones_like(x), x) < 0,
    paddle.isposinf: lambda x: x == float("inf"),
    paddle.isneginf: lambda x: x == -float("inf"),
}
for _function, _replacement in _ONE_LINERS.items():
    OVERRIDES.paddle_function(_function)(_replacement)
