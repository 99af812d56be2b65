"""`sum`, and the `math` functions that read iterables, with C's rounding."""

import builtins
import math
from collections.abc import Iterable, Iterator
from typing import Any

from polyfills.registry import untraceable
from polyfills.stdlib._support import MAX_WORD, MIN_WORD, MISSING, as_double, folded, replaces

_REALS = (int, float, bool)


@replaces(builtins.sum, pure=True)
def sum_(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    """C goes through ints, then floats, then anything, and never returns to an earlier stage."""
    iterator = iter(iterable)
    if issubclass(type(start), str):
        raise TypeError("sum() can't sum strings [use ''.join(seq) instead]")
    if issubclass(type(start), (bytes, bytearray)):
        name = "bytes" if isinstance(start, bytes) else "bytearray"
        raise TypeError(f"sum() can't sum {name} [use b''.join(seq) instead]")
    total = start
    if type(total) is int and MIN_WORD <= total <= MAX_WORD:
        while (item := next(iterator, MISSING)) is not MISSING:
            total = total + item
            kind = type(item)
            if kind is not int and kind is not bool:
                break
            if not (MIN_WORD <= item <= MAX_WORD and MIN_WORD <= total <= MAX_WORD):
                break
        else:
            return total
    if type(total) is float:
        total, finished = _sum_floats(total, iterator)
        if finished:
            return total
    if type(total) is complex:
        untraceable("a compensated sum of complex numbers")
    while (item := next(iterator, MISSING)) is not MISSING:
        total = total + item
    return total


def _sum_floats(total: float, iterator: Iterator[Any]) -> tuple[Any, bool]:
    """Add up to and including the first item that is no real number; say if none was left."""
    lost = 0.0
    while (item := next(iterator, MISSING)) is not MISSING:
        if type(item) is not float:
            if not issubclass(type(item), int):
                return _corrected(total, lost) + item, False
            item = int.__float__(item)
        rounded = total + item
        larger, smaller = (total, item) if abs(total) >= abs(item) else (item, total)
        lost += (larger - rounded) + smaller
        total = rounded
    return _corrected(total, lost), True


def _corrected(total: float, lost: float) -> float:
    return total + lost if lost and math.isfinite(lost) else total


@replaces(math.prod, pure=True)
def prod(iterable: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@folded
def _in_c(name: str, *args: object) -> Any:
    return getattr(math, name)(*args)


def _doubles(numbers: Iterable[Any]) -> tuple[float, ...]:
    return tuple([as_double(number) for number in numbers])


@replaces(math.fsum, pure=True)
def fsum(numbers: Iterable[Any], /) -> Any:
    return _in_c("fsum", _doubles(numbers))


@replaces(math.hypot, pure=True)
def hypot(*coordinates: Any) -> Any:
    return _in_c("hypot", *_doubles(coordinates))


def _coordinates(point: Any) -> tuple[Any, ...]:
    return tuple(tuple.__iter__(point) if isinstance(point, tuple) else point)


@replaces(math.dist, pure=True)
def dist(p: Any, q: Any, /) -> Any:
    p, q = _coordinates(p), _coordinates(q)
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return hypot(*[as_double(a) - as_double(b) for a, b in zip(p, q, strict=True)])


@replaces(math.sumprod, pure=True)
def sumprod(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    """C keeps extra precision for as long as it has met only plain numbers."""
    lefts, rights = iter(p), iter(q)
    plain_lefts, plain_rights = [], []
    total = MISSING
    while True:
        left, right = next(lefts, MISSING), next(rights, MISSING)
        if (left is MISSING) != (right is MISSING):
            raise ValueError("Inputs are not the same length")
        if total is MISSING:
            if type(left) in _REALS and type(right) in _REALS:
                plain_lefts.append(left)
                plain_rights.append(right)
                continue
            total = _in_c("sumprod", tuple(plain_lefts), tuple(plain_rights))
        if left is MISSING:
            return total
        total = total + left * right
