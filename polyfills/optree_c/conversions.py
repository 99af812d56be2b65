"""How pybind11 converts and compares Python values.

Its complaints quote C++ types and depend on the build, so where it would complain we step aside.
"""

import operator
from collections.abc import Iterator
from typing import Any

from polyfills.registry import untraceable


def as_bool(value: Any) -> bool:
    """Take the truth of a value by `__bool__` alone: a list or a string has none."""
    if value is True:
        return True
    if value is False or value is None:
        return False
    try:
        truth = type(value).__bool__(value)
    except Exception:
        truth = None
    if type(truth) is not bool:
        untraceable("optree cannot convert this value to a bool")
    return truth


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Read a tuple's own items, whatever its class overrides, or collect those of an iterable."""
    cls = type(value)
    if cls is not tuple and issubclass(cls, tuple):
        return tuple(tuple.__iter__(value))
    return tuple(value)


def as_iterator(value: Any) -> Iterator[Any]:
    cls = type(value)
    if cls is not list and cls is not tuple:
        try:
            iter(value)  # pybind11 tests for an iterable by making an iterator that it discards
        except Exception:
            untraceable("optree needs an iterable here")
    iterator: Iterator[Any] = iter(value)
    return iterator


def as_index(value: Any) -> int:
    if not hasattr(type(value), "__index__"):
        untraceable("optree needs an integer here")
    number = operator.index(value)
    if not -(2**63) <= number < 2**63:
        untraceable("optree needs an integer that fits in a machine word")
    return number


def check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        untraceable("optree needs a function or None here")


def check_namespace(namespace: object) -> None:
    if type(namespace) is not str:
        untraceable("the pytree namespace is not a plain string")


def differ(left: Any, right: Any) -> bool:
    """`!=` as C asks it: an object never differs from itself."""
    return left is not right and bool(left != right)
