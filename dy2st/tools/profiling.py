"""`profile`, and the report that it returns."""

from __future__ import annotations

from ..errors import Location
from . import text
from .explanation import Report, check_subject
from .findings import Findings, investigate
from .kernels import Kernel
from .terminal import Style


def profile(subject: object, /, *args: object, **kwargs: object) -> Profile:
    """Time one call of a function, method or Layer as native code, by line and by kernel.

    If its results have gradients, their backward pass is timed too. The program runs many times,
    but prints only once, and the subject's cache, state and gradients and the random number
    generators stay as they were. A refusal is raised, as the subject's own exceptions are.
    """
    check_subject("profile", subject)
    findings = investigate(subject, args, kwargs, timed=True)
    if findings.refusal:
        raise findings.refusal
    return Profile(findings)


class Profile(Report):
    """The report of `profile`. Print it, show it in a notebook, or `save` it as a page."""

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        assert findings.timing
        self._timing = findings.timing

    @property
    def seconds(self) -> float:
        """The time of one call."""
        return self._timing.total

    @property
    def lines(self) -> dict[Location, float]:
        """The seconds of each `(filename, line)` that ran a kernel, slowest first."""
        return {line: seconds for line, seconds in self._timing.lines.items() if line}

    @property
    def kernels(self) -> list[Kernel]:
        """The kernels that ran, slowest first. Each has `ops`, `lines`, `runs` and `seconds`."""
        return list(self._timing.kernels)

    def text(self, *, color: bool = False, full: bool = False) -> str:
        """The report. With `full`, it lists every kernel, with its loops."""
        return text.render_profile(self._findings, self._timing, Style(color), full)
