"""`iter`, `next` and `reversed`."""

import types
from collections.abc import Callable, Iterator
from typing import Any

from polyfills.naming import wrong_result
from polyfills.registry import untraceable
from tracer.errors import GiveUp, Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Cursor, Obj, Value
from tracer.lowering import steps
from tracer.lowering.routine import DONE
from tracer.machine.frame import Frame, Resumer
from tracer.rules.defining import family, rule
from tracer.rules.python import generators
from tracer.rules.python.adapters import next_adapted
from tracer.rules.python.cursors import cursor, is_plain, take, take_from_outside
from tracer.settings import config
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space

_ADAPTERS = (zip, map, filter, enumerate)
_READABLE = frozenset(type(iter(each)) for each in ([0], (0,), range(1), "", "\N{DEGREE SIGN}"))
"""Iterators from outside whose items can be read without taking them."""


def drain(space: Space, iterable: Value) -> list[Value] | None:
    """All the items of `iterable`, if getting them runs no Python. Otherwise nothing is taken."""
    iterable = space.force(iterable)
    if type(iterable) is tuple:
        return list(iterable)
    if type(iterable) is range and iterable[config.max_steps :]:
        raise GiveUp(f"a range of more than {config.max_steps:,} items is listed")
    if not is_plain(space, iterable):
        maker = space.classes.lookup(space.type_of(iterable), "__iter__")
        if (
            type(maker) is not types.WrapperDescriptorType
            or space.classes.lookup(maker.__objclass__, "__next__") is not MISSING
        ):
            return None
        if maker.__objclass__ is list or maker.__objclass__ is tuple:
            return list(space.contents(iterable))
        iterable = space.result_of(maker, iterable)
        if not is_plain(space, iterable):
            return None
    items = []
    while (item := take(space, iterable)) is not DONE:
        items.append(item)
        if len(items) > config.max_steps:
            raise GiveUp(f"an iterator gives more than {config.max_steps:,} items")
    return items


@rule(iter)
def _iter(space: Space, iterable: Value, sentinel: Value = MISSING) -> Outcome:
    if sentinel is not MISSING:
        return space.call(_CallIterator, (iterable, sentinel)) if space.result_of(callable, iterable) else DECLINED
    iterable = space.force(iterable)
    result = space.call_special(iterable, "__iter__")
    if result is not MISSING:
        is_checked = type(result) is Cursor or result is iterable
        return result if is_checked else space.then(result, _check_iterator, space.visible_type(iterable))
    cls = space.type_of(iterable)
    if space.classes.lookup(cls, "__iter__") is None or space.classes.lookup(cls, "__getitem__") is MISSING:
        raise space.type_error("'{}' object is not iterable", iterable)
    return space.call(_IndexIterator, (iterable, 0, 1))


def _check_iterator(owner: type, result: Any) -> Any:
    if not hasattr(type(result), "__next__"):
        raise wrong_result(owner, "__iter__", "an iterator", result)
    return result


@rule(reversed)
def _reversed(space: Space, sequence: Value) -> Outcome:
    sequence = space.force(sequence)
    result = space.call_special(sequence, "__reversed__")
    if result is not MISSING:
        return result
    cls = space.type_of(sequence)
    getitem = space.classes.lookup(cls, "__getitem__")
    if getitem is MISSING or space.classes.lookup(cls, "__reversed__") is None:
        raise space.type_error("'{}' object is not reversible", sequence)
    if type(getitem) is types.WrapperDescriptorType and issubclass(cls, (tuple, str, bytes)):
        return cursor(space, reversed, sequence)
    return space.call(_backwards, (sequence,))


def _backwards(sequence: Any) -> _IndexIterator:
    return _IndexIterator(sequence, len(sequence) - 1, -1)


