"""The report of `explain` or `profile`, as one HTML page."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator
from importlib import resources

from ..errors import ConversionError, Location, parts_of
from ..tracing.tracer import workspace
from .findings import Findings
from .kernels import Kernel
from .listings import Fate, Listing, Mark, counted
from .markup import Content, Markup, element, prose
from .outline import Region, Step, Value
from .syntax import Piece, pieces
from .timing import Timing, duration

_MOST_DRAWN = 4000  # ops; a browser crawls with many more
_MOST_INPUTS = 5
_MOST_KERNELS = 500


def render(findings: Findings) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        Markup('<meta charset="utf-8">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        element("title", f"{findings.name} - dy2st"),
        element("style", style),
    ]
    with workspace():
        body = element("body", _Page(findings).sections(), element("script", script))
    return f"<!doctype html>\n{element('html', element('head', head), body, lang='en')}\n"


def framed(page: str) -> str:
    """The page for a notebook, whose styles and scripts it must not meet."""
    style = "width: 100%; height: 760px; border: 0; border-radius: 8px; resize: vertical"
    return str(element("iframe", srcdoc=page, sandbox="allow-scripts", title="dy2st", style=style))


def _asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text("utf-8"))


class _Page:
    """Builds the body. An element from a source line names it in `data-at`, for the script."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._drawn = findings, 0
        self._files: dict[str, int] = {}

    def sections(self) -> Iterator[Content]:
        findings = self._findings
        yield self._header()
        if findings.refusal:
            yield self._refusal(findings.refusal)
        yield (element("p.card.notice", prose(note)) for note in findings.notes)
        if findings.retraces or findings.miss:
            rows = [*findings.retraces]
            rows += [f"This call needs a new trace: {findings.miss}"] if findings.miss else []
            yield element("section.card.notice", element("h2", "Traced again"), _list(rows))
        facts = element(
            "div.facts", self._callees(), self._ops(), self._fallbacks(), self._guards()
        )
        listings = map(self._function, findings.listings)
        functions = element("div.functions", listings, self._elsewhere(), self._kernels(), facts)
        yield element("main", functions, findings.graph and self._graph(findings.graph))

    def _key(self, location: Location | None) -> str | None:
        if location is None:
            return None
        return f"{self._files.setdefault(location.filename, len(self._files))}:{location.line}"

    def _keys(self, listing: Listing, lines: Iterable[int]) -> str:
        return " ".join(self._key(listing.location._replace(line=n)) or "" for n in sorted(lines))

    def _header(self) -> Markup:
        findings = self._findings
        verdict = ("refused", "Refused") if findings.refusal else ("staged", "Converted")
        if findings.timing:
            verdict = "staged", f"{duration(findings.timing.total)} a call"
        figures = (
            element(f"span.figure.{fate.value}" if fate else "span.figure", figure)
            for fate, figure in findings.tally()
        )
        return element(
            "header",
            element("h1", findings.name, element("span", f"({', '.join(findings.arguments)})")),
            element("p", element(f"span.verdict.{verdict[0]}", verdict[1]), figures),
        )

    def _refusal(self, refusal: ConversionError) -> Markup:
        sites = (
            element(
                "tr",
                element("td.where", str(at)),
                element("td", element("code", at.text.strip())),
                element("td", prose(note)),
                data_at=self._key(at),
            )
            for at, note in parts_of(refusal).sites
            if at
        )
        return element(
            "section.card.notice.refused",
            element("h2", type(refusal).__name__),
            element("p.rule", prose(parts_of(refusal).rule)),
            element("table", sites),
            element("p", prose(parts_of(refusal).remedy)),
        )

    def _function(self, listing: Listing) -> Markup:
        source = (
            element(
                "div.line",
                self._heat(listing.location._replace(line=number)),
                _text(line, parts, str(number)),
                (_mark(mark, line) for mark in listing.marks.get(number, ())),
                data_at=self._keys(listing, [number]),
                tabindex="0" if line else None,
            )
            for (number, line), parts in zip(
                listing.numbered(), pieces(listing.source), strict=True
            )
        )
        code = (
            element("div.line", _text(line, parts, ""), data_at=self._keys(listing, origins))
            for line, parts, origins in zip(
                listing.code, pieces(listing.code), listing.origins, strict=True
            )
        )
        return element(
            "section.card.function",
            element("h2", element("b", listing.name), element("span.where", str(listing.location))),
            element("h2.second", "Transformed"),
            element("div.source.timed" if self._findings.timing else "div.source", source),
            element("div.code", code),
        )

    def _heat(self, at: Location | None) -> Content:
        timing = self._findings.timing
        if timing is None or at not in timing.lines:
            return None
        backward = timing.backward.get(at)
        note = None if backward is None else f"{duration(backward)} of it in the backward pass"
        return _heat(timing, timing.lines[at], max(timing.lines.values()), note)

    def _elsewhere(self) -> Content:
        if (timing := self._findings.timing) is None:
            return None
        listed = {at for one in self._findings.listings for at in one.locations()}
        rows = [
            element(
                "div.line",
                self._heat(at),
                element(
                    "div.text", f"{at}  {at.text.strip()}" if at else "kernels that have no line"
                ),
                data_at=self._key(at),
            )
            for at in timing.lines
            if at not in listed
        ]
        heat = _heat(timing, timing.outside, timing.total)
        rows.append(element("div.line", heat, element("div.text", "outside the kernels")))
        return element(
            "section.card", element("h2", "Elsewhere"), element("div.source.timed", rows)
        )

    def _kernels(self) -> Content:
        timing = self._findings.timing
        kernels = timing.kernels if timing else self._findings.kernels
        rows = [*map(self._kernel, kernels[:_MOST_KERNELS])]
        if (hidden := len(kernels) - _MOST_KERNELS) > 0:
            rows.append(element("tr", element("td.where", f"and {hidden:,} more", colspan="4")))
        table = element("div.kernels", element("table", rows))
        return rows and element("section.card", element("h2", "Kernels"), table)

    def _kernel(self, kernel: Kernel) -> Markup:
        timing = self._findings.timing
        remarks = (element("span.tag.python", remark) for remark in kernel.remarks)
        return element(
            "tr",
            element("td", _heat(timing, kernel.seconds, timing.kernels[0].seconds))
            if timing
            else None,
            element("td.where", kernel.count),
            element("td.where", kernel.where),
            element("td", element("span.value", kernel.result) if kernel.result else None),
            element("td", element("code", kernel.summary), remarks, title="\n".join(kernel.loops)),
            data_at=" ".join(self._key(at) or "" for at in kernel.lines),
        )

    def _graph(self, graph: Region) -> Markup:
        drawing = self._region(graph)
        if (hidden := self._drawn - _MOST_DRAWN) > 0:
            drawing.append(element("p.where", f"{counted(hidden, 'later op')} not drawn"))
        hint = element("span.where", "point at a line, click to pin")
        return element("aside.card", element("h2", "Graph", hint), element("div.graph", drawing))

    def _region(self, region: Region) -> list[Content]:
        more = len(region.takes) - _MOST_INPUTS
        takes = [_value(one) for one in region.takes[:_MOST_INPUTS]]
        takes += [element("span.value", f"+{more}")] if more > 0 else []
        title = element("span.title", region.title)
        gives = region.gives and element("span.gives", f"\N{RIGHTWARDS ARROW} {region.gives}")
        if not region.steps:
            return [element("div.port", title, takes, gives)]
        steps = element("div.steps", map(self._step, region.steps))
        return [element("div.port", title, takes), steps, gives]

    def _step(self, step: Step) -> Content:
        self._drawn += 1
        is_hidden = self._drawn > _MOST_DRAWN
        regions = [element("div.region", self._region(one)) for one in step.regions]
        if is_hidden:
            return None
        node = element(
            "div.op",
            element("b", step.name),
            element("span.operands", step.operands),
            element("span.results", map(_value, step.results[:1] if not regions else ())),
            data_at=self._key(step.location),
            title=step.location and f"{step.location}  {step.location.text.strip()}",
        )
        if not regions:
            return node
        results = element("div.port.results", map(_value, step.results)) if step.results else None
        return element(f"div.block.{step.name}", node, element("div.regions", regions), results)

    def _callees(self) -> Content:
        rows = [
            element(
                "li",
                element("code", callee.name),
                element("span.where", str(callee.location)),
                element("span.tag.python", f"skipped: {callee.skipped}")
                if callee.skipped
                else element("span.tag.staged", "converted"),
            )
            for callee in self._findings.callees
        ]
        return rows and element(
            "section.card", element("h2", "Callees"), element("ul.callees", rows)
        )

    def _ops(self) -> Content:
        counts = self._findings.op_counts
        most = max(counts.values(), default=1)
        rows = [
            element(
                "li",
                element("code", name),
                element("span", element("i", style=f"width: {100 * count / most:.1f}%")),
                f"{count:,}",
            )
            for name, count in counts.items()
        ]
        return rows and element("section.card", element("h2", "Ops"), element("ul.bars", rows))

    def _fallbacks(self) -> Content:
        rows = [
            element(
                "li",
                element("span.where", line.where),
                element("code", line.source),
                element("span.tag.python", line.ops),
                data_at=self._key(line.location),
            )
            for line in self._findings.fallbacks
        ]
        title = element("h2", "Left to Paddle's kernels")
        return rows and element("section.card", title, element("ul.fallbacks", rows))

    def _guards(self) -> Content:
        values, structure = self._findings.main_guards, self._findings.other_guards
        summary = element("summary", f"{len(structure):,} more, on weights, types and hooks")
        rest = element("details", summary, _list(structure))
        return element("section.card", element("h2", "Guards"), _list(values), rest)


