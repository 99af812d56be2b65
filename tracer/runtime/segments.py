"""The captures of one compiled function, and when to make another."""

import contextlib
import dataclasses
import logging
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from polyfills import registry
from tracer import exclusive, progress
from tracer.backend.annotations import parameter_names
from tracer.backend.backends import Executable
from tracer.capturing.segment import LocatingSpace, Request, capture, definition_of
from tracer.codegen.words import first_failure, own_name
from tracer.errors import BackendError, InternalError, InternalWarning, NotYet, Unsupported
from tracer.facts.lessons import Lessons
from tracer.graph.checks import Mispredicted, TracingBackend
from tracer.graph.modes import SavedTensorHooks
from tracer.graph.symbols import assumptions
from tracer.machine.positions import START, Position
from tracer.program import Program
from tracer.runtime import listening, stances
from tracer.runtime.assembly import assemble
from tracer.runtime.rollback import MISS, PLAIN, Undone
from tracer.runtime.sharing import Capture, Options, pool_for
from tracer.settings import config
from tracer.space.space import Space

_log = logging.getLogger("tracer")
_recompile_log = logging.getLogger("tracer.recompiles")
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()
_OUR_FILES = __file__.rpartition("runtime")[0]


class Entry:
    """A capture as one compiled function has it."""

    __slots__ = ("after", "after_loop", "capture", "has_warned", "is_whole", "run")

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.run = capture.run
        self.is_whole = capture.pause is None
        self.has_warned = False
        self.after: Segment | None = None
        self.after_loop: Segment | None = None  # if the native step finds an iterator exhausted


class Segment:
    """The captures from one position."""

    def __init__(self, position: Position, dynamic: bool | None) -> None:
        self.position = position
        self.entries: tuple[Entry, ...] = ()
        self.lessons = Lessons(dynamic)
        self.is_closed = False  # to new captures, and the user has been told
        self.tries = 0


