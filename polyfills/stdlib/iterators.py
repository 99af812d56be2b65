"""The streaming iterators of `itertools`.

These are classes because a C iterator, unlike a generator, carries on after an exception. They
also ask an exhausted source again exactly where C does.
"""

import itertools
import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Self

from polyfills.registry import untraceable
from polyfills.stdlib._support import MISSING, AnyFunction, as_count, as_size, replaces

_TEE: Any = vars(itertools)["_tee"]


class StandIn:
    def __iter__(self) -> Self:
        return self


@replaces(itertools.accumulate)
class Accumulate(StandIn):
    def __init__(self, iterable: Iterable[Any], func: AnyFunction | None = None, *, initial: Any = None) -> None:
        self._source = iter(iterable)
        self._combine = operator.add if func is None else func
        self._initial = initial
        self._total = MISSING

    def __next__(self) -> Any:
        if self._initial is not None:
            self._total, self._initial = self._initial, None
        else:
            item = next(self._source)
            self._total = item if self._total is MISSING else self._combine(self._total, item)
        return self._total


@replaces(itertools.chain)
class Chain(StandIn):
    def __init__(self, *iterables: Iterable[Any]) -> None:
        self._sources: Iterator[Any] = iter(iterables)
        self._active: Any = None

    def __next__(self) -> Any:
        while True:
            if self._active is None:
                # Failing to open a source ends the chain; failing to read from one does not.
                sources, self._sources = self._sources, iter(())
                self._active = iter(next(sources))
                self._sources = sources
            item = next(self._active, MISSING)
            if item is not MISSING:
                return item
            self._active = None


@replaces(vars(itertools.chain)["from_iterable"])
def chain_from_iterable(cls: type, iterables: Iterable[Iterable[Any]], /) -> Chain:
    if cls is not itertools.chain:
        untraceable("a subclass of itertools.chain")
    chain = Chain()
    chain._sources = iter(iterables)
    return chain


@replaces(itertools.compress)
class Compress(StandIn):
    def __init__(self, data: Iterable[Any], selectors: Iterable[Any]) -> None:
        self._source, self._selectors = iter(data), iter(selectors)

    def __next__(self) -> Any:
        while True:
            item = next(self._source)
            if next(self._selectors):
                return item


def _is_number(value: object) -> bool:
    kind = type(value)
    has_method = hasattr(kind, "__index__") or hasattr(kind, "__int__") or hasattr(kind, "__float__")
    return has_method or issubclass(kind, complex)


@replaces(itertools.count)
class Count(StandIn):
    def __init__(self, start: Any = 0, step: Any = 1) -> None:
        if not (_is_number(start) and _is_number(step)):
            raise TypeError("a number is required")
        self._steps_by_one = isinstance(step, int) and int.__index__(step) == 1
        if self._steps_by_one and isinstance(start, int):
            start, step = int.__index__(start), 1
        self._upcoming, self._step = start, step

    def __next__(self) -> Any:
        current = self._upcoming
        self._upcoming = current + self._step
        return current

    def __repr__(self) -> str:
        if self._steps_by_one:
            return f"count({self._upcoming!r})"
        return f"count({self._upcoming!r}, {self._step!r})"


@replaces(itertools.cycle)
class Cycle(StandIn):
    def __init__(self, iterable: Iterable[Any], /) -> None:
        self._source: Iterator[Any] | None = iter(iterable)
        self._seen: list[Any] = []
        self._position = -1

    def __next__(self) -> Any:
        if self._source is not None:
            item = next(self._source, MISSING)
            if item is not MISSING:
                self._seen.append(item)
                return item
            self._source = None
        if not self._seen:
            raise StopIteration
        self._position = (self._position + 1) % len(self._seen)
        return self._seen[self._position]


@replaces(itertools.dropwhile)
class DropWhile(StandIn):
    def __init__(self, predicate: AnyFunction, iterable: Iterable[Any], /) -> None:
        self._predicate, self._source = predicate, iter(iterable)
        self._is_dropping = True

    def __next__(self) -> Any:
        item = next(self._source)
        while self._is_dropping and self._predicate(item):
            item = next(self._source)
        self._is_dropping = False
        return item


