"""The breaks, recompiles and plain runs of a function, gathered under the lines that cause them."""

import dataclasses
from collections.abc import Sequence

from tracer.capturing.segment import definition_of
from tracer.errors import Location, Unsupported
from tracer.reporting import hints
from tracer.reporting.places import below_decorators, library_below, users_line
from tracer.runtime.listening import SegmentRecord

_AT_THE_LIMIT = "its guard still fails: "


@dataclasses.dataclass(eq=False)
class Cause:
    """One thing to change, and all that it accounts for."""

    reason: str
    hint: str
    stack: tuple[Location, ...]
    """The frames where it was first met, from the outermost."""
    breaks: list[Unsupported] = dataclasses.field(default_factory=list, repr=False)
    recompiles: list[str] = dataclasses.field(default_factory=list, repr=False)
    """Why each was needed."""
    plain_runs: list[Unsupported] = dataclasses.field(default_factory=list, repr=False)
    """Those of `breaks` after which the rest of the call is plain Python."""

    @property
    def location(self) -> Location | None:
        """The innermost line of `stack` that is not in a library, if there is one."""
        return users_line(self.stack)

    @property
    def count(self) -> int:
        return len(self.breaks) + len(self.recompiles) + len(self.plain_runs)


def ranked_causes(segments: Sequence[SegmentRecord]) -> list[Cause]:
    gatherer = _Gatherer()
    for segment in segments:
        gatherer.add(segment)
    return sorted(gatherer.causes.values(), key=lambda cause: (-cause.count, -len(cause.plain_runs)))


def only_follows(segment: SegmentRecord) -> bool:
    """Whether a segment does no more than lead from one break to another under the same line."""
    if segment.graph_module is not None or segment.graph_break is None or segment.runs_plain:
        return False
    return bool(segment.start) and users_line(segment.start) == users_line(segment.graph_break.stack)


class _Gatherer:
    def __init__(self) -> None:
        self.causes: dict[object, Cause] = {}
        self._seen: dict[object, tuple[Cause, Unsupported]] = {}
        # If the last segment was a recompile: where it broke, and why it was made.
        self._changed: tuple[tuple[Location, ...], Cause] | None = None

    def add(self, segment: SegmentRecord) -> None:
        stop, changed = segment.graph_break, None
        if segment.recompile_reason is not None:
            cause = self._of_change(segment, segment.recompile_reason)
            cause.recompiles.append(segment.recompile_reason)
            changed = (stop.stack, cause) if stop is not None else None
        if stop is not None:
            self._add_break(segment, stop)
        self._changed = changed

    def _add_break(self, segment: SegmentRecord, stop: Unsupported) -> None:
        key = (stop.reason, stop.stack)
        if key not in self._seen:
            change = stop.reason.partition(_AT_THE_LIMIT)[2]
            cause = self._of_change(segment, change) if change else self._of_break(stop)
            cause.breaks.append(stop)
            self._seen[key] = cause, stop
        cause, first = self._seen[key]
        if segment.runs_plain and first not in cause.plain_runs:
            cause.plain_runs.append(first)

    def _of_break(self, stop: Unsupported) -> Cause:
        new = Cause(stop.reason, hints.for_break(stop), stop.stack)
        return self.causes.setdefault(new.location or stop.reason, new)

    def _of_change(self, segment: SegmentRecord, change: str) -> Cause:
        start, subject = segment.start, hints.subject_of(change)
        if self._changed is not None and self._changed[0] == start:
            return self._changed[1]  # what changed has crossed a break, and is met again
        at_break = self.causes.get(users_line(start))
        # Only the break has made inputs of a library's variables, and of values on the stack.
        if at_break is not None and ("<stack " in subject or library_below(start)):
            return at_break
        stack = start or tuple(map(below_decorators, _definition(segment.function)))
        new = Cause(change, hints.for_change(change), stack)
        return self.causes.setdefault((new.location, subject), new)


def _definition(function: object) -> tuple[Location, ...]:
    try:
        return definition_of(function)
    except Exception:  # from the user's `__getattr__`
        return ()
