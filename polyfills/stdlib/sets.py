"""Set algebra over any iterables and members.

Each operation walks the same operand as C does, because that decides which of two equal members
ends up in the result, how much of an iterator is consumed, and the order of the result.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from polyfills.registry import untraceable
from polyfills.stdlib._support import COMPARISONS, AnyFunction, Comparison, reflected, replaces

Set = set[Any]


def _is_set(value: object) -> bool:
    return issubclass(type(value), (set, frozenset))


def _plain(operand: Any) -> Any:
    """A set's members without the overrides of its subclass; anything else as it is."""
    kind = type(operand)
    return operand if kind is set or kind is frozenset or not _is_set(operand) else set(operand)


def _hashable(member: Any) -> Any:
    # `in` and `discard` would take a set for a frozenset, and word their errors differently.
    if type(member).__hash__ is None:
        untraceable("an unhashable member in a set operation")
    return member


def _common(members: Any, other: Any) -> list[Any]:
    """What both hold, in the order in which C adds it to a new set."""
    other = _plain(other)
    if _is_set(other):
        fewer, more = (members, other) if len(other) > len(members) else (other, members)
        return [member for member in fewer if member in more]
    common: dict[Any, None] = {}
    for member in other:
        if _hashable(member) in members:
            common[member] = None
            if len(common) >= len(members):
                break
    return list(common)


def _narrowed(self: Any, others: Iterable[Iterable[Any]]) -> Any:
    members = _plain(self)
    for other in others:
        members = set(_common(members, other))
    return members


# C resizes a table once for each operand, which moves its members. Only a frontend can have that
# done, so operands go back through the original, one at a time.


@replaces(set.update)
def update(self: Set, /, *others: Iterable[Any]) -> None:
    if len(others) == 1:
        for member in _plain(others[0]):
            set.add(self, member)
    else:
        for other in others:
            set.update(self, other)


@replaces(set.difference_update)
def difference_update(self: Set, /, *others: Iterable[Any]) -> None:
    if len(others) != 1:
        for other in others:
            set.difference_update(self, other)
    elif others[0] is self:
        set.clear(self)
    else:
        for member in _plain(others[0]):
            set.discard(self, _hashable(member))
        if not _is_set(others[0]):
            set.difference_update(self, frozenset())  # for the resizing alone


@replaces(set.intersection_update)
def intersection_update(self: Set, /, *others: Iterable[Any]) -> None:
    common = _common(_narrowed(self, others[:-1]), others[-1]) if others else list(_plain(self))
    set.clear(self)
    update(self, common)


@replaces(set.symmetric_difference_update)
def symmetric_difference_update(self: Set, other: Iterable[Any], /) -> None:
    if other is self:
        set.clear(self)
        return
    for member in _plain(other) if _is_set(other) or type(other) is dict else set(other):
        if set.__contains__(self, member):
            set.discard(self, member)
        else:
            set.add(self, member)


def _union(self: Any, /, *others: Iterable[Any]) -> Set:
    result = set(self)
    set.update(result, *others)
    return result


def _intersection(self: Any, /, *others: Iterable[Any]) -> Set:
    result: Set = _narrowed(self, others) if others else set(self)
    return result


def _difference(self: Any, /, *others: Iterable[Any]) -> Set:
    members = _plain(self)
    first = _plain(others[0]) if others else ()
    if type(first) in (set, frozenset, dict) and len(members) // 4 <= len(first):
        result = {member for member in members if member not in first}
        others = others[1:]
    else:
        result = set(members)
    set.difference_update(result, *others)
    return result


def _symmetric_difference(self: Any, other: Iterable[Any], /) -> Set:
    result = set(other)
    symmetric_difference_update(result, self)
    return result


@replaces(set.isdisjoint, frozenset.isdisjoint, pure=True)
def isdisjoint(self: Any, other: Any, /) -> bool:
    members = _plain(self)
    if type(other) in (set, frozenset) and len(other) > len(members):
        members, other = other, members
    for member in other:  # noqa: SIM110
        if _hashable(member) in members:
            return False
    return True


@replaces(set.issubset, frozenset.issubset, pure=True)
def issubset(self: Any, other: Any, /) -> bool:
    if _is_set(other):
        return issuperset(other, self)
    members = _plain(self)
    return len(_common(members, other)) == len(members)


@replaces(set.issuperset, frozenset.issuperset, pure=True)
def issuperset(self: Any, other: Any, /) -> bool:
    members, other = _plain(self), _plain(other)
    if _is_set(other) and len(other) > len(members):
        return False
    for member in other:  # noqa: SIM110
        if _hashable(member) not in members:
            return False
    return True


@replaces(set.__reduce__, frozenset.__reduce__)
def reduce(self: Any, /) -> tuple[Any, ...]:
    return type(self), (list(self),), self.__getstate__()


def by_inclusion(compare: Comparison) -> Callable[[Any, Any], bool]:
    """What an operator means between two things that are like sets."""
    is_negated = compare is operator.ne
    lengths_fit = operator.eq if is_negated else compare
    is_superset = compare in (operator.gt, operator.ge)

    def holds(left: Any, right: Any) -> bool:
        if not lengths_fit(len(left), len(right)):
            return is_negated
        inner, outer = (right, left) if is_superset else (left, right)
        for member in inner:
            if member not in outer:
                return is_negated
        return not is_negated

    return holds


def _comparison(compare: Comparison) -> Comparison:
    holds = by_inclusion(compare)

    def comparison(self: Any, other: Any, /) -> Any:
        return holds(_plain(self), _plain(other)) if _is_set(other) else NotImplemented

    return comparison


def _frozen(members: Set) -> frozenset[Any]:
    """C builds a frozenset in place, and this copy can have another order. Only ints have one that lasts."""
    frozen = frozenset(members)
    if set(map(type, members)) == {int} and list(frozen) != list(members):
        untraceable("the order of a frozenset of ints")
    return frozen


def _register_algebra(name: str, symbol: str, build: AnyFunction, mutate: AnyFunction) -> None:
    def method(self: Any, /, *others: Any) -> Any:
        if not issubclass(type(self), frozenset):
            return build(self, *others)
        if name != "intersection" and len(others) == 1 and hasattr(type(others[0]), "__next__"):
            return getattr(frozenset, name)(self, list(others[0]))  # which a frontend can fold
        return _frozen(build(self, *others))

    def binary(left: Any, right: Any, /) -> Any:
        return method(left, right) if _is_set(left) and _is_set(right) else NotImplemented

    def in_place(self: Set, other: Any, /) -> Any:
        if not _is_set(other):
            return NotImplemented
        mutate(self, other)
        return self

    for base in (set, frozenset):
        replaces(getattr(base, name), pure=True)(method)
        replaces(getattr(base, f"__{symbol}__"), pure=True)(binary)
        replaces(getattr(base, f"__r{symbol}__"), pure=True)(reflected(binary))
    replaces(getattr(set, f"__i{symbol}__"))(in_place)


_register_algebra("union", "or", _union, update)
_register_algebra("intersection", "and", _intersection, intersection_update)
_register_algebra("difference", "sub", _difference, difference_update)
_register_algebra("symmetric_difference", "xor", _symmetric_difference, symmetric_difference_update)
for _name, _compare in COMPARISONS.items():
    replaces(getattr(set, _name), getattr(frozenset, _name), pure=True)(_comparison(_compare))
