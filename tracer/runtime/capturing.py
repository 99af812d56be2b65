"""Interprets one segment of a call, and decides where it ends."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging
import sys
import traceback
import warnings
from collections.abc import Generator, Sequence
from typing import Any

from tracer import rules  # noqa: F401 - fills the rulebook
from tracer.errors import InternalError, InvalidControlFlow, Location, Recapture, Unsupported
from tracer.guards.variation import Variation
from tracer.lowering import program as op
from tracer.machine import interpreter
from tracer.machine.frame import Frame, GeneratorFrame, State, handled_exception, user_stack
from tracer.machine.interpreter import Break, Raised
from tracer.machine.native import CallSite, call_site, nested_call_site, throw
from tracer.runtime.positions import START, Position, snapshot
from tracer.runtime.writer import Writer
from tracer.settings import config
from tracer.space.rulebook import is_indivisible
from tracer.space.space import Space

_log = logging.getLogger("tracer")
_WATCH_GRADIENTS = frozenset({"register_hook", "retain_grad"})  # which a frame may do after its break
_MAX_RECAPTURES = 200
_MAX_REPEATS = 8  # of one call site among the frames of a break


@dataclasses.dataclass
class Pause:
    """A graph break: one call is made natively, and the frames go on from `position`."""

    cause: Unsupported
    position: Position
    site: CallSite
    is_handling: bool


@dataclasses.dataclass
class Trace:
    """A captured segment. With no `writer` there is no graph, and its facts lead to plain Python."""

    space: Space
    writer: Writer | None = None
    result: str = ""  # the expression that the generated function returns
    pause: Pause | None = None
    refusal: Unsupported | None = None  # why it is plain Python, unless the program raises


@dataclasses.dataclass(frozen=True)
class Request:
    position: Position
    values: Sequence[Any]
    variation: Variation
    fullgraph: bool
    backend_traces: bool
    space_type: type[Space] = Space


def capture(request: Request) -> Trace:
    """Capture from a position to the next break or the end. Changes nothing of the user's."""
    planned = Recapture()
    for _ in range(_MAX_RECAPTURES):
        space = _new_space(request, planned)
        try:
            return _trace(space, request)
        except Recapture as again:
            if again.cause is not None:
                again.cause.stack = again.cause.stack or user_stack(space.frames)
                if (request.fullgraph and again.cause.stack) or not again.step:
                    return _refuse(space, again.cause, request)
                planned = again
        except Unsupported as cause:
            cause.stack = cause.stack or user_stack(space.frames)
            return _refuse(space, cause, request)
        except RecursionError:
            return _refuse(space, Unsupported("a value is nested too deeply to capture"), request)
        except Exception as bug:
            where = "".join(f" at {place}" for place in user_stack(space.frames)[-1:])
            raise InternalError(f"a bug in polytrace was hit while capturing{where}: {bug!r}") from bug
        finally:
            space.graph.modes.restore()
    return _refuse(space, Unsupported("the capture does not settle"), request)


def _refuse(space: Space, cause: Unsupported, request: Request) -> Trace:
    cause.stack = cause.stack or request.position.stack or definition_of(request.values[0])
    if request.fullgraph or isinstance(cause, InvalidControlFlow):
        raise cause.with_traceback(None) from None
    return Trace(space, refusal=cause.with_traceback(None))


def definition_of(function: object) -> tuple[Location, ...]:
    """The line to show for a problem that belongs to a function as a whole."""
    code = getattr(getattr(function, "forward", function), "__code__", None)
    return (Location(code.co_filename, code.co_firstlineno, code.co_name),) if code else ()


def _new_space(request: Request, planned: Recapture) -> Space:
    space = request.space_type(request.variation, fullgraph=request.fullgraph, backend_traces=request.backend_traces)
    space.max_depth -= sum(1 for _ in traceback.walk_stack(sys._getframe()))
    if planned.step is not None:
        space.last_step, space.planned_break = planned.step, planned.cause
    labels = request.position.labels()
    inputs = [space.gate.parameter(real, label) for real, label in zip(request.values, labels, strict=True)]
    if request.position is START:
        for source in inputs[1:]:
            source.is_typed = True  # the compiled function makes its `args` and `kwargs`
    space.frames += request.position.frames(inputs)
    return space


def _run(space: Space) -> Any:
    try:
        return interpreter.run(space)
    except (Break, Recapture, Unsupported):
        if space.attempt is None:
            raise
    space.variation.failed_attempts.add(space.attempt)
    raise Recapture


