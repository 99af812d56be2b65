"""The cache of one compiled function, and the loop that runs a call from segment to segment."""

from __future__ import annotations

import logging
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from polyfills import registry
from tracer.errors import Unsupported
from tracer.graph.recorder import TracingBackend
from tracer.guards import reports
from tracer.guards.gate import Gate
from tracer.guards.variation import Variation
from tracer.lowering.program import DONE
from tracer.machine import interpreter, native
from tracer.machine.interpreter import Raised
from tracer.runtime import assembly, collector, observation
from tracer.runtime.assembly import MISS, PLAIN
from tracer.runtime.backends import Backend
from tracer.runtime.capturing import Pause, Request, capture, definition_of
from tracer.runtime.observation import ObservedSpace
from tracer.runtime.positions import START, Position, snapshot
from tracer.settings import config
from tracer.space.space import Space

_recompile_log = logging.getLogger("tracer.recompiles")
capture_lock = threading.RLock()  # torch's compilers are not thread-safe
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


class Entry:
    """One capture of a segment."""

    __slots__ = ("after", "after_loop", "gate", "pause", "revision", "run")

    def __init__(self, run: Callable[..., Any], gate: Gate, pause: Pause | None) -> None:
        self.run = run
        self.gate = gate
        self.pause = pause
        self.revision = registry.revision
        self.after: Segment | None = None
        self.after_loop: Segment | None = None  # if the native step finds an iterator exhausted


class Segment:
    """The captures from one position."""

    def __init__(self, position: Position, dynamic: bool | None) -> None:
        self.position = position
        self.entries: tuple[Entry, ...] = ()
        self.variation = Variation(dynamic)
        self.is_kept = True  # or it is past `max_breaks`, and runs as plain Python
        self.has_warned = False


