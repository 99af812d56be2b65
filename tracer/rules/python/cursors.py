"""Iterators whose next item can be had without running Python."""

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from tracer.errors import BreakEarlier, Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Cursor, Obj, Value
from tracer.lowering.routine import DONE
from tracer.rules.defining import method
from tracer.space.rulebook import RECIPES
from tracer.space.space import Space


def cursor(space: Space, maker: Callable[[Any], Any], origin: Value, data: Any = MISSING) -> Cursor:
    """The iterator that `maker(origin)` gives. It runs over `data`, or else the contents."""
    native = maker(space.contents(origin) if data is MISSING else data)
    return Cursor(type(native), space.step, native, maker, origin)


def _iterates(cls: type, name: str) -> None:
    maker = vars(cls)[name]
    method(cls, name)(lambda space, container: cursor(space, maker, container))


for _cls in (list, tuple, dict, collections.OrderedDict, collections.deque, str, bytes, range):
    for _name in {"__iter__", "__reversed__"}.intersection(vars(_cls)):
        _iterates(_cls, _name)


def is_plain(space: Space, iterator: Value) -> bool:
    """Whether taking an item runs no Python."""
    if type(iterator) is Cursor:
        return True
    if type(iterator) is not Obj or iterator.source is not None:
        return False
    if iterator.cls is enumerate:
        return is_plain(space, iterator.data[0])
    return iterator.cls is zip and all(is_plain(space, each) for each in iterator.data[1:])


def take(space: Space, iterator: Any) -> Value:
    """The next item of a plain iterator, or DONE."""
    if iterator.born < space.journal.barrier:
        space.journal.check_barrier(iterator)
    space.journal.changed_at = space.step
    if type(iterator) is Cursor:
        try:
            item = next(iterator.data, DONE)
        except RuntimeError as error:  # the container has changed size
            raise space.adopt_error(error) from None
        iterator.taken += 1
        iterator.is_exhausted = item is DONE
        return item
    if iterator.cls is enumerate:
        inner, count = iterator.data
        item = take(space, inner)
        if item is DONE:
            return DONE
        iterator.data = (inner, count + 1)
        return count, item
    return take_from_each(space, zip, iterator.data[0], iterator.data[1:])


def take_from_each(space: Space, cls: type, strict: bool, iterators: tuple[Value, ...]) -> Value:
    items: list[Value] = []
    for each in iterators:
        item = take(space, each)
        if item is DONE:
            if strict and items:
                raise space.error(ValueError, uneven(cls, len(items), "shorter"))
            for position in range(1, len(iterators) if strict else 0):
                if take(space, iterators[position]) is not DONE:
                    raise space.error(ValueError, uneven(cls, position, "longer"))
            return DONE
        items.append(item)
    return tuple(items) or DONE


def uneven(cls: type, position: int, how: str) -> str:
    earlier = "argument 1" if position == 1 else f"arguments 1-{position}"
    return f"{cls.__name__}() argument {position + 1} is {how} than {earlier}"


def _sequence_of(iterator: Any) -> object:
    return iterator.__reduce__()[1][0]


def _has_more_than(iterator: Any, count: int) -> bool:
    return bool(iterator.__length_hint__() > count)


def _peek(iterator: Any, ahead: int) -> object:
    _, (sequence,), index = iterator.__reduce__()
    return sequence[(index or 0) + ahead]


def take_from_outside(space: Space, iterator: Obj) -> Value:
    source, gate = iterator.source, space.gate
    assert source is not None
    space.note_identity(iterator)
    space.note_read(iterator)
    if iterator.data is None:
        is_of_list = iterator.cls is type(iter([]))
        iterator.data = (space.force(gate.load(source, _sequence_of)) if is_of_list else None, 0)
    sequence, taken = iterator.data
    if sequence is not None and sequence.writes is not None:
        raise Unsupported("a list is changed while an iterator from outside the graph reads it")
    has_more = gate.probe(_has_more_than, source, taken)
    space.journal.add_effect(next, iterator, None)
    iterator.data = (sequence, taken + has_more)
    return gate.load(source, _peek, taken) if has_more else DONE


def _advanced(maker: Callable[[Any], Iterator[Any]], origin: Any, count: int | None) -> Iterator[Any]:
    iterator = maker(origin)
    collections.deque(itertools.islice(iterator, count), maxlen=0)
    return iterator


def _recipe(space: Space, iterator: Cursor) -> tuple[Any, ...]:
    """A new iterator is only like the old if the container has kept its size, or a list has grown."""
    container = space.contents(iterator.origin)
    if issubclass(space.type_of(iterator.origin), kinds.DICT_VIEWS):
        container = space.contents(container[0])
    growth = 0 if iterator.is_exhausted or type(container) is range else len(container) - iterator.size
    is_new = type(iterator.origin) is Obj and not iterator.origin.source
    is_reordered = is_new and isinstance(container, (set, frozenset))
    if growth < 0 or (growth and iterator.maker is not list.__iter__) or (is_reordered and not iterator.is_exhausted):
        raise BreakEarlier(
            iterator.born, Unsupported("an iterator over a new set or a changed container is needed outside the graph")
        )
    return _advanced, iterator.maker, iterator.origin, None if iterator.is_exhausted else iterator.taken


RECIPES[Cursor] = _recipe
