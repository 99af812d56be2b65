"""Getting, setting and deleting attributes, and the descriptor protocol."""

from __future__ import annotations

import threading
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tracer.errors import Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Bound, Obj, TensorValue, Value
from tracer.lowering import steps
from tracer.lowering.program import ABSENT
from tracer.space import rulebook
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED, family, method, rule
from tracer.space.space import Space

# The C types of these modules look attributes up in the usual way, except those in _FINDERS.
_ORDINARY_MODULES = frozenset(
    "builtins collections functools itertools operator re types _contextvars _random _thread weakref typing".split()
)
_METHODS = frozenset({types.FunctionType, *kinds.METHOD_DESCRIPTORS})
_VALID_VERSION_FLAG = 1 << 19  # comes and goes with the interpreter's caches


class Pending(NamedTuple):
    """A call that will give the attribute, or raise AttributeError."""

    function: Value
    args: tuple[Value, ...]


Finder = Callable[[Space, Value, type, str], Value]


def _find_on_instance(space: Space, owner: Value, cls: type, name: str) -> Value:
    attribute = space.lookup(cls, name)
    if attribute is not MISSING and _is_data_descriptor(space, attribute):
        return _get(space, attribute, owner, cls)
    own = _own_attribute(space, owner, name)
    if own is not MISSING or attribute is MISSING:
        return own
    return _get(space, attribute, owner, cls)


def _own_attribute(space: Space, owner: Value, name: str) -> Value:
    kind = type(owner)
    if kind is TensorValue and owner.attrs is None:
        if owner.source is None:
            return MISSING
        if not owner.source.real.__dict__:
            space.graph.inputs.bare[owner.source] = None
            return MISSING
    if not issubclass(kind, Obj):
        if not kind.__dictoffset__:
            return MISSING
        owner = space.as_object(owner)
    attrs = owner.attrs or space.attrs(owner)
    return MISSING if attrs is None else space.get_key(attrs, name)


def _find_on_class(space: Space, owner: type, metaclass: type, name: str) -> Value:
    inherited = space.lookup(metaclass, name)
    if inherited is MISSING or not _is_data_descriptor(space, inherited):
        own = space.lookup(owner, name)
        if own is not MISSING:
            return _get(space, own, MISSING, owner)
    return MISSING if inherited is MISSING else _get(space, inherited, owner, metaclass)


def _find_on_module(space: Space, owner: Value, cls: type, name: str) -> Value:
    found = _find_on_instance(space, owner, cls, name)
    if found is MISSING and (hook := _own_attribute(space, owner, "__getattr__")) is not MISSING:
        return Pending(hook, (name,))
    return found


def _find_through_super(space: Space, proxy: Obj, cls: type, name: str) -> Value:
    start, instance, actual = (space.force(space.member(proxy, each)) for each in SUPER_FIELDS)
    if name != "__class__" and actual is not None:
        mro = space.mro(actual)
        position = next(index for index, each in enumerate(mro) if each is start)
        found = space.lookup_in(mro[position + 1 :], name)
        if found is not MISSING:
            return _get(space, found, MISSING if instance is actual else instance, actual)
    return _find_on_instance(space, proxy, cls, name)


def _find_on_method(space: Space, owner: Value, cls: type, name: str) -> Value:
    found = _find_on_instance(space, owner, cls, name)
    if found is not MISSING:
        return found
    function = owner.function if type(owner) is Bound else space.member(owner, "__func__")
    return Pending(getattr, (function, name))


def _find_on_alias(space: Space, owner: Value, cls: type, name: str) -> Value:
    return Pending(_attribute_of_constant, (owner, name))


@rulebook.intrinsic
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
    is_ordinary = cls.__module__ in _ORDINARY_MODULES and "Proxy" not in cls.__name__
    return _FINDERS.get(cls, _find_on_instance if is_ordinary or cls.__module__ == "numpy" else None)


def _is_data_descriptor(space: Space, attribute: Value) -> bool:
    kind = space.type_of(attribute)
    if kind is types.FunctionType or kind is types.MethodDescriptorType:
        return False
    if space.lookup(kind, "__get__") is MISSING:
        return False
    return space.lookup(kind, "__set__") is not MISSING or space.lookup(kind, "__delete__") is not MISSING


