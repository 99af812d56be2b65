"""Lists, tuples and deques: the methods that move items without looking at them."""

import math
import operator
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

import torch

from tracer.errors import GiveUp, Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, NOT_IMPLEMENTED, Obj, Value
from tracer.lowering import steps
from tracer.lowering.routine import DONE
from tracer.machine.frame import Frame
from tracer.rules.defining import family, itself, method, rule, traced
from tracer.rules.python.instances import allocate, remake
from tracer.rules.python.iterators import drain
from tracer.settings import config
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space


def as_index(space: Space, value: Value) -> Any:
    """An int, or a slice of them, for C to index with. MISSING if Python code must say which."""
    value = space.concrete(value)
    if type(value) is slice:
        parts = [as_index(space, part) for part in (value.start, value.stop, value.step)]
        return MISSING if MISSING in parts else slice(*parts)
    return MISSING if isinstance(value, Obj) or type(value) is tuple else value


def _with_index(function: Any, sequence: Any, index: Any, *rest: Any) -> Any:
    if isinstance(index, slice):
        parts = (index.start, index.stop, index.step)
        index = slice(*[part if part is None else operator.index(part) for part in parts])
    elif not hasattr(type(index), "__index__"):
        name = "list" if isinstance(sequence, list) else "tuple"
        raise TypeError(f"{name} indices must be integers or slices, not {type(index).__name__}")
    else:
        index = operator.index(index)
    return function(sequence, index, *rest)


def _like(space: Space, cls: type, items: Any) -> Value:
    """The result of a method of `cls` that gives a sequence."""
    if cls is torch.Size and not all(issubclass(space.type_of(item), int) for item in items):
        raise Unsupported("a `torch.Size` is joined with items that are not ints")
    return space.new_sequence(cls, items)


rule(slice)(lambda space, first, *rest: space.native(slice, first, *rest))
rule(steps.make_list)(lambda space, *items: space.new(list, list(items)))


def _appended(sequence: Obj) -> list[Value] | None:
    """What has been appended to a list from outside, if nothing else has been done to it."""
    entries = sequence.writes.entries.values() if sequence.writes else ()
    if sequence.cls is not list or sequence.data is not None or any(name != "append" for name, _ in entries):
        return None
    return [args[0] for _, args in entries]


@method(kinds.CONTAINERS, "__len__")
def _length(space: Space, container: Value) -> Outcome:
    """The length of a list that is only added to is a number like any other, and may change."""
    if type(container) is not Obj or container.source is None or (appended := _appended(container)) is None:
        return space.length(container)
    space.note_read(container)
    seen = container.items_seen = container.items_seen or {}
    if len not in seen:
        seen[len] = space.gate.load(container.source, len)
    return space.call(operator.add, (seen[len], len(appended))) if appended else space.force(seen[len])


def _sequence_rules(cls: type) -> None:
    getitem = vars(cls)["__getitem__"]

    @method(cls, "__getitem__")
    def get(space: Space, sequence: Value, key: Value) -> Outcome:
        index = key if type(key) is int else as_index(space, key)
        if index is MISSING:
            return space.call(_with_index, (getitem, sequence, key))
        if cls is list and type(sequence) is Obj and sequence.data is None and type(index) is int:
            found = _item_from_outside(space, sequence, index)
            if found is not MISSING:
                return found
        result: Value = space.native(space.contents(sequence).__getitem__, index)
        return _like(space, cls, result) if type(index) is slice else result

    if cls is deque:
        return

    @method(cls, "__add__")
    def concatenate(space: Space, sequence: Value, other: Value) -> Value:
        base = list if cls is list else tuple
        if not issubclass(space.type_of(other), base):
            if cls is torch.Size:
                return NOT_IMPLEMENTED
            name = base.__name__
            raise space.type_error(f'can only concatenate {name} (not "{{}}") to {name}', other)
        return _like(space, cls, space.contents(sequence) + space.contents(space.force(other)))

    @method(cls, "__mul__ __rmul__")
    def repeat(space: Space, sequence: Value, times: Value) -> Value:
        count = _repetitions(space, sequence, times)
        if count is MISSING:
            return DECLINED
        return _like(space, cls, space.native(operator.mul, space.contents(sequence), count))


