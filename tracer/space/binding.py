"""Puts the arguments of a call into the slots of a frame."""

from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

from tracer.heap.heap import Heap
from tracer.heap.values import MISSING, Obj, Value
from tracer.lowering.routine import UNBOUND, Routine


def bind(
    heap: Heap, function: Obj, routine: Routine, args: Sequence[Value], kwargs: dict[str, Value]
) -> list[Value] | None:
    """The slots before the free variables, or None if the arguments do not fit."""
    code = routine.code
    count = code.co_argcount
    slots = [*args[:count]]
    given = len(slots)
    slots += [UNBOUND] * (routine.first_free - given)
    end = count + code.co_kwonlyargcount
    if routine.takes_args:
        slots[end] = tuple(args[count:])
    elif len(args) > count:
        return None
    extra = {}
    for name, value in kwargs.items():
        slot = routine.keyword_slots.get(name)
        if slot is None:
            extra[name] = value
        elif slots[slot] is UNBOUND:
            slots[slot] = value
        else:
            return None
    if routine.takes_kwargs:
        slots[end + routine.takes_args] = heap.new(dict, extra)
    elif extra:
        return None
    for slot in range(given, end):
        if slots[slot] is UNBOUND:
            slots[slot] = _default(heap, function, slot - count, code.co_varnames[slot])
            if slots[slot] is MISSING:
                return None
    return slots


def _default(heap: Heap, function: Obj, offset: int, name: str) -> Value:
    defaults = heap.force(heap.member(function, "__defaults__" if offset < 0 else "__kwdefaults__"))
    if defaults is None:
        return MISSING
    if offset >= 0:
        return heap.get_key(heap.as_object(defaults), name)
    defaults = heap.contents(defaults)
    return defaults[offset] if -offset <= len(defaults) else MISSING


def lookalike(heap: Heap, function: Obj, routine: Routine) -> Callable[..., Any]:
    """A real function that rejects the same arguments, for the wording of its TypeError."""
    code = routine.code
    stub = FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))
    stub.__qualname__ = heap.concrete(heap.member(function, "__qualname__"))
    defaults, keywords = (heap.force(heap.member(function, n)) for n in ("__defaults__", "__kwdefaults__"))
    stub.__defaults__ = None if defaults is None else tuple(heap.contents(defaults))
    stub.__kwdefaults__ = None if keywords is None else dict(heap.contents(keywords))
    return stub