def _get(space: Space, attribute: Value, owner: Value, cls: type) -> Value:
    """A class attribute as it is seen through `owner`, which is MISSING for the class itself."""
    kind = space.type_of(attribute)
    if kind is types.FunctionType or kind in kinds.METHOD_DESCRIPTORS:
        return attribute if owner is MISSING else Bound(attribute, owner)
    getter = space.lookup(kind, "__get__")
    if getter is MISSING:
        return attribute
    if type(getter) is types.WrapperDescriptorType:
        return _get_in_c(space, getter.__objclass__, space.force(attribute), owner, cls)
    return Pending(getter, (attribute, None if owner is MISSING else owner, cls))


def _get_in_c(space: Space, kind: type, attribute: Value, owner: Value, cls: type) -> Value:
    if kind is staticmethod:
        return space.member(attribute, "__func__")
    if kind is types.ClassMethodDescriptorType:
        return Bound(attribute, cls)
    if kind is classmethod:
        function = space.member(attribute, "__func__")
        if issubclass(space.type_of(function), property):
            raise Unsupported("a classmethod wraps a property")
        return Bound(function, cls)
    if owner is MISSING or kind is types.MethodType or kind.__name__ == "partial":
        return attribute
    if kind in kinds.FIELD_DESCRIPTORS:
        return _read_field(space, attribute, owner)
    if kind is kinds.TupleGetter:
        return Pending(tuple.__getitem__, (owner, attribute.__reduce__()[1][0]))
    if kind is property:
        getter = space.member(attribute, "fget")
        if space.type_of(getter) is types.NoneType:
            raise Unsupported("a property has no getter")
        return Pending(getter, (owner,))
    if kind is kinds.InstanceMethod:
        return Bound(space.member(attribute, "__func__"), owner)
    if kind in (types.FunctionType, *kinds.METHOD_DESCRIPTORS) or kind.__name__ == "_lru_cache_wrapper":
        return Bound(attribute, owner)
    raise Unsupported(f"a descriptor of the C type {kind.__qualname__} is read")


def _read_field(space: Space, descriptor: Any, owner: Value) -> Value:
    getter = rulebook.GETTERS.get(id(descriptor))
    if getter is not None and (found := getter(space, owner)) is not DECLINED:
        return found
    name = descriptor.__name__
    if name == "__class__":
        return space.visible_type(owner)
    if name == "__dict__":
        if issubclass(type(owner), type):
            return space.new(types.MappingProxyType, (space.namespace(owner),))
        return space.attrs(space.as_object(owner))
    if type(owner) is Bound:
        parts = {"__self__": owner.owner, "__func__": owner.function}
        return parts[name] if name in parts else Pending(getattr, (owner.function, name))
    if type(owner) is slice:
        return getattr(owner, name)
    if not isinstance(owner, Obj) and not kinds.is_pinned(type(owner)) and not callable(owner):
        return _read_constant_field(space, descriptor, space.concrete(owner))
    if name.startswith("__annotat"):
        space.check_can_leave(owner)
    owner = space.as_object(owner)
    if issubclass(owner.cls, torch.Tensor) and descriptor.__objclass__ is torch._C.TensorBase:
        raise Unsupported(f"`{name}` of a {owner.cls.__name__} is read")
    found = space.member(owner, name)
    is_unset = found is MISSING and owner.source is None and name not in (owner.members or ())
    if is_unset and kinds.is_immutable(descriptor.__objclass__) and not kinds.is_slot(descriptor):
        for cls, prototype in rulebook.PROTOTYPES.items():
            if issubclass(owner.cls, cls):
                found = _read_constant_field(space, descriptor, prototype(space, owner, name))
                owner.members = {**(owner.members or {}), name: found} if isinstance(found, Obj) else owner.members
                return found
        raise Unsupported(f"`{name}` of a new {owner.cls.__name__} is read")
    if found is MISSING and owner.cls is types.CellType:
        raise space.error(ValueError, "Cell is empty")
    return found


def _read_constant_field(space: Space, descriptor: Any, real: Any) -> Value:
    found = space.native(descriptor.__get__, real, type(real))
    try:
        return Folder(space).from_real(found)
    except NotStatic:
        if type(found) in (Obj, TensorValue) or space.source_of(found) is not None:
            return found  # a prototype holds values
        return space.pinned(found)


rulebook.GETTERS[id(vars(type)["__mro__"])] = lambda space, cls: space.mro(cls)
rulebook.GETTERS[id(vars(type)["__flags__"])] = lambda _, cls: cls.__flags__ & ~_VALID_VERSION_FLAG


