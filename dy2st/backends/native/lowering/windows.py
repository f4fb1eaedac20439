"""The windows that convolution and pooling slide over a channels-last image, as one view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ....graph.lower.decompose import Unsupported, Value
from ....graph.lower.decompose.arrays import move_axis
from ....graph.lower.decompose.windows import pads_of
from ....ir.sizes import Size
from ..array_ops import LENGTH, axes
from .builder import ArrayBuilder
from .dimensions import check_count
from .shapes import place


class Slide(NamedTuple):
    """How the windows move along one axis of an image."""

    length: Size  # of the image
    before: Size  # the padding on each side, which holds every window
    after: Size
    windows: Size
    stride: int
    taps: Size  # in a window
    dilation: int

    @property
    def span(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> Size:
        return self.before + self.length + self.after


class Sliding(NamedTuple):
    """The attributes that say how the windows of one of Paddle's ops move."""

    strides: Sequence[int]
    paddings: Sequence[int]
    padding_algorithm: str
    dilations: Sequence[int] = (1, 1, 1)
    ceil_mode: bool = False

    def over(
        self, graph: ArrayBuilder, lengths: Sequence[Size], taps: Sequence[Size]
    ) -> list[Slide]:
        """The slides over an image of those lengths."""
        slides = []
        for slide in self.unplaced(graph, lengths, taps):
            spare = slide.padded - slide.span + (slide.stride - 1) * self.ceil_mode
            # Paddle divides towards zero, so a first window may overhang by less than a stride.
            overhangs = isinstance(spare, int) and -slide.stride < spare < 0 and slide.length != 0
            room = graph.scalar(0 if overhangs else spare)
            message = "a window of {} does not fit a padded dimension of {}"
            graph.check(room >= 0, ValueError, message, slide.span, slide.padded)
            windows = graph.size(graph.Max(room, 0) / slide.stride, LENGTH) + 1
            slide = slide._replace(windows=windows)
            slides.append(holding_all(graph, slide) if self.ceil_mode or overhangs else slide)
        return slides

    def unplaced(
        self, graph: ArrayBuilder, lengths: Sequence[Size], taps: Sequence[Size]
    ) -> list[Slide]:
        """The slides, with no windows yet."""
        rank, is_same = len(lengths), self.padding_algorithm == "SAME"
        pads = pads_of(self.paddings, rank, self.padding_algorithm)
        if min(pads) < 0 or min(*self.strides, *self.dilations) < 1:
            raise Unsupported("with a padding, stride or dilation out of range")
        slides = []
        for axis, (length, count, stride) in enumerate(
            zip(lengths, taps, self.strides, strict=True)
        ):
            graph.check(graph.scalar(count) > 0, ValueError, "a window cannot be empty")
            before: Size = pads[axis]
            after: Size = pads[axis + rank]
            if is_same:  # Paddle ignores the dilation here.
                last = graph.scalar(length + stride - 1) / stride * stride - stride
                both = graph.Max(last + graph.scalar(count - length), 0)
                before, after = (graph.size(n, LENGTH) for n in (both / 2, both - both / 2))
            dilation = 1 if is_same else self.dilations[axis]
            slides.append(Slide(length, before, after, 0, stride, count, dilation))
        return slides


def holding_all(graph: ArrayBuilder, slide: Slide) -> Slide:
    """A slide with just the padding after it that its last window reaches."""
    reach = (slide.windows - 1) * slide.stride + slide.span - slide.before - slide.length
    return slide._replace(after=graph.size(graph.Max(graph.scalar(reach), 0), LENGTH))


def channels_last(x: Value, data_format: str) -> Value:
    return x if data_format.endswith("C") else move_axis(x, 1, -1)


def in_format(x: Value, data_format: str) -> Value:
    """Undo `channels_last`."""
    return x if data_format.endswith("C") else move_axis(x, -1, 1)


def windows_of(graph: ArrayBuilder, x: Value, slides: Sequence[Slide], fill: float = 0) -> Value:
    """[batch, *lengths, channels] as [batch, *windows, *taps, channels]."""
    batch, *_, channels = graph.sizes(x)
    sizes = [batch, *(one.windows for one in slides), *(one.taps for one in slides), channels]
    check_count(graph, sizes)
    return graph.view(padded(graph, x, slides, fill), sizes, _index(slides))


def sum_of_windows(graph: ArrayBuilder, windows: Value, slides: Sequence[Slide]) -> Value:
    """The adjoint of `windows_of`: each element is added to the one that it would be read from."""
    batch, *_, channels = graph.sizes(windows)
    return added_up(graph, windows, _index(slides), [batch, channels], slides)


def added_up(
    graph: ArrayBuilder,
    values: Value,
    index: Sequence[Size],
    ends: Sequence[Size],
    slides: Sequence[Slide],
) -> Value:
    """An image to which `values` are added at `index`, which counts its padding too.

    `ends` are its first and last sizes.
    """
    (batch, channels), own = ends, axes(len(slides) + 2)
    sizes = [batch, *(one.padded for one in slides), channels]
    check_count(graph, sizes)
    are_apart = all(isinstance(one.span, int) and one.span <= one.stride for one in slides)
    zeros = _filled(
        graph, graph.fresh("array.empty", values.dtype, sizes), sizes, [0] * len(sizes), 0
    )
    sums = graph.emit(
        "array.scatter",
        [zeros, values],
        values.dtype,
        sizes,
        index=tuple(index),
        combine=None if are_apart else "Add",
    )
    inside = [at + one.before for at, one in zip(own[1:], slides, strict=False)]
    lengths = [one.length for one in slides]
    return graph.view(sums, [batch, *lengths, channels], [own[0], *inside, own[-1]])


def positions(slides: Sequence[Slide], windows: Sequence[Size], taps: Sequence[Size]) -> list[Size]:
    """Where a tap of a window is in the padded image."""
    triples = zip(slides, windows, taps, strict=False)
    return [window * one.stride + tap * one.dilation for one, window, tap in triples]


def _index(slides: Sequence[Slide]) -> list[Size]:
    batch, *middle, channel = axes(2 * len(slides) + 2)
    return [batch, *positions(slides, middle, middle[len(slides) :]), channel]


def padded(graph: ArrayBuilder, x: Value, slides: Sequence[Slide], fill: float) -> Value:
    """Only the borders are filled. What computes `x` then writes straight between them."""
    batch, *_, channels = graph.sizes(x)
    sizes = [batch, *(one.padded for one in slides), channels]
    if tuple(sizes) == graph.sizes(x):
        return x
    check_count(graph, sizes)
    canvas = graph.fresh("array.empty", x.dtype, sizes)
    for axis, one in enumerate(slides, 1):
        for start, width in (0, one.before), (one.before + one.length, one.after):
            if width != 0:
                border = [width if n == axis else size for n, size in enumerate(sizes)]
                corner = [start * (n == axis) for n in range(x.rank)]
                canvas = _filled(graph, canvas, border, corner, fill)
    return place(graph, canvas, x, [0, *(one.before for one in slides), 0])


def _filled(
    graph: ArrayBuilder, x: Value, sizes: Sequence[Size], corner: Sequence[Size], fill: float
) -> Value:
    return place(graph, x, graph.view(graph.constant(fill, x.dtype), sizes, ()), corner)
