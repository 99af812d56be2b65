"""Lets reports listen to captures. With no listener, nothing is collected."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import fx

from tracer.backend.backends import Executable, PieceReport
from tracer.codegen.words import describe_facts
from tracer.errors import Location, Unsupported
from tracer.program import Program
from tracer.space.usage import Use


@dataclasses.dataclass(frozen=True)
class SegmentRecord:
    """One capture: from the start of a call or from a break, to the next break or the end."""

    function: Callable[..., Any]
    """What was given to `compile`."""
    start: tuple[Location, ...]
    """The frames at the break that it resumes from. Empty at the start of a call."""
    graph_break: Unsupported | None
    runs_plain: bool = True
    """Whether the rest of the call is plain Python: for `graph_break`, or because it raises."""
    recompile_reason: str | None = None
    graph_module: fx.GraphModule | None = None
    """None if it has no tensor operation, or runs as plain Python."""
    pieces: Sequence[PieceReport] = ()
    guards: Sequence[str] = ()
    lines: set[Location] = dataclasses.field(default_factory=set)
    """The lines that were captured."""
    folded: Sequence[Use] = ()
    inlined: Sequence[Use] = ()
    seconds: float = 0.0
    name: str | None = None
    """What messages call the function."""


listeners: list[Callable[[SegmentRecord], None]] = []


def announce_capture(
    function: Callable[..., Any],
    name: str,
    start: tuple[Location, ...],
    program: Program,
    executable: Executable | None,
    recompile_reason: str | None,
    seconds: float,
) -> None:
    record = SegmentRecord(
        function,
        start,
        graph_break=program.pause.cause if program.pause else program.refusal,
        runs_plain=program.ending is None,
        recompile_reason=recompile_reason,
        graph_module=program.graph.module if program.graph else None,
        pieces=executable.pieces if executable else (),
        guards=describe_facts(program.facts),
        lines=program.lines,
        folded=program.folded,
        inlined=program.inlined,
        seconds=seconds,
        name=name,
    )
    for listener in listeners:
        listener(record)


def announce_refusal(function: Callable[..., Any], start: tuple[Location, ...], cause: Unsupported) -> None:
    """Report that a segment runs as plain Python, or is refused, for a cause that no capture shows."""
    for listener in listeners:
        listener(SegmentRecord(function, start, cause))


@contextlib.contextmanager
def observing() -> Iterator[list[SegmentRecord]]:
    """Collect a record of each capture, on any thread, until the block ends."""
    records: list[SegmentRecord] = []
    listener = records.append
    listeners.append(listener)
    try:
        yield records
    finally:
        listeners[:] = [each for each in listeners if each is not listener]
