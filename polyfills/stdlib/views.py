"""The keys and items of a dict, as sets. `OrderedDict`'s views inherit these methods."""

import operator
from collections.abc import Iterable
from typing import Any

from polyfills.stdlib._support import COMPARISONS, MISSING, Comparison, reflected, replaces

KEYS: Any = type({}.keys())
ITEMS: Any = type({}.items())
VALUES: Any = type({}.values())
_VIEWS = (KEYS, ITEMS)
_SET_LIKE = (set, frozenset, KEYS, ITEMS)


@replaces(KEYS.__contains__)
def keys_contains(self: Any, key: object, /) -> bool:
    return key in self.mapping


@replaces(ITEMS.__contains__)
def items_contains(self: Any, item: Any, /) -> bool:
    if not issubclass(type(item), tuple) or tuple.__len__(item) != 2:
        return False
    key, value = tuple.__iter__(item)
    stored = self.mapping.get(key, MISSING)
    return stored is not MISSING and (stored is value or bool(stored == value))


def _all_within(members: Iterable[Any], container: Any) -> bool:
    for member in members:  # noqa: SIM110
        if member not in container:
            return False
    return True


def _comparison(compare: Comparison) -> Comparison:
    is_negated = compare is operator.ne
    lengths_fit = operator.eq if is_negated else compare
    is_superset = compare in (operator.gt, operator.ge)

    def comparison(self: Any, other: Any, /) -> Any:
        if not issubclass(type(other), _SET_LIKE):
            return NotImplemented
        inner, outer = (other, self) if is_superset else (self, other)
        return (lengths_fit(len(self), len(other)) and _all_within(inner, outer)) != is_negated

    return comparison


@replaces(KEYS.isdisjoint, ITEMS.isdisjoint)
def isdisjoint(self: Any, other: Any, /) -> bool:
    if self is other:
        return not self
    is_sized = type(other) in (set, frozenset) or issubclass(type(other), _VIEWS)
    if is_sized and len(other) > len(self):
        self, other = other, self
    for member in other:  # noqa: SIM110
        if member in self:
            return False
    return True


def _intersection(left: Any, right: Any, /) -> Any:
    view, other = (left, right) if issubclass(type(left), _VIEWS) else (right, left)
    if type(other) is set and len(view) <= len(other):
        return other.intersection(view)
    if issubclass(type(other), _VIEWS) and len(other) > len(view):
        view, other = other, view
    return {member for member in other if member in view}


def _as_set(operand: Any) -> set[Any]:
    # C sizes the table for a whole dict at once, which decides the order of the members.
    return set(dict.fromkeys(operand) if type(operand) is KEYS else operand)


def _union(left: Any, right: Any, /) -> set[Any]:
    result = _as_set(left)
    result.update(right)
    return result


def _difference(left: Any, right: Any, /) -> set[Any]:
    result = _as_set(left)
    result.difference_update(right)
    return result


def _symmetric_difference(left: Any, right: Any, /) -> set[Any]:
    if issubclass(type(left), ITEMS) and issubclass(type(right), ITEMS):
        return _differing_items(dict(left), right)
    result = _as_set(left)
    result.symmetric_difference_update(right)
    return result


def _differing_items(unmatched: dict[Any, Any], items: Any) -> set[Any]:
    """Items on both sides are never hashed, so their values may be unhashable."""
    result = set()
    for key, value in items:
        stored = unmatched.get(key, MISSING)
        if stored is not MISSING and (stored is value or stored == value):
            del unmatched[key]
        else:
            result.add((key, value))
    result.update(unmatched.items())
    return result


for _view in _VIEWS:
    for _name, _compare in COMPARISONS.items():
        replaces(getattr(_view, _name))(_comparison(_compare))
    for _name, _operation in [
        ("and", _intersection),
        ("or", _union),
        ("sub", _difference),
        ("xor", _symmetric_difference),
    ]:
        replaces(getattr(_view, f"__{_name}__"))(_operation)
        replaces(getattr(_view, f"__r{_name}__"))(reflected(_operation))
