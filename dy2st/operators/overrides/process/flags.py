"""Paddle's flags. The guard reads again those that converted code has read."""

from __future__ import annotations

import paddle

from ....errors import user_location
from ...capture.environment import captured
from ...python import containers
from ...state.access_paths import AccessPath, Step, Test
from ...state.caveats import warn
from ...state.registry import Overrides
from ...state.trace import current

OVERRIDES = Overrides()


class _Paths(dict[str, AccessPath | None]):
    """The path to each flag that the trace has read, or None once the trace has set it."""


@OVERRIDES.call(paddle.get_flags)
def _get_flags(flags: str | list[str]) -> dict[str, object]:
    values: dict[str, object] = paddle.get_flags(containers.prepare_read(flags))
    paths = current().side_table(_Paths)
    for name in [name for name in values if name not in paths]:
        paths[name] = path = AccessPath(
            Step.APPLY, _flag, name, AccessPath(Step.OBJECT, name, name)
        )
        captured().assume(path, Test.EQUAL, values[name])
    return values


@OVERRIDES.call(paddle.set_flags)
def _set_flags(flags: dict[str, object]) -> None:
    warn(user_location(), "`set_flags` runs while tracing, and not on later calls. Call it outside")
    paddle.set_flags(containers.prepare_read(flags))
    paths, assumptions = current().side_table(_Paths), captured().assumptions
    stale = {paths.get(name) for name in flags}  # The guard would fail on this very call.
    assumptions[:] = [one for one in assumptions if one.path not in stale]
    paths.update(dict.fromkeys(flags))


def _flag(name: str) -> object:
    return paddle.get_flags(name)[name]
