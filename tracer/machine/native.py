"""Frames on real objects: the call at a graph break, and the rest of a call that is no longer captured."""

import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, TracebackType
from typing import Any, NoReturn

from tracer.lowering import resuming, steps
from tracer.lowering.routine import ABSENT
from tracer.machine import interpreter
from tracer.machine.frame import Frame, handled_exception
from tracer.machine.interpreter import HandOver, Raised

CallSite = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

_NO_COLUMNS = 0b1110_1000  # begins an entry of a location table that gives only a line


def call_site(frame: Frame, pc: int | None = None) -> CallSite:
    """A function that makes a call, and shows in tracebacks and warnings as `frame` does."""
    original = frame.routine.code
    code = steps.caller_like(original).replace(
        co_filename=original.co_filename,
        co_firstlineno=frame.routine.lines[max((frame.pc if pc is None else pc) - 1, 0)],
        co_name=original.co_name,
        co_qualname=original.co_qualname,
        co_linetable=bytes((_NO_COLUMNS, 0)) * (len(steps.CALL.co_code) // 2),
    )
    return FunctionType(code, frame.scope.globals)


def traceback_at(site: CallSite, below: TracebackType | None) -> TracebackType:
    frame = site(sys._getframe, (), {})
    return TracebackType(below, frame, frame.f_lasti, frame.f_code.co_firstlineno)


def nested_call_site(frames: Sequence[Frame]) -> CallSite:
    """As `call_site`, inside one for each of the user's outer frames, for a callee that looks up the stack."""
    sites = [call_site(frame) for frame in frames if not frame.scope.is_ours]

    def call(*call: Any) -> Any:
        for site in reversed(sites):
            call = (site, call, {})
        return call[0](*call[1])

    return call


def call_while_handling(handled: BaseException, function: Callable[..., Any], *args: Any) -> Any:
    """Make a call as an `except` block would, for `sys.exception()` and `__context__`."""
    traceback, context = handled.__traceback__, handled.__context__
    try:
        raise handled
    except BaseException:
        handled.__traceback__, handled.__context__ = traceback, context
        return function(*args)


def throw(error: BaseException) -> NoReturn:
    """Raise `error` with the context that it has."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


class NativeSpace:
    last_step = max_depth = sys.maxsize
    load_cell = staticmethod(steps.load_cell)
    load_global = staticmethod(steps.load_global)
    type_of = staticmethod(type)

    def __init__(self, frames: list[Frame]) -> None:
        self.frames = frames
        self.step = 0
        self._sites: dict[tuple[int, int], CallSite] = {}

    def _site(self, frame: Frame) -> CallSite:
        key = (id(frame), frame.pc)
        if key not in self._sites:
            self._sites[key] = call_site(frame)
        return self._sites[key]

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        site = self._site(self.frames[-1])
        handled = handled_exception(self.frames)
        try:
            if handled is None:
                return site(function, args, kwargs)
            return call_while_handling(handled, site, function, args, kwargs)
        except BaseException as error:
            raise Raised(without_our_frames(error), needs_context=False) from None

    def force(self, value: Any) -> Any:
        return value

    keywords = force

    def error(self, cls: type[BaseException], *args: Any, cause: Any = None, **fields: Any) -> Raised:
        return Raised(steps.exception_to_raise(cls(*args, **fields), ABSENT if cause is None else cause))

    def set_context(self, error: BaseException, context: BaseException | None) -> None:
        context = sys.exception() if context is None else context
        if context is not None and context is not error and not isinstance(context, Raised):
            error.__context__ = context

    def add_to_traceback(self, frame: Frame, error: BaseException) -> None:
        filename, _, name = frame.location
        below = error.__traceback__
        code = below and below.tb_frame.f_code
        if not code or (code.co_filename, code.co_name) != (filename, name) or code.co_code != steps.CALL.co_code:
            error.__traceback__ = traceback_at(self._site(frame), below)

    def reach_last_step(self) -> None:
        raise AssertionError("native frames have no limit on steps")


def finish(frames: list[Frame]) -> Any:
    """Run `frames` to their end, the innermost first, each as a real function.

    A frame may stand in the middle of one of CPython's instructions. The interpreter takes it to the next.
    """
    space, raised = NativeSpace(frames), None
    for frame in frames:
        frame.routine = frame.routine.handing_over
    while True:
        try:
            return interpreter.run(space, raised)
        except HandOver:
            frame = frames.pop()
        except Raised as unhandled:
            error = unhandled.error
            break
        resumed = resuming.resumed(frame.routine, frame.pc, frame.scope.globals, frame.slots, frame.stack)
        frame.slots, frame.stack = [], []
        outer = handled_exception(frames)
        attempt = _attempt(resumed, frame.handling)
        result, failure = next(attempt) if outer is None else call_while_handling(outer, next, attempt)
        raised = None if failure is None else Raised(without_our_frames(failure), needs_context=False)
        if frames and failure is None:
            frames[-1].stack.append(result)
        elif failure is None:
            return result
    throw(error)


def _attempt(resumed: Callable[[], Any], handling: BaseException | None) -> Iterator[tuple[Any, BaseException | None]]:
    """Gives the result or the exception of a frame that may be inside an `except` block.

    A generator has its own record of what is being handled, so leaving that block uncovers the caller's.
    """
    outcome: tuple[Any, BaseException | None]
    try:
        outcome = resumed() if handling is None else call_while_handling(handling, resumed), None
    except BaseException as error:
        outcome = None, error
    yield outcome


def without_our_frames(error: BaseException) -> BaseException:
    """Start the traceback of `error` at the user's code."""
    entry = error.__traceback__
    while entry is not None and steps.is_our_module(entry.tb_frame.f_globals.get("__name__")):
        entry = entry.tb_next
    return error.with_traceback(entry)