@replaces(itertools.takewhile)
class TakeWhile(StandIn):
    def __init__(self, predicate: AnyFunction, iterable: Iterable[Any], /) -> None:
        self._predicate, self._source = predicate, iter(iterable)

    def __next__(self) -> Any:
        item = next(self._source)
        if self._predicate(item):
            return item
        self._source = iter(())
        raise StopIteration


@replaces(itertools.filterfalse)
class FilterFalse(StandIn):
    def __init__(self, predicate: AnyFunction | None, iterable: Iterable[Any], /) -> None:
        self._predicate = bool if predicate is None else predicate
        self._source = iter(iterable)

    def __next__(self) -> Any:
        while True:
            item = next(self._source)
            if not self._predicate(item):
                return item


@replaces(itertools.groupby)
class GroupBy(StandIn):
    def __init__(self, iterable: Iterable[Any], key: AnyFunction | None = None) -> None:
        self._source, self._key_of = iter(iterable), key
        self._group_key = self._key = self._item = MISSING
        self._group: Group | None = None

    def __next__(self) -> tuple[Any, Group]:
        self._group = None
        while self._key is MISSING or (self._group_key is not MISSING and self._is_in_group()):
            self._read_ahead()
        self._group_key = self._key
        return self._key, Group(self, self._key)

    def _is_in_group(self) -> Any:
        return self._group_key is self._key or self._group_key == self._key

    def _read_ahead(self) -> None:
        item = next(self._source)
        self._key = item if self._key_of is None else self._key_of(item)
        self._item = item


@replaces(vars(itertools)["_grouper"])
class Group(StandIn):
    def __init__(self, parent: GroupBy, key: Any, /) -> None:
        self._parent, self._key = parent, key
        parent._group = self

    def __next__(self) -> Any:
        parent = self._parent
        if parent._group is not self:
            raise StopIteration
        if parent._item is MISSING:
            parent._read_ahead()
        if not (self._key is parent._key or self._key == parent._key):
            raise StopIteration
        item, parent._item, parent._key = parent._item, MISSING, MISSING
        return item


def _slice_argument(value: Any, default: int) -> int:
    """C reads anything unusable as -1."""
    if value is None:
        return default
    if type(value) is not int:
        try:
            value = operator.index(value)
        except Exception:
            return -1
    return value if -sys.maxsize <= value <= sys.maxsize else -1


@replaces(itertools.islice)
class ISlice(StandIn):
    def __init__(self, iterable: Iterable[Any], start: Any, stop: Any = MISSING, step: Any = None, /) -> None:
        if stop is MISSING:
            start, stop = None, start
        self._stop = _slice_argument(stop, sys.maxsize)
        if self._stop == -1:
            raise ValueError("Stop argument for islice() must be None or an integer: 0 <= x <= sys.maxsize.")
        self._wanted = _slice_argument(start, 0)
        if self._wanted < 0 or self._stop < 0:
            raise ValueError("Indices for islice() must be None or an integer: 0 <= x <= sys.maxsize.")
        self._step = _slice_argument(step, 1)
        if self._step < 1:
            raise ValueError("Step for islice() must be a positive integer or None.")
        self._source: Iterator[Any] | None = iter(iterable)
        self._consumed = 0

    def __next__(self) -> Any:
        source, self._source = self._source, None  # Any failure below ends the slice.
        if source is None:
            raise StopIteration
        wanted = self._wanted
        for _ in range(self._consumed, wanted):
            next(source)
        if wanted >= self._stop:
            raise StopIteration
        item = next(source)
        self._source, self._consumed = source, wanted + 1
        wanted += self._step
        self._wanted = wanted if wanted < self._stop else self._stop
        return item


@replaces(itertools.pairwise)
class Pairwise(StandIn):
    def __init__(self, iterable: Iterable[Any], /) -> None:
        self._source: Iterator[Any] = iter(iterable)
        self._previous = MISSING

    def __next__(self) -> tuple[Any, Any]:
        try:
            if self._previous is MISSING:
                self._previous = next(self._source)
            pair = self._previous, next(self._source)
        except BaseException:
            self._source = iter(())
            raise
        self._previous = pair[1]
        return pair


