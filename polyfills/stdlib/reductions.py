"""Functions that consume an iterable and give one value."""

import builtins
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from polyfills.naming import type_name
from polyfills.stdlib._support import MISSING, AnyFunction, Comparison, iterate, replaces


@replaces(builtins.all, pure=True)
def all_(iterable: Iterable[object], /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@replaces(builtins.any, pure=True)
def any_(iterable: Iterable[object], /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


def _extreme(name: str, beats: Comparison) -> AnyFunction:
    def extreme(*args: Any, key: AnyFunction | None = None, default: Any = MISSING) -> Any:
        if len(args) == 1:
            args = args[0]
        elif not args:
            raise TypeError(f"{name} expected at least 1 argument, got 0")
        elif default is not MISSING:
            raise TypeError(f"Cannot specify a default for {name}() with multiple positional arguments")
        best, best_rank = default, MISSING
        for item in args:
            rank = item if key is None else key(item)
            if best_rank is MISSING or beats(rank, best_rank):
                best, best_rank = item, rank
        if best is MISSING:
            raise ValueError(f"{name}() iterable argument is empty")
        return best

    return extreme


replaces(min, pure=True)(_extreme("min", operator.lt))
replaces(max, pure=True)(_extreme("max", operator.gt))


@replaces(functools.reduce)
def reduce(function: AnyFunction, iterable: Any, /, initial: Any = MISSING) -> Any:
    iterator = iterate(iterable, "reduce() arg 2 must support iteration")
    total = next(iterator, MISSING) if initial is MISSING else initial
    if total is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    while (item := next(iterator, MISSING)) is not MISSING:
        total = function(total, item)
    return total


def _searched(iterable: object) -> Iterator[Any]:
    return iterate(iterable, f"argument of type '{type_name(type(iterable))}' is not iterable")


@replaces(operator.countOf, pure=True)
def count_of(iterable: object, value: object, /) -> int:
    iterator, count = _searched(iterable), 0
    while (item := next(iterator, MISSING)) is not MISSING:
        if item is value or item == value:
            count += 1
    return count


@replaces(operator.indexOf, pure=True)
def index_of(iterable: object, value: object, /) -> int:
    iterator, position = _searched(iterable), 0
    while (item := next(iterator, MISSING)) is not MISSING:
        if item is value or item == value:
            return position
        position += 1
    raise ValueError("sequence.index(x): x not in sequence")