def _trace(space: Space, request: Request) -> Trace:
    try:
        result = _run(space)
    except Raised as raised:
        error = space.force(raised.error)
        _log.info("%s%r is raised", error.cls.__name__, error.data)
        if not space.deviates:
            return Trace(space)  # plain Python raises it, with its traceback and effects
        writer = _commit(space)
        return Trace(space, writer, f"{space.gate.constant(throw)}({writer.expression(error)})")
    except Break as stop:
        return _pause(space, stop, request)
    writer = _commit(space)
    trace = Trace(space, writer, writer.expression(result))
    _check_generators(space)
    return trace


def _pause(space: Space, stop: Break, request: Request) -> Trace:
    frames, cause = space.frames, stop.cause.with_traceback(None)
    cause.stack = cause.stack or user_stack(frames)
    if request.fullgraph:
        raise cause
    earlier = _earlier_step(space)
    if earlier is not None:
        raise Recapture(earlier, cause)
    position, values = snapshot(frames)
    if any(not _WATCH_GRADIENTS.isdisjoint(frame.program.code.co_names) for frame in frames if not frame.scope.is_ours):
        for value in values:
            space.graph.stay_unfused_for(value)
    writer = _commit(space)
    function, args, kwargs = stop.call
    parts = (function, tuple(args), space.new(dict, kwargs), handled_exception(frames), tuple(values))
    site = nested_call_site(frames) if space.force(function) is warnings.warn else call_site(frames[-1])
    pause = Pause(cause, position, site, handled_exception(frames) is not None)
    trace = Trace(space, writer, f"({writer.listed(parts)})", pause)
    _check_generators(space)
    return trace


def _earlier_step(space: Space) -> int | None:
    """The step to break at instead, if these frames cannot or should not be resumed."""
    frames = space.frames
    steps = [level.step for level in space.graph.modes.levels]
    if space.changed_at == space.step:  # the step was half done when it gave up
        steps.append(space.step)
    sites: collections.Counter[object] = collections.Counter()
    for frame in frames:
        sites[frame.program, frame.pc] += not frame.scope.is_ours
        is_stuck = type(frame) is GeneratorFrame or is_indivisible(frame.program.code)
        if frame.born is not None and (is_stuck or sites[frame.program, frame.pc] > _MAX_REPEATS):
            steps.append(frame.born)
    # Native C does better than its polyfill, resumed at every turn.
    for frame in reversed(frames):
        if not frame.scope.is_ours or frame.born is None:
            break
        steps.append(frame.born)
    return min(steps, default=None)


def _commit(space: Space) -> Writer:
    for level in space.graph.modes.levels:
        raise Recapture(level.step, Unsupported("a transform or an inference mode is left open"))
    for check in space.before_commit:
        check()
    if space.graph.symbols.inputs and space.graph.inputs.writes_to_shared_memory():
        space.variation.stop()  # backends need the true offsets of such inputs
        raise Recapture
    modes = space.graph.modes
    for (setter, *args), setting in modes.current().items():
        if setting != modes.initial[(setter, *args)]:
            space.effects.append((setter, (*args, setting)))
    writer = Writer(space)
    writer.write_effects()
    return writer


def _check_generators(space: Space) -> None:
    """A dropped generator is closed at a time that we cannot tell, so closing it must do nothing."""
    dropped = [(each, each.born) for each in space.generators if each.data.state is State.SUSPENDED]
    if not any(_is_protected(generator.data) for generator, _ in dropped):
        return
    space.barrier, space.planned_break, space.last_step = space.step, None, config.max_steps
    for generator, _ in dropped:
        generator.born = space.step  # they alone may change
    before = (space.graph.operations, space.graph.modes.key)
    for generator, born in dropped:
        place = generator.data.location
        space.frames[:] = [space.call(_close, (generator,))]
        with contextlib.suppress(Break, Raised, Recapture):
            interpreter.run(space)
            if before == (space.graph.operations, space.graph.modes.key):
                continue
        cause = Unsupported(
            "a generator is dropped inside a `try` or `with` that has effects", "Exhaust it, or close it."
        )
        cause.stack = (place,)
        raise Recapture(born, cause)


def _close(generator: Generator[Any, Any, Any]) -> None:
    generator.close()


def _is_protected(frame: Frame) -> bool:
    is_delegating = frame.program.ops[frame.pc - 1] == (op.YIELD, True, None)
    return frame.program.is_protected(frame.pc - 2 if is_delegating else frame.pc - 1)
