"""Questions about types and identity."""

import _abc  # type: ignore[import-not-found]
import abc
import operator
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.facts.inputs import Input
from tracer.heap import kinds
from tracer.heap.values import MISSING, Bound, Identity, Obj, Reading, Sym, TensorValue, Value, is_class
from tracer.lowering import steps
from tracer.lowering.routine import Marker
from tracer.machine.frame import Frame
from tracer.rules.defining import function_rule, method, rule, traced
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import RuleState, Space


@rule(type)
def _type(space: Space, value: Value, *rest: Value) -> Value:
    if rest:
        raise Unsupported("a class is created", "Define the class outside the compiled function.")
    return space.visible_type(value)


@rule(callable)
def _callable(space: Space, value: Value) -> bool:
    return space.classes.lookup(space.type_of(value), "__call__") is not MISSING


@rule(operator.is_)
def is_same(space: Space, left: Value, right: Value) -> bool:
    if left is right:
        return True
    if type(left) is Marker or type(right) is Marker:
        other = right if type(left) is Marker else left
        if type(other) is not Input or not space.gate.recognize(other, _is_marker):
            return False  # ours never come from outside, except across a break
    if (left is None or right is None) and Reading in (type(left), type(right)):
        return False
    if space.type_of(left) is not space.type_of(right):
        return False
    if space.type_of(left) in (str, float, bytes) and Input in (type(left), type(right)):
        # Equal ones need not be the same object, so their values settle nothing.
        return space.gate.is_same(*(_as_input(space, each) for each in (left, right)))
    if Sym in (type(left), type(right)) and space.type_of(left) is int and space.frames[-1].scope.is_ours:
        # Polyfills only ask this of ints as a shortcut to `==`, which need not fix their values.
        return bool(space.result_of(operator.eq, left, right))
    left, right = space.concrete(left), space.concrete(right)
    if left is right:
        return True
    if type(left) is TensorValue and type(right) is TensorValue and _origin(left) is _origin(right):
        nodes = (space.graph.node(left), space.graph.node(right))
        return bool(space.graph.confirmed(space.graph.emit_python(operator.is_, nodes, "tensors are compared"), True))
    first, second = space.source_of(left), space.source_of(right)
    if first is None or second is None:
        is_new = isinstance(left if first is None else right, (Obj, Bound, tuple, slice))
        known = first or second
        if known is None or is_new:
            return False
        first, second = known, space.gate.constant_input(left if first is None else right)
    return space.gate.is_same(first, second)


def _origin(tensor: TensorValue) -> TensorValue:
    return tensor if tensor.may_be is None else _origin(tensor.may_be)


def _is_marker(real: object) -> bool:
    return type(real) is Marker


def _as_input(space: Space, value: Value) -> Input:
    return value if type(value) is Input else space.gate.constant_input(space.concrete(value))


@rule(operator.is_not)
def _is_not(space: Space, left: Value, right: Value) -> bool:
    return not is_same(space, left, right)


rule(operator.is_none)(lambda space, value: is_same(space, value, None))
rule(operator.is_not_none)(lambda space, value: not is_same(space, value, None))


class _Identities(RuleState):
    """Each `id` or default hash that has been taken. Equal ones must be one value, to serve as keys."""

    def start(self) -> None:
        self.taken: dict[tuple[object, int], Identity] = {}


def identity(space: Space, function: Callable[[object], int], value: Value) -> Value:
    value = space.concrete(value)
    if kinds.is_pinned(type(value)) or type(value) is types.BuiltinFunctionType:
        return function(value)
    source = space.source_of(value)
    key = (function, id(value if source is None else space.gate.first_path(source)))
    found = space.state(_Identities).taken.setdefault(key, Identity(function, value))
    return identity_as_int(space, found) if source is not None and space.lessons.ids_are_ints else found


rule(id)(lambda space, value: identity(space, id, value))
rule(object.__hash__)(lambda space, value: identity(space, object.__hash__, value))


def identity_as_int(space: Space, value: Identity) -> int:
    """The number itself, which ties the capture to one object."""
    source = space.source_of(value.of)
    if source is None:
        raise Unsupported("the address of a new object is used as a number")
    return space.gate.probe(value.function, source)


def is_subclass(space: Space, cls: type, base: type) -> bool:
    space.classes.mro(cls)
    return type.__subclasscheck__(base, cls)


def _check(space: Space, function: Any, hook: str, subject: Value, classes: Value) -> Outcome:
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
        if isinstance(result, Frame):
            return space.then(result, _or_the_rest, function, subject, classes[position + 1 :])
        if result:
            return True
    return False


def _or_the_rest(function: Any, subject: object, classes: tuple[Any, ...], result: bool) -> Any:
    return result or function(subject, classes)


