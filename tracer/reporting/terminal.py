"""Findings for the terminal. Everything goes through `Text`, so nothing is read as markup."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tracer.errors import Unsupported
from tracer.reporting.findings import Findings
from tracer.reporting.sources import text_at
from tracer.reporting.wording import graph_code, heading, names, why_no_graph
from tracer.runtime.listening import SegmentRecord

_MAX_GRAPH_LINES = 30
_MAX_GUARDS = 12
_MAX_FRAMES = 8


def render(findings: Findings) -> RenderableType:
    color = "red" if findings.breaks else "green"
    parts: list[RenderableType] = [Text.assemble((findings.name, "bold"), ": ", (findings.totals, color))]
    for number, segment in enumerate(findings.segments, 1):
        table = Table.grid(padding=(0, 2))
        table.add_column(style="cyan", no_wrap=True)
        table.add_column(overflow="fold")
        for label, text in _fields(segment):
            table.add_row(label, text)
        parts += [Text(f"\n{heading(number, segment)}", "bold"), Padding(table, (0, 0, 0, 2))]
    return Group(*parts)


def plain_text(findings: Findings) -> str:
    output = io.StringIO()
    Console(file=output, width=120, color_system=None, force_jupyter=False).print(render(findings))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _fields(segment: SegmentRecord) -> Iterator[tuple[str, Text]]:
    if segment.recompile_reason is not None:
        yield "recompiled", Text(segment.recompile_reason, "yellow")
    if segment.graph_module is not None:
        yield "graph", _abridged(graph_code(segment.graph_module).splitlines(), _MAX_GRAPH_LINES)
    if why := why_no_graph(segment):
        yield "graph", Text(why, "dim")
    if segment.graph_break is not None:
        yield "break", _break(segment.graph_break)
        yield "hint", Text(segment.graph_break.hint)
    if segment.folded:
        yield "folded", Text(names(segment.folded))
    if segment.inlined:
        yield "inlined", Text(names(segment.inlined))
    if segment.guards:
        yield "guards", _abridged(segment.guards, _MAX_GUARDS)


def _break(cause: Unsupported) -> Text:
    lines = [Text(cause.reason, "bold red")]
    for place in reversed(cause.stack[-_MAX_FRAMES:]):
        lines.append(Text(f"at {place}", "dim"))
        if source := text_at(place):
            lines.append(Text(f"    {source}"))
    return Text("\n").join(lines)


def _abridged(lines: Sequence[str], limit: int) -> Text:
    text = Text("\n".join(lines[:limit]))
    if len(lines) > limit:
        text.append(f"\n... and {len(lines) - limit:,} more", "dim")
    return text
