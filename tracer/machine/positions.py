"""Where all the frames of a call stand, apart from the values that they hold."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tracer.errors import Location
from tracer.lowering import Routine, lower
from tracer.lowering.routine import UNBOUND, Marker
from tracer.lowering.steps import Scope
from tracer.machine.frame import Frame, user_stack

_VALUE = object()


class Place(NamedTuple):
    """One frame. Its `layout` covers the slots, the exception being handled, and the stack."""

    routine: Routine
    scope: Scope
    pc: int
    layout: tuple[object, ...]


class Position(tuple[Place, ...]):
    __slots__ = ()

    def frames(self, values: Sequence[Any]) -> list[Frame]:
        remaining = iter(values)
        frames: list[Frame] = []
        for routine, scope, pc, layout in self:
            entries = [next(remaining) if entry is _VALUE else entry for entry in layout]
            count = len(routine.slot_names)
            frame = Frame(routine, scope, entries[:count], None)
            frame.pc, frame.handling, frame.stack = pc, entries[count], entries[count + 1 :]
            frame.depth = (frames[-1].depth if frames else 0) + (not scope.is_ours)
            frames.append(frame)
        return frames

    def labels(self) -> Iterator[str]:
        """A name for each value, for reports."""
        for depth, (routine, _, _, layout) in enumerate(self):
            for index, entry in enumerate(layout):
                if entry is _VALUE:
                    is_slot = index < len(routine.slot_names)
                    name = routine.slot_names[index] if is_slot else f"<stack {index - len(routine.slot_names)}>"
                    yield name if depth == len(self) - 1 else f"<frame {depth}>.{name}"

    def pushing(self, entry: object = _VALUE) -> Position:
        """This position with one more stack entry in the last frame."""
        return Position((*self[:-1], self[-1]._replace(layout=(*self[-1].layout, entry))))

    @property
    def stack(self) -> tuple[Location, ...]:
        return user_stack(self.frames([None] * sum(place.layout.count(_VALUE) for place in self)))


def has_finalizer(real: object) -> bool:
    """Whether a variable may be there only to keep `real` alive, as one for a temporary directory is."""
    is_torchs = type(real).__module__.partition(".")[0] == "torch"
    is_watched = weakref.getweakrefcount(real) and not callable(real) and not is_torchs
    return bool(is_watched) or any("__del__" in vars(cls) for cls in type(real).__mro__)


def snapshot(frames: Sequence[Frame], is_kept: Callable[[Any], bool] = has_finalizer) -> tuple[Position, list[Any]]:
    """The position of `frames`, and the values in them that can still be read or must be kept."""
    places, values = [], []
    for frame in frames:
        routine = frame.routine
        live = routine.live_slots[frame.pc]
        if frame.pc and (handler := routine.handlers[frame.pc - 1]) is not None:
            live |= routine.live_slots[handler.target]
        slots = [slot if live >> index & 1 or is_kept(slot) else UNBOUND for index, slot in enumerate(frame.slots)]
        layout: list[object] = []
        for index, entry in enumerate((*slots, frame.handling, *frame.stack)):
            is_fixed = type(entry) is Marker or (entry is None and index == len(slots))
            layout.append(entry if is_fixed else _VALUE)
            if not is_fixed:
                values.append(entry)
        places.append(Place(routine, frame.scope, frame.pc, tuple(layout)))
    return Position(places), values


def _start(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fn(*args, **kwargs)


START = Position([Place(lower(_start.__code__), Scope(_start), 0, (_VALUE, _VALUE, _VALUE, None))])  # type: ignore[arg-type]
"""The position before a call, whose values are the function, its arguments and its keywords."""
