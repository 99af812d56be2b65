"""Registration shorthands, and the pieces of the C API that several stand-ins share."""

import sys
from collections.abc import Callable, Iterator
from operator import eq, ge, gt, index, le, lt, ne
from typing import Any

from polyfills.naming import type_name
from polyfills.registry import substitute_in_graph, untraceable

AnyFunction = Callable[..., Any]
Comparison = Callable[[Any, Any], Any]

MISSING: Any = object()
COMPARISONS: dict[str, Comparison] = {f"__{each.__name__}__": each for each in (eq, ne, lt, le, gt, ge)}
# Compared with, since `in range(...)` would pin a symbolic int to its value.
MIN_WORD, MAX_WORD = -sys.maxsize - 1, sys.maxsize


def replaces[Function: AnyFunction](*originals: Any, pure: bool = False) -> Callable[[Function], Function]:
    """Register a stand-in and return it as it is, so that other stand-ins can build on it."""

    def register(stand_in: Function) -> Function:
        for original in originals:
            # The text signatures of C functions are often missing or inexact.
            substitute_in_graph(original, can_constant_fold_through=pure, skip_signature_check=True)(stand_in)
        return stand_in

    return register


def needs_constants(*args: object) -> Any:
    untraceable("this step is computed in C, which needs constant arguments")


def folded[Function: AnyFunction](function: Function) -> Function:
    """Have a tracer run `function` natively on constants, and never look inside it."""
    replaces(function, pure=True)(needs_constants)
    return function


def iterate(iterable: Any, complaint: str) -> Iterator[Any]:
    """`iter`, with another message for its `TypeError`."""
    try:
        iterator: Iterator[Any] = iter(iterable)
    except TypeError:
        pass  # C replaces the error, so the new one must not get it as a context.
    else:
        return iterator
    raise TypeError(complaint)


def as_size(number: Any) -> int:
    """An argument that C keeps in a `Py_ssize_t`."""
    size = index(number)
    if not MIN_WORD <= size <= MAX_WORD:
        untraceable("an integer that does not fit in a machine word")
    return size


def as_count(number: Any, name: str) -> int:
    if (count := as_size(number)) < 0:
        raise ValueError(f"{name} cannot be negative")
    return count


def as_double(number: Any) -> float:
    """What `PyFloat_AsDouble` gives: unlike `float`, it parses no text."""
    kind = type(number)
    if issubclass(kind, float):
        return float.__float__(number)
    if not hasattr(kind, "__float__") and not hasattr(kind, "__index__"):
        raise TypeError(f"must be real number, not {type_name(kind)}")
    return float(number)


def reflected(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The `__rop__` of a C slot that takes its operands in written order."""

    def reflection(self: Any, other: Any, /) -> Any:
        return method(other, self)

    return reflection


def negated(equals: Comparison) -> Comparison:
    """The `__ne__` that goes with an `__eq__`."""

    def differs(self: Any, other: Any, /) -> Any:
        answer = equals(self, other)
        return answer if answer is NotImplemented else not answer

    return differs