def _list(rows: Iterable[str]) -> Markup:
    return element("ul", (element("li", prose(row)) for row in rows))


def _heat(timing: Timing, seconds: float, hottest: float, note: str | None = None) -> Markup:
    """A time and its part of the call, on a colour that is strongest for the `hottest` time."""
    figures = duration(seconds), element("i", f"{timing.share(seconds):.0%}")
    return element(
        "span.heat", figures, style=f"--heat: {seconds / (hottest or 1):.3f}", title=note
    )


def _value(value: Value) -> Markup:
    return element("span.value", value.name, " ", element("i", value.type))


def _indent(line: str) -> str:
    return f"--indent: {len(line) - len(line.lstrip())}ch"


def _text(line: str, parts: list[Piece], number: str) -> Markup:
    spans = (element(f"span.{role}", text) if role else text for role, text in parts)
    return element("div.text", spans, data_number=number, style=_indent(line))


def _mark(mark: Mark, line: str) -> Markup:
    carried = (_value(Value(*pair)) for pair in mark.carried.items())
    label = "carries" if mark.fate is Fate.STAGED and mark.carried else None
    tag = element(f"span.tag.{mark.fate.value}", prose(mark.text))
    return element(f"div.mark.{mark.fate.value}", tag, label, carried, style=_indent(line))
