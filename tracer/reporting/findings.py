"""What the captures of one function add up to."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import fx

from tracer.codegen.words import own_name
from tracer.errors import Unsupported
from tracer.reporting.causes import Cause, ranked_causes
from tracer.reporting.pieces import PieceGroup, grouped_pieces
from tracer.reporting.wording import counted
from tracer.runtime.listening import SegmentRecord


@dataclasses.dataclass(frozen=True, repr=False)
class Findings:
    function: Callable[..., Any]
    segments: Sequence[SegmentRecord]
    """Each capture, in the order in which they were made."""
    given_name: str | None = None

    @functools.cached_property
    def causes(self) -> list[Cause]:
        """What lies behind the breaks, recompiles and plain runs. The one that accounts for most comes first."""
        return ranked_causes(self.segments)

    @functools.cached_property
    def pieces(self) -> list[PieceGroup]:
        """How the graphs are cut for a backend that fuses, and what runs unfused."""
        return grouped_pieces(self.segments)

    @property
    def graphs(self) -> list[fx.GraphModule]:
        return [each.graph_module for each in self.segments if each.graph_module is not None]

    @property
    def breaks(self) -> list[Unsupported]:
        """Each has a `reason`, a `location`, a `stack` and a `hint`. One in a loop counts once."""
        distinct: dict[object, Unsupported] = {}
        for stop in filter(None, (each.graph_break for each in self.segments)):
            distinct.setdefault((stop.reason, stop.stack), stop)
        return list(distinct.values())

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
        return [*each.guards for each in self.segments]

    @property
    def graph_count(self) -> int:
        return len(self.graphs)

    @property
    def break_count(self) -> int:
        return len(self.breaks)

    @property
    def name(self) -> str:
        return self.given_name or own_name(self.function) or type(self.function).__qualname__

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
    return [Findings(group[0].function, group, group[0].name) for group in groups.values()]
