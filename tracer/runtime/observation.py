"""Lets reports listen to captures. With no listener, nothing is collected."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import fx

from tracer.errors import Location, Unsupported
from tracer.guards import reports
from tracer.heap.values import Value
from tracer.machine.frame import user_stack
from tracer.machine.interpreter import NO_KEYWORDS
from tracer.runtime.capturing import Trace
from tracer.space.space import Space


@dataclasses.dataclass(frozen=True)
class SegmentRecord:
    """One capture: from the start of a call or from a break, to the next break or the end."""

    function: Callable[..., Any]
    """What was given to `compile`."""
    start: tuple[Location, ...]
    """The frames at the break that it resumes from. Empty at the start of a call."""
    recompile_reason: str | None
    graph_module: fx.GraphModule | None
    """None if it has no tensor operation, or runs as plain Python."""
    guards: list[str]
    graph_break: Unsupported | None
    runs_plain: bool
    """Whether the rest of the call is plain Python: for `graph_break`, or because it raises."""
    lines: set[Location]
    """The lines that were captured."""
    folded: list[tuple[Callable[..., Any], tuple[Location, ...]]]
    inlined: list[tuple[Callable[..., Any], tuple[Location, ...]]]
    """Each polyfilled function, with the frames that called it."""
    seconds: float


class _LocatedCalls(dict[Any, None]):
    def __init__(self, space: Space) -> None:
        self._space = space
        self.calls: dict[tuple[Any, tuple[Location, ...]], None] = {}

    def __setitem__(self, original: Any, value: None) -> None:
        super().__setitem__(original, value)
        self.calls[original, user_stack(self._space.frames)] = None


class ObservedSpace(Space):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.lines: set[Location] = set()
        self.folded: _LocatedCalls = _LocatedCalls(self)
        self.inlined: _LocatedCalls = _LocatedCalls(self)

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value] = NO_KEYWORDS) -> Value:
        self.lines.update(user_stack(self.frames[-1:]))
        return super().call(function, args, kwargs)


listeners: list[Callable[[SegmentRecord], None]] = []


def announce_capture(
    function: Callable[..., Any],
    start: tuple[Location, ...],
    trace: Trace,
    module: fx.GraphModule | None,
    recompile_reason: str | None,
    seconds: float,
) -> None:
    space = trace.space
    assert isinstance(space, ObservedSpace)
    record = SegmentRecord(
        function,
        start,
        recompile_reason,
        module,
        guards=reports.describe_facts(space.gate),
        graph_break=trace.pause.cause if trace.pause else trace.refusal,
        runs_plain=trace.writer is None,
        lines=space.lines,
        folded=list(space.folded.calls),
        inlined=list(space.inlined.calls),
        seconds=seconds,
    )
    for listener in listeners:
        listener(record)


def announce_refusal(function: Callable[..., Any], start: tuple[Location, ...], cause: Unsupported) -> None:
    """Report a capture that `fullgraph=True` or the limit on recompiles has stopped."""
    for listener in listeners:
        listener(SegmentRecord(function, start, None, None, [], cause, True, set(), [], [], 0.0))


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
