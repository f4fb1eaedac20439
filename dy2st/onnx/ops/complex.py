"""Complex tensors, each held as a real one with a last axis of 2, and Fourier transforms."""

from __future__ import annotations

from ..arrays import arange, broadcast, count, narrow, reduce, size, stack, take, unsqueeze
from ..builder import Builder, Value
from ..registry import lowers
from .functions import atan2


@lowers("pd_op.as_real", "pd_op.as_complex", takes_complex=True)
def reinterpret(graph: Builder, x: Value) -> Value:
    return x


@lowers("pd_op.complex", takes_complex=True)
def complex_(graph: Builder, real: Value, imag: Value) -> Value:
    return stack(broadcast([real, imag]), -1)


@lowers("pd_op.real", takes_complex=True)
def real(graph: Builder, x: Value) -> Value:
    return take(x, 0, -1)


@lowers("pd_op.imag", takes_complex=True)
def imag(graph: Builder, x: Value) -> Value:
    return take(x, 1, -1)


@lowers("pd_op.conj", takes_complex=True)
def conj(graph: Builder, x: Value, *, is_complex: bool = True) -> Value:
    return x * [1, -1] if is_complex else x


@lowers("pd_op.abs", elementwise=True, takes_complex=True)
def abs_(graph: Builder, x: Value, *, is_complex: bool) -> Value:
    return reduce("ReduceL2", x, [-1]) if is_complex else graph.Abs(x)


@lowers("pd_op.angle", takes_complex=True)
def angle(graph: Builder, x: Value, *, is_complex: bool) -> Value:
    if is_complex:
        return atan2(graph, imag(graph, x), real(graph, x))
    return atan2(graph, graph.constant(0, x.dtype), x + 0)


@lowers("pd_op.fft_c2c", takes_complex=True)
def fft(graph: Builder, x: Value, *, axes: list[int], normalization: str, forward: bool) -> Value:
    """In double precision, since the runtime's transform loses digits at odd lengths."""
    y = x.to("float64")
    for axis in axes:
        y = take(graph.DFT(unsqueeze(y, 0), None, axis + 1, inverse=int(not forward)), 0)
    length = count(x, axes).to("float64")
    if normalization != "backward":
        factor = graph.Sqrt(length) if normalization == "ortho" else length
        y = y / factor if forward else y * factor
    return y.to(x.dtype)


@lowers("pd_op.fft_r2c", takes_complex=True)
def fft_of_real(
    graph: Builder, x: Value, *, axes: list[int], normalization: str, forward: bool, onesided: bool
) -> Value:
    pairs = unsqueeze(x, -1) * [1, 0]
    y = fft(graph, pairs, axes=axes, normalization=normalization, forward=forward)
    return narrow(y, axes[-1], 0, size(x, axes[-1]) / 2 + 1) if onesided else y


@lowers("pd_op.fft_c2r", takes_complex=True)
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
