"""Run a freshly written ONNX file against eager."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from paddle import Tensor

from ..backends.onnxruntime.session import blame, open_session, reason
from ..errors import ConversionError, Location, Site
from ..ir.constants import Array
from ..ir.ops import is_random
from ..tracing.snapshot import Snapshot

if TYPE_CHECKING:  # These packages are an extra.
    from onnx import ModelProto

_REMEDY = "No file was written. Pass verify=False (--no-verify in a shell) to write it anyway."
# Fused kernels round differently, by an amount that follows the size of a result's values.
_TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-5}


def verify_file(
    path: Path,
    model: ModelProto,
    snapshot: Snapshot,
    orders: Mapping[int, list[int]],
    locations: Iterable[Location],
) -> None:
    """Raise ConversionError if the file does not open, or differs from eager on the examples.

    `orders` has the axis order of each input that the file takes transposed.
    """

    def failure(stage: str, error: Exception) -> ConversionError:
        rule = f"ONNX Runtime cannot {stage} the exported file: {reason(error)}"
        return ConversionError(rule, _REMEDY, [Site(blame(error, locations))])

    try:
        session = open_session(path)
    except Exception as error:
        raise failure("open", error) from None
    if any(example is None for example in snapshot.examples):
        return
    examples: list[Tensor] = snapshot.examples
    feed = {
        value.name: example.numpy().transpose(orders[position])
        if position in orders
        else example.numpy()
        for position, (value, example) in enumerate(zip(model.graph.input, examples, strict=True))
    }
    expected = [tensor.numpy() for tensor in snapshot.call(examples)]
    try:
        actual = session.run(None, feed)
    except Exception as error:
        raise failure("run", error) from None
    if any(map(is_random, snapshot.graph.body.walk())):
        return  # The two draw different numbers, and even a shape may follow from them.
    for output, want, got in zip(model.graph.output, expected, actual, strict=True):
        if found := _difference(want, got):
            rule = f"the exported file differs from eager on the examples: `{output.name}` {found}"
            raise ConversionError(rule, _REMEDY, sites=())


def _difference(want: Array, got: Array) -> str | None:
    # One element may have shape [] on one path and [1] on another, and a file has only one rank.
    same_shape = want.shape == got.shape or {want.shape, got.shape} == {(), (1,)}
    if want.dtype != got.dtype or not same_shape:
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    got = got.reshape(want.shape)
    if tolerance := _TOLERANCES.get(want.dtype.name):
        # The median, so that a few huge values, such as those of a mask, do not excuse the rest.
        finite = np.abs(want[np.isfinite(want)].astype("float64"))
        scale = max(float(np.median(finite)) if finite.size else 0.0, 0.01)
        wrong = ~np.isclose(got, want, tolerance, tolerance * scale, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return None
    index = tuple(int(i) for i in np.argwhere(wrong)[0])
    return (
        f"is {got[index]} at {list(index)}, not {want[index]} "
        f"({wrong.sum()} of {want.size} elements differ)"
    )
