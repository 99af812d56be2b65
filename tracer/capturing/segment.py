"""Interprets one segment of a call, and decides where it ends."""

import collections
import contextlib
import dataclasses
import sys
import traceback
import warnings
from collections.abc import Generator, Sequence
from typing import Any

import torch

from polyfills import registry
from tracer import errors, exclusive, internals
from tracer.capturing.writer import Writer
from tracer.errors import AroundForward, BreakEarlier, InternalError, InvalidControlFlow, NotYet, Retry, Unsupported
from tracer.facts.lessons import Lessons, Overrides
from tracer.facts.terms import Term
from tracer.graph.isolation import leaving_no_trace
from tracer.graph.modes import default_devices
from tracer.heap.values import Obj, Reading, TensorValue, Value
from tracer.lowering import routine as op
from tracer.machine import interpreter
from tracer.machine.frame import Frame, GeneratorFrame, State, handled_exception, user_stack
from tracer.machine.interpreter import NO_KEYWORDS, Break, Raised
from tracer.machine.native import call_site, nested_call_site, throw
from tracer.machine.positions import START, Position, has_finalizer, snapshot
from tracer.program import Ending, ExpectedError, Pause, Program
from tracer.rules.dispatch import handlers_for
from tracer.rules.pytrees.optree_engine import Deviation
from tracer.settings import config
from tracer.space.rulebook import Outcome, is_indivisible
from tracer.space.space import Space

_MAX_TRIES = 200
_MAX_REPEATS = 8  # of one call site among the frames of a break

_LOOK_UP_THE_STACK = (warnings.warn, sys._getframe, sys._getframemodulename)


class LocatingSpace(Space):
    """Also notes where in the user's source things happen, for reports."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.lines: set[errors.Location] = set()
        self.polyfills.locate = lambda: user_stack(self.frames)

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value] = NO_KEYWORDS) -> Outcome:
        self.lines.update(user_stack(self.frames[-1:]))
        return super().call(function, args, kwargs)


@dataclasses.dataclass(frozen=True)
class Request:
    position: Position
    values: Sequence[object]
    lessons: Lessons
    fullgraph: bool
    fuses: bool
    space_type: type[Space] = Space


def capture(request: Request) -> Program:
    """Capture from a position to the next break or the end. Changes nothing of the user's."""
    lessons, planned = request.lessons, None
    lessons.enabled_overrides = enabled = internals.enabled_overrides()
    lessons.overrides = Overrides.NONE if all(enabled) and None not in default_devices() else Overrides.HIDDEN
    for _ in range(_MAX_TRIES):
        is_hidden = lessons.overrides is Overrides.HIDDEN
        with internals.DisableTorchFunction() if is_hidden else contextlib.nullcontext():
            outcome = _attempt(request, planned)
        if isinstance(outcome, Program):
            outcome.hidden_overrides = enabled if is_hidden else None
            return outcome
        planned = outcome
    return _refuse(_new_space(request, None), Unsupported("the capture does not settle"), request)


def _attempt(request: Request, planned: BreakEarlier | None) -> Program | BreakEarlier | None:
    """If it gives no program, it gives the break to plan for in the next try."""
    space = _new_space(request, planned)
    try:
        with exclusive.interrupts_deferred(space.hurry), leaving_no_trace():
            try:
                program = _trace(space, request)
            finally:
                space.graph.modes.restore()
        return _with_facts(space, program)
    except Retry:
        return planned
    except BreakEarlier as earlier:
        cause = earlier.cause
        if earlier.step and not (request.fullgraph and (cause.stack or user_stack(space.frames))):
            cause.stack = cause.stack or user_stack(space.frames)
            return earlier
    except Unsupported as unsupported:
        cause = unsupported
    except RecursionError:
        cause = Unsupported("a value is nested too deeply to capture")
    except Exception as bug:
        where = "".join(f" at {place}" for place in user_stack(space.frames)[-1:])
        raise InternalError(f"a bug in polytrace was hit while capturing{where}: {bug!r}") from bug
    return _refuse(space, cause, request)


