"""Frames, which are plain data."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from tracer.errors import Location
from tracer.lowering.program import Program
from tracer.lowering.steps import Scope


class Frame:
    __slots__ = ("below", "born", "depth", "handling", "pc", "program", "scope", "slots", "stack")

    def __init__(self, program: Program, scope: Scope, slots: list[Any], born: int | None) -> None:
        self.program = program
        self.scope = scope
        self.slots = slots
        self.stack: list[Any] = []
        self.pc = 0
        self.handling: Any = None  # the exception of the `except` block that it is in
        self.born = born  # the step that called it, or None if that was before this segment
        self.depth = 0  # how many of the user's frames lead to it
        self.below: tuple[Frame, ...] = ()  # frames to push before it, which take its result

    @property
    def location(self) -> Location:
        code = self.program.code
        return Location(code.co_filename, self.program.lines[max(self.pc - 1, 0)], code.co_name)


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

    def __init__(self, program: Program, scope: Scope, slots: list[Any], born: int | None) -> None:
        super().__init__(program, scope, slots, born)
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
