"""A function's source beside its transformed code, with what became of each `if` and loop."""

from __future__ import annotations

import ast
import enum
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..errors import ConversionError, Location, parts_of
from ..operators.state.events import Decision, Events
from ..transformers import Converted

_KINDS = {ast.If: "if", ast.IfExp: "if", ast.While: "while", ast.For: "for"}


class Fate(enum.Enum):
    """What became of an `if` or a loop. Each value is also a colour's role and a CSS class."""

    STAGED = "staged"
    PYTHON = "python"
    UNSEEN = "unseen"
    REFUSED = "refused"


@dataclass(frozen=True)
class Mark:
    """A remark on one line."""

    fate: Fate
    text: str
    carried: Mapping[str, str] = field(default_factory=dict)  # name -> dtype and shape


@dataclass(frozen=True)
class Listing:
    name: str
    location: Location  # of the first line of `source`
    source: list[str]
    code: list[str]
    origins: list[frozenset[int]]  # for each line of `code`, the lines of the file behind it
    marks: dict[int, list[Mark]]  # by line of the file

    def numbered(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.source, self.location.line)

    def locations(self) -> list[Location]:
        return [self.location._replace(line=number) for number, _ in self.numbered()]


@dataclass(frozen=True)
class Evidence:
    """What one trace shows of the statements that it ran."""

    events: Events
    graph_loops: frozenset[Location | None]  # comprehensions and `sum` leave no other sign
    refusal: ConversionError | None


def listing(name: str, converted: Converted, evidence: Evidence) -> Listing:
    start = Location(converted.code.co_filename, converted.first_line)
    source, code = _dedented(converted.source), converted.text.rstrip("\n").split("\n")
    # Generators, for one, keep their own control flow, and no operator hears of it.
    kept = {
        min(origins)
        for node in ast.walk(ast.parse(converted.text))
        if isinstance(node, ast.If | ast.While | ast.For)
        and (origins := converted.origins[node.lineno - 1])
    }
    written = set(_control_flow(converted.tree))
    unfinished, blamed = _unfinished(evidence.refusal), _blamed(evidence.refusal)

    def marks_at(here: Location) -> Iterator[Mark]:
        if here in blamed:
            yield from blamed[here]
            return
        for kind in ("if", "while", "for"):
            decision = evidence.events.decisions.get((here, kind))
            if decision and (decision.staged or decision.in_python):
                yield _decided(decision)
            elif (here.line, kind) in written:
                yield _undecided(kind, here.line in kept, here in unfinished)
        is_loop = {(here.line, "while"), (here.line, "for")} & written
        if here in evidence.graph_loops and not is_loop:
            yield Mark(Fate.STAGED, "staged as a loop")

    lines = range(start.line, start.line + len(source))
    marks = {n: found for n in lines if (found := list(marks_at(start._replace(line=n))))}
    return Listing(name, start, source, code, converted.origins, marks)


def counted(number: float, noun: str) -> str:
    return f"{number:,.15g} {noun}{'s' * (number != 1)}"


def _dedented(source: str) -> list[str]:
    """Remove a function's indentation, even if a string in it starts in column 0."""
    lines = [line.rstrip().expandtabs(4) for line in source.rstrip("\n").split("\n")]
    margin = len(lines[0]) - len(lines[0].lstrip())
    return [line[:margin].lstrip() + line[margin:] for line in lines]


def _control_flow(tree: ast.AST) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.For):
            yield node.lineno, _KINDS[type(node)]


def _decided(decision: Decision) -> Mark:
    iterations = counted(decision.in_python, "iteration")
    if not decision.staged:
        text = (
            "left in Python" if decision.kind == "if" else f"left in Python, {iterations} unrolled"
        )
        return Mark(Fate.PYTHON, text)
    if not decision.in_python:
        text = "staged"
    elif decision.kind == "if":
        text = "staged, and at other times left in Python"
    else:
        text = f"staged, {iterations} unrolled first"
    return Mark(Fate.STAGED, text, dict(decision.carried))


def _undecided(kind: str, is_kept: bool, is_unfinished: bool) -> Mark:
    if is_kept:
        return Mark(Fate.PYTHON, "always left in Python")
    if is_unfinished:
        return Mark(Fate.REFUSED, "stopped while staging this")
    return Mark(Fate.UNSEEN, "not reached" if kind == "if" else "not entered")


def _unfinished(refusal: ConversionError | None) -> set[Location]:
    """The lines that were running when conversion stopped."""
    frames = traceback.walk_tb(refusal.__traceback__ if refusal else None)
    return {Location(frame.f_code.co_filename, line) for frame, line in frames}


def _blamed(refusal: ConversionError | None) -> dict[Location | None, list[Mark]]:
    marks: dict[Location | None, list[Mark]] = {}
    for location, note in parts_of(refusal).sites if refusal else ():
        marks.setdefault(location, []).append(Mark(Fate.REFUSED, note or "refused"))
    return marks
