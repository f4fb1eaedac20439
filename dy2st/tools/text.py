"""The reports of `explain` and `profile`, as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ..errors import Location
from .findings import Findings
from .kernels import Kernel
from .listings import Listing
from .terminal import Style
from .timing import Timing, duration

_MOST_ROWS = 12
_BAR = 10  # characters, for the slowest line
_LAST_COLUMN = 56  # Marks line up, unless that would push them further right than this.


def render(findings: Findings, style: Style, full: bool) -> str:
    sections = [
        _heading(findings, style),
        *(_listing(one, style) for one in findings.listings),
        _section("Traced again", _retraces(findings, style), style),
        _section("Callees", _callees(findings, style), style),
        _section("Ops", _ops(findings), style),
        _section("Kernels", _kernels(findings.kernels, style, full), style),
        _section("Left to Paddle's kernels", _fallbacks(findings, style), style),
        _section("Guards", _guards(findings, style, full), style),
        _refusal(findings, style),
    ]
    return _joined(sections)


def render_profile(findings: Findings, timing: Timing, style: Style, full: bool) -> str:
    heading = [
        _title(findings, style),
        f"{style('staged', duration(timing.total))} a call",
        *(style("", note) for note in findings.notes),
    ]
    listed = {at for one in findings.listings for at in one.locations()}
    sections = [
        heading,
        *(_timed_listing(one, timing, style) for one in findings.listings),
        _section("Elsewhere", _elsewhere(timing, listed, style), style),
        _section("Kernels", _kernels(timing.kernels, style, full, timing), style),
    ]
    return _joined(sections)


def _joined(sections: Iterable[Iterable[str]]) -> str:
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _title(findings: Findings, style: Style) -> str:
    return style("title", f"{findings.name}({', '.join(findings.arguments)})")


def _heading(findings: Findings, style: Style) -> Iterator[str]:
    yield _title(findings, style)
    figures = ", ".join(figure for _, figure in findings.tally())
    if findings.refusal:
        yield f"{style('refused', 'Refused')}, after {figures}"
    else:
        yield f"{style('staged', 'Converted')}: {figures}"
    yield from (style("", note) for note in findings.notes)


def _section(title: str, rows: Iterator[str], style: Style) -> list[str]:
    indented = [f"  {row}" for row in rows]
    return [style("title", title), *indented] if indented else []


def _listing(listing: Listing, style: Style) -> Iterator[str]:
    yield f"{style('title', listing.name)}  {style('faint', str(listing.location))}"
    digits = len(str(listing.location.line + len(listing.source))) + 2
    lengths = [len(line) for number, line in listing.numbered() if number in listing.marks]
    column = max((length for length in lengths if length <= _LAST_COLUMN), default=0)
    margin = " " * (digits + 2 + column)
    for (number, line), shown in zip(listing.numbered(), style.python(listing.source), strict=True):
        row = f"{style('faint', f'{number:{digits}}')}  {shown}"
        if number not in listing.marks:
            yield row.rstrip()
        row += " " * (column - len(line))
        for mark in listing.marks.get(number, ()):
            yield f"{row}  {style(mark.fate.value, f'<- {mark.text}')}"
            row = margin
            for name, kind in mark.carried.items():
                yield f"{row}     {style(mark.fate.value, f'carries {name}: {kind}')}"


def _timed_listing(listing: Listing, timing: Timing, style: Style) -> Iterator[str]:
    if timing.lines.keys().isdisjoint(listing.locations()):
        return
    yield f"{style('title', listing.name)}  {style('faint', str(listing.location))}"
    digits = len(str(listing.location.line + len(listing.source)))
    for at, shown in zip(listing.locations(), style.python(listing.source), strict=True):
        cost = _cost(timing, timing.lines.get(at), timing.backward.get(at), style)
        yield f"  {cost}  {style('faint', f'{at.line:{digits}}')}  {shown}".rstrip()


def _elsewhere(timing: Timing, listed: set[Location], style: Style) -> Iterator[str]:
    for at, seconds in timing.lines.items():
        if at not in listed:
            where = f"{at}  {at.text.strip()}" if at else "kernels that have no line"
            yield f"{_cost(timing, seconds, timing.backward.get(at), style)}  {style('', where)}"
    yield f"{_cost(timing, timing.outside, None, style)}  outside the kernels"


def _cost(timing: Timing, seconds: float | None, backward: float | None, style: Style) -> str:
    """The columns before a line: its time, the backward pass's part of that, and a bar."""
    figures = bar = ""
    if seconds is not None:
        figures = _figures(timing, seconds)
        bar = "#" * round(_BAR * seconds / max(timing.outside, *timing.lines.values(), 1e-9))
    part = f"{duration(backward):>8} backward" if backward is not None else ""
    part = part.ljust(17 * bool(timing.backward))
    return f"{figures:13}{style('faint', part)} {style('python', bar.ljust(_BAR))}"


