"""Questions about types and identity."""

from __future__ import annotations

import _abc  # type: ignore[import-not-found]
import abc
import operator
import types
from typing import Any

from tracer.errors import Unsupported
from tracer.guards.gate import HOLE, Input
from tracer.heap import kinds
from tracer.heap.values import MISSING, Bound, Identity, Obj, Sym, Value
from tracer.lowering import steps
from tracer.lowering.program import Marker
from tracer.space.rulebook import DECLINED, method, rule
from tracer.space.space import Space


@rule(type)
def _type(space: Space, value: Value, *rest: Value) -> Value:
    if rest:
        raise Unsupported("a class is created", "Define the class outside the compiled function.")
    return space.visible_type(value)


@rule(callable)
def _callable(space: Space, value: Value) -> bool:
    return space.lookup(space.type_of(value), "__call__") is not MISSING


@rule(operator.is_)
def is_same(space: Space, left: Value, right: Value) -> bool:
    if left is right:
        return True
    if type(left) is Marker or type(right) is Marker:
        other = right if type(left) is Marker else left
        if type(other) is not Input or type(other.real) is not Marker:
            return False  # ours never come from outside, except across a break
    if space.type_of(left) is not space.type_of(right):
        return False
    if space.type_of(left) in (str, float, bytes) and Input in (type(left), type(right)):
        # Equal ones need not be the same object, so their values settle nothing.
        left, right = (each if type(each) is Input else space.concrete(each) for each in (left, right))
        texts = [space.gate.name(each) if type(each) is Input else space.gate.hold(each) for each in (left, right)]
        is_one = operator.is_(*(each.real if type(each) is Input else each for each in (left, right)))
        space.gate.expect(texts[0], "is" if is_one else "is not", texts[1])
        return is_one
    if Sym in (type(left), type(right)) and space.type_of(left) is int and space.frames[-1].scope.is_ours:
        # Polyfills only ask this of ints as a shortcut to `==`, which need not fix their values.
        return bool(space.concrete(space.call(operator.eq, (left, right))))
    left, right = space.concrete(left), space.concrete(right)
    if left is right:
        return True
    first, second = space.source_of(left), space.source_of(right)
    if first is None or second is None:
        is_new = isinstance(left if first is None else right, (Obj, Bound, tuple, slice))
        known = first or second
        if known is None or is_new:
            return False
        first, second = known, space.gate.constant_input(left if first is None else right)
    same = first.real is second.real
    relation = "is" if same else "is not"
    if first.is_constant:
        first, second = second, first
    if not second.is_constant:
        space.gate.expect(space.gate.name(first), relation, space.gate.name(second))
    elif not first.is_constant:
        first.expect(HOLE, relation, space.gate.name(second))
    return same


@rule(operator.is_not)
def _is_not(space: Space, left: Value, right: Value) -> bool:
    return not is_same(space, left, right)


def identity(space: Space, function: Any, value: Value) -> Value:
    value = space.concrete(value)
    if kinds.is_pinned(type(value)) or type(value) is types.BuiltinFunctionType:
        return function(value)
    source = space.source_of(value)
    key = (Identity, function, id(value if source is None else source.real))
    found = space.notes.setdefault(key, Identity(function, value))
    return identity_as_int(space, found) if source is not None and space.variation.ids_are_ints else found


rule(id)(lambda space, value: identity(space, id, value))
rule(object.__hash__)(lambda space, value: identity(space, object.__hash__, value))


def identity_as_int(space: Space, value: Identity) -> int:
    """The number itself, which ties the capture to one object."""
    source = space.source_of(value.of)
    if source is None:
        raise Unsupported("the address of a new object is used as a number")
    number = value.function(source.real)
    source.expect(f"{space.gate.constant(value.function)}({HOLE})", "==", str(number))
    return number


def is_subclass(space: Space, cls: type, base: type) -> bool:
    space.mro(cls)
    return type.__subclasscheck__(base, cls)