def _repetitions(space: Space, sequence: Value, times: Value) -> Any:
    count = as_index(space, times)
    if count is MISSING and space.classes.lookup(space.type_of(times), "__index__") is MISSING:
        raise space.type_error("can't multiply sequence by non-int of type '{}'", times)
    if type(count) is int and count * space.length(sequence) > config.max_steps:
        raise GiveUp(f"a sequence of more than {config.max_steps:,} items is made")
    return count


for _cls in (list, tuple, deque, torch.Size):
    _sequence_rules(_cls)


def _item_from_outside(space: Space, sequence: Obj, index: int) -> Value:
    """One item of a list, whose length and other items then need no facts."""
    source = sequence.source
    assert source is not None
    appended = _appended(sequence)
    if appended and -len(appended) <= index < 0:
        return appended[index]
    index += len(appended or ()) if index < 0 else 0
    seen = sequence.items_seen = sequence.items_seen or {}
    if appended is not None and index not in seen and (item := space.gate.list_item(source, index)) is not None:
        seen[index] = item
    space.note_read(sequence)
    return MISSING if appended is None else seen.get(index, MISSING)


@method((list, deque), "append")
def _append(space: Space, sequence: Obj, item: Value) -> None:
    space.add_item(sequence, "append", item)


@method(list, "extend")
def _extend(space: Space, sequence: Obj, iterable: Value) -> Outcome:
    space.journal.check_barrier(sequence)
    items = drain(space, iterable)
    if items is None:
        hints = [space.classes.lookup(space.type_of(iterable), name) for name in ("__len__", "__length_hint__")]
        return space.call(_append_each, (sequence, iterable, Obj in map(type, hints)))
    if sequence.source is None:
        sequence.data += items
    else:
        for item in items:
            space.add_item(sequence, "append", item)
    return None


def _append_each(sequence: list[Any], iterable: Iterable[Any], is_asked_its_length: bool) -> None:
    append, iterator = list.append, iter(iterable)
    if is_asked_its_length:
        operator.length_hint(iterable)
    while (item := next(iterator, DONE)) is not DONE:
        append(sequence, item)


@method(list, "__iadd__")
def _extend_in_place(space: Space, sequence: Obj, iterable: Value) -> Outcome:
    result = _extend(space, sequence, iterable)
    return space.then(result, itself, sequence) if isinstance(result, Frame) else sequence


@method(list, "__imul__")
def _repeat_in_place(space: Space, sequence: Obj, times: Value) -> Value:
    count = _repetitions(space, sequence, times)
    if count is MISSING:
        return DECLINED
    space.native(space.mutate, sequence, "__imul__", count)
    return sequence


def _mover(cls: type, name: str, indices: int) -> None:
    """A rule for a method whose first arguments are indices, and whose others are only stored."""
    original = vars(cls)[name]

    @method(cls, name)
    def move(space: Space, sequence: Obj, *args: Value) -> Outcome:
        if name == "__setitem__" and len(args) != 2:
            return DECLINED
        positions = [as_index(space, arg) for arg in args[:indices]]
        if MISSING in positions:
            return space.call(_with_index, (original, sequence, *args))
        rest = args[indices:]
        if name == "__setitem__" and type(positions[0]) is slice:
            items = drain(space, rest[0])
            if items is None:
                return space.then(space.call(list, rest), list.__setitem__, sequence, args[0])
            rest = (tuple(items),)
        return space.native(space.mutate, sequence, name, *positions, *rest)


for _cls in (list, deque):
    for _name in ("__setitem__", "__delitem__", "insert", "pop"):
        _mover(_cls, _name, 1)
    for _name in ("clear", "reverse"):
        _mover(_cls, _name, 0)
