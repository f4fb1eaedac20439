"""Fourier transforms."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ...graph.lower.decompose.arrays import arange, count, narrow, size, take, unsqueeze, vector
from ..builder import Builder
from ..registry import lowers_complex
from .complex import conj, real


@lowers_complex("pd_op.fft_c2c")
def fft(graph: Builder, x: Value, *, axes: list[int], normalization: str, forward: bool) -> Value:
    """Transform in double precision, since the runtime loses digits at odd lengths."""
    y = x.to("float64")
    for axis in axes:
        y = take(graph.DFT(unsqueeze(y, 0), None, axis + 1, inverse=int(not forward)), 0)
    length = count(x, axes).to("float64")
    if normalization != "backward":
        factor = graph.Sqrt(length) if normalization == "ortho" else length
        y = y / factor if forward else y * factor
    return y.to(x.dtype)


@lowers_complex("pd_op.fft_r2c")
def fft_of_real(
    graph: Builder, x: Value, *, axes: list[int], normalization: str, forward: bool, onesided: bool
) -> Value:
    pairs = unsqueeze(x, -1) * [1, 0]
    y = fft(graph, pairs, axes=axes, normalization=normalization, forward=forward)
    return narrow(y, axes[-1], 0, size(x, axes[-1]) / 2 + 1) if onesided else y


@lowers_complex("pd_op.fft_c2r")
def fft_to_real(
    graph: Builder,
    x: Value,
    *,
    axes: list[int],
    normalization: str,
    forward: bool,
    last_dim_size: int,
) -> Value:
    """Transform the other axes, then restore the half of the last one that symmetry implies."""
    *others, last = axes
    x = fft(graph, x, axes=others, normalization=normalization, forward=forward)
    length = graph.constant(last_dim_size) if last_dim_size else (size(x, last) - 1) * 2
    index = arange(length)
    x = take(x, graph.Min(index, length - index), last)
    is_mirrored = unsqueeze(index * 2 > length, *range(1, x.rank - last))
    x = graph.Where(is_mirrored, conj(graph, x), x)
    return real(graph, fft(graph, x, axes=[last], normalization=normalization, forward=forward))


@lowers_complex("pd_op.fft_r2c_grad")
def fft_of_real_grad(
    graph: Builder, x: Value, grad: Value, *, axes: list[int], normalization: str, forward: bool
) -> Value:
    """The adjoint of a transform runs the other way, with the same scale."""
    missing = vector(graph, [0, size(x, axes[-1]) - size(grad, axes[-1])])
    scaled = {"forward": "backward", "backward": "forward"}.get(normalization, normalization)
    whole = graph.Pad(grad, missing, None, axes[-1:])
    return take(fft(graph, whole, axes=axes, normalization=scaled, forward=not forward), 0, -1)
