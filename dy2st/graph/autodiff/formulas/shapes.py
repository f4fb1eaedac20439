"""The gradients of ops that rearrange elements. Each puts the gradient's elements back."""

from __future__ import annotations

from .notation import (
    Integers,
    NoFormula,
    Tensor,
    axis_of,
    integers,
    ops,
    reshape,
    reshape_like,
    results,
    size,
    total,
    unbroadcast,
)
from .registry import define, gradient_of

define(
    {
        "reshape view_shape flatten squeeze unsqueeze": lambda dy, y, x, *_: reshape_like(dy, x),
        "expand expand_as": lambda dy, y, x, target: unbroadcast(dy, x),
        "broadcast_tensors": lambda dys, ys, xs: list(map(unbroadcast, dys, xs)),
        "stack": lambda dy, y, xs, *, axis: results("unstack", dy, axis, len(xs)),
        "unbind unstack": lambda dys, ys, x, *, axis: ops.stack(dys, axis),
        "split split_with_num": lambda dys, ys, x, *given: ops.concat(dys, axis_of(x, given[-1])),
        "flip": lambda dy, y, x, *, axis: ops.flip(dy, axis),
        "roll": lambda dy, y, x, by, *, axis: ops.roll(dy, [-n for n in integers(by)], axis),
        "tril": lambda dy, y, x, *, diagonal: ops.tril(dy, diagonal),
        "triu": lambda dy, y, x, *, diagonal: ops.triu(dy, diagonal),
    },
    takes_complex=True,
)


@gradient_of("transpose", takes_complex=True)
def transpose(dy: Tensor, y: Tensor, x: Tensor, *, perm: list[int]) -> Tensor:
    return ops.transpose(dy, sorted(range(len(perm)), key=lambda axis: perm[axis] % x.rank))


@gradient_of("concat", takes_complex=True)
def concat(dy: Tensor, y: Tensor, xs: list[Tensor], axis: Tensor) -> list[Tensor]:
    if any(x.rank != y.rank for x in xs):
        raise NoFormula  # Paddle passes over an empty tensor of any rank.
    along, parts = axis_of(y, axis), []
    start: Tensor | int = 0
    for x in xs:
        end = start + size(x, along)
        parts.append(ops.slice(dy, [along], [start], [end], [1], []).known_as(x.shape))
        start = end
    return parts


@gradient_of("meshgrid")
def meshgrid(dys: list[Tensor], ys: list[Tensor], xs: list[Tensor]) -> list[Tensor]:
    axes = set(range(len(xs)))
    return [total(dy, sorted(axes - {axis})) for axis, dy in enumerate(dys)]


@gradient_of("tile", takes_complex=True)
def tile(dy: Tensor, y: Tensor, x: Tensor, repeats: Integers) -> Tensor:
    """One axis at a time splits into its copies and their length, since ranks are limited."""
    times = [*[1] * y.rank, *integers(repeats)][-y.rank :] if y.rank else []
    dy = total(dy, range(y.rank - x.rank))
    times = times[y.rank - x.rank :]
    lengths = [size(x, axis) for axis in range(x.rank)]
    for axis in (axis for axis, copies in enumerate(times) if copies != 1):
        later = [lengths[i] * times[i] for i in range(axis + 1, x.rank)]
        dy = total(reshape(dy, [*lengths[:axis], times[axis], lengths[axis], *later]), [axis])
    return dy


@gradient_of("repeat_interleave", takes_complex=True)
def repeat_interleave(dy: Tensor, y: Tensor, x: Tensor, *, repeats: int, axis: int) -> Tensor:
    lengths, after = [size(x, one) for one in range(x.rank)], axis_of(x, axis) + 1
    return total(reshape(dy, [*lengths[:after], repeats, *lengths[after:]]), [after])


@gradient_of("pad", takes_complex=True)
def pad(dy: Tensor, y: Tensor, x: Tensor, value: Tensor, *, paddings: list[int]) -> Tensor:
    if min(paddings, default=-1) < 0:
        raise NoFormula
    return _without_padding(dy, x, list(range(x.rank)), paddings[::2])


def _without_padding(dy: Tensor, x: Tensor, axes: list[int], starts: list[int]) -> Tensor:
    ends = [size(x, axis) + start for axis, start in zip(axes, starts, strict=True)]
    return ops.slice(dy, axes, starts, ends, [1] * len(axes), []).known_as(x.shape)


@gradient_of("pad3d")
def pad3d(
    dy: Tensor, y: Tensor, x: Tensor, paddings: Integers, *, mode: str, data_format: str
) -> Tensor:
    widths = integers(paddings)
    if mode != "constant" or min(widths) < 0:
        raise NoFormula
    return _without_padding(dy, x, [4, 3, 2] if data_format == "NCDHW" else [3, 2, 1], widths[::2])


@gradient_of("pixel_shuffle")
def pixel_shuffle(
    dy: Tensor, y: Tensor, x: Tensor, *, upscale_factor: int, data_format: str
) -> Tensor:
    return ops.pixel_unshuffle(dy, upscale_factor, data_format).known_as(x.shape)


@gradient_of("pixel_unshuffle")
def pixel_unshuffle(
    dy: Tensor, y: Tensor, x: Tensor, *, downscale_factor: int, data_format: str
) -> Tensor:
    return ops.pixel_shuffle(dy, downscale_factor, data_format).known_as(x.shape)


@gradient_of("channel_shuffle")
def channel_shuffle(dy: Tensor, y: Tensor, x: Tensor, *, groups: int, data_format: str) -> Tensor:
    if not (channels := x.shape[1 if data_format == "NCHW" else 3]):
        raise NoFormula
    return ops.channel_shuffle(dy, channels // groups, data_format).known_as(x.shape)
