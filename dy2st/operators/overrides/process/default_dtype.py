"""The default dtype, which is state like any other: a draft in a trace, and written after a run."""

from __future__ import annotations

from ....bridge.modes import DTYPE_HOLDER, DTYPE_NAME
from ....bridge.patches import Patch
from ...capture.environment import captured
from ...python import containers
from ...staging import mutation
from ...state.places import Attribute
from ...state.registry import Overrides
from ...state.trace import running

OVERRIDES = Overrides()

_PLACE = Attribute(DTYPE_HOLDER, DTYPE_NAME)


def _set(dtype: str) -> None:
    if running() is None:
        _PLACE.set(dtype)
        return
    captured().add_root(DTYPE_HOLDER, "paddle")
    captured().drafts.keep(_PLACE, containers.read(_PLACE))
    mutation.write(_PLACE, dtype)


OVERRIDES.patches(
    lambda: [
        Patch(DTYPE_HOLDER, "get_default_dtype", staticmethod(_PLACE.get)),
        Patch(DTYPE_HOLDER, "set_default_dtype", staticmethod(_set)),
    ]
)