def _missing(space: Space, owner: Value, name: str) -> Exception:
    if issubclass(type(owner), type):
        subject = f"type object {owner.__name__!r}"
    elif issubclass(type(owner), types.ModuleType):
        subject = f"module {vars(owner).get('__name__')!r}"
    else:
        cls = space.type_of(owner)
        if kinds.is_slot(space.lookup(cls, name)):  # whose wording depends on the version
            layout = {"__slots__": (name,), "__module__": cls.__module__, "__qualname__": cls.__qualname__}
            space.native(getattr, type(cls.__name__, (), layout)(), name)
        subject = f"{space.type_name(owner)!r} object"
    return space.error(AttributeError, f"{subject} has no attribute {name!r}", name=name, obj=owner)


def _name(space: Space, name: Value) -> str:
    name = space.concrete(name)
    if not isinstance(name, str):
        raise Unsupported("the name of an attribute is not a plain string")
    return name


def _settle(space: Space, found: Value, owner: Value, name: str) -> Value:
    if type(found) is Pending:
        return space.call(*found)
    if found is MISSING:
        raise _missing(space, owner, name)
    return found


@rule(getattr)
def get_attribute(space: Space, owner: Value, name: Value, default: Value = MISSING) -> Value:
    owner = space.force(owner)
    if type(name) is not str:
        name = _name(space, name)
    cls = owner.cls if type(owner) is Obj else space.type_of(owner)
    # Most lookups repeat: the class has a method or nothing, so only the instance is left to ask.
    ordinary = space.ordinary_attributes.get((id(cls), name))
    if ordinary is not None:
        if (found := _own_attribute(space, owner, name)) is not MISSING:
            return found
        if ordinary[0] is not MISSING:
            return Bound(ordinary[0], owner)
        if ordinary[1] is not MISSING and default is MISSING:
            return space.call(ordinary[1], (owner, name))

    hook = space.lookup(cls, "__getattribute__")
    finder = _finder_of(hook)
    found = Pending(hook, (owner, name)) if finder is None else finder(space, owner, cls, name)
    if finder is _find_on_instance or finder is _find_on_module:
        attribute = space.lookup(cls, name)
        if attribute is MISSING or space.type_of(attribute) in _METHODS:
            space.ordinary_attributes[id(cls), name] = (attribute, MISSING)
    if found is not MISSING and type(found) is not Pending:
        return found
    fallback = space.lookup(cls, "__getattr__")
    if fallback is not MISSING:
        if found is not MISSING:
            found = Pending(_or_fallback, (owner, name, *found))
        elif space.type_of(fallback) is types.FunctionType:
            found = Pending(fallback, (owner, name))
            if finder is _find_on_instance and space.lookup(cls, name) is MISSING:
                space.ordinary_attributes[id(cls), name] = (MISSING, fallback)
        else:
            found = Pending(_fall_back, (owner, name))
    if default is MISSING:
        return _settle(space, found, owner, name)
    return default if found is MISSING else space.call(_or_default, (default, *found))


def _or_fallback(owner: Any, name: str, function: Any, args: tuple[Any, ...]) -> Any:
    try:
        return function(*args)
    except AttributeError:
        pass
    return _fall_back(owner, name)


def _fall_back(owner: Any, name: str) -> Any:
    return steps.special_method(owner, "__getattr__")(name)


def _or_default(default: Any, function: Any, args: tuple[Any, ...]) -> Any:
    try:
        return function(*args)
    except AttributeError:
        return default


@rule(hasattr)
def _hasattr(space: Space, owner: Value, name: Value) -> Value:
    found = get_attribute(space, owner, name, ABSENT)
    return space.then(found, _is_bound) if space.is_frame(found) else found is not ABSENT


def _is_bound(found: object) -> bool:
    return found is not ABSENT


@rule(steps.special_method)
def _special_method(space: Space, owner: Value, name: str) -> Value:
    owner, name = space.force(owner), space.force(name)
    cls = space.type_of(owner)
    found = space.lookup(cls, name)
    return ABSENT if found is MISSING else _settle(space, _get(space, found, owner, cls), owner, name)


@rule(vars)
def _vars(space: Space, owner: Value) -> Value:
    return space.call(_instance_dict, (owner,))


def _instance_dict(owner: object) -> Any:
    found = getattr(owner, "__dict__", None)
    if found is None:
        raise TypeError("vars() argument must have __dict__ attribute")
    return found


@rule(setattr)
def _setattr(space: Space, owner: Value, name: Value, value: Value) -> Value:
    return space.call_special(owner, "__setattr__", name, value)


@rule(delattr)
def _delattr(space: Space, owner: Value, name: Value) -> Value:
    return space.call_special(owner, "__delattr__", name)


