"""Runs one call of a compiled function, from segment to segment."""

import functools
from collections.abc import Sequence
from typing import Any

from tracer.errors import Unsupported
from tracer.graph.checks import CheckFailed
from tracer.lowering.routine import DONE
from tracer.machine import interpreter, native
from tracer.machine.interpreter import Raised
from tracer.machine.positions import START, Position, snapshot
from tracer.program import Pause
from tracer.runtime.rollback import PLAIN, Undone
from tracer.runtime.segments import Cache, Entry, Segment


def start(cache: Cache, values: Sequence[Any], tried: tuple[Entry, ...] = ()) -> Any:
    segment = cache.start
    return finish(cache, segment, values, *cache.find(segment, values, tried))


def finish(cache: Cache, segment: Segment, values: Sequence[Any], entry: Entry | None, result: Any) -> Any:
    """The result of the call, given what an entry of `segment` has returned for `values`."""
    while True:
        if type(result) is Undone and entry is not None and cache.learn_from(segment, entry, result):
            entry, result = cache.find(segment, values)
            continue
        if entry is None or result is PLAIN or type(result) is Undone:
            surprise = None if entry is None or entry.has_warned else _surprise(entry, result)
            del result
            result = _run_plain(segment.position, values)
            if entry is not None and surprise is not None:
                entry.has_warned = True
                cache.warn(segment, surprise, "Such calls run as plain Python, where no exception reached the caller.")
            return result
        pause = entry.capture.pause
        if pause is None:
            return result
        function, args, kwargs, handled, values, with_data = result
        result = error = value = None
        try:
            if pause.is_handling:
                value = native.call_while_handling(handled, pause.site, function, args, kwargs)
            else:
                value = pause.site(function, args, kwargs)
        except BaseException as raised:
            error = raised
        if error is not None:
            position, values = _unwind(pause.position, values, error)
            segment = cache.segment_at(position)
        elif value is DONE:
            segment = entry.after_loop = entry.after_loop or cache.segment_at(pause.position.pushing(DONE))
        else:
            segment = entry.after = entry.after or cache.segment_at(pause.position.pushing())
            values = (*values, value)
        entry, result = cache.find(segment, values, (), functools.partial(_from_data, pause, with_data, value))


def _from_data(pause: Pause, leaving: Sequence[object], result: object) -> dict[int, tuple[int, ...]]:
    """What depends on the values in tensors, among all that crosses a break."""
    found = dict(zip(map(id, leaving), pause.from_data, strict=True))
    if pause.call_reads_data:
        results = result if type(result) is list else [result]
        found.update({id(each): () for each in results if type(each) in (int, float)})
    return found


def _surprise(entry: Entry, result: object) -> Unsupported | None:
    """What to say if plain Python does not raise, where that is why it runs."""
    hint = "Please report this."
    if isinstance(result, Undone):
        is_expected = result.may_be_caught or isinstance(result.error, CheckFailed)
        return None if is_expected else Unsupported(f"a graph raised {result.error!r}", hint)
    if (error := entry.capture.error) is None:
        return None
    cause = Unsupported(f"the capture ended in {error.text}", hint)
    cause.stack = error.stack
    return cause


def _run_plain(position: Position, values: Sequence[Any]) -> Any:
    if position is START:
        function, args, kwargs = values
        return function(*args, **kwargs)
    return native.finish(position.frames(values))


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
