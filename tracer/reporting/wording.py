"""The text that the terminal and the page have in common."""

import collections
import re
from collections.abc import Callable, Iterable
from typing import Any

from torch import fx

from polyfills.naming import name_of
from tracer.reporting.causes import Cause
from tracer.reporting.pieces import PieceGroup
from tracer.reporting.places import brief, users_line
from tracer.runtime.listening import SegmentRecord

NO_SEGMENTS = "Nothing was captured: compilation is turned off, by the environment or by a stance."
_RELEASES = re.compile(r";\s+(\w+ = )+None$", re.MULTILINE)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def names(calls: Iterable[tuple[Callable[..., Any], object]]) -> str:
    return ", ".join(dict.fromkeys(name_of(function) for function, _ in calls))


def toll(cause: Cause) -> str:
    parts = {"break": len(cause.breaks), "recompile": len(cause.recompiles), "plain run": len(cause.plain_runs)}
    return ", ".join(counted(number, noun) for noun, number in parts.items() if number)


def followers(cause: Cause) -> list[str]:
    """A line for each other reason under a cause. Those that end the capturing come first, then the commonest."""
    lines = []
    others = [each for each in cause.breaks if each.reason != cause.reason and each not in cause.plain_runs]
    for stop in cause.plain_runs:
        lines.append("plain Python" if stop.reason == cause.reason else f"plain Python, since {stop.reason}")
    places = {stop.reason: stop.location for stop in reversed(others)}
    for reason, number in collections.Counter(stop.reason for stop in others).most_common():
        where = "" if places[reason] == cause.location else f" at {brief(places[reason])}"
        lines.append(f"{counted(number, 'break')}{where}: {reason}")
    changes = collections.Counter(each for each in cause.recompiles if each != cause.reason)
    return lines + [f"{counted(number, 'recompile')}: {change}" for change, number in changes.most_common()]


def size_of(group: PieceGroup) -> str:
    size = counted(group.operations, "operation")
    if group.pieces == 1:
        return size
    compiled = f", {group.compiled:,} compiled" if 0 < group.compiled < group.pieces else ""
    return f"{size} in {counted(group.pieces, 'piece')}{compiled}"


def why_cut(group: PieceGroup) -> str:
    return group.why if group.location is None else f"{brief(group.location)}: {group.why}"


def heading(number: int, segment: SegmentRecord) -> str:
    if (place := users_line(segment.start)) is None:
        return f"Segment {number}, from the start"
    return f"Segment {number}, from the break at line {place.line} of {place.function}"


def why_no_graph(segment: SegmentRecord) -> str | None:
    if segment.runs_plain:
        cause = "it raises" if segment.graph_break is None else "of the break below"
        return f"The rest of the call runs as plain Python, because {cause}."
    return "No tensor operations." if segment.graph_module is None else None


def graph_code(module: fx.GraphModule) -> str:
    """The code of a graph and its subgraphs, without the statements that free memory."""
    parts = [
        (f"# {name}\n" if name else "") + _RELEASES.sub("", each.code).strip()
        for name, each in module.named_modules()
        if isinstance(each, fx.GraphModule)
    ]
    return "\n\n".join(parts)