@replaces(itertools.repeat)
class Repeat(StandIn):
    def __init__(self, object: Any, times: Any = MISSING) -> None:
        self._item = object
        self._remaining = None if times is MISSING else max(as_size(times), 0)

    def __next__(self) -> Any:
        if self._remaining is not None:
            if not self._remaining:
                raise StopIteration
            self._remaining -= 1
        return self._item

    def __length_hint__(self) -> int:
        if self._remaining is None:
            raise TypeError("len() of unsized object")
        return self._remaining

    def __repr__(self) -> str:
        if self._remaining is None:
            return f"repeat({self._item!r})"
        return f"repeat({self._item!r}, {self._remaining})"


@replaces(itertools.starmap)
class StarMap(StandIn):
    def __init__(self, function: AnyFunction, iterable: Iterable[Any], /) -> None:
        self._function, self._source = function, iter(iterable)

    def __next__(self) -> Any:
        return self._function(*tuple(next(self._source)))


@replaces(_TEE)
class Tee(StandIn):
    def __init__(self, iterable: Iterable[Any], /) -> None:
        source: Any = iter(iterable)
        self._idle: list[Iterator[Any]] = [source]  # shared, and empty while the source runs
        self._buffer: list[Any] = []
        self._position = 0
        if isinstance(source, (Tee, _TEE)):
            if not hasattr(source, "_buffer"):
                untraceable("copying a tee that was made in C")
            self._idle, self._buffer = source._idle, source._buffer
            self._position = source._position

    def __next__(self) -> Any:
        if self._position == len(self._buffer):
            if not self._idle:
                raise RuntimeError("cannot re-enter the tee iterator")
            source = self._idle.pop()
            try:
                self._buffer.append(next(source))
            finally:
                self._idle.append(source)
        self._position += 1
        return self._buffer[self._position - 1]

    def __copy__(self) -> Tee:
        return Tee(self)


@replaces(itertools.tee)
def tee(iterable: Iterable[Any], n: Any = 2, /) -> tuple[Iterator[Any], ...]:
    if (n := as_count(n, "n")) == 0:
        return ()
    first = Tee(iter(iterable))  # C asks for an iterator twice
    return (first, *[first.__copy__() for _ in range(n - 1)])


@replaces(itertools.zip_longest)
class ZipLongest(StandIn):
    def __init__(self, *iterables: Iterable[Any], fillvalue: Any = None) -> None:
        self._sources: list[Iterator[Any] | None] = [iter(each) for each in iterables]
        self._unfinished = len(iterables)
        self._filler = fillvalue

    def __next__(self) -> tuple[Any, ...]:
        unfinished, self._unfinished = self._unfinished, 0  # Any failure below ends the rows.
        if not unfinished:
            raise StopIteration
        row = []
        for position, source in enumerate(self._sources):
            item = self._filler if source is None else next(source, MISSING)
            if item is MISSING:
                unfinished -= 1
                if not unfinished:
                    raise StopIteration
                item, self._sources[position] = self._filler, None
            row.append(item)
        self._unfinished = unfinished
        return tuple(row)


@replaces(itertools.batched)
class Batched(StandIn):
    def __init__(self, iterable: Iterable[Any], n: Any, *, strict: Any = False) -> None:
        self._size = as_size(n)
        self._is_strict = bool(strict)
        if self._size < 1:
            raise ValueError("n must be at least one")
        self._source: Iterator[Any] = iter(iterable)

    def __next__(self) -> tuple[Any, ...]:
        source, self._source = self._source, iter(())  # Any failure below ends the batches.
        batch: list[Any] = []
        while len(batch) < self._size and (item := next(source, MISSING)) is not MISSING:
            batch.append(item)
        if not batch:
            raise StopIteration
        if self._is_strict and len(batch) < self._size:
            raise ValueError("batched(): incomplete batch")
        self._source = source
        return tuple(batch)
