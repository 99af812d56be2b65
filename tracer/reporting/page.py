"""Findings as one web page, with no script and nothing to fetch."""

import html
import itertools
from collections.abc import Iterator, Sequence
from importlib import resources

from tracer.errors import Location
from tracer.reporting import wording
from tracer.reporting.causes import Cause, only_follows
from tracer.reporting.findings import Findings
from tracer.reporting.pieces import PieceGroup
from tracer.reporting.places import text_at
from tracer.reporting.sources import Excerpt, excerpts
from tracer.reporting.wording import counted, graph_code, heading, names, why_no_graph
from tracer.runtime.listening import SegmentRecord

NOTHING_CAPTURED = "Nothing was captured: no function given to tracer.compile finished a capture."
_LEGEND = ("captured", "inlined", "folded", "unfused", "broken")


class _Markup(str):
    """Finished HTML. `_tag` escapes every other string, so no caller can forget to."""


def _tag(selector: str, *children: str, **attributes: str) -> _Markup:
    name, *classes = selector.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    opening = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    body = "".join(each if isinstance(each, _Markup) else html.escape(each) for each in children)
    return _Markup(f"<{name}{opening}>{body}</{name}>")


def render(title: str, reports: Sequence[Findings], error: str | None = None) -> str:
    """`error` is the exception that ended the script, if one did."""
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = _tag(
        "head",
        _Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        _tag("title", title),
        _tag("style", _Markup(style)),
    )
    links = [_tag("li", _tag("a", it.name, href=f"#function-{at}"), " ", _totals(it)) for at, it in enumerate(reports)]
    header = _tag(
        "header",
        _tag("h1", title),
        _tag("pre.break", error) if error else "",
        _tag("ul", *links) if reports else _tag("p", NOTHING_CAPTURED),
        _tag("p.legend", *(_tag(f"span.{mark}", mark) for mark in _LEGEND)),
    )
    body = _tag("body", header, *(_function(index, each) for index, each in enumerate(reports)))
    text = f"<!DOCTYPE html>\n{_tag('html', head, body, lang='en')}\n"
    return text.encode(errors="backslashreplace").decode()  # a lone surrogate cannot be written


def _totals(findings: Findings) -> _Markup:
    return _tag("span.totals", findings.totals)


def _function(index: int, findings: Findings) -> _Markup:
    causes = (_tag("article", *_cause(number, each)) for number, each in enumerate(findings.causes, 1))
    pieces = _pieces(findings.pieces) if findings.pieces else ""
    title = _tag("h2", findings.name, " ", _totals(findings))
    return _tag("section", title, *causes, pieces, *_segments(findings.segments), id=f"function-{index}")


def _cause(number: int, cause: Cause) -> Iterator[_Markup]:
    yield _tag("h3", f"Cause {number}: {wording.toll(cause)}")
    place = cause.location
    yield _tag(
        "div.recompile" if cause.reason in cause.recompiles else "div.break",
        _tag("b", cause.reason),
        _tag("pre", f"{place}\n    {text_at(place)}".rstrip()) if place else "",
        _tag("pre", f"hint: {cause.hint}"),
    )
    if len(cause.stack) > 1:
        yield _tag("details", _tag("summary", "How it is reached"), _stack(cause.stack))
    if followers := wording.followers(cause):
        yield _tag("details", _tag("summary", "What follows from it"), _tag("pre", "\n".join(followers)))


def _pieces(groups: Sequence[PieceGroup]) -> _Markup:
    rows = []
    for group in groups:
        how = "fused" if group.is_fused else "unfused"
        cells = (how, wording.size_of(group), group.why, str(group.location or ""))
        rows.append(_tag(f"tr.{how}", *(_tag("td", cell) for cell in cells)))
    return _tag("article", _tag("h3", "Pieces"), _tag("div", _tag("table.pieces", *rows)))


def _segments(segments: Sequence[SegmentRecord]) -> Iterator[_Markup]:
    if not segments:
        yield _tag("p", wording.NO_SEGMENTS)
    for follows, run in itertools.groupby(enumerate(segments, 1), lambda pair: only_follows(pair[1])):
        articles = [_tag("article", *_segment(number, each)) for number, each in run]
        if follows:
            summary = _tag("summary", f"{counted(len(articles), 'segment')} from one break to the next, with no graph")
            articles = [_tag("details.following", summary, *articles)]
        yield from articles


def _segment(number: int, segment: SegmentRecord) -> Iterator[_Markup]:
    yield _tag("h3", heading(number, segment))
    if segment.recompile_reason is not None:
        yield _tag("p.recompile", _tag("b", "Recompiled: "), segment.recompile_reason)
    source = [*map(_excerpt, excerpts(segment))] or [_tag("p.remark", "No source of yours to show.")]
    if segment.graph_module is None:
        graph = _tag("p.remark", why_no_graph(segment) or "")
    else:
        graph = _tag("pre", graph_code(segment.graph_module))
    yield _tag("div.panes", _tag("div", *source), _tag("div", _tag("h4", "graph"), graph))
    if (stop := segment.graph_break) is not None:
        yield _tag("div.break", _tag("b", f"Break: {stop.reason}"), _stack(stop.stack))
    for label, calls in (("Folded: ", segment.folded), ("Inlined: ", segment.inlined)):
        if calls:
            yield _tag("p", _tag("b", label), _tag("code", names(calls)))
    summary = _tag("summary", counted(len(segment.guards), "guard"))
    yield _tag("details", summary, _tag("pre", "\n".join(segment.guards)))


def _excerpt(excerpt: Excerpt) -> _Markup:
    rows = []
    for line, previous in zip(excerpt.lines, [None, *excerpt.lines], strict=False):
        gap = ".gap" if previous and previous.number + 1 != line.number else ""
        notes = (_tag("small", note) for note in line.notes)
        cells = _tag("th", str(line.number)), _tag("td", line.text, *notes)
        rows.append(_tag(f"tr.{line.mark}{gap}", *cells))
    return _tag("div", _tag("h4", excerpt.filename), _tag("table", *rows))


def _stack(stack: Sequence[Location]) -> _Markup:
    return _tag("pre.stack", "\n".join(f"at {place}" for place in reversed(stack)))
