"""Reading a `DataLoader` eagerly, since its thread and workers start in the mode that they find."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator

import paddle

from ....bridge.patches import routed
from ....bridge.recorder import eager_mode
from ....concurrency import interrupts
from ....errors import user_location
from ...state.registry import Overrides
from ...state.sentinels import MISSING
from ...state.trace import tracing

OVERRIDES = Overrides()


def _batches(loader: paddle.io.DataLoader) -> Iterator[object]:
    warnings.warn(
        f"{user_location()}: this DataLoader is read once, while tracing, and its batches are part "
        "of the program. Loop over it outside, and pass each batch in",
        stacklevel=3,
    )
    source = _eagerly(iter, loader)
    while (batch := _eagerly(next, source, MISSING)) is not MISSING:
        yield batch


@interrupts.gate
def _eagerly(function: Callable[..., object], *args: object) -> object:
    with eager_mode(), tracing(None):
        return function(*args)


OVERRIDES.patches(lambda: [routed(paddle.io.DataLoader, "__iter__", _batches)])
