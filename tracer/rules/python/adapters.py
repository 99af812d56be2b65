"""`zip`, `map`, `filter` and `enumerate`.

The `data` of each is what it was made from: `(strict, *iterators)`, `(function, strict, *iterators)`,
`(function, iterator)` and `(iterator, count)`.
"""

import types
from collections.abc import Callable, Iterator
from typing import Any

from tracer.heap.values import Obj, Value
from tracer.lowering.routine import DONE
from tracer.machine.frame import Frame
from tracer.rules.defining import indivisible, intrinsic, rule
from tracer.rules.python.conversions import as_flag
from tracer.rules.python.cursors import is_plain, take_from_each, uneven
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space


def _make_adapter(space: Space, cls: type, before: tuple[Value, ...], iterables: Any, after: Any = ()) -> Outcome:
    forced = [space.force(each) for each in iterables]
    makers = [space.classes.lookup(space.type_of(each), "__iter__") for each in forced]
    if all(type(maker) is types.WrapperDescriptorType for maker in makers):
        iterators = [space.call(iter, (each,)) for each in forced]
        if not any(isinstance(each, Frame) for each in iterators):
            return space.new(cls, (*before, *iterators, *after))
    return space.call(_iterate_then_make, (cls, before, tuple(forced), after))


@indivisible
def _iterate_then_make(cls: type, before: Any, iterables: Any, after: Any) -> Any:
    return _adapter(cls, *before, *[iter(each) for each in iterables], *after)


@intrinsic
def _adapter(space: Space, cls: type, *parts: Value) -> Value:
    return space.new(cls, tuple(map(space.force, parts)))


@rule(zip)
def _zip(space: Space, *iterables: Value, strict: Value = False) -> Outcome:
    return _make_adapter(space, zip, (as_flag(space, strict),), iterables)


@rule(map)
def _map(space: Space, function: Value, first: Value, *rest: Value, **strict: Value) -> Outcome:
    if strict:
        space.native(map, len, (), **strict)
    return _make_adapter(space, map, (function, as_flag(space, strict.get("strict"))), (first, *rest))


@rule(filter)
def _filter(space: Space, function: Value, iterable: Value) -> Outcome:
    return _make_adapter(space, filter, (function,), (iterable,))


@rule(enumerate)
def _enumerate(space: Space, iterable: Value, start: Value = 0) -> Outcome:
    if space.type_of(start) is not int:
        return DECLINED
    return _make_adapter(space, enumerate, (), (iterable,), (space.concrete(start),))


def _parts(space: Space, adapter: Obj) -> tuple[Value, ...]:
    if adapter.data is None:
        assert adapter.source is not None
        _, given, *strict = space.concrete(space.gate.load(adapter.source, adapter.cls.__reduce__))
        parts = space.concrete(given)
        if adapter.cls is not filter:
            position = 1 if adapter.cls is map else 0
            parts = (*parts[:position], any(map(space.force, strict)), *parts[position:])
        adapter.data = parts
    return adapter.data  # type: ignore[no-any-return]


def next_adapted(space: Space, adapter: Obj) -> Outcome:
    """A frame that returns the next item or DONE, or that result."""
    parts = _parts(space, adapter)
    if adapter.cls is zip:
        return space.call(_next_zipped, (zip, parts[0], parts[1:]))
    if adapter.cls is filter:
        return space.call(_next_filtered, parts)
    if adapter.cls is enumerate:
        return space.call(_next_numbered, (adapter, parts[0]))
    function, strict, *iterators = parts
    if all(is_plain(space, each) for each in iterators):
        items = take_from_each(space, map, bool(strict), tuple(iterators))
        return DONE if items is DONE else space.call(_apply, (function, items))
    return space.then(space.call(_next_zipped, (map, strict, tuple(iterators))), _apply, function)


def _next_zipped(cls: type, strict: bool, iterators: tuple[Iterator[Any], ...]) -> Any:
    items: tuple[Any, ...] = ()
    for iterator in iterators:
        item = next(iterator, DONE)
        if item is DONE:
            if strict and items:
                raise ValueError(uneven(cls, len(items), "shorter"))
            for position in range(1, len(iterators) if strict else 0):
                if next(iterators[position], DONE) is not DONE:
                    raise ValueError(uneven(cls, position, "longer"))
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


@indivisible
def _next_numbered(adapter: Any, iterator: Iterator[Any]) -> Any:
    item = next(iterator, DONE)
    return DONE if item is DONE else (_take_number(adapter), item)


@intrinsic
def _take_number(space: Space, adapter: Obj) -> Value:
    space.journal.check_barrier(adapter)
    iterator, count = adapter.data
    adapter.data = (iterator, count + 1)
    return int(count)


def _apply(function: Callable[..., Any], items: Any) -> Any:
    try:
        return DONE if items is DONE else function(*items)
    except StopIteration:
        return DONE


def _make_zip(strict: bool, *iterators: Any) -> Any:
    return zip(*iterators, strict=strict)


def _make_map(function: Any, strict: bool, *iterators: Any) -> Any:
    return map(function, *iterators, strict=strict)


for _cls, _maker in {zip: _make_zip, map: _make_map, filter: filter, enumerate: enumerate}.items():
    RECIPES[_cls] = lambda _, made, maker=_maker: (maker, *made.data)  # type: ignore[misc]