def _figures(timing: Timing, seconds: float) -> str:
    return f"{duration(seconds):>8} {timing.share(seconds):4.0%}"


def _kernels(
    kernels: Sequence[Kernel], style: Style, full: bool, timing: Timing | None = None
) -> Iterator[str]:
    shown = kernels if full else kernels[:_MOST_ROWS]
    rows = [(one.count, one.where, one.result) for one in shown]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for one, (count, where, result) in zip(shown, rows, strict=True):
        cells = [_figures(timing, one.seconds)] if timing else []
        cells += [count.rjust(widths[0]), style("faint", where.ljust(widths[1]))]
        cells += [result.ljust(widths[2]), one.summary]
        yield "  ".join([*cells, *(style("python", f"<- {note}") for note in one.remarks)])
        if full:
            yield from (f"    {style('faint', nest)}" for nest in one.loops)
    if len(shown) < len(kernels):
        yield style("faint", f"and {len(kernels) - len(shown):,} more")


def _retraces(findings: Findings, style: Style) -> Iterator[str]:
    yield from (style("", change) for change in findings.retraces)
    if findings.miss:
        yield style("python", f"This call needs a new trace: {findings.miss}")


def _callees(findings: Findings, style: Style) -> Iterator[str]:
    labels = [f"{callee.name}  {callee.location}" for callee in findings.callees]
    for label, callee in zip(labels, findings.callees, strict=True):
        fate = (
            ("python", f"skipped: {callee.skipped}") if callee.skipped else ("staged", "converted")
        )
        yield f"{style('', label.ljust(max(map(len, labels))))}  {style(*fate)}"


def _ops(findings: Findings) -> Iterator[str]:
    # `~` keeps a count and its name on one line.
    counts = ", ".join(f"{count}~{name}" for name, count in findings.op_counts.items())
    return (line.replace("~", " ") for line in textwrap.wrap(counts, 96))


def _fallbacks(findings: Findings, style: Style) -> Iterator[str]:
    width = max((len(line.where) for line in findings.fallbacks), default=0)
    for line in findings.fallbacks:
        where, source = style("faint", line.where.ljust(width)), style("", line.source)
        yield f"{where}  {source}  {style('python', f'<- {line.ops}')}"


def _guards(findings: Findings, style: Style, full: bool) -> Iterator[str]:
    every = findings.main_guards + findings.other_guards
    shown = every if full else findings.main_guards[:_MOST_ROWS]
    yield from (style("", guard) for guard in shown)
    if len(shown) < len(every):
        yield style(
            "faint", f"and {len(every) - len(shown):,} more, mostly on weights, types and hooks"
        )


def _refusal(findings: Findings, style: Style) -> Iterator[str]:
    """Render the refusal, which comes last, so that a terminal leaves it in view."""
    if refusal := findings.refusal:
        yield f"{style('refused', type(refusal).__name__)}: {style('', str(refusal))}"
