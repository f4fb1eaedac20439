"""The gradient ops of views, joins, gathers and scatters."""

from __future__ import annotations

from .. import arrays
from ..arrays import (
    Integers,
    axis_of,
    flatten,
    full_like,
    put_along,
    put_slices,
    reshape_like,
    shape_of,
    size,
    sliced,
    take,
    total,
    unsqueeze,
    vector,
)
from ..builder import Builder, Value
from ..registry import lowers
from . import indexing, shapes, updates
from .gradients import masked, unbroadcast
from .updates import scatter_nd_add, set_slice


@lowers(*(f"pd_op.{name}_grad" for name in ("reshape", "flatten", "squeeze", "unsqueeze")))
def reshape(graph: Builder, x: Value, grad: Value, *axes: Value) -> Value:
    return reshape_like(grad, x)


@lowers("pd_op.expand_grad", "pd_op.expand_as_grad")
def expand(graph: Builder, x: Value, grad: Value, *shape: Integers) -> Value:
    return unbroadcast(grad, x)


@lowers("pd_op.tile_grad")
def tile(graph: Builder, x: Value, grad: Value, repeats: Integers) -> Value:
    times, wide = vector(graph, repeats), unsqueeze(x, *range(grad.rank - x.rank))
    counts: list[Value | int] = [
        *[1] * (grad.rank - (times.shape[0] or 0)),
        *arrays.unstack(times, 0),
    ]
    copies = arrays.reshape(grad, [n for i, c in enumerate(counts) for n in (c, size(wide, i))])
    return reshape_like(total(copies, range(0, copies.rank, 2)), x)


@lowers("pd_op.roll_grad")
def roll(graph: Builder, x: Value, grad: Value, shifts: Integers, *, axis: list[int]) -> Value:
    return shapes.roll(graph, grad, -vector(graph, shifts), axis=axis)


@lowers("pd_op.pad_grad")
def pad(graph: Builder, x: Value, grad: Value, value: Value, *, paddings: list[int]) -> Value:
    starts = vector(graph, paddings[::2])
    return sliced(grad, range(x.rank), starts, starts + shape_of(x))


lowers("pd_op.tril_grad")(shapes.tril)
lowers("pd_op.triu_grad")(shapes.triu)
lowers("pd_op.unstack_grad")(shapes.stack)


@lowers("pd_op.transpose_grad")
def transpose(graph: Builder, grad: Value, *, perm: list[int]) -> Value:
    return arrays.transpose(grad, sorted(range(grad.rank), key=lambda i: perm[i] % grad.rank))


@lowers("pd_op.concat_grad")
def concat(graph: Builder, xs: list[Value], grad: Value, axis: Value) -> list[Value]:
    along = axis_of(grad, axis)
    lengths = vector(graph, [size(x, along) for x in xs])
    return graph.node("Split", grad, lengths, outputs=len(xs), axis=along)


@lowers("pd_op.stack_grad")
def stack(graph: Builder, xs: list[Value], grad: Value, *, axis: int) -> list[Value]:
    return [take(grad, i, axis) for i in range(len(xs))]


@lowers("pd_op.slice_grad", "pd_op.strided_slice_grad")
def slice_(
    graph: Builder,
    x: Value,
    grad: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers = (),
    *,
    axes: list[int],
) -> Value:
    zeros, steps = full_like(x, 0), steps or [1] * len(axes)
    grad = reshape_like(grad, sliced(x, axes, starts, ends, steps))
    return set_slice(
        graph, zeros, grad, starts, ends, steps, axes=axes, decrease_axes=[], none_axes=[]
    )


@lowers("pd_op.gather_grad")
def gather(graph: Builder, x: Value, index: Value, grad: Value, axis: Value) -> Value:
    along = axis_of(x, axis)
    grad = grad if index.rank else unsqueeze(grad, along)
    return put_slices(full_like(x, 0), index, grad, along, "add")


@lowers("pd_op.gather_nd_grad")
def gather_nd(graph: Builder, x: Value, index: Value, grad: Value) -> Value:
    return scatter_nd_add(graph, full_like(x, 0), index, grad)