def _refuse(space: Space, cause: Unsupported, request: Request) -> Program:
    cause.stack = cause.stack or user_stack(space.frames) or request.position.stack or definition_of(request.values[0])
    if (request.fullgraph and not isinstance(cause, NotYet)) or isinstance(cause, InvalidControlFlow):
        raise cause.with_traceback(None) from None
    return _with_facts(space, Program(space.gate.facts, refusal=_without_frames(cause)))


def _without_frames(cause: Unsupported) -> Unsupported:
    cause.__cause__ = cause.__context__ = None
    return cause.with_traceback(None)


def definition_of(function: object) -> tuple[errors.Location, ...]:
    """The line to show for a problem that belongs to a function as a whole."""
    code = getattr(getattr(function, "forward", function), "__code__", None)
    return (errors.Location(code.co_filename, code.co_firstlineno, code.co_name),) if code else ()


def _new_space(request: Request, planned: BreakEarlier | None) -> Space:
    space = request.space_type(request.lessons, handlers_for, request.fullgraph, request.fuses)
    space.max_depth -= sum(1 for _ in traceback.walk_stack(sys._getframe()))
    if planned is not None:
        space.last_step, space.planned_break = planned.step, planned.cause
    classes = (None, tuple, dict) if request.position is START else [None] * len(request.values)
    inputs = [*map(space.gate.parameter, request.values, request.position.labels(), classes)]
    space.frames += request.position.frames(inputs)
    return space


def _with_facts(space: Space, program: Program) -> Program:
    """Record the facts that concern many values at once, and let go of the space."""
    space.graph.modes.file_facts()
    space.graph.tensors.file_facts()
    space.aliasing.file_facts()
    space.gate.value(space.gate.entry(vars(registry), "revision"))
    program.folded, program.inlined = [*space.polyfills.folded], [*space.polyfills.inlined]
    program.lines = space.lines if isinstance(space, LocatingSpace) else set()
    space.gate.close()
    return program


def _run(space: Space) -> Value:
    try:
        result: Value = interpreter.run(space)
        return result
    except Break, BreakEarlier, Unsupported:
        if space.speculation is None:
            raise
    space.lessons.failed_speculations.add(space.speculation)
    raise Retry


def _trace(space: Space, request: Request) -> Program:
    try:
        result = _run(space)
    except Raised as raised:
        error = space.as_object(raised.error)
        if not space.state(Deviation).has_happened:  # plain Python raises it, with its traceback and effects
            return Program(space.gate.facts, error=_describe(space, error))
        writer = _commit(space)
        return _finish(space, writer, writer.call(throw, (error,)))
    except Break as stop:
        return _pause(space, stop, request)
    writer = _commit(space)
    return _finish(space, writer, writer.term(result))


def _describe(space: Space, error: Any) -> ExpectedError:
    stack, entry = [], (error.members or {}).get("__traceback__")
    while type(entry) is Obj and entry.source is None:
        frame, frame.pc, entry = entry.data
        stack.append(frame.location)
    words = [each for each in error.data or () if type(each) is str]
    return ExpectedError(": ".join([error.cls.__name__, *words[:1]]), tuple(stack))


def _finish(space: Space, writer: Writer, result: Term, pause: Pause | None = None) -> Program:
    locks = [*map(writer.term, space.journal.locks)]
    _check_generators(space)
    graph = space.graph.finish([*writer.outputs]) if space.graph.operations or writer.outputs else None
    return Program(space.gate.facts, graph, Ending(writer.statements, locks, result), pause)


