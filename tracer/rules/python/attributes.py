"""Looking attributes up."""

import operator
import types
from collections.abc import Callable
from typing import Any

import torch

from polyfills.registry import original_of
from tracer.errors import Unsupported
from tracer.facts.inputs import address
from tracer.heap import kinds
from tracer.heap.classes import OrdinaryAttribute
from tracer.heap.values import MISSING, Bound, Obj, TensorValue, Value, is_class
from tracer.lowering import steps
from tracer.lowering.routine import ABSENT
from tracer.machine.frame import Frame
from tracer.rules.defining import family, intrinsic, rule
from tracer.rules.python.descriptors import Pending, bind_c_descriptor, bind_descriptor, is_data_descriptor
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, Outcome, Rule
from tracer.space.space import Space

# The C types of these modules look attributes up in the usual way, except those in _FINDERS.
_ORDINARY_MODULES = frozenset(
    "builtins collections functools itertools operator re types _contextvars _random _thread weakref typing".split()
)
_METHODS = frozenset({types.FunctionType, *kinds.METHOD_DESCRIPTORS})


Finder = Callable[[Space, Any, type, str], "Value | Pending"]  # each takes owners of its own kind


def _find_on_instance(space: Space, owner: Value, cls: type, name: str) -> Value | Pending:
    attribute = space.classes.lookup(cls, name)
    if attribute is not MISSING and is_data_descriptor(space, attribute):
        return bind_descriptor(space, attribute, owner, cls)
    own = _own_attribute(space, owner, name)
    if own is not MISSING or attribute is MISSING:
        return own
    return bind_descriptor(space, attribute, owner, cls)


def _own_attribute(space: Space, owner: Value, name: str) -> Value:
    if type(owner) is TensorValue:
        if owner.attrs is None and (owner.source is None or space.graph.tensors.has_no_attributes(owner.source)):
            return MISSING
    elif not isinstance(owner, Obj):
        if not type(owner).__dictoffset__:
            return MISSING
        if issubclass(type(owner), types.ModuleType) and type(vars(owner).get(name)) is types.LazyImportType:
            space.variables.import_lazily(vars(owner), name)
        owner = space.as_object(owner)
    attrs = owner.attrs or space.attrs(owner)
    return MISSING if attrs is None else space.get_key(attrs, name)


def _find_on_class(space: Space, owner: type, metaclass: type, name: str) -> Value | Pending:
    inherited = space.classes.lookup(metaclass, name)
    if inherited is MISSING or not is_data_descriptor(space, inherited):
        own = space.classes.lookup(owner, name)
        if own is not MISSING:
            return bind_descriptor(space, own, MISSING, owner)
    return MISSING if inherited is MISSING else bind_descriptor(space, inherited, owner, metaclass)


def _find_on_module(space: Space, owner: Value, cls: type, name: str) -> Value | Pending:
    found = _find_on_instance(space, owner, cls, name)
    if found is MISSING and (hook := _own_attribute(space, owner, "__getattr__")) is not MISSING:
        return Pending(hook, (name,))
    return found


def _find_through_super(space: Space, proxy: Obj, cls: type, name: str) -> Value | Pending:
    start, instance, actual = (space.force(space.member(proxy, each)) for each in SUPER_FIELDS)
    if name != "__class__" and is_class(actual):
        mro = space.classes.mro(actual)
        position = next(index for index, each in enumerate(mro) if each is start)
        found = space.classes.lookup_in(mro[position + 1 :], name)
        if found is not MISSING:
            return bind_descriptor(space, found, MISSING if instance is actual else instance, actual)
    return _find_on_instance(space, proxy, cls, name)


def _find_on_method(space: Space, owner: Value, cls: type, name: str) -> Value | Pending:
    found = _find_on_instance(space, owner, cls, name)
    if found is not MISSING:
        return found
    function = owner.function if type(owner) is Bound else space.member(space.as_object(owner), "__func__")
    return Pending(getattr, (function, name))