class _IndexIterator:
    def __init__(self, sequence: Any, index: int, step: int) -> None:
        self._sequence, self._index, self._step = sequence, index, step

    def __iter__(self) -> _IndexIterator:
        return self

    def __length_hint__(self, *_: object) -> Any:
        untraceable("the state of an iterator over a sequence is used")

    __reduce__ = __setstate__ = __length_hint__

    def __next__(self) -> Any:
        if self._index >= 0:
            try:
                item = self._sequence[self._index]
            except IndexError, StopIteration:
                self._index = -1
            else:
                self._index += self._step
                return item
        raise StopIteration


class _CallIterator:
    def __init__(self, function: Callable[[], Any] | None, sentinel: Any) -> None:
        self._function, self._sentinel = function, sentinel

    def __iter__(self) -> _CallIterator:
        return self

    def __next__(self) -> Any:
        if self._function is not None:
            item = self._function()
            if self._function is not None and item is not self._sentinel and not self._sentinel == item:  # noqa: SIM201
                return item
            self._function = None
        raise StopIteration


@rule(next)
def _next(space: Space, iterator: Value, default: Value = MISSING) -> Outcome:
    iterator = space.force(iterator)
    if is_plain(space, iterator):
        item: Outcome = take(space, iterator)
    elif type(iterator) is not Obj:
        return _next_by_method(space, iterator, default)
    elif iterator.cls is types.GeneratorType and iterator.source is None:
        return generators.resume(space, iterator, None, Resumer.SEND if default is MISSING else default)
    elif iterator.cls in _READABLE:
        item = take_from_outside(space, iterator)
    elif iterator.cls in _ADAPTERS and (iterator.source is None or iterator.cls is not enumerate):
        item = next_adapted(space, iterator)
        if isinstance(item, Frame):
            if default is MISSING:
                return space.then(item, _or_stop)
            return item if default is DONE else space.then(item, _or_default, default)
    else:
        return _next_by_method(space, iterator, default)
    if item is not DONE:
        return item
    if default is MISSING:
        raise space.error(StopIteration)
    return default


def _or_stop(item: Any) -> Any:
    if item is DONE:
        raise StopIteration
    return item


def _or_default(default: Any, item: Any) -> Any:
    return default if item is DONE else item


def _next_by_method(space: Space, iterator: Value, default: Value) -> Outcome:
    advance = space.classes.lookup(space.type_of(iterator), "__next__")
    if advance is MISSING:
        raise space.type_error("'{}' object is not an iterator", iterator)
    if type(advance) is types.WrapperDescriptorType:
        raise Unsupported(
            f"the next item of a {space.type_name(iterator)} from outside the graph is taken",
            "Pass a list, or make the iterator inside the compiled function.",
        )
    if default is MISSING:
        return space.call_unbound(advance, iterator, ())
    return space.call(_next_or_default, (iterator, default))


def _next_or_default(iterator: Iterator[Any], default: Any) -> Any:
    try:
        return next(iterator)
    except StopIteration:
        return default


@family
def _iterator_slots(real: Any) -> Any:
    if type(real) in kinds.METHOD_DESCRIPTORS and "__next__" in vars(real.__objclass__):
        cls, name = real.__objclass__, real.__name__
        if name == "__length_hint__":
            return lambda space, it: it.data.__length_hint__() if type(it := space.force(it)) is Cursor else DECLINED
        if cls.__module__ in ("builtins", "collections", "_collections", "itertools"):
            if name == "__iter__":
                return lambda space, iterator: space.force(iterator)
            if name == "__next__":
                return lambda space, it: _next(space, it) if space.type_of(it) is cls else DECLINED
    return None


@rule(steps.unpack)
def _unpack(space: Space, iterable: Value, count: int) -> Value:
    iterable = space.force(iterable)
    maker = space.classes.lookup(space.type_of(iterable), "__iter__")
    if maker is tuple.__iter__ or maker is list.__iter__:
        items = space.contents(iterable)
        if len(items) == count:
            return tuple(items)
    return DECLINED
