"""Operators: which method is tried, in what order, and what happens when all decline."""

import collections
import operator
import types
from collections.abc import Callable
from typing import Any

from polyfills.naming import type_name
from tracer.codegen.spelling import OPERATOR_SYMBOLS
from tracer.errors import Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Identity, Obj, Value
from tracer.machine.frame import Frame
from tracer.rules import defining
from tracer.rules.defining import rule
from tracer.rules.python import numbers
from tracer.rules.python.classes import identity_as_int, is_same, is_subclass
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"
_REFLECTED_COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}

# C tries concatenation and repetition only after the numeric methods of both operands.
_SEQUENCE_METHODS = {
    id(vars(cls)[name])
    for cls in (list, tuple, str, bytes, collections.deque)
    for name in ("__add__", "__mul__", "__rmul__", "__iadd__", "__imul__")
    if name in vars(cls)
}


def _shortcut(space: Space, function: Callable[..., Value], plain: Any, left: Value, right: Value) -> Outcome:
    """The result for forced operands that need no method lookup, or DECLINED."""
    first, second = type(left), type(right)
    if first in kinds.SCALARS and second in kinds.SCALARS:
        return space.native(function, left, right)
    if first in numbers.NUMBERS and second in numbers.NUMBERS and numbers.are_variable_numbers((left, right)):
        return numbers.compute(space, plain, (left, right))
    shortcut = rulebook.OPERATORS.get(first) or rulebook.OPERATORS.get(second)
    return DECLINED if shortcut is None else shortcut(space, function, left, right)


def _try(space: Space, attempts: Any, symbol: str, left: Value, right: Value) -> Outcome:
    for position, (method, owner, other) in enumerate(attempts):
        if type(method) is Obj and method.cls is property:
            raise Unsupported("the method of an operator is a property")
        result = space.call_unbound(method, owner, (other,))
        if isinstance(result, Frame):
            return space.then(result, try_the_rest, tuple(attempts[position + 1 :]), symbol, left, right)
        if space.type_of(result) is not types.NotImplementedType:
            return result
    if symbol in ("==", "!="):
        return is_same(space, left, right) == (symbol == "==")
    raise space.type_error(_complaint(symbol), left, right)


def _complaint(symbol: str) -> str:
    if symbol in ("<", "<=", ">", ">="):
        return f"'{symbol}' not supported between instances of '{{}}' and '{{}}'"
    return f"unsupported operand type(s) for {'** or pow()' if symbol == '**' else symbol}: '{{}}' and '{{}}'"


def try_the_rest(attempts: tuple[tuple[Any, Any, Any], ...], symbol: str, left: Any, right: Any, result: Any) -> Any:
    for method, owner, other in attempts:
        if result is not NotImplemented:
            break
        result = method.__get__(owner, type(owner))(other) if owner is not None else method(owner, other)
    if result is not NotImplemented:
        return result
    if symbol in ("==", "!="):
        return (left is right) == (symbol == "==")
    raise TypeError(_complaint(symbol).format(type_name(type(left)), type_name(type(right))))


def _arithmetic(name: str, in_place: bool) -> None:
    plain = getattr(operator, f"__{name}__")
    function = getattr(operator, f"__i{name}__") if in_place else plain
    symbol = OPERATOR_SYMBOLS[plain] + "=" * in_place
    forward_name, reflected_name = f"__{name}__", f"__r{name}__"

    @rule(function)
    def apply(space: Space, left: Value, right: Value) -> Outcome:
        left, right = space.force(left), space.force(right)
        result = _shortcut(space, function, plain, left, right)
        if result is not DECLINED:
            return result
        first, second = space.type_of(left), space.type_of(right)
        attempts = [(space.classes.lookup(first, forward_name), left, right)]
        if second is not first:
            reflected = space.classes.lookup(second, reflected_name)
            inherited = space.classes.lookup(first, reflected_name) if is_subclass(space, second, first) else reflected
            goes_first = reflected is not inherited
            attempts.insert(0 if goes_first else 1, (reflected, right, left))
        if in_place:
            attempts.insert(0, (space.classes.lookup(first, f"__i{name}__"), left, right))
        attempts = [attempt for attempt in attempts if attempt[0] is not MISSING]
        attempts.sort(key=lambda attempt: id(attempt[0]) in _SEQUENCE_METHODS)
        return _try(space, attempts, symbol, left, right)


def _comparison(name: str) -> None:
    function = getattr(operator, name)
    symbol, is_equality = OPERATOR_SYMBOLS[function], name in ("eq", "ne")
    forward_name, reflected_name = f"__{name}__", f"__{_REFLECTED_COMPARISONS[name]}__"

    @rule(function)
    def compare(space: Space, left: Value, right: Value) -> Outcome:
        left, right = space.force(left), space.force(right)
        result = _shortcut(space, function, function, left, right)
        if result is not DECLINED:
            return result
        if is_equality and (result := numbers.compare_shapes(space, name == "eq", left, right)) is not DECLINED:
            return result
        if type(left) is Identity and type(right) is Identity and is_equality:
            return is_same(space, left.of, right.of) == (name == "eq")
        first, second = space.type_of(left), space.type_of(right)
        if first is second is int:
            left, right = (identity_as_int(space, x) if type(x) is Identity else x for x in (left, right))
        attempts = [
            (space.classes.lookup(first, forward_name), left, right),
            (space.classes.lookup(second, reflected_name), right, left),
        ]
        if second is not first and is_subclass(space, second, first):
            attempts.reverse()
        return _try(space, attempts, symbol, left, right)


