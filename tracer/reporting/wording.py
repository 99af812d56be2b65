"""The text that the terminal and the page have in common."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from torch import fx

from polyfills.naming import name_of
from tracer.runtime.listening import SegmentRecord

_RELEASES = re.compile(r";\s+(\w+ = )+None$", re.MULTILINE)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def names(calls: Iterable[tuple[Callable[..., Any], object]]) -> str:
    return ", ".join(dict.fromkeys(name_of(function) for function, _ in calls))


def heading(number: int, segment: SegmentRecord) -> str:
    if not segment.start:
        return f"Segment {number}, from the start"
    place = segment.start[-1]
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
