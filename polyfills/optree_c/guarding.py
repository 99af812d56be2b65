"""For a frontend: whether a spec is a constant, and whether the next call's spec is the same."""

import enum
from collections.abc import Container, Iterable
from itertools import chain, compress
from typing import Any

from optree import PyTreeSpec

from polyfills.optree_c.layout import State
from polyfills.optree_c.node import ARITY, KIND, objects_of
from polyfills.skeletons import Hole

# Two equal instances of one of these cannot be told apart.
_PLAIN_TYPES = frozenset({str, int, bool, bytes, type(None)})
_UNIQUE_TYPES = (type, enum.Enum)


def is_constant(value: Any, atom_types: Container[object]) -> bool:
    """Whether a value is a class, an enum member, exactly of one of `atom_types`, or nested tuples of those."""
    cls = type(value)
    if cls is tuple:
        return all(is_constant(item, atom_types) for item in value)
    return cls in atom_types or issubclass(cls, _UNIQUE_TYPES)


def holds_only_constants(state: State, atom_types: Container[object]) -> bool:
    return all(type(obj) in atom_types or is_constant(obj, atom_types) for obj in objects_of(state[0]))


class SameSpec:
    """A guard that tells specs apart where `==` does not: by key order, types of keys, entries and namespace.

    The pattern holds only constants and holes. A hole matches any object, but one hole is one object, and two are
    two. A pattern with holes cannot vouch for registrations, so guard `is_rebuildable` beside it.
    """

    def __init__(self, pattern: PyTreeSpec) -> None:
        self._pattern = pattern
        state: Any = pattern.__getstate__()
        self._options = state[1:]
        self._objects = _Row(objects_of(state[0]))
        self._shape = _shape_of(state) if self._objects.has_holes else None

    def __call__(self, spec: PyTreeSpec) -> bool:
        if spec is self._pattern:
            return True
        state: Any = spec.__getstate__()
        if state[1:] != self._options or not self._objects.matches(objects_of(state[0])):
            return False
        # By now `==` can meet no `__eq__` of the user's.
        return spec == self._pattern if self._shape is None else _shape_of(state) == self._shape

    def __repr__(self) -> str:
        return f"is_same_spec({self._pattern})"


class _Row:
    """A list of constants and holes, in groups that C can compare, since a guard runs in every call."""

    def __init__(self, objects: list[Any]) -> None:
        types = list(map(type, objects))
        self._is_hole = [cls is Hole for cls in types]
        self._is_constant = [cls is not Hole for cls in types]
        self._is_plain = [cls in _PLAIN_TYPES for cls in types]
        self._is_tuple = [cls is tuple for cls in types]
        self._is_other = [cls not in _PLAIN_TYPES and cls is not tuple and cls is not Hole for cls in types]
        self.has_holes = any(self._is_hole)
        self._aliasing = _aliasing_of(compress(objects, self._is_hole))
        self._types = list(compress(types, self._is_constant))
        self._plain = list(compress(objects, self._is_plain))
        self._others = list(compress(objects, self._is_other))
        tuples = list(compress(objects, self._is_tuple))
        self._lengths = list(map(len, tuples))
        self._items = _Row(list(chain.from_iterable(tuples))) if tuples else None

    def matches(self, objects: list[Any]) -> bool:
        if (
            len(objects) != len(self._is_hole)
            or list(map(type, compress(objects, self._is_constant))) != self._types
            or list(compress(objects, self._is_plain)) != self._plain
            or not all(map(_are_alike, self._others, compress(objects, self._is_other)))
            or (self.has_holes and _aliasing_of(compress(objects, self._is_hole)) != self._aliasing)
        ):
            return False
        if self._items is None:
            return True
        tuples = list(compress(objects, self._is_tuple))
        return list(map(len, tuples)) == self._lengths and self._items.matches(list(chain.from_iterable(tuples)))


def _shape_of(state: State) -> list[tuple[int, int]]:
    return [(node[KIND], node[ARITY]) for node in state[0]]


def _aliasing_of(objects: Iterable[object]) -> list[int]:
    """For each object, where it first occurs."""
    first_positions: dict[int, int] = {}
    return [first_positions.setdefault(id(obj), position) for position, obj in enumerate(objects)]


def _are_alike(constant: Any, other: Any) -> bool:
    if constant is other:
        return True
    if isinstance(constant, _UNIQUE_TYPES):
        return False
    return constant == other and repr(constant) == repr(other)  # the text tells -0.0 from 0.0
