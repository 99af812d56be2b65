"""Findings for the terminal, in about a screenful. Everything goes through `Text`, so nothing is read as markup."""

import io
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tracer.errors import Location
from tracer.reporting import wording
from tracer.reporting.causes import Cause, only_follows
from tracer.reporting.findings import Findings
from tracer.reporting.pieces import PieceGroup
from tracer.reporting.places import brief, text_at
from tracer.reporting.wording import counted
from tracer.runtime.listening import SegmentRecord

_MAX_CAUSES_IN_FULL = 4
_MAX_CAUSES = 10
_MAX_FOLLOWERS = 3
_MAX_PIECE_ROWS = 6
_MAX_SEGMENTS = 3
_MAX_GRAPH_LINES = 24  # shared among the segments
_MAX_GUARDS = 12
_MAX_LINE_LENGTH = 300

_Field = tuple[str, Text]


def render(findings: Findings) -> RenderableType:
    causes = findings.causes
    title = Text.assemble(_line(findings.name, "bold"), ": ", (findings.totals, "red" if causes else "green"))
    if not findings.segments:
        return Group(title, Text(wording.NO_SEGMENTS))
    return Group(title, *_causes(causes), *_pieces(findings.pieces), *_segments(findings.segments))


def plain_text(findings: Findings) -> str:
    output = io.StringIO()
    Console(file=output, width=120, color_system=None, force_jupyter=False).print(render(findings))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _causes(causes: Sequence[Cause]) -> Iterator[RenderableType]:
    numbers: dict[str, int] = {}
    for number, cause in enumerate(causes[:_MAX_CAUSES_IN_FULL], 1):
        first = numbers.setdefault(cause.hint, number)
        hint = cause.hint if first == number else f"As for cause {first}."
        yield from _section(f"Cause {number}: {wording.toll(cause)}", _cause(cause, hint))
    if rest := causes[_MAX_CAUSES_IN_FULL:]:
        lines = [f"{brief(cause.location)}: {cause.reason}" for cause in rest]
        places = _abridged(lines, _MAX_CAUSES - _MAX_CAUSES_IN_FULL)
        yield from _section(counted(len(rest), "more cause"), [("at", places)])


def _cause(cause: Cause, hint: str) -> Iterator[_Field]:
    yield "why", _line(cause.reason, "bold red")
    if cause.location is not None:
        yield "at", _place(cause.location)
        if cause.stack[-1] != cause.location:
            yield "inside", _line(f"{brief(cause.stack[-1])} in {cause.stack[-1].function}", "dim")
    yield "hint", _lines(hint.splitlines())
    if followers := wording.followers(cause):
        yield "then", _abridged(followers, _MAX_FOLLOWERS, "dim")


def _place(place: Location) -> Text:
    source = text_at(place)
    return _lines([str(place), f"    {source}"] if source else [str(place)])


def _pieces(groups: Sequence[PieceGroup]) -> Iterator[RenderableType]:
    for title, is_fused in (("Unfused", False), ("Fused", True)):
        chosen = [group for group in groups if group.is_fused == is_fused]
        rows = [(wording.size_of(group), _line(wording.why_cut(group))) for group in chosen[:_MAX_PIECE_ROWS]]
        if len(chosen) > len(rows):
            rows.append(("", _more(len(chosen) - len(rows))))
        if rows:
            yield from _section(f"{title}: {counted(sum(group.operations for group in chosen), 'operation')}", rows)


def _segments(segments: Sequence[SegmentRecord]) -> Iterator[RenderableType]:
    shown = [(number, each) for number, each in enumerate(segments, 1) if not only_follows(each)]
    if len(shown) > _MAX_SEGMENTS:
        largest = sorted(shown, key=lambda pair: -_size(pair[1]))[:_MAX_SEGMENTS]
        shown = sorted((pair for pair in largest if _size(pair[1])), key=lambda pair: pair[0])
    for number, segment in shown:
        yield from _section(wording.heading(number, segment), _segment(segment, min(len(segments), _MAX_SEGMENTS)))
    if left := len(segments) - len(shown):
        graphs = sum(map(bool, map(_size, segments))) - sum(bool(_size(segment)) for _, segment in shown)
        yield Text(f"\nNot shown: {counted(left, 'segment')}, with {counted(graphs, 'graph')}.", "dim")


def _size(segment: SegmentRecord) -> int:
    return 0 if segment.graph_module is None else len(segment.graph_module.graph.nodes)


def _segment(segment: SegmentRecord, shares: int) -> Iterator[_Field]:
    if segment.recompile_reason is not None:
        yield "recompiled", _line(segment.recompile_reason, "yellow")
    if segment.graph_module is not None:
        yield "graph", _abridged(wording.graph_code(segment.graph_module).splitlines(), _MAX_GRAPH_LINES // shares)
    if why := wording.why_no_graph(segment):
        yield "graph", Text(why, "dim")
    if segment.graph_break is not None:
        yield "break", _line(segment.graph_break.reason, "red")
    if segment.folded:
        yield "folded", _line(wording.names(segment.folded))
    if segment.inlined:
        yield "inlined", _line(wording.names(segment.inlined))
    if segment.guards:
        is_listed = shares < _MAX_SEGMENTS
        yield "guards", _abridged(segment.guards, _MAX_GUARDS) if is_listed else Text(f"{len(segment.guards):,}")


def _section(title: str, fields: Iterable[_Field]) -> Iterator[RenderableType]:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in fields:
        table.add_row(Text(label), text)
    yield Text.assemble("\n", _line(title, "bold"))
    yield Padding(table, (0, 0, 0, 2))


def _line(text: str, style: str = "") -> Text:
    """rich lets escape sequences through, and a lone surrogate cannot be written."""
    short = text if len(text) <= _MAX_LINE_LENGTH else f"{text[:_MAX_LINE_LENGTH]}..."
    return Text("".join(each if each.isprintable() else repr(each)[1:-1] for each in short), style)


def _lines(lines: Iterable[str], style: str = "") -> Text:
    return Text("\n").join(_line(line, style) for line in lines)


def _abridged(lines: Sequence[str], limit: int, style: str = "") -> Text:
    if len(lines) <= limit + 1:
        return _lines(lines, style)
    return Text("\n").join([_lines(lines[:limit], style), _more(len(lines) - limit)])


def _more(number: int) -> Text:
    return Text(f"... and {number:,} more", "dim")
