"""`iter` and `next`, and the iterators of the builtins module."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

from tracer.errors import GiveUp, Unsupported
from tracer.guards.gate import HOLE
from tracer.heap import kinds
from tracer.heap.values import MISSING, Cursor, Obj, Value
from tracer.lowering import steps
from tracer.lowering.program import DONE
from tracer.machine.frame import Resumer
from tracer.rules.python import generators
from tracer.settings import config
from tracer.space.rulebook import DECLINED, RECIPES, family, indivisible, intrinsic, method, rule
from tracer.space.space import Space

_ADAPTERS = (zip, map, filter, enumerate)
_READABLE = frozenset(type(iter(each)) for each in ([], (), range(1), "", "\N{DEGREE SIGN}"))
"""Iterators from outside whose items can be read without taking them."""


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


def _is_plain(space: Space, iterator: Value) -> bool:
    """Whether taking an item runs no Python."""
    if type(iterator) is Cursor:
        return True
    if type(iterator) is not Obj or iterator.source is not None:
        return False
    if iterator.cls is enumerate:
        return _is_plain(space, iterator.data[0])
    return iterator.cls is zip and all(_is_plain(space, each) for each in iterator.data[1:])


def _take(space: Space, iterator: Any) -> Value:
    """The next item of a plain iterator, or DONE."""
    if iterator.born < space.barrier:
        space.check_barrier(iterator)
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
        item = _take(space, inner)
        if item is DONE:
            return DONE
        iterator.data = (inner, count + 1)
        return count, item
    return _take_from_each(space, zip, iterator.data[0], iterator.data[1:])


def _take_from_each(space: Space, cls: type, strict: bool, iterators: tuple[Value, ...]) -> Value:
    items = []
    for each in iterators:
        item = _take(space, each)
        if item is DONE:
            if strict and items:
                raise space.error(ValueError, _uneven(cls, len(items), "shorter"))
            for position in range(1, len(iterators) if strict else 0):
                if _take(space, iterators[position]) is not DONE:
                    raise space.error(ValueError, _uneven(cls, position, "longer"))
            return DONE
        items.append(item)
    return tuple(items) or DONE


def _uneven(cls: type, position: int, how: str) -> str:
    earlier = "argument 1" if position == 1 else f"arguments 1-{position}"
    return f"{cls.__name__}() argument {position + 1} is {how} than {earlier}"


def drain(space: Space, iterable: Value) -> list[Value] | None:
    """All the items of `iterable`, if getting them runs no Python. Otherwise nothing is taken."""
    iterable = space.force(iterable)
    if type(iterable) is tuple:
        return list(iterable)
    if type(iterable) is range and iterable[config.max_steps :]:
        raise GiveUp(f"a range of more than {config.max_steps:,} items is listed")
    if not _is_plain(space, iterable):
        maker = space.lookup(space.type_of(iterable), "__iter__")
        if (
            type(maker) is not types.WrapperDescriptorType
            or space.lookup(maker.__objclass__, "__next__") is not MISSING
        ):
            return None
        if maker.__objclass__ is list or maker.__objclass__ is tuple:
            return list(space.contents(iterable))
        iterable = space.call(maker, (iterable,))
        if not _is_plain(space, iterable):
            return None
    items = []
    while (item := _take(space, iterable)) is not DONE:
        items.append(item)
        if len(items) > config.max_steps:
            raise GiveUp(f"an iterator gives more than {config.max_steps:,} items")
    return items


@rule(iter)
def _iter(space: Space, iterable: Value, sentinel: Value = MISSING) -> Value:
    if sentinel is not MISSING:
        return space.call(_CallIterator, (iterable, sentinel))
    iterable = space.force(iterable)
    result = space.call_special(iterable, "__iter__")
    if result is not MISSING:
        is_checked = type(result) is Cursor or result is iterable
        return result if is_checked else space.then(result, _check_iterator)
    cls = space.type_of(iterable)
    if space.lookup(cls, "__iter__") is None or space.lookup(cls, "__getitem__") is MISSING:
        raise space.type_error("'{}' object is not iterable", iterable)
    return space.call(_IndexIterator, (iterable, 0, 1))


def _check_iterator(result: Any) -> Any:
    if not hasattr(type(result), "__next__"):
        raise TypeError(f"iter() returned non-iterator of type {type(result).__name__!r}")
    return result


@rule(reversed)
def _reversed(space: Space, sequence: Value) -> Value:
    sequence = space.force(sequence)
    result = space.call_special(sequence, "__reversed__")
    if result is not MISSING:
        return result
    cls = space.type_of(sequence)
    getitem = space.lookup(cls, "__getitem__")
    if getitem is MISSING or space.lookup(cls, "__reversed__") is None:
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

    def __next__(self) -> Any:
        if self._index >= 0:
            try:
                item = self._sequence[self._index]
            except (IndexError, StopIteration):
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
            if item is not self._sentinel and not self._sentinel == item:  # noqa: SIM201
                return item
            self._function = None
        raise StopIteration


@rule(next)
def _next(space: Space, iterator: Value, default: Value = MISSING) -> Value:
    iterator = space.force(iterator)
    if _is_plain(space, iterator):
        item = _take(space, iterator)
    else:
        cls = space.type_of(iterator)
        if cls is types.GeneratorType and iterator.source is None:
            return generators.resume(
                space, iterator, None, Resumer.SEND if default is MISSING else default
            )
        if cls in _READABLE:
            item = _take_from_outside(space, iterator)
        elif cls in _ADAPTERS and (iterator.source is None or cls is not enumerate):
            item = _next_adapted(space, iterator)
            if space.is_frame(item):
                return (
                    item
                    if default is DONE
                    else space.then(item, _or_stop, *[default][: default is not MISSING])
                )
        else:
            return _next_by_method(space, iterator, default)
    if item is not DONE:
        return item
    if default is MISSING:
        raise space.error(StopIteration)
    return default


def _or_stop(*default_then_item: Any) -> Any:
    if default_then_item[-1] is not DONE or len(default_then_item) == 2:
        return default_then_item[-1 if default_then_item[-1] is not DONE else 0]
    raise StopIteration


def _next_by_method(space: Space, iterator: Value, default: Value) -> Value:
    advance = space.lookup(space.type_of(iterator), "__next__")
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
            return lambda space, it: (
                operator.length_hint(it.data) if type(it := space.force(it)) is Cursor else DECLINED
            )
        if cls.__module__ in ("builtins", "collections", "_collections", "itertools"):
            is_exact = lambda space, it: space.type_of(it) is cls  # noqa: E731
            if name == "__iter__":
                return lambda space, iterator: space.force(iterator)
            if name == "__next__":
                return lambda space, it: _next(space, it) if is_exact(space, it) else DECLINED
    return None


def peek(iterator: Any, ahead: int) -> Any:
    _, (sequence,), index = iterator.__reduce__()
    return sequence[(index or 0) + ahead]


def _take_from_outside(space: Space, iterator: Obj) -> Value:
    source, gate = iterator.source, space.gate
    assert source is not None
    space.note_identity(iterator)
    if iterator.data is None:
        sequence = None
        if iterator.cls is type(iter([])):
            real = source.real.__reduce__()[1][0]
            sequence = space.force(gate.child(source, real, f"{HOLE}.__reduce__()[1][0]"))
        iterator.data = (sequence, 0)
    sequence, taken = iterator.data
    if sequence is not None and sequence.journal is not None:
        raise Unsupported("a list is changed while an iterator from outside the graph reads it")
    has_more = source.real.__length_hint__() > taken
    source.expect(f"({HOLE}.__length_hint__() > {taken})", "is", str(has_more))
    space.add_effect(next, iterator, None)
    iterator.data = (sequence, taken + has_more)
    return (
        gate.child(source, peek(source.real, taken), f"{gate.constant(peek)}({HOLE}, {taken})")
        if has_more
        else DONE
    )


# zip, map, filter and enumerate. Their `data` is what they were made from:
# (strict, *iterators), (function, strict, *iterators), (function, iterator), (iterator, count).


def _make_adapter(
    space: Space, cls: type, before: tuple[Value, ...], iterables: Any, after: Any = ()
) -> Value:
    forced = [space.force(each) for each in iterables]
    makers = [space.lookup(space.type_of(each), "__iter__") for each in forced]
    if any(type(maker) is not types.WrapperDescriptorType for maker in makers):
        return space.call(_iterate_then_make, (cls, before, tuple(forced), after))
    iterators = [_iter(space, each) for each in forced]
    if any(map(space.is_frame, iterators)):
        return space.call(_iterate_then_make, (cls, before, tuple(forced), after))
    return space.new(cls, (*before, *iterators, *after))


@indivisible
def _iterate_then_make(cls: type, before: Any, iterables: Any, after: Any) -> Any:
    return _adapter(cls, *before, *[iter(each) for each in iterables], *after)


@intrinsic
def _adapter(space: Space, cls: type, *parts: Value) -> Value:
    return space.new(cls, tuple(map(space.force, parts)))


@rule(zip)
def _zip(space: Space, *iterables: Value, strict: Value = False) -> Value:
    return _make_adapter(space, zip, (bool(space.concrete(strict)),), iterables)


@rule(map)
def _map(space: Space, function: Value, first: Value, *rest: Value, **strict: Value) -> Value:
    if strict:
        space.native(map, len, (), **strict)
    return _make_adapter(
        space, map, (function, any(map(space.concrete, strict.values()))), (first, *rest)
    )


@rule(filter)
def _filter(space: Space, function: Value, iterable: Value) -> Value:
    return _make_adapter(space, filter, (function,), (iterable,))


@rule(enumerate)
def _enumerate(space: Space, iterable: Value, start: Value = 0) -> Value:
    if space.type_of(start) is not int:
        return DECLINED
    return _make_adapter(space, enumerate, (), (iterable,), (space.concrete(start),))


def _parts(space: Space, adapter: Obj) -> tuple[Value, ...]:
    if adapter.data is None:
        source = adapter.source
        assert source is not None
        _, parts, *strict = space.force(
            space.gate.child(source, source.real.__reduce__(), f"{HOLE}.__reduce__()")
        )
        parts = space.force(parts)
        if adapter.cls is not filter:
            position = 1 if adapter.cls is map else 0
            parts = (*parts[:position], any(map(space.force, strict)), *parts[position:])
        adapter.data = parts
    return adapter.data  # type: ignore[no-any-return]


def _next_adapted(space: Space, adapter: Obj) -> Value:
    """A frame that returns the next item or DONE, or that result."""
    parts = _parts(space, adapter)
    if adapter.cls is zip:
        return space.call(_next_zipped, (zip, parts[0], parts[1:]))
    if adapter.cls is filter:
        return space.call(_next_filtered, parts)
    if adapter.cls is enumerate:
        space.check_barrier(adapter)
        item = _next(space, parts[0], DONE)
        adapter.data = (parts[0], parts[1] + 1)
        return space.then(item, _numbered, parts[1])
    function, strict, *iterators = parts
    if all(_is_plain(space, each) for each in iterators):
        items = _take_from_each(space, map, strict, tuple(iterators))
        return DONE if items is DONE else space.call(_apply, (function, items))
    return space.then(space.call(_next_zipped, (map, strict, tuple(iterators))), _apply, function)


def _next_zipped(cls: type, strict: bool, iterators: tuple[Iterator[Any], ...]) -> Any:
    items: tuple[Any, ...] = ()
    for iterator in iterators:
        item = next(iterator, DONE)
        if item is DONE:
            if strict and items:
                raise ValueError(_uneven(cls, len(items), "shorter"))
            for position in range(1, len(iterators) if strict else 0):
                if next(iterators[position], DONE) is not DONE:
                    raise ValueError(_uneven(cls, position, "longer"))
            return DONE
        items += (item,)
    return items or DONE


def _next_filtered(function: Any, iterator: Iterator[Any]) -> Any:
    try:
        while True:
            item = next(iterator)
            if item if function is None else function(item):
                return item
    except StopIteration:
        return DONE


def _numbered(count: int, item: Any) -> Any:
    return DONE if item is DONE else (count, item)


def _apply(function: Callable[..., Any], items: Any) -> Any:
    try:
        return DONE if items is DONE else function(*items)
    except StopIteration:
        return DONE


def _make_zip(strict: bool, *iterators: Any) -> Any:
    return zip(*iterators, strict=strict)


def _make_map(function: Any, strict: bool, *iterators: Any) -> Any:
    return map(function, *iterators, **({"strict": True} if strict else {}))


for _cls, _maker in {zip: _make_zip, map: _make_map, filter: filter, enumerate: enumerate}.items():
    RECIPES[_cls] = lambda _, made, maker=_maker: (maker, *made.data)  # type: ignore[misc]


@rule(steps.unpack)
def _unpack(space: Space, iterable: Value, count: int) -> Value:
    iterable = space.force(iterable)
    maker = space.lookup(space.type_of(iterable), "__iter__")
    if maker is tuple.__iter__ or maker is list.__iter__:
        items = space.contents(iterable)
        if len(items) == count:
            return tuple(items)
    return DECLINED
