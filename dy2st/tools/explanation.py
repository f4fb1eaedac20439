"""`explain`, and the report that it returns."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import ConversionError
from ..export.files import replacing
from . import page, text
from .findings import Findings, investigate
from .terminal import Style


def explain(subject: object, /, *args: object, **kwargs: object) -> Explanation:
    """Trace one call of a function, method or Layer, and report what became of its code.

    The program is not run, and the subject's cache and state stay as they were. An argument may be
    an `InputSpec`. With no arguments, a converted subject's `input_spec` or last call is used. A
    refusal is reported, not raised; the subject's own exceptions pass through.
    """
    if isinstance(subject, type) or not callable(subject):
        raise TypeError(
            f"explain takes a function, a method or a Layer object, not {subject!r:.80}"
        )
    return Explanation(investigate(subject, args, kwargs))


class Explanation:
    """The report of `explain`. Print it, show it in a notebook, or `save` it as a page."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    @property
    def refusal(self) -> ConversionError | None:
        """What `to_static` raises for this call, if it is refused."""
        return self._findings.refusal

    @property
    def op_counts(self) -> dict[str, int]:
        """The ops of the graph by name, most frequent first."""
        return dict(self._findings.op_counts)

    @property
    def guards(self) -> list[str]:
        """All that must hold for the program to be used again."""
        return self._findings.main_guards + self._findings.other_guards

    def text(self, *, color: bool = False, full: bool = False) -> str:
        """The report. With `full`, no long list is cut short."""
        return text.render(self._findings, Style(color), full)

    def html(self) -> str:
        """The report as one page that needs no other file."""
        return page.render(self._findings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page. It appears whole or not at all."""
        with replacing(Path(path)) as draft:
            draft.write_text(self.html(), "utf-8", "backslashreplace")

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return page.framed(self.html())