_mover(deque, "rotate", 1)
method(deque, "appendleft")(lambda space, sequence, item: space.add_item(sequence, "appendleft", item))
_mover(deque, "popleft", 0)
method(list, "copy")(lambda space, sequence: space.new(list, list(space.contents(sequence))))


@rule(list)
def _list(space: Space, iterable: Value = ()) -> Outcome:
    return _extend_in_place(space, space.new(list, []), iterable)


@method(list, "__init__")
def _init_list(space: Space, sequence: Obj, iterable: Value = ()) -> Outcome:
    return space.call(_refill, (list, sequence, iterable))


def _refill(cls: Any, container: Any, iterable: Iterable[Any]) -> None:
    cls.clear(container)
    cls.extend(container, iterable)


@method(deque, "__init__")
def _init_deque(space: Space, sequence: Obj, iterable: Value = (), maxlen: Value = None) -> Outcome:
    if sequence.source is not None or sequence.data:
        return DECLINED
    maxlen = space.concrete(maxlen)
    sequence.data, sequence.members = space.native(deque, (), maxlen), {"maxlen": maxlen}
    return space.call(_refill, (deque, sequence, iterable))


RECIPES[deque] = lambda _, made: (remake, made.cls, (), made.data.maxlen)


@rule(tuple)
def _tuple(space: Space, iterable: Value = ()) -> Outcome:
    if type(iterable) is tuple or space.type_of(iterable) is tuple:
        return iterable
    items = drain(space, iterable)
    return space.call(_gather, (iterable,)) if items is None else tuple(items)


def _gather(iterable: Iterable[Any]) -> tuple[Any, ...]:
    return tuple([item for item in iterable])  # unlike `list`, `tuple` asks for no length


@rule(tuple.__new__)
def _new_tuple(space: Space, cls: Value, iterable: Value = ()) -> Outcome:
    items = _tuple(space, iterable)
    if space.force(cls) is tuple:
        return items
    if isinstance(items, Frame):
        return space.then(items, tuple.__new__, cls)
    return allocate(space, cls, tuple, space.force(items))


@rule(torch.Size)
def _size(space: Space, iterable: Value = ()) -> Outcome:
    items = _tuple(space, iterable)
    if isinstance(items, Frame):
        return space.then(items, torch.Size)
    items = tuple(space.contents(space.force(items)))
    if any(space.type_of(item) is not int for item in items):
        return space.fold(torch.Size, (items,), {})
    return space.new(torch.Size, items)


@method(torch.Size, "__radd__")
def _prepend_to_size(space: Space, size: Obj, other: Value) -> Value:
    if not issubclass(space.type_of(other), tuple):
        return NOT_IMPLEMENTED
    return _like(space, torch.Size, space.contents(space.force(other)) + space.contents(size))


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):  # a tuple's, which are wrapped anew
    method(torch.Size, _name)(traced(getattr(tuple, _name)))
rule(torch.Size.numel)(traced(lambda size: math.prod(size)))
RECIPES[torch.Size] = lambda _, made: (torch.Size, made.data)


@family
def _new_struct_sequence(real: Any) -> Any:
    owner = getattr(real, "__self__", None) if type(real) is types.BuiltinFunctionType else None
    if not isinstance(owner, type) or real.__name__ != "__new__" or not kinds.is_struct_sequence(owner):
        return None

    def new(space: Space, cls: Value, iterable: Value) -> Outcome:
        if space.type_of(iterable) not in (tuple, list, range):
            return space.then(space.call(list, (iterable,)), real, cls)
        items = drain(space, iterable)
        assert items is not None
        made = space.native(owner, items)
        value = space.new(owner, tuple(made))
        value.members = {n: getattr(made, n) for n, d in vars(owner).items() if type(d) is types.MemberDescriptorType}
        return value if len(items) == len(made) else DECLINED

    return new
