"""Branch coverage: which staged branches and loops the runs of a program entered."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator

from ..errors import Location
from ..operators.state.trace import current

Arm = tuple[Location, str]  # "if", "else" or "loop"


class Branches:
    def __init__(self) -> None:
        self._taken: dict[Arm, bool] = {}

    @property
    def untaken(self) -> list[Arm]:
        return sorted(arm for arm, taken in self._taken.items() if not taken)

    def _mark(self, location: Location, arm: str) -> None:
        self._taken.setdefault((location, arm), False)
        action = functools.partial(self._take, (location, arm))
        current().recorder.add("print", [()], action=action)

    def _take(self, arm: Arm, values: object) -> None:
        self._taken[arm] = True


_watching = contextvars.ContextVar[Branches | None]("branches", default=None)


@contextlib.contextmanager
def watch_branches() -> Iterator[Branches]:
    """Have the programs that are traced inside report each staged block that they enter."""
    token = _watching.set(branches := Branches())
    try:
        yield branches
    finally:
        _watching.reset(token)


def marker() -> Callable[[Location, str], None] | None:
    """The function that a trace calls at the start of each staged block, if coverage is on."""
    branches = _watching.get()
    return None if branches is None else branches._mark