class Cache:
    def __init__(self, function: Callable[..., Any], backend: Backend, fullgraph: bool, dynamic: bool | None) -> None:
        self.function = function
        self._backend = backend
        self._fullgraph = fullgraph
        self._dynamic = dynamic
        self.reset()
        _caches.add(self)

    def reset(self) -> None:
        self.start = Segment(START, self._dynamic)
        self._segments: dict[Position, Segment] = {}
        self._backend.compiled.clear()

    def _segment_at(self, position: Position) -> Segment:
        if position in self._segments:
            return self._segments[position]
        segment = Segment(position, self._dynamic)
        if len(self._segments) < config.max_breaks:
            return self._segments.setdefault(position, segment)
        segment.is_kept = False
        return segment

    def find(self, segment: Segment, values: Sequence[Any], tried: tuple[Entry, ...] = ()) -> tuple[Entry | None, Any]:
        """Run the entry whose guard holds, capturing one if there is none."""
        entries = segment.entries
        for entry in entries:
            if entry not in tried and (result := entry.run(*values)) is not MISS:
                if entry is not entries[0] and capture_lock.acquire(blocking=False):
                    segment.entries = (entry, *(each for each in segment.entries if each is not entry))
                    capture_lock.release()
                return entry, result
        with capture_lock:
            is_current = segment.entries is entries
            new = self._add_entry(segment, values) if is_current else None
        if not is_current:
            return self.find(segment, values, entries)
        if new is None:
            return None, PLAIN
        result = new.run(*values)
        if result is not MISS:
            return new, result
        reason = f"what was captured changed at once: {reports.first_failure(new.gate, values)}"
        if self._fullgraph:
            cause = Unsupported(reason)
            cause.stack = definition_of(self.function)
            raise cause
        _recompile_log.info("%s: %s", self._name, reason)
        return None, PLAIN

    def finish(self, segment: Segment, values: Sequence[Any], entry: Entry | None, result: Any) -> Any:
        """The result of the call, given what an entry of `segment` has returned for `values`."""
        while True:
            if result is PLAIN:
                return _run_plain(segment.position, values)
            assert entry is not None
            pause = entry.pause
            if pause is None:
                return result
            function, args, kwargs, handled, values = result
            error = None
            try:
                if pause.is_handling:
                    value = native.call_while_handling(handled, pause.site, function, args, kwargs)
                else:
                    value = pause.site(function, args, kwargs)
            except BaseException as raised:
                error = raised
            if error is not None:
                position, values = _unwind(pause.position, values, error)
                segment = self._segment_at(position)
            elif value is DONE:
                segment = entry.after_loop = entry.after_loop or self._segment_at(pause.position.pushing(DONE))
            else:
                segment = entry.after = entry.after or self._segment_at(pause.position.pushing())
                values = (*values, value)
            entry, result = self.find(segment, values)

    @property
    def _name(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__qualname__)

    def _add_entry(self, segment: Segment, values: Sequence[Any]) -> Entry | None:
        if not segment.is_kept:
            return None
        entries = tuple(entry for entry in segment.entries if entry.revision == registry.revision)
        limit = config.max_recompiles if segment.position is START else config.max_resume_recompiles
        if len(entries) >= limit:
            self._report_limit(segment, values, limit)
            return None
        reason = None
        if segment.entries and (observation.listeners or _recompile_log.isEnabledFor(logging.INFO)):
            reason = reports.first_failure(segment.entries[0].gate, values)
            _recompile_log.info("recompiling %s: %s", self._name, reason)
        with collector.paused():
            try:
                entry = self._capture(segment, values, reason)
            except TracingBackend:
                entry = self._capture(segment, values, reason)
        segment.entries = (entry, *entries)
        return entry

    def _report_limit(self, segment: Segment, values: Sequence[Any], limit: int) -> None:
        if segment.has_warned:
            return
        failure = reports.first_failure(segment.entries[0].gate, values)
        cause = Unsupported(
            f"{self._name} has been captured {limit} times, and its guard still fails: {failure}",
            "Pass what changes as a tensor, or raise tracer.config.max_recompiles.",
        )
        cause.stack = segment.position.stack or definition_of(self.function)
        observation.announce_refusal(self.function, segment.position.stack, cause)
        if self._fullgraph:
            raise cause
        segment.has_warned = True
        warnings.warn(f"{cause}\n  Calls that match no capture now run as plain Python.", RuntimeWarning, stacklevel=5)

    def _capture(self, segment: Segment, values: Sequence[Any], reason: str | None) -> Entry:
        started = time.perf_counter()
        space_type = ObservedSpace if observation.listeners else Space
        request = Request(
            segment.position, values, segment.variation, self._fullgraph, self._backend.traces, space_type
        )
        try:
            trace = capture(request)
        except Unsupported as cause:
            observation.announce_refusal(self.function, segment.position.stack, cause)
            raise
        space = trace.space
        module = run_graph = None
        if trace.writer is not None and (space.graph.operations or trace.writer.outputs):
            module = assembly.finish_graph(trace)
            run_graph = self._backend.compile(module, space.graph)
        assembly.finish_guard(space)
        entry = Entry(assembly.assemble(trace, run_graph), space.gate, trace.pause)
        if space_type is ObservedSpace:
            seconds = time.perf_counter() - started
            observation.announce_capture(self.function, segment.position.stack, trace, module, reason, seconds)
        space.gate.release()
        return entry


def _run_plain(position: Position, values: Sequence[Any]) -> Any:
    if position is START:
        function, args, kwargs = values
        return function(*args, **kwargs)
    try:
        return interpreter.run(native.NativeSpace(position.frames(values)))
    except Raised as raised:
        error = raised.error
    native.throw(error)


def _unwind(position: Position, values: Sequence[Any], error: BaseException) -> tuple[Position, list[Any]]:
    """Where the frames handle `error`. If they do not, it is raised."""
    space = native.NativeSpace(position.frames(values))
    try:
        interpreter.unwind(space, Raised(native.without_our_frames(error), needs_context=False))
    except Raised:
        pass
    else:
        return snapshot(space.frames)
    native.throw(error)


def reset_all() -> None:
    with capture_lock:
        for cache in list(_caches):
            cache.reset()
