"""Paddle's settings that change what an op does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import paddle

from ...bridge.modes import amp_state, default_dtype, is_grad_enabled
from ...errors import ConversionError, Location, Site

_HAS_DEVICES = bool(
    paddle.is_compiled_with_cuda()
    or paddle.is_compiled_with_xpu()
    or paddle.device.get_all_custom_device_type()
)
MODES: dict[str, Callable[[], object]] = {
    "the gradient mode": is_grad_enabled,
    "the AMP mode": amp_state,
    "the default dtype": default_dtype,
    **({"the device": paddle.get_device} if _HAS_DEVICES else {}),
}


@contextlib.contextmanager
def unchanged(location: Location | None, *, but_for_dtype: bool = False) -> Iterator[None]:
    """Refuse code that leaves a setting changed, which a program or a block cannot do."""
    queries = MODES | {"the default dtype": paddle.get_default_dtype}  # as this trace has set it
    if but_for_dtype:
        del queries["the default dtype"]
    before = {name: query() for name, query in queries.items()}
    try:
        yield
        changed = [name for name, query in queries.items() if query() != before[name]]
    finally:
        paddle.set_grad_enabled(before["the gradient mode"])
    if changed:
        raise ConversionError(
            f"{changed[0]} is changed here, and not changed back",
            "Use a `with` block, or set it outside the converted function.",
            [Site(location)],
        )