for _name in _ARITHMETIC.split():
    _arithmetic(_name, in_place=False)
    _arithmetic(_name, in_place=True)
for _name in _REFLECTED_COMPARISONS:
    _comparison(_name)

rule(object.__eq__)(lambda space, left, right: is_same(space, left, right) or NotImplemented)
defining.method(object, "__lt__ __le__ __gt__ __ge__")(lambda space, left, right: NotImplemented)


@rule(object.__ne__)
def _default_ne(space: Space, left: Value, right: Value) -> Outcome:
    equal = space.call_special(left, "__eq__", right)
    return equal if equal is NotImplemented else space.then(equal, _negate)


def _negate(equal: object) -> Any:
    return equal if equal is NotImplemented else not equal


def _unary(function: Any, name: str, complaint: str) -> None:
    @rule(function)
    def apply(space: Space, value: Value, *rest: Value, **digits: Value) -> Outcome:
        if digits:
            return apply(space, value, *rest, digits["ndigits"]) if list(digits) == ["ndigits"] else DECLINED
        if function is round and len(rest) == 1 and space.type_of(rest[0]) is types.NoneType:
            rest = ()
        operands = [space.force(each) for each in (value, *rest)]
        if function is operator.invert and type(operands[0]) is bool and not space.fullgraph:
            raise Unsupported("`~` is applied to a bool, at which Python warns", "Use `not`.")
        if numbers.are_variable_numbers(operands):
            return numbers.compute(space, function, operands)
        if type(operands[0]) in kinds.SCALARS and (folded := space.fold(function, operands, {})) is not DECLINED:
            return folded
        result = space.call_special(operands[0], name, *rest)
        if result is MISSING:
            raise space.type_error(complaint, value)
        return result


_unary(operator.neg, "__neg__", "bad operand type for unary -: '{}'")
_unary(operator.pos, "__pos__", "bad operand type for unary +: '{}'")
_unary(operator.invert, "__invert__", "bad operand type for unary ~: '{}'")
_unary(abs, "__abs__", "bad operand type for abs(): '{}'")
_unary(operator.abs, "__abs__", "bad operand type for abs(): '{}'")
_unary(round, "__round__", "type {} doesn't define __round__ method")


@rule(pow)
def _pow(space: Space, base: Value, exp: Value, mod: Value = None) -> Outcome:
    return space.call(operator.pow, (base, exp)) if mod is None else DECLINED


@rule(operator.getitem)
def _getitem(space: Space, container: Value, key: Value) -> Outcome:
    container = space.force(container)
    if type(container) is tuple and type(key) is int and -len(container) <= key < len(container):
        return container[key]
    result = space.call_special(container, "__getitem__", key)
    if result is not MISSING:
        return result
    if issubclass(type(container), type):
        return space.call(_subscript_class, (container, key))
    raise space.type_error("'{}' object is not subscriptable", container)


def _subscript_class(cls: Any, key: object) -> Any:
    if cls is type:
        return types.GenericAlias(cls, key)
    if getattr(cls, "__class_getitem__", None) is None:
        raise TypeError(f"type '{cls.__name__}' is not subscriptable")
    return cls.__class_getitem__(key)


@rule(operator.setitem)
def _setitem(space: Space, container: Value, key: Value, value: Value) -> Outcome:
    result = space.call_special(container, "__setitem__", key, value)
    if result is MISSING:
        raise space.type_error("'{}' object does not support item assignment", container)
    return result


@rule(operator.delitem)
def _delitem(space: Space, container: Value, key: Value) -> Outcome:
    result = space.call_special(container, "__delitem__", key)
    if result is MISSING:
        is_sequence = issubclass(space.type_of(container), (tuple, str, bytes, range))
        verb = "doesn't" if is_sequence and space.type_of(key) is int else "does not"
        raise space.type_error(f"'{{}}' object {verb} support item deletion", container)
    return result


@rule(operator.contains)
def _contains(space: Space, container: Value, item: Value) -> Outcome:
    result = space.call_special(container, "__contains__", item)
    if result is MISSING:
        return space.call(_search, (container, item))
    return result if type(result) is bool else space.then(result, bool)


def _search(container: Any, item: object) -> bool:
    if not hasattr(type(container), "__iter__") and not hasattr(type(container), "__getitem__"):
        raise TypeError(f"argument of type '{type_name(type(container))}' is not a container or iterable")
    for member in container:  # noqa: SIM110 - a generator could not be resumed after a break
        if member is item or member == item:
            return True
    return False