rule(isinstance)(lambda space, value, classes: _check(space, isinstance, "__instancecheck__", value, classes))
rule(issubclass)(lambda space, cls, classes: _check(space, issubclass, "__subclasscheck__", cls, classes))


@method(type, "__instancecheck__")
def _instance_check(space: Space, cls: type, value: Value) -> Outcome:
    if is_subclass(space, space.visible_type(value), cls):
        return True
    actual = space.type_of(value)
    is_honest = type(space.classes.lookup(actual, "__getattribute__")) is types.WrapperDescriptorType
    if is_honest and space.classes.lookup(actual, "__class__") is vars(object)["__class__"]:
        return False
    return space.call(_claims_class, (cls, value))


def _claims_class(cls: type, value: object) -> bool:
    claimed = getattr(value, "__class__", None)
    return isinstance(claimed, type) and type.__subclasscheck__(cls, claimed)


@method(type, "__subclasscheck__")
def _subclass_check(space: Space, cls: type, subclass: Value) -> Outcome:
    subclass = space.force(subclass)
    if not is_class(subclass):
        return space.call(_reject, (subclass,))
    return is_subclass(space, subclass, cls)


def _reject(subclass: object) -> None:
    if hasattr(subclass, "__bases__"):
        untraceable("`issubclass` is given something that poses as a class")
    raise TypeError("issubclass() arg 1 must be a class")


@rule(_abc._abc_subclasscheck)
def _abstract_subclass_check(space: Space, cls: Value, subclass: Value) -> bool:
    cls, subclass = space.concrete(cls), space.concrete(subclass)
    if not issubclass(type(subclass), type):
        raise space.error(TypeError, "issubclass() arg 1 must be a class")
    if is_subclass(space, subclass, cls) and "__subclasshook__" not in vars(cls):
        return True
    written = [each.owner for each in space.journal.written]
    has_users_hook = "__subclasshook__" in vars(cls) and cls.__module__.partition(".")[0] not in sys.stdlib_module_names
    if any(each in written for each in subclass.__mro__) or (has_users_hook and written):
        raise Unsupported("an abstract class is asked about one that has just been changed")
    return bool(space.native(space.gate.probe, abc.ABCMeta.__subclasscheck__, cls, subclass))


@rule(_abc._abc_instancecheck, abc.ABCMeta.__instancecheck__)
def _abstract_instance_check(space: Space, cls: Value, value: Value) -> Outcome:
    if space.classes.lookup(space.type_of(value), "__class__") is not vars(object)["__class__"]:
        raise Unsupported("an abstract class is asked about an object that overrides `__class__`")
    if space.type_of(cls) is type(typing.Protocol) and space.force(cls) is not typing.Protocol:  # which trusts `abc`
        return _abstract_subclass_check(space, cls, space.visible_type(value))
    return space.call_special(cls, "__subclasscheck__", space.visible_type(value))


@function_rule("typing", "_allow_reckless_class_checks")
def _is_asked_by_the_library(space: Space, function: Value) -> bool:
    """A protocol answers `abc` and `functools` where it would refuse others, and looks up the stack to tell."""
    askers = [frame.scope.globals.get("__name__") for frame in space.frames if not frame.scope.is_ours]
    return askers[-2:-1] in (["abc"], ["functools"])


@rule(steps.exception_matches)
def _exception_matches(space: Space, error: Value, classes: Value) -> Value:
    cls = space.force(classes)
    if is_class(cls) and issubclass(cls, BaseException):
        return is_subclass(space, space.type_of(error), cls)
    return DECLINED


@method(type, "mro")
def _mro(space: Space, cls: type) -> Value:
    return space.new(list, list(space.classes.mro(cls)))


@method(type, "__subclasses__")
def _subclasses(space: Space, cls: type) -> Value:
    return space.new(list, [*space.gate.probe(type.__subclasses__, cls)])


@rule(dir)
def _dir(space: Space, value: Value) -> Outcome:
    return space.then(space.call_special(value, "__dir__"), sorted)


@rule(object.__dir__, type.__dir__, types.ModuleType.__dir__)
@traced
def _attribute_names(value: Any) -> list[str]:
    if isinstance(value, types.ModuleType) and type(vars(value)) is dict:
        return list(vars(value)["__dir__"]() if "__dir__" in vars(value) else vars(value))
    if getattr(value, "__class__", None) is not type(value) or isinstance(value, types.ModuleType):
        untraceable("`dir` is given an object that overrides `__class__` or `__dict__`")
    names = {} if isinstance(value, type) else dict.fromkeys(getattr(value, "__dict__", ()))
    for cls in (value if isinstance(value, type) else type(value)).__mro__:
        names.update(dict.fromkeys(vars(cls)))
    return list(names)
