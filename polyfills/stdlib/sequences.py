"""Searching, comparing, extending and copying lists, tuples and deques."""

import operator
import sys
from collections import deque
from collections.abc import Iterable
from typing import Any

from polyfills.naming import type_name
from polyfills.stdlib._support import COMPARISONS, MISSING, AnyFunction, Comparison, replaces
from polyfills.stdlib.reductions import count_of


def _bound(index: Any, length: int) -> int:
    if not hasattr(type(index), "__index__"):
        raise TypeError("slice indices must be integers or have an __index__ method")
    position = operator.index(index)
    return position if position >= 0 else max(position + length, 0)


def _register_searches(base: Any) -> None:
    items_of, length_of = base.__iter__, base.__len__

    @replaces(base.__contains__, pure=True)
    def contains(self: Any, value: object, /) -> bool:
        for item in items_of(self):  # noqa: SIM110
            if item is value or item == value:
                return True
        return False

    @replaces(base.count, pure=True)
    def count(self: Any, value: object, /) -> int:
        return count_of(items_of(self), value)

    @replaces(base.index, pure=True)
    def index(self: Any, value: object, start: Any = 0, stop: Any = sys.maxsize, /) -> int:
        start, stop = _bound(start, length_of(self)), _bound(stop, length_of(self))
        for position, item in enumerate(items_of(self)):
            if position >= stop:
                break
            if position >= start and (item is value or item == value):
                return position
        raise ValueError(f"{base.__name__}.index(x): x not in {base.__name__}")


@replaces(list.remove)
def list_remove(self: list[Any], value: object, /) -> None:
    for position, item in enumerate(list.__iter__(self)):
        if item is value or item == value:
            # A slice, because the comparison may have shortened the list.
            list.__delitem__(self, slice(position, position + 1))
            return
    raise ValueError("list.remove(x): x not in list")


@replaces(deque.remove)
def deque_remove(self: deque[Any], value: object, /) -> None:
    length = deque.__len__(self)
    for position, item in enumerate(deque.__iter__(self)):
        found = item is value or bool(item == value)
        if deque.__len__(self) != length:
            raise IndexError("deque mutated during iteration")
        if found:
            deque.__delitem__(self, position)
            return
    raise ValueError("deque.remove(x): x not in deque")


def _lexicographic(base: Any, compare: Comparison) -> Comparison:
    items_of, length_of = base.__iter__, base.__len__
    is_equality = compare in (operator.eq, operator.ne)
    if_unequal = compare is operator.ne
    lengths_come_first = is_equality and base is list  # Tuples compare their items regardless.

    def comparison(self: Any, other: Any, /) -> Any:
        if not issubclass(type(other), base):
            return NotImplemented
        if lengths_come_first and length_of(self) != length_of(other):
            return if_unequal
        for mine, theirs in zip(items_of(self), items_of(other)):  # noqa: B905
            if not (mine is theirs or mine == theirs):
                return if_unequal if is_equality else compare(mine, theirs)
        return compare(length_of(self), length_of(other))

    return comparison


def _deque_comparison(compare: Comparison) -> Comparison:
    is_equality = compare in (operator.eq, operator.ne)

    def comparison(self: Any, other: Any, /) -> Any:
        if not issubclass(type(other), deque):
            return NotImplemented
        if is_equality and (self is other or deque.__len__(self) != deque.__len__(other)):
            return compare(self is other, True)
        my_items, their_items = iter(self), iter(other)
        while True:
            mine, theirs = next(my_items, MISSING), next(their_items, MISSING)
            if mine is MISSING or theirs is MISSING:
                return compare(mine is not MISSING, theirs is not MISSING)
            if not (mine is theirs or mine == theirs):
                return bool(compare(mine, theirs))

    return comparison


for _base in (list, tuple, deque):
    _register_searches(_base)
for _name, _compare in COMPARISONS.items():
    replaces(getattr(list, _name), pure=True)(_lexicographic(list, _compare))
    replaces(getattr(tuple, _name), pure=True)(_lexicographic(tuple, _compare))
    replaces(getattr(deque, _name), pure=True)(_deque_comparison(_compare))


@replaces(vars(tuple)["__getnewargs__"], pure=True)
def tuple_getnewargs(self: tuple[Any, ...], /) -> tuple[tuple[Any, ...]]:
    return (self if type(self) is tuple else tuple(tuple.__iter__(self)),)


def _extender(append: AnyFunction) -> AnyFunction:
    def extend(self: deque[Any], iterable: Iterable[Any], /) -> None:
        for item in list(iterable) if iterable is self else iterable:
            append(self, item)

    return extend


deque_extend = replaces(deque.extend)(_extender(deque.append))
replaces(deque.extendleft)(_extender(deque.appendleft))


@replaces(deque.__iadd__)
def deque_iadd(self: deque[Any], iterable: Iterable[Any], /) -> deque[Any]:
    deque_extend(self, iterable)
    return self


@replaces(deque.copy, deque.__copy__)
def deque_copy(self: deque[Any], /) -> deque[Any]:
    return type(self)(self) if self.maxlen is None else type(self)(self, self.maxlen)


@replaces(deque.__add__)
def deque_add(self: deque[Any], other: Any, /) -> deque[Any]:
    if not issubclass(type(other), deque):
        raise TypeError(f'can only concatenate deque (not "{type_name(type(other))}") to deque')
    return deque_iadd(deque_copy(self), other)


@replaces(deque.__reduce__)
def deque_reduce(self: deque[Any], /) -> tuple[Any, ...]:
    arguments = () if self.maxlen is None else ((), self.maxlen)
    return type(self), arguments, self.__getstate__(), iter(self)
