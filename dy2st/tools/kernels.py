"""The kernels of a native program, as a report lists them."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..errors import Location
from .listings import counted
from .outline import short_name

if TYPE_CHECKING:
    from ..backends.native.inspection import Launch


@dataclass(frozen=True)
class Kernel:
    """Some ops that run as one, wherever in the program they do so for the same lines."""

    ops: tuple[str, ...]
    lines: tuple[Location, ...]
    result: str  # its type
    extents: tuple[int | None, ...]  # of its loops
    loops: tuple[str, ...]  # its loop nest as the compiler prints it, in each form that it takes
    is_left_to_paddle: bool
    is_backward: bool
    places: int = 1  # how often it stands in the program
    runs: float = 0  # in a call, on average
    seconds: float = 0  # of all those runs

    @classmethod
    def of(cls, launch: Launch, *, is_backward: bool) -> Kernel:
        return cls(
            tuple(map(short_name, launch.ops)),
            launch.lines,
            launch.result,
            launch.extents,
            (launch.text,) if launch.text else (),
            launch.is_left_to_paddle,
            is_backward,
        )

    @property
    def summary(self) -> str:
        """Such as `matmul, 2 add, relu`."""
        counts = Counter(self.ops or ["copy"]).items()
        return ", ".join(f"{count} {name}" if count > 1 else name for name, count in counts)

    @property
    def where(self) -> str:
        """Such as `model.py:12,14`."""
        files = itertools.groupby(self.lines, lambda at: at.filename)
        spelt = (",".join([str(at), *(str(n.line) for n in rest)]) for _, (at, *rest) in files)
        return " ".join(spelt) or "no line"

    @property
    def count(self) -> str:
        """How often it ran, or if it was not timed, how often it stands in the program."""
        return counted(round(self.runs, 2), "run") if self.runs else counted(self.places, "place")

    @property
    def remarks(self) -> list[str]:
        return ["backward"] * self.is_backward + ["left to Paddle"] * self.is_left_to_paddle


def merged(kernels: Iterable[Kernel]) -> list[Kernel]:
    """One entry for all that are alike, as those of a model's repeated layers are."""
    groups = defaultdict[Kernel, list[Kernel]](list)
    for kernel in kernels:
        groups[replace(kernel, loops=(), runs=0, seconds=0)].append(kernel)
    return [_total(first, alike) for first, alike in groups.items()]


def _total(first: Kernel, alike: Sequence[Kernel]) -> Kernel:
    runs, seconds = sum(one.runs for one in alike), sum(one.seconds for one in alike)
    loops = tuple(dict.fromkeys(nest for one in alike for nest in one.loops))
    return replace(first, loops=loops, places=len(alike), runs=runs, seconds=seconds)