def _pause(space: Space, stop: Break, request: Request) -> Program:
    frames, cause = space.frames, _without_frames(stop.cause)
    cause.stack = cause.stack or user_stack(frames)
    if request.fullgraph and not (isinstance(cause, AroundForward) and _is_outside_forward(frames)):
        raise cause
    earlier = _earlier_step(space)
    if earlier is not None:
        raise BreakEarlier(earlier, cause)

    function, args, kwargs = stop.call

    def is_kept(value: Value) -> bool:
        source = space.source_of(value)
        if any(value is arg for arg in args) and (type(value) is Obj or source is not None):
            cls = type(space.gate.example(source)) if source else space.type_of(value)
            if cls.__weakrefoffset__ and not issubclass(cls, torch.Tensor):  # the call may refer to it weakly
                return True
        return source is not None and has_finalizer(space.gate.example(source))

    position, values = snapshot(frames, is_kept)
    writer = _commit(space)
    handled = handled_exception(frames)
    parts = [*map(writer.term, (function, tuple(args), space.new(dict, kwargs), handled, tuple(values)))]
    site = (
        nested_call_site(frames)
        if any(space.force(function) is each for each in _LOOK_UP_THE_STACK)
        else call_site(frames[-1])
    )
    reads_data = any(type(each) in (Reading, TensorValue) for each in (*args, getattr(function, "owner", None)))
    pause = Pause(cause, position, site, handled is not None, [*writer.from_data.values()], reads_data)
    return _finish(space, writer, writer.display([*parts, writer.display([*writer.from_data])]), pause)


def _is_outside_forward(frames: list[Frame]) -> bool:
    names = [frame.routine.code.co_name for frame in frames if not frame.scope.is_ours]
    return names[:1] in (["__call__"], ["_call_impl"], ["_wrapped_call_impl"]) and "forward" not in names


def _earlier_step(space: Space) -> int | None:
    """The step to break at instead, if these frames cannot or should not be resumed."""
    frames = space.frames
    steps = [level.step for level in space.graph.modes.levels]
    if space.journal.changed_at == space.step:  # the step was half done when it gave up
        steps.append(space.step)
    sites: collections.Counter[object] = collections.Counter()
    for frame in frames:
        sites[frame.routine, frame.pc] += not frame.scope.is_ours
        is_stuck = type(frame) is GeneratorFrame or is_indivisible(frame.routine.code)
        if frame.born is not None and (is_stuck or sites[frame.routine, frame.pc] > _MAX_REPEATS):
            steps.append(frame.born)
    # Native C does better than its polyfill, resumed at every turn.
    for frame in reversed(frames):
        if not frame.scope.is_ours or frame.born is None:
            break
        steps.append(frame.born)
    return min(steps, default=None)


def _commit(space: Space) -> Writer:
    modes = space.graph.modes
    for level in modes.levels:
        raise BreakEarlier(level.step, Unsupported("a transform or an inference mode is left open"))
    for check in space.before_commit:
        check()
    for (setter, *args), setting in modes.settings.items():
        if setting != modes.initial[setter, *args]:
            space.journal.add_mode_change(setter, *args, setting)
    writer = Writer(space)
    writer.write_journal()
    return writer


def _check_generators(space: Space) -> None:
    """A dropped generator is closed at a time that we cannot tell, so closing it must do nothing."""
    dropped = [(each, each.born) for each in space.generators if each.data.state is State.SUSPENDED]
    if not any(_is_protected(generator.data) for generator, _ in dropped):
        return
    space.journal.barrier, space.planned_break, space.last_step = space.step, None, config.max_steps
    for generator, _ in dropped:
        generator.born = space.step  # they alone may change
    before = (space.graph.operations, space.graph.modes.key)
    for generator, born in dropped:
        place, closing = generator.data.location, space.call(_close, (generator,))
        assert isinstance(closing, Frame)
        space.frames[:] = [closing]
        with contextlib.suppress(Break, Raised, BreakEarlier):
            interpreter.run(space)
            if before == (space.graph.operations, space.graph.modes.key):
                continue
        cause = Unsupported("a generator is dropped inside a `try` or `with` that has effects", "Exhaust or close it.")
        cause.stack = (place,)
        raise BreakEarlier(born, cause)


def _close(generator: Generator[object, object, object]) -> None:
    generator.close()


def _is_protected(frame: Frame) -> bool:
    is_delegating = frame.routine.ops[frame.pc - 1] == (op.YIELD, True, None)
    return frame.routine.is_protected(frame.pc - 2 if is_delegating else frame.pc - 1)