@lowers("pd_op.index_select_grad")
def index_select(graph: Builder, x: Value, index: Value, grad: Value, *, axis: int) -> Value:
    return put_slices(full_like(x, 0), index, grad, axis, "add")


@lowers("pd_op.take_along_axis_grad", "pd_op.index_sample_grad")
def take_along_axis(graph: Builder, x: Value, index: Value, grad: Value, *, axis: int = 1) -> Value:
    return put_along(full_like(x, 0), index, grad, axis, "add")


@lowers("pd_op.topk_grad")
def topk(graph: Builder, x: Value, index: Value, grad: Value, *k: Value, axis: int) -> Value:
    return put_along(full_like(x, 0), index, grad, axis) if x.rank else grad


@lowers("pd_op.argsort_grad")
def argsort(graph: Builder, index: Value, x: Value, grad: Value, *, axis: int) -> Value:
    return topk(graph, x, index, grad, axis=axis)


@lowers("pd_op.masked_select_grad")
def masked_select(graph: Builder, x: Value, mask: Value, grad: Value) -> Value:
    wide, mask = arrays.broadcast([x, mask])
    flat = put_along(flatten(full_like(wide, 0)), arrays.nonzero(flatten(mask)), grad, 0)
    return unbroadcast(reshape_like(flat, wide), x)


@lowers("pd_op.embedding_grad")
def embedding(
    graph: Builder, index: Value, table: Value, grad: Value, *, padding_idx: int
) -> Value:
    grad = masked(unsqueeze(~graph.Equal(index, padding_idx), -1), grad)
    return gather_nd(graph, table, unsqueeze(index, -1), grad)


@lowers("pd_op.set_value_with_tensor_grad")
def write_slice(
    graph: Builder,
    values: Value,
    grad: Value,
    *bounds: Integers,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> tuple[Value, Value]:
    starts, ends, steps = (vector(graph, one) for one in bounds)
    zero, written = graph.constant(0, grad.dtype), grad
    rest = set_slice(
        graph, grad, zero, *bounds, axes=axes, decrease_axes=decrease_axes, none_axes=[]
    )
    for i, axis in enumerate(axes):
        start, end, step = (take(one, i) for one in (starts, ends, steps))
        if axis in decrease_axes:
            written = unsqueeze(take(written, start, axis), axis)
        else:
            written = sliced(written, [axis], [start], [end], [step])
    wide = updates.lined_up(values, grad, decrease_axes, none_axes)
    return rest, reshape_like(unbroadcast(written, wide), values)


@lowers("pd_op.index_put_grad")
def index_put(
    graph: Builder, x: Value, indices: list[Value], values: Value, grad: Value, *, accumulate: bool
) -> tuple[Value, Value]:
    zero = graph.constant(0, grad.dtype)
    rest = grad if accumulate else updates.index_put(graph, grad, indices, zero, accumulate=False)
    written = indexing.gather_nd(graph, grad, updates.points(indices))
    return rest, unbroadcast(unsqueeze(written, *range(values.rank - written.rank)), values)


@lowers("pd_op.scatter_grad")
def scatter(graph: Builder, index: Value, values: Value, grad: Value) -> tuple[Value, Value]:
    written = take(grad, flatten(index))
    rest = put_slices(grad, index, full_like(written, 0), 0)
    if values.rank < grad.rank:
        return rest, arrays.squeeze(written, 0)
    unused = size(values, 0) - size(written, 0)  # `scatter` passes over values beyond its indices.
    return rest, graph.Pad(written, vector(graph, [0, unused]), None, [0])


@lowers("pd_op.index_add_grad")
def index_add(
    graph: Builder, index: Value, values: Value, grad: Value, *, axis: int
) -> tuple[Value, Value]:
    return grad, take(grad, flatten(index), axis)


@lowers("pd_op.scatter_nd_add_grad")
def scatter_add(graph: Builder, index: Value, values: Value, grad: Value) -> tuple[Value, Value]:
    return grad, indexing.gather_nd(graph, grad, index)


@lowers("pd_op.diagonal_grad")
def diagonal(
    graph: Builder, x: Value, grad: Value, *, offset: int, axis1: int, axis2: int
) -> Value:
    return updates.put_diagonal(graph, full_like(x, 0), grad, offset=offset, dim1=axis1, dim2=axis2)