def _check(space: Space, function: Any, hook: str, subject: Value, classes: Value) -> Value:
    """`isinstance` or `issubclass`, by way of the metaclass's `hook`."""
    classes = space.force(classes)
    if type(classes) is types.UnionType:
        classes = classes.__args__
    if type(classes) is not tuple:
        if function is isinstance and space.visible_type(subject) is classes:
            return True
        result = space.call_special(classes, hook, subject)
        if result is MISSING:
            raise Unsupported(f"the second argument of {function.__name__} is not a class")
        return result if type(result) is bool else space.then(result, bool)
    for position, each in enumerate(classes):
        result = _check(space, function, hook, subject, each)
        if space.is_frame(result):
            return space.then(result, _or_the_rest, function, subject, classes[position + 1 :])
        if result:
            return True
    return False


def _or_the_rest(function: Any, subject: object, classes: tuple[Any, ...], result: bool) -> Any:
    return result or function(subject, classes)


rule(isinstance)(lambda space, value, classes: _check(space, isinstance, "__instancecheck__", value, classes))
rule(issubclass)(lambda space, cls, classes: _check(space, issubclass, "__subclasscheck__", cls, classes))


@method(type, "__instancecheck__")
def _instance_check(space: Space, cls: type, value: Value) -> Value:
    if is_subclass(space, space.visible_type(value), cls):
        return True
    actual = space.type_of(value)
    if space.lookup(actual, "__class__") is vars(object)["__class__"]:
        return False
    return space.call(_claims_class, (cls, value))


def _claims_class(cls: type, value: object) -> bool:
    claimed = getattr(value, "__class__", None)
    return isinstance(claimed, type) and type.__subclasscheck__(cls, claimed)


@method(type, "__subclasscheck__")
def _subclass_check(space: Space, cls: type, subclass: Value) -> bool:
    subclass = space.force(subclass)
    if not issubclass(type(subclass), type):
        raise space.error(TypeError, "issubclass() arg 1 must be a class")
    return is_subclass(space, subclass, cls)


@rule(_abc._abc_subclasscheck)
def _abstract_subclass_check(space: Space, cls: Value, subclass: Value) -> bool:
    cls, subclass, gate = space.force(cls), space.force(subclass), space.gate
    if not issubclass(type(subclass), type):
        raise space.error(TypeError, "issubclass() arg 1 must be a class")
    if is_subclass(space, subclass, cls) and "__subclasshook__" not in vars(cls):
        return True
    answer: bool = space.native(_abc._abc_subclasscheck, cls, subclass)
    call = f"{gate.constant(_abc._abc_subclasscheck)}({gate.constant(cls)}, {gate.constant(subclass)})"
    gate.expect(call, "is", str(answer))
    return answer


@rule(_abc._abc_instancecheck, abc.ABCMeta.__instancecheck__)
def _abstract_instance_check(space: Space, cls: Value, value: Value) -> Value:
    if space.lookup(space.type_of(value), "__class__") is not vars(object)["__class__"]:
        raise Unsupported("an abstract class is asked about an object that overrides `__class__`")
    return space.call_special(cls, "__subclasscheck__", space.visible_type(value))


@rule(steps.exception_matches)
def _exception_matches(space: Space, error: Value, classes: Value) -> Value:
    cls = space.force(classes)
    if issubclass(type(cls), type) and issubclass(cls, BaseException):
        return is_subclass(space, space.type_of(error), cls)
    return DECLINED


@method(type, "mro")
def _mro(space: Space, cls: type) -> Value:
    return space.new(list, list(space.mro(cls)))


@method(type, "__subclasses__")
def _subclasses(space: Space, cls: type) -> Value:
    gate = space.gate
    found: list[type] = type.__subclasses__(cls)
    gate.expect(f"type.__subclasses__({gate.constant(cls)})", "==", gate.constant(found))
    return space.new(list, list(found))


@rule(dir)
def _dir(space: Space, value: Value) -> Value:
    return space.then(space.call_special(value, "__dir__"), sorted)


@rule(object.__dir__, type.__dir__, types.ModuleType.__dir__)
def _default_dir(space: Space, value: Value) -> Value:
    return space.call(_attribute_names, (value,))


def _attribute_names(value: Any) -> list[str]:
    if isinstance(value, types.ModuleType):
        return list(vars(value)["__dir__"]() if "__dir__" in vars(value) else vars(value))
    names = {} if isinstance(value, type) else dict.fromkeys(getattr(value, "__dict__", ()))
    for cls in (value if isinstance(value, type) else type(value)).__mro__:
        names.update(dict.fromkeys(vars(cls)))
    return list(names)
