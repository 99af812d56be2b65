"""The keys and items of a dict, as sets. `OrderedDict`'s views inherit these methods.

`in` is left to the frontend, because Python reaches a view's dict only through its overrides.
"""

from typing import Any

from polyfills.stdlib._support import COMPARISONS, MISSING, Comparison, reflected, replaces
from polyfills.stdlib.sets import by_inclusion

KEYS: Any = type({}.keys())
ITEMS: Any = type({}.items())
VALUES: Any = type({}.values())
_VIEWS = (KEYS, ITEMS)
_SET_LIKE = (set, frozenset, KEYS, ITEMS)


def _comparison(compare: Comparison) -> Comparison:
    holds = by_inclusion(compare)

    def comparison(self: Any, other: Any, /) -> Any:
        return holds(self, other) if issubclass(type(other), _SET_LIKE) else NotImplemented

    return comparison


@replaces(KEYS.isdisjoint, ITEMS.isdisjoint)
def isdisjoint(self: Any, other: Any, /) -> bool:
    if self is other:
        return not self
    if issubclass(type(other), _SET_LIKE) and len(other) > len(self):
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


_ALGEBRA = {"and": _intersection, "or": _union, "sub": _difference, "xor": _symmetric_difference}
for _view in _VIEWS:
    for _name, _compare in COMPARISONS.items():
        replaces(getattr(_view, _name))(_comparison(_compare))
    for _name, _operation in _ALGEBRA.items():
        replaces(getattr(_view, f"__{_name}__"))(_operation)
        replaces(getattr(_view, f"__r{_name}__"))(reflected(_operation))
