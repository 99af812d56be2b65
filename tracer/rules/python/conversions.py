"""The builtins that ask one special method for a truth, a number or a hash."""

import math
import operator
import sys
import types
from typing import Any

from polyfills.naming import wrong_result
from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.facts.inputs import UNREAD, Input
from tracer.heap import kinds
from tracer.heap.values import MISSING, Identity, Obj, Reading, TensorValue, Value
from tracer.machine.frame import Frame
from tracer.rules.defining import method, rule
from tracer.rules.python import numbers
from tracer.rules.python.classes import identity_as_int
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space


def checked(space: Space, owner: Value, method: str, cls: type, result: Outcome) -> Outcome:
    """The result of a special method, which must be an instance of `cls`."""
    if not isinstance(result, Frame) and space.type_of(result) is cls:
        return result
    return space.then(result, _check, space.visible_type(owner), method, cls)


def _check(owner: type, method: str, cls: Any, result: Any) -> Any:
    if not isinstance(result, cls):
        raise wrong_result(owner, method, "an int" if cls is int else f"a {cls.__name__}", result)
    if type(result) is not cls and cls is not str:
        untraceable(f"`{method}` returns an instance of a subclass, at which Python warns")
    return result


@rule(bool)
def truth(space: Space, value: Value = False) -> Outcome:
    if type(value) is Input and value.value is UNREAD and space.is_unread_and_empty(value):
        return False
    value = space.force(value)
    kind = type(value)
    if kind is tuple or kind in kinds.SCALARS:
        return bool(value)
    if kind in numbers.VARIABLES:
        return numbers.compute(space, bool, (value,))
    if type(value) is Obj and value.cls in kinds.CONTAINERS:
        return space.is_filled(value)
    result = space.call_special(value, "__bool__")
    if result is not MISSING:
        result = checked(space, value, "__bool__", bool, result)
        return result if isinstance(result, Frame) else space.force(result)
    if space.classes.lookup(space.type_of(value), "__len__") is MISSING:
        return True
    return space.then(_len(space, value), bool)


def as_flag(space: Space, value: Value) -> bool:
    """The truth of an argument that C reads as an option."""
    return bool(space.result_of(bool, space.concrete(value)))


@rule(operator.not_)
def _not(space: Space, value: Value) -> Outcome:
    result = truth(space, value)
    if type(result) is Reading:
        return numbers.compute(space, operator.not_, (result,))
    return space.then(result, operator.not_) if isinstance(result, Frame) else not result


@rule(len)
def _len(space: Space, value: Value) -> Outcome:
    value = space.force(value)
    if type(value) is tuple or type(value) is str:
        return len(value)
    result = space.call_special(value, "__len__")
    if result is MISSING:
        raise space.type_error("object of type '{}' has no len()", value)
    is_in_range = type(result) is int and 0 <= result <= sys.maxsize
    is_checked = is_in_range or type(value) is TensorValue or space.type_of(value) is list
    return result if is_checked else space.then(result, _as_length)


def _as_length(result: Any) -> int:
    length = operator.index(result)
    if length < 0:
        raise ValueError("__len__() should return >= 0")
    if length > sys.maxsize:
        raise OverflowError("cannot fit 'int' into an index-sized integer")
    return length


def _number_conversion(function: Any, cls: type, methods: str, complaint: str) -> None:
    @rule(function)
    def convert(space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
        if len(args) == 1 and not kwargs and type(args[0]) is not Reading and space.type_of(args[0]) is function:
            return args[0]
        value = space.force(args[0]) if args else None
        if type(value) in numbers.VARIABLES and len(args) == 1:
            is_unchanged = (value.cls if type(value) is Reading else space.type_of(value)) is cls
            return value if is_unchanged else numbers.compute(space, function, (value,))
        if (folded := space.fold(function, args, kwargs)) is not DECLINED or len(args) != 1 or kwargs:
            return folded
        given = space.type_of(value)
        if function is operator.index and type(value) is Obj and issubclass(given, int):
            return space.call(int.__index__, (value,))
        for name in methods.split():
            result = space.call_special(value, name)
            if result is not MISSING:
                if name in ("__floor__", "__ceil__", "__trunc__"):
                    return result
                result = checked(space, value, name, float if name == "__float__" else int, result)
                is_rounded = function in (math.floor, math.ceil)
                return space.then(space.then(result, float), function) if is_rounded else space.then(result, cls)
        if issubclass(space.type_of(value), str):
            return space.call(function, (space.contents(value),))
        is_ordinary = kinds.native_base(given) in (object, type(None), *kinds.CONTAINERS)
        if not is_ordinary or space.classes.lookup(given, "__buffer__") is not MISSING:
            raise Unsupported(f"`{function.__name__}` is given a {given.__name__}")
        raise space.type_error(complaint, value)


_number_conversion(operator.index, int, "__index__", "'{}' object cannot be interpreted as an integer")
_number_conversion(
    int, int, "__int__ __index__",
    "int() argument must be a string, a bytes-like object or a real number, not '{}'",
)  # fmt: skip
_number_conversion(float, float, "__float__ __index__", "float() argument must be a string or a real number, not '{}'")
_number_conversion(math.floor, int, "__floor__ __float__ __index__", "must be real number, not {}")
_number_conversion(math.ceil, int, "__ceil__ __float__ __index__", "must be real number, not {}")
_number_conversion(math.trunc, int, "__trunc__", "type {} doesn't define __trunc__ method")


@rule(hash)
def _hash(space: Space, value: Value) -> Outcome:
    value = space.concrete(value)
    if type(value) in kinds.ATOMS or type(value) is types.BuiltinFunctionType:
        return space.native(hash, value)
    result = space.call_special(value, "__hash__")
    if result is MISSING:
        raise space.type_error("unhashable type: '{}'", value)
    return space.then(result, as_hash)


def as_hash(result: int) -> int:
    if not isinstance(result, int):
        raise TypeError("__hash__ method should return an integer")
    return hash(_Hashed(result))


@rule(as_hash)
def _as_hash(space: Space, result: Value) -> Value:
    result = space.concrete(result)
    if type(result) is Identity:
        return result
    return space.fold(as_hash, (result,), {})


class _Hashed:
    def __init__(self, value: int) -> None:
        self._value = value

    def __hash__(self) -> int:
        return self._value


@method(tuple, "__hash__")
def _hash_tuple(space: Space, items: Value) -> Outcome:
    items = space.contents(items)
    folded = space.fold(hash, (items,), {})
    return space.call(_hash_items, (items,)) if folded is DECLINED else folded


def _hash_items(items: tuple[Any, ...]) -> int:
    return combine_hashes(*[hash(item) for item in items])


def combine_hashes(*hashes: int) -> int:
    return hash(tuple(map(_Hashed, hashes)))


@rule(combine_hashes)
def _combine_hashes(space: Space, *hashes: Value) -> int:
    forced = map(space.concrete, hashes)
    return combine_hashes(*(identity_as_int(space, h) if type(h) is Identity else h for h in forced))
