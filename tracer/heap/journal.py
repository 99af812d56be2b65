"""All that a capture would change outside itself. None of it happens until the graph has run."""

from collections.abc import Callable
from typing import NamedTuple

from tracer.errors import Unsupported
from tracer.heap.values import OUTSIDE, Obj, Value, Writes

STORE_MEMBER = "store_member"


class Effect(NamedTuple):
    function: Callable[..., object]
    args: tuple[Value, ...]


class Store(NamedTuple):
    step: int
    place: tuple[Obj, Value]  # a mapping and a key
    value: Value
    replaced: Value


class Journal:
    def __init__(self) -> None:
        self.written: list[Obj] = []
        self.effects: list[Effect] = []
        self.locks: dict[Obj, None] = {}  # to hold while the writes are made
        self.barrier = OUTSIDE  # objects born before this step may not be written to
        self.tolerated: list[Store] | None = None  # if so, stores pass it, to be judged later
        self.changed_at = OUTSIDE  # the last step that changed any value

    def check_barrier(self, target: Obj | None) -> None:
        if (OUTSIDE if target is None else target.born) < self.barrier:
            raise Unsupported(
                "a function that may run any number of times changes Python state outside itself",
                "Return the new state from the function.",
            )

    def add_effect(self, function: Callable[..., object], *args: Value) -> None:
        """Have `function` called, once the graph has run."""
        self.check_barrier(None)
        self.effects.append(Effect(function, args))

    def add_mode_change(self, function: Callable[..., object], *args: Value) -> None:
        """As `add_effect`, to leave one of torch's modes as the segment does."""
        self.effects.append(Effect(function, args))

    def add_write(self, step: int, target: Obj, method: str, args: tuple[Value, ...], key: Value) -> None:
        if target.born < self.barrier:
            self.check_barrier(target)
        self.note_write(step, target, method, args, key)

    def note_write(self, step: int, target: Obj, method: str, args: tuple[Value, ...], key: Value) -> None:
        self.changed_at = step
        if target.source is not None:
            if target.writes is None:
                target.writes = Writes()
                target.source.is_volatile = True
                self.written.append(target)
            target.writes.add(method, args, key)