class Cache:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function = function
        self._options = options
        self._pool = pool_for(function, options)
        self._with_other_backends: dict[object, Cache] = {}
        self.reset()
        _caches.add(self)

    def reset(self) -> None:
        self.start = Segment(START, self._options.dynamic)
        self._segments: dict[Position, Segment] = {}
        self._has_too_many_breaks = False
        self._is_new = True

    @property
    def name(self) -> str:
        return self._options.name or own_name(self.function) or type(self.function).__qualname__

    @property
    def uses_cuda_graphs(self) -> bool:
        return self._pool.backend.uses_cuda_graphs

    def under(self, stance: Any) -> Cache | None:
        """The cache that serves while a stance is set. None if calls are to be plain."""
        if stance.stance == "force_eager" or stance.backend is None:
            return None if stance.stance == "force_eager" else self
        options = dataclasses.replace(self._options, backend=stance.backend, mode=None, options=None)
        if options.of_backend not in self._with_other_backends:
            self._with_other_backends[options.of_backend] = Cache(self.function, options)
        return self._with_other_backends[options.of_backend]

    def segment_at(self, position: Position) -> Segment:
        segment = self._segments.get(position) or Segment(position, self._options.dynamic)
        if position in self._segments or len(self._segments) < config.max_breaks:
            return self._segments.setdefault(position, segment)
        segment.is_closed = True
        if not self._has_too_many_breaks:
            self._has_too_many_breaks = True
            reason = f"{self.name} breaks at more than {config.max_breaks:,} places"
            self.warn(segment, Unsupported(reason, "Raise tracer.config.max_breaks."), "The rest runs as plain Python.")
        return segment

    def find(
        self,
        segment: Segment,
        values: Sequence[Any],
        tried: tuple[Entry, ...] = (),
        from_data: Callable[[], Mapping[int, tuple[int, ...]]] = dict,
    ) -> tuple[Entry | None, Any]:
        """Run the entry whose guard holds, capturing one if there is none."""
        entries = segment.entries
        for entry in entries:
            if entry not in tried and (result := entry.run(*values)) is not MISS:
                if entry is not entries[0]:
                    self._put_first(segment, entry)
                return entry, result
        known = [entry.capture for entry in entries]
        for shared in [] if listening.listeners else [*self._pool.captures.get(segment.position, ())]:
            if not any(shared is each for each in known) and (result := shared.run(*values)) is not MISS:
                self._put_first(segment, entry := Entry(shared))
                return entry, result
        with exclusive.compiling():
            is_current = segment.entries is entries
            new = self._add_entry(segment, values, from_data) if is_current else None
        if not is_current:
            return self.find(segment, values, entries, from_data)
        if new is None:
            return None, PLAIN
        result = new.run(*values)
        if result is not MISS:
            return new, result
        cause = Unsupported(f"what was captured changed at once: {first_failure(new.capture.facts, values)}")
        if self._options.fullgraph:
            cause.stack = definition_of(self.function)
            raise cause
        _recompile_log.info("%s: %s", self.name, cause.reason)
        return None, PLAIN

    @staticmethod
    def _put_first(segment: Segment, entry: Entry) -> None:
        """A checkpoint must be recomputed by the graph that ran it, so under its hooks the oldest is tried first."""
        with exclusive.unless_busy() as is_free:
            others = tuple([each for each in segment.entries if each is not entry])
            if is_free and not entry.capture.is_under_hooks:
                segment.entries = (entry, *others)
            elif is_free and len(others) == len(segment.entries):
                segment.entries = (*others, entry)

    def learn_from(self, segment: Segment, entry: Entry, undone: Undone) -> bool:
        """Whether a graph that has been undone was wrong in a way that a new capture will not be."""
        error, answers = undone.error, segment.lessons.answers
        if isinstance(error, TracingBackend):
            self._pool.backend.fuses = True
        elif isinstance(error, Mispredicted) and undone.is_first_run and error.question not in answers:
            answers[error.question] = error.answer
        else:
            return False
        with exclusive.lock:
            segment.entries = tuple([each for each in segment.entries if each is not entry])
            shared = self._pool.captures[segment.position]
            kept = [each for each in shared if each is not entry.capture]
            shared.clear()
            shared.extend(kept)
        return True

    def warn(
        self, segment: Segment, cause: Unsupported, consequence: str, category: type[Warning] = RuntimeWarning
    ) -> None:
        cause.stack = cause.stack or segment.position.stack or definition_of(self.function)
        listening.announce_refusal(self.function, segment.position.stack, cause)
        warnings.warn(f"{cause}\n  {consequence}", category, skip_file_prefixes=(_OUR_FILES,))

    def _add_entry(
        self, segment: Segment, values: Sequence[Any], from_data: Callable[[], Mapping[int, tuple[int, ...]]]
    ) -> Entry | None:
        is_first_call, self._is_new = self._is_new, False
        if stances.name() == "fail_on_recompile":
            failure = first_failure(segment.entries[0].capture.facts, values) if segment.entries else "it has none"
            raise RuntimeError(f"the stance is 'fail_on_recompile', and {self.name} needs a new capture: {failure}")
        if segment.is_closed or stances.name() == "eager_on_recompile":
            return None
        if is_first_call and stances.name().endswith("eager_then_compile"):  # so that the next knows what varies
            with contextlib.suppress(InternalError):
                capture(Request(segment.position, values, segment.lessons, False, False))
            return None
        entries = tuple([entry for entry in segment.entries if entry.capture.revision == registry.revision])
        segment.tries = min(segment.tries, len(entries))
        limit = config.max_resume_recompiles
        if segment.position is START:
            limit = config.max_recompiles if self._options.recompile_limit is None else self._options.recompile_limit
        if segment.tries >= limit:
            self._report_limit(segment, values, limit)
            return None
        reason = None
        if segment.entries and (listening.listeners or _recompile_log.isEnabledFor(logging.INFO)):
            reason = first_failure(segment.entries[0].capture.facts, values)
            _recompile_log.info("recompiling %s: %s", self.name, reason)
        variation = segment.lessons.variation
        variation.arriving_from_data, variation.is_near_limit = from_data(), segment.tries >= 2
        try:
            made = self._capture(segment, values, reason)
        except InternalError as bug:
            if self._options.fullgraph:
                raise
            segment.is_closed = True
            cause = Unsupported(str(bug), "Compile with fullgraph=True to see its traceback, and please report it.")
            self.warn(segment, cause, "The call runs as plain Python.", InternalWarning)
            return None
        finally:
            variation.arriving_from_data = {}
        segment.entries, segment.tries = entries, segment.tries + 1
        self._put_first(segment, entry := Entry(made))
        self._pool.captures[segment.position].append(made)
        return entry

    def _report_limit(self, segment: Segment, values: Sequence[Any], limit: int) -> None:
        failure = first_failure(segment.entries[0].capture.facts, values) if segment.entries else None
        cause = Unsupported(
            f"{self.name} has been captured {limit} times, and its guard still fails: {failure}",
            "Keep that the same between calls, or raise tracer.config.max_recompiles.",
        )
        if self._options.fullgraph:
            cause.stack = segment.position.stack or definition_of(self.function)
            listening.announce_refusal(self.function, segment.position.stack, cause)
            raise cause
        segment.is_closed = True
        self.warn(segment, cause, "Calls that match no capture now run as plain Python.")

    def _capture(self, segment: Segment, values: Sequence[Any], reason: str | None) -> Capture:
        started, backend = time.perf_counter(), self._pool.backend
        space_type = LocatingSpace if listening.listeners else Space
        request = Request(segment.position, values, segment.lessons, self._options.fullgraph, backend.fuses, space_type)
        try:
            with progress.doing(f"capturing {self.name}"):
                program = capture(request)
                if program.graph is not None:
                    program.graph.parameter_names = parameter_names(self.function)
                executable = backend.compile(program.graph) if program.graph else None
            made = _ready(program, executable)
        except TracingBackend:
            return self._capture(segment, values, reason)
        except Unsupported as cause:
            listening.announce_refusal(self.function, segment.position.stack, cause)
            raise
        except InternalError, BackendError:
            raise
        except Exception as bug:
            raise InternalError(f"a bug in polytrace was hit while compiling {self.name}: {bug!r}") from bug
        if listening.listeners:
            seconds = time.perf_counter() - started
            start = segment.position.stack
            listening.announce_capture(self.function, self.name, start, program, executable, reason, seconds)
        if program.pause is not None:
            _log.info("%s breaks: %s", self.name, program.pause.cause)
        elif program.error is not None:
            _log.info("%s runs as plain Python, since %s is raised", self.name, program.error)
        if program.refusal is not None and not isinstance(program.refusal, NotYet) and not listening.listeners:
            self.warn(segment, program.refusal, "The rest of the call runs as plain Python.")
        return made


def _ready(program: Program, executable: Executable | None) -> Capture:
    graph, facts = program.graph, program.facts
    if graph is not None and graph.symbols:
        facts.checks.append(assumptions(graph.shape_env, graph.symbols))
    is_under_hooks = graph is not None and graph.hooks is not SavedTensorHooks.NONE
    run = assemble(program, executable)
    return Capture(run, facts, program.pause, program.error, registry.revision, is_under_hooks)


def reset_all() -> None:
    with exclusive.lock:
        for cache in list(_caches):
            cache.reset()
