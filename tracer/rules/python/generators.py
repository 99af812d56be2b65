"""Generators made in the capture. Each is a frame that is pushed to resume it."""

import types
from collections.abc import Generator
from typing import Any

from polyfills.registry import untraceable
from tracer.errors import BreakEarlier, Unsupported
from tracer.heap.values import Obj, Value
from tracer.lowering import routine as op
from tracer.lowering import steps
from tracer.machine.frame import GeneratorFrame, Resumer, State
from tracer.machine.interpreter import Raised, finish_generator
from tracer.rules.defining import indivisible, intrinsic, method, rule
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space


class _Thrown:
    """Sent to a generator in a `yield from`, to have it throw an exception into its delegate."""


def resume(space: Space, generator: Obj, sent: Value, resumer: Value) -> Outcome:
    frame: GeneratorFrame = generator.data
    if frame.state is State.RUNNING:
        raise space.error(ValueError, "generator already executing")
    if frame.state is State.CREATED and space.force(sent) is not None:
        raise space.error(TypeError, "can't send non-None value to a just-started generator")
    space.journal.check_barrier(generator)
    frame.resumer = resumer
    if frame.state is State.FINISHED:
        result: Value = finish_generator(space, frame, None)
        return result
    if frame.state is State.SUSPENDED:
        frame.stack.append(sent)
    frame.state = State.RUNNING
    return frame


@method(types.GeneratorType, "send")
def _send(space: Space, generator: Obj, sent: Value) -> Outcome:
    return DECLINED if generator.source else resume(space, generator, sent, Resumer.SEND)


@method(types.GeneratorType, "throw")
def _throw(space: Space, generator: Obj, error: Value) -> Outcome:
    """The form with a value and a traceback, at which Python warns, has no rule."""
    return DECLINED if generator.source else space.call(_normalize_then_throw, (generator, error))


@indivisible
def _normalize_then_throw(generator: Any, error: Any) -> Any:
    error = error() if isinstance(error, type) and issubclass(error, BaseException) else error
    if not isinstance(error, BaseException):
        untraceable("`throw` is given something that makes no exception")
    return _throw_into(generator, error)


@intrinsic
def _throw_into(space: Space, generator: Obj, error: Value) -> Outcome:
    frame: GeneratorFrame = generator.data
    if frame.state is State.SUSPENDED and frame.routine.ops[frame.pc - 1] == (op.YIELD, True, None):
        return resume(space, generator, space.new(_Thrown, error), Resumer.SEND)
    if frame.state is State.CREATED and issubclass(space.type_of(error), StopIteration):
        raise Unsupported("StopIteration is thrown into a generator that has not started, which lets it through")
    if frame.state is not State.FINISHED:
        resume(space, generator, None, Resumer.SEND)
        space.frames.append(frame)
        if frame.handling is not None:
            space.set_context(error, frame.handling)
    raise Raised(error, needs_context=False)


@method(types.GeneratorType, "close")
def _close(space: Space, generator: Obj) -> Outcome:
    return DECLINED if generator.source else space.call(_throw_exit, (generator,))


@indivisible
def _throw_exit(generator: Any) -> Any:
    try:
        _throw_into(generator, GeneratorExit())
    except GeneratorExit:
        return None
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("generator ignored GeneratorExit")


@rule(steps.delegate)
def _delegate(space: Space, iterator: Value, sent: Value) -> Outcome:
    iterator = space.force(iterator)
    if type(sent) is Obj and sent.cls is _Thrown:
        return space.call(_throw_into_delegate, (iterator, sent.data))
    if type(iterator) is Obj and iterator.cls is types.GeneratorType and iterator.source is None:
        return resume(space, iterator, sent, Resumer.DELEGATE)
    return DECLINED


def _throw_into_delegate(iterator: Any, error: BaseException) -> tuple[bool, Any]:
    if isinstance(error, GeneratorExit):
        try:
            close = getattr(iterator, "close", None)
        except Exception:
            untraceable("an exception is ignored while a generator is closed")
        if close is not None:
            close()
    elif hasattr(iterator, "throw"):
        try:
            return False, iterator.throw(error)
        except StopIteration as stop:
            return True, stop.value
        except BaseException as raised:
            error = raised
    raise error  # with the context of the delegating generator


def _finished_generator() -> Generator[None]:
    generator = (item for item in (None,))
    generator.close()
    return generator


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def _recipe(space: Space, generator: Obj) -> tuple[Any, ...]:
    frame: GeneratorFrame = generator.data
    if frame.state is State.FINISHED:
        return (_finished_generator,)
    if frame.state is not State.CREATED:
        name = frame.routine.code.co_qualname
        cause = Unsupported(f"the generator `{name}` is needed outside the graph after it has started")
        raise BreakEarlier(generator.born, cause)
    function, args, kwargs = frame.origin
    return _call, function, tuple(args), space.new(dict, kwargs)


RECIPES[types.GeneratorType] = _recipe
