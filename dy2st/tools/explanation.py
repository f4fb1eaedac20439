"""`explain`, and the report that it returns."""

from __future__ import annotations

import abc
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
    check_subject("explain", subject)
    return Explanation(investigate(subject, args, kwargs))


def check_subject(tool: str, subject: object) -> None:
    if isinstance(subject, type) or not callable(subject):
        raise TypeError(f"{tool} takes a function, a method or a Layer object, not {subject!r:.80}")


class Report(abc.ABC):
    """Findings that can be printed, shown in a notebook, or saved as a page."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    @abc.abstractmethod
    def text(self, *, color: bool = False, full: bool = False) -> str: ...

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


class Explanation(Report):
    """The report of `explain`. Print it, show it in a notebook, or `save` it as a page."""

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

    def llvm_ir(self) -> str:
        """What the native backend hands to LLVM: one module, and one for each backward pass."""
        if not self._findings.modules:
            reason = "is refused" if self.refusal else 'does not run on backend="native"'
            raise ValueError(f"there is no LLVM IR, because this call {reason}")
        return "\n".join(self._findings.modules)