def _find_on_alias(space: Space, owner: Value, cls: type, name: str) -> Value:
    return Pending(_attribute_of_constant, (owner, name))


@intrinsic
def _attribute_of_constant(space: Space, owner: Any, name: str) -> Value:
    return space.pinned(space.native(getattr, space.real_object(owner), name))


SUPER_FIELDS = ("__thisclass__", "__self__", "__self_class__")
_FINDERS: dict[type, Finder] = {
    type: _find_on_class,
    types.ModuleType: _find_on_module,
    super: _find_through_super,
    types.MethodType: _find_on_method,
    kinds.InstanceMethod: _find_on_method,
    types.GenericAlias: _find_on_alias,
    types.UnionType: _find_on_alias,
}


def _finder_of(hook: Value) -> Finder | None:
    """What a `__getattribute__` does, if it is one of C's that we know."""
    if type(hook) is not types.WrapperDescriptorType:
        return None
    cls = hook.__objclass__
    if cls.__name__ == "pybind11_type":  # each extension has its own
        return _find_on_class
    return _FINDERS.get(cls, _find_on_instance if has_ordinary_attributes(cls) or cls.__module__ == "numpy" else None)


def has_ordinary_attributes(cls: type) -> bool:
    return cls.__module__ in _ORDINARY_MODULES and "Proxy" not in cls.__name__


def no_such_attribute(space: Space, owner: Value, name: str) -> Exception:
    if is_class(owner):
        subject = f"type object {owner.__name__!r}"
    elif issubclass(type(owner), types.ModuleType):
        subject = f"module {vars(owner).get('__name__')!r}"
    else:
        cls = space.type_of(owner)
        if kinds.is_slot(space.classes.lookup(cls, name)):  # which C words in another way
            layout = {"__slots__": (name,), "__module__": cls.__module__, "__qualname__": cls.__qualname__}
            space.native(getattr, type(cls.__name__, (), layout)(), name)
        subject = f"{space.type_name(owner)!r} object"
    return space.error(AttributeError, f"{subject} has no attribute {name!r}", name=name, obj=owner)


def attribute_name(space: Space, name: Value) -> str:
    name = space.concrete(name)
    if not isinstance(name, str):
        raise Unsupported("the name of an attribute is not a plain string")
    return name


def _settle(space: Space, found: Value | Pending, owner: Value, name: str) -> Outcome:
    if type(found) is Pending:
        return space.call(*found)
    if found is MISSING:
        raise no_such_attribute(space, owner, name)
    return found


@rule(getattr)
def get_attribute(space: Space, owner: Value, name: Value, default: Value = MISSING) -> Outcome:
    owner = space.force(owner)
    if type(name) is not str:
        name = attribute_name(space, name)
    cls = owner.cls if type(owner) is Obj else space.type_of(owner)
    if type(owner) is TensorValue and cls is not torch.Tensor:
        for find in rulebook.WRAPPED_ATTRIBUTE:
            if (found := find(space, owner, name)) is not MISSING:
                return found
    # Most lookups repeat: the class has a method or nothing, so only the instance is left to ask.
    ordinary = space.classes.ordinary_attributes.get((address(cls), name))
    if ordinary is not None:
        if (found := _own_attribute(space, owner, name)) is not MISSING:
            return found
        if ordinary.method is not MISSING:
            return Bound(ordinary.method, owner)
        if ordinary.fallback is not MISSING and default is MISSING:
            return space.call(ordinary.fallback, (owner, name))

    hook = space.classes.lookup(cls, "__getattribute__")
    finder = _finder_of(hook)
    if finder is None and space.type_of(hook) not in _METHODS:
        raise Unsupported(f"`__getattribute__` of a {cls.__name__} is a {space.type_name(hook)}")
    found = Pending(hook, (owner, name)) if finder is None else finder(space, owner, cls, name)
    if finder is _find_on_instance or finder is _find_on_module:
        attribute = space.classes.lookup(cls, name)
        if attribute is MISSING or space.type_of(attribute) in _METHODS:
            space.classes.ordinary_attributes[address(cls), name] = OrdinaryAttribute(attribute, MISSING)
    if found is not MISSING and type(found) is not Pending:
        return found
    if found is MISSING and (original := original_of(cls)) is not None and hasattr(original, name):
        raise Unsupported(f"`{name}` of a {space.type_name(owner)} that was made in the graph is used")
    fallback = space.classes.lookup(cls, "__getattr__")
    if fallback is not MISSING:
        if found is not MISSING:
            found = Pending(_or_fallback, (fallback, owner, name, *found))
        elif space.type_of(fallback) is types.FunctionType:
            found = Pending(fallback, (owner, name))
            if finder is _find_on_instance and space.classes.lookup(cls, name) is MISSING:
                space.classes.ordinary_attributes[address(cls), name] = OrdinaryAttribute(MISSING, fallback)
        else:
            found = Pending(_fall_back, (fallback, owner, name))
    if default is MISSING:
        return _settle(space, found, owner, name)
    return default if found is MISSING else space.call(_or_default, (default, *found))


