"""Frames, which are plain data."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

from tracer.errors import Location
from tracer.lowering.routine import Routine
from tracer.lowering.steps import Scope


class Activation:
    """What stays known of a frame once it has returned: where its operations came from."""

    __slots__ = ("call_pc", "caller", "is_ours", "receiver", "routine")

    def __init__(self, frame: Frame, caller: Frame | None, receiver: Any) -> None:
        self.routine = frame.routine
        self.is_ours = frame.scope.is_ours
        self.caller = caller.activation if caller else None
        self.call_pc = caller.pc if caller else 0
        self.receiver = receiver  # where its first argument came from, if from outside


def activation_of(frames: Sequence[Frame], source_of: Callable[[Any], Any]) -> Activation:
    known = len(frames) - 1
    while known and frames[known - 1].activation is None:
        known -= 1
    for index in range(known, len(frames)):
        frame, caller = frames[index], frames[index - 1] if index else None
        activation = frame.activation = Activation(frame, caller, source_of(frame.slots[0]) if frame.slots else None)
    return activation


class Frame:
    __slots__ = ("activation", "below", "born", "depth", "handling", "pc", "routine", "scope", "slots", "stack")

    def __init__(self, routine: Routine, scope: Scope, slots: list[Any], born: int | None) -> None:
        self.routine = routine
        self.scope = scope
        self.slots = slots
        self.stack: list[Any] = []
        self.pc = 0
        self.handling: Any = None  # the exception of the `except` block that it is in
        self.born = born  # the step that called it, or None if that was before this segment
        self.depth = 0  # how many of the user's frames lead to it
        self.activation: Activation | None = None  # once an operation needs it
        self.below: tuple[Frame, ...] = ()  # frames to push before it, which take its result

    @property
    def location(self) -> Location:
        return self.routine.location(self.pc)


class State(enum.Enum):
    CREATED = enum.auto()
    SUSPENDED = enum.auto()
    RUNNING = enum.auto()
    FINISHED = enum.auto()


class Resumer(enum.Enum):
    """Who resumed a generator, when it was not `next` with a default."""

    SEND = enum.auto()  # gets StopIteration at the end
    DELEGATE = enum.auto()  # a `yield from`, which gets pairs of (finished, value)


class GeneratorFrame(Frame):
    __slots__ = ("origin", "resumer", "state")

    def __init__(self, routine: Routine, scope: Scope, slots: list[Any], born: int | None) -> None:
        super().__init__(routine, scope, slots, born)
        self.state = State.CREATED
        self.resumer: Any = Resumer.SEND  # or the default that was given to `next`
        self.origin: tuple[Any, Sequence[Any], dict[str, Any]]  # the call that made it


def handled_exception(frames: Sequence[Frame]) -> Any:
    for frame in reversed(frames):
        if frame.handling is not None:
            return frame.handling
    return None


def user_stack(frames: Sequence[Frame]) -> tuple[Location, ...]:
    return tuple(frame.location for frame in frames if not frame.scope.is_ours)
