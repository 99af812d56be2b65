"""What the captures of one function add up to."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import fx

from tracer.errors import Unsupported
from tracer.runtime.observation import SegmentRecord

_RELEASES = re.compile(r";\s+(\w+ = )+None$", re.MULTILINE)


@dataclasses.dataclass(frozen=True, repr=False)
class Findings:
    function: Callable[..., Any]
    segments: Sequence[SegmentRecord]
    """Each capture, in the order in which they were made."""

    @property
    def graphs(self) -> list[fx.GraphModule]:
        return [each.graph_module for each in self.segments if each.graph_module is not None]

    @property
    def breaks(self) -> list[Unsupported]:
        """Each has a `reason`, a `location`, a `stack` and a `hint`. One in a loop counts once."""
        causes = (each.graph_break for each in self.segments if each.graph_break is not None)
        return list({(cause.reason, cause.stack): cause for cause in causes}.values())

    @property
    def folded(self) -> list[Callable[..., Any]]:
        """The polyfilled functions that were called during capture."""
        return list(dict.fromkeys(call for each in self.segments for call, _ in each.folded))

    @property
    def inlined(self) -> list[Callable[..., Any]]:
        """The functions whose polyfills were traced."""
        return list(dict.fromkeys(call for each in self.segments for call, _ in each.inlined))

    @property
    def guards(self) -> list[str]:
        return [guard for each in self.segments for guard in each.guards]

    @property
    def graph_count(self) -> int:
        return len(self.graphs)

    @property
    def break_count(self) -> int:
        return len(self.breaks)

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__qualname__", type(self.function).__qualname__))

    @property
    def totals(self) -> str:
        counts = {"graph": self.graph_count, "break": self.break_count, "guard": len(self.guards)}
        if recompiles := sum(each.recompile_reason is not None for each in self.segments):
            counts["recompile"] = recompiles
        return ", ".join(counted(number, noun) for noun, number in counts.items())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.name}: {self.totals}>"


def by_function(records: Iterable[SegmentRecord]) -> list[Findings]:
    groups: dict[int, list[SegmentRecord]] = {}  # a callable need not be hashable
    for record in records:
        groups.setdefault(id(record.function), []).append(record)
    return [Findings(group[0].function, group) for group in groups.values()]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def qualified(function: Callable[..., Any]) -> str:
    """A polyfilled function's name, as its user would import it."""
    owner = getattr(function, "__module__", None)
    name = str(getattr(function, "__qualname__", function))
    if name.startswith("pybind11_"):
        name = _pybind_name(function)
    return name if owner in (None, "builtins") else f"{owner}.{name}"


def _pybind_name(function: Callable[..., Any]) -> str:
    """pybind11 does not say which class a method belongs to, so look among its module's."""
    name = function.__name__
    for cls in getattr(sys.modules.get(function.__module__), "__dict__", {}).values():
        if isinstance(cls, type) and getattr(vars(cls).get(name), "__func__", None) is function:
            return f"{cls.__name__}.{name}"
    return name


def names(calls: Iterable[tuple[Callable[..., Any], object]]) -> str:
    return ", ".join(dict.fromkeys(qualified(function) for function, _ in calls))


def heading(number: int, segment: SegmentRecord) -> str:
    origin = "from the break" if segment.start else "from the start"
    if segment.start:
        origin += f" at line {segment.start[-1].line} of {segment.start[-1].function}"
    return f"Segment {number}, {origin}"


def remark(segment: SegmentRecord) -> str | None:
    """Why a segment has no graph."""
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