def _or_fallback(fallback: Any, owner: Any, name: str, function: Any, args: tuple[Any, ...]) -> Any:
    try:
        return function(*args)
    except AttributeError:
        pass
    return _fall_back(fallback, owner, name)


def _fall_back(fallback: Any, owner: Any, name: str) -> Any:
    return steps.bound(fallback, owner)(name)


def _or_default(default: Any, function: Any, args: tuple[Any, ...]) -> Any:
    try:
        return function(*args)
    except AttributeError:
        return default


@rule(hasattr)
def _hasattr(space: Space, owner: Value, name: Value) -> Outcome:
    found = get_attribute(space, owner, name, ABSENT)
    return space.then(found, operator.is_not, ABSENT) if isinstance(found, Frame) else found is not ABSENT


@rule(steps.special_method)
def _special_method(space: Space, owner: Value, name: Value) -> Outcome:
    owner, name = space.force(owner), attribute_name(space, name)
    cls = space.type_of(owner)
    found = space.classes.lookup(cls, name)
    return ABSENT if found is MISSING else _settle(space, bind_descriptor(space, found, owner, cls), owner, name)


@rule(vars)
def _vars(space: Space, owner: Value) -> Outcome:
    return space.call(_instance_dict, (owner,))


def _instance_dict(owner: object) -> Any:
    found = getattr(owner, "__dict__", None)
    if found is None:
        raise TypeError("vars() argument must have __dict__ attribute")
    return found


@family
def _reading_slots(real: Any) -> Rule | None:
    if type(real) is not types.WrapperDescriptorType:
        return None
    name, cls = real.__name__, real.__objclass__
    if name == "__getattribute__" and (finder := _finder_of(real)) is not None:

        def look_up(space: Space, owner: Value, name: Value) -> Outcome:
            owner, name = space.force(owner), attribute_name(space, name)
            return _settle(space, finder(space, owner, space.type_of(owner), name), owner, name)

        return look_up
    if name == "__get__":

        def get(space: Space, attribute: Value, owner: Value, of: Value = None) -> Outcome:
            attribute, owner = space.force(attribute), space.force(owner)
            through = space.concrete(of) or space.type_of(owner)
            made_for = getattr(attribute, "__objclass__", object) if type(attribute) in kinds.SINGLETONS else object
            given = through if owner is None or cls is types.ClassMethodDescriptorType else space.type_of(owner)
            if not is_class(given) or not type.__subclasscheck__(made_for, given):
                return DECLINED
            found = bind_c_descriptor(space, cls, attribute, MISSING if owner is None else owner, through)
            return _settle(space, found, owner, getattr(attribute, "__name__", ""))

        return get
    return None