def _store(space: Space, owner: Value, name: Value, value: Value = MISSING) -> Value:
    """What C's `__setattr__` does, or its `__delattr__` when there is no value."""
    owner, name = space.force(owner), _name(space, name)
    attribute = space.lookup(space.type_of(owner), name)
    if attribute is not MISSING:
        hook, args = ("__delete__", ()) if value is MISSING else ("__set__", (value,))
        result = space.call_special(attribute, hook, owner, *args)
        if result is not MISSING:
            return result
        if _is_data_descriptor(space, attribute):
            raise space.error(AttributeError, hook)
    attrs: Obj | None
    if issubclass(type(owner), type):
        if kinds.is_immutable(owner):
            raise Unsupported(f"an attribute of the immutable class {owner.__name__} is changed")
        attrs = space.namespace(owner)
    else:
        has_dict = isinstance(owner, Obj) or type(owner).__dictoffset__
        attrs = space.attrs(space.as_object(owner)) if has_dict else None
    if attrs is None:
        raise _cannot_store(space, owner, name, attribute)
    if value is not MISSING:
        space.store_key(attrs, name, value)
    elif space.get_key(attrs, name) is MISSING:
        raise _missing(space, owner, name)
    else:
        space.delete_key(attrs, name)
    return None


def _cannot_store(space: Space, owner: Value, name: str, attribute: Value) -> Exception:
    """The error for an object with no `__dict__`, in this Python's words."""
    namespace = {"__slots__": ()} | ({} if attribute is MISSING else {name: None})
    lookalike = type(space.type_name(owner), (), namespace)()
    space.native(object.__setattr__, lookalike, name, None)
    raise AssertionError("an object with no __dict__ took an attribute")


@family
def _attribute_slots(real: Any) -> rulebook.Rule | None:
    if type(real) is not types.WrapperDescriptorType:
        return None
    name, cls = real.__name__, real.__objclass__
    if name in ("__setattr__", "__delattr__"):
        is_ordinary = cls.__module__ in _ORDINARY_MODULES and "Proxy" not in cls.__name__
        return _store if is_ordinary or cls is threading.local else None
    if name == "__getattribute__" and (finder := _finder_of(real)) is not None:

        def look_up(space: Space, owner: Value, name: Value) -> Value:
            owner, name = space.force(owner), _name(space, name)
            return _settle(space, finder(space, owner, space.type_of(owner), name), owner, name)

        return look_up
    if name == "__get__":

        def get(space: Space, attribute: Value, owner: Value, of: Value = None) -> Value:
            attribute, owner = space.force(attribute), space.force(owner)
            of = space.force(of) or space.type_of(owner)
            found = _get_in_c(space, cls, attribute, MISSING if owner is None else owner, of)
            return _settle(space, found, owner, getattr(attribute, "__name__", ""))

        return get
    return None


@method(property, "__set__ __delete__")
def _store_property(space: Space, descriptor: Obj, owner: Value, *value: Value) -> Value:
    function = space.force(space.member(descriptor, "fset" if value else "fdel"))
    if function is None and descriptor.source is not None:
        # The message names the property and the class, and nothing else of the owner is used.
        lookalike = type(space.type_of(owner).__name__, (), {"__qualname__": space.type_of(owner).__qualname__})()
        space.native(property.__set__ if value else property.__delete__, descriptor.source.real, lookalike, *value)
    if function is None:
        raise Unsupported("a read-only property is changed")
    return space.call(function, (owner, *value))


@method(kinds.TupleGetter, "__set__ __delete__")
def _store_tuple_field(space: Space, descriptor: Any, owner: Value, *value: Value) -> Value:
    raise space.error(AttributeError, f"can't {'set' if value else 'delete'} attribute")


@method(tuple(kinds.FIELD_DESCRIPTORS), "__set__ __delete__")
def _store_field(space: Space, descriptor: Any, owner: Value, value: Value = MISSING) -> Value:
    owner, name = space.force(owner), descriptor.__name__
    setter = rulebook.SETTERS.get(id(descriptor))
    if setter is not None and value is not MISSING:
        return setter(space, owner, value)
    if name == "__dict__" and type(owner) is Obj and owner.source is None and issubclass(space.type_of(value), dict):
        owner.attrs = space.force(value)
        return None
    if not isinstance(owner, Obj) or not kinds.is_writable(descriptor):
        raise Unsupported(f"`{name}` of a {space.type_name(owner)} is changed")
    if value is MISSING and space.member(owner, name) is MISSING:
        raise space.error(AttributeError, name)
    space.store_member(owner, name, value)
    return None
