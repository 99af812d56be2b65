"""The combinatoric iterators of `itertools`: each steps a list of positions into its pools."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any

from polyfills.stdlib._support import as_count, as_size, replaces
from polyfills.stdlib.iterators import StandIn

Pool = tuple[Any, ...]


class _Odometer(StandIn):
    """Turns the last position that is below its limit, and resets the ones after it."""

    _pools: list[Pool]
    _limits: list[int]
    _positions: list[int] | None

    def __next__(self) -> tuple[Any, ...]:
        positions = self._positions
        if positions is None:
            raise StopIteration
        row = tuple(map(operator.getitem, self._pools, positions))
        for wheel in range(len(positions) - 1, -1, -1):
            if positions[wheel] < self._limits[wheel]:
                positions[wheel] += 1
                positions[wheel + 1 :] = self._reset(positions[wheel], len(positions) - wheel - 1)
                return row
        self._positions = None
        return row

    def _reset(self, turned_to: int, count: int) -> Iterable[int]:
        return [0] * count


@replaces(itertools.product)
class Product(_Odometer):
    def __init__(self, *iterables: Iterable[Any], repeat: Any = 1) -> None:
        repeat = as_count(repeat, "repeat argument")
        self._pools = [tuple(each) for each in iterables] * repeat if repeat else []
        self._limits = [len(pool) - 1 for pool in self._pools]
        self._positions = None if -1 in self._limits else [0] * len(self._pools)


@replaces(itertools.combinations)
class Combinations(_Odometer):
    def __init__(self, iterable: Iterable[Any], r: Any) -> None:
        r, pool = as_count(r, "r"), tuple(iterable)
        self._pools = [pool] * r
        self._limits = list(range(len(pool) - r, len(pool)))
        self._positions = list(range(r)) if r <= len(pool) else None

    def _reset(self, turned_to: int, count: int) -> Iterable[int]:
        return range(turned_to + 1, turned_to + 1 + count)


@replaces(itertools.combinations_with_replacement)
class CombinationsWithReplacement(_Odometer):
    def __init__(self, iterable: Iterable[Any], r: Any) -> None:
        r, pool = as_count(r, "r"), tuple(iterable)
        self._pools = [pool] * r
        self._limits = [len(pool) - 1] * r
        self._positions = [0] * r if pool or not r else None

    def _reset(self, turned_to: int, count: int) -> Iterable[int]:
        return [turned_to] * count


@replaces(itertools.permutations)
class Permutations(_Odometer):
    """Each position counts among the items that the earlier ones have left."""

    def __init__(self, iterable: Iterable[Any], r: Any = None) -> None:
        self._items = tuple(iterable)
        length = len(self._items)
        if r is not None and not isinstance(r, int):
            raise TypeError("Expected int as r")
        r = length if r is None else as_size(r)
        if r < 0:
            raise ValueError("r must be non-negative")
        self._pools = [tuple(range(length))] * r
        self._limits = list(range(length - 1, length - 1 - r, -1))
        self._positions = [0] * r if r <= length else None

    def __next__(self) -> tuple[Any, ...]:
        unused = list(self._items)
        return tuple(map(unused.pop, super().__next__()))
