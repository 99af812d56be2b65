"""What a class attribute gives when it is read through an instance or through the class."""

import types
from typing import Any, NamedTuple

import torch

from tracer.errors import Unsupported
from tracer.facts.gate import bind_in_c, raised_by
from tracer.heap import kinds
from tracer.heap.values import MISSING, Bound, Obj, TensorValue, Value, is_class
from tracer.machine.frame import Frame
from tracer.rules.defining import check_owner, intrinsic
from tracer.space import rulebook
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED
from tracer.space.space import Space

_BIND_AS_FUNCTIONS = ("_lru_cache_wrapper", "cython_function_or_method", "partial")


class Pending(NamedTuple):
    """A call that will give the attribute, or raise AttributeError."""

    function: Value
    args: tuple[Value, ...]


@intrinsic
def _resume(space: Space, held: Obj) -> Frame:
    frame: Frame = held.data
    return frame


def is_data_descriptor(space: Space, attribute: Value) -> bool:
    kind = space.type_of(attribute)
    if kind is types.FunctionType or kind is types.MethodDescriptorType:
        return False
    if space.classes.lookup(kind, "__get__") is MISSING:
        return False
    lookup = space.classes.lookup
    return lookup(kind, "__set__") is not MISSING or lookup(kind, "__delete__") is not MISSING


def bind_descriptor(space: Space, attribute: Value, owner: Value, cls: type) -> Value | Pending:
    """A class attribute as it is seen through `owner`, which is MISSING for the class itself."""
    kind = space.type_of(attribute)
    if kind is types.FunctionType or kind in kinds.METHOD_DESCRIPTORS:
        return attribute if owner is MISSING else Bound(attribute, owner)
    getter = space.classes.lookup(kind, "__get__")
    if getter is MISSING:
        return attribute
    if type(getter) is types.WrapperDescriptorType:
        return bind_c_descriptor(space, getter.__objclass__, space.force(attribute), owner, cls)
    return Pending(getter, (attribute, None if owner is MISSING else owner, cls))


def bind_c_descriptor(space: Space, kind: type, attribute: Value, owner: Value, cls: type) -> Value | Pending:
    if kind is staticmethod:
        return space.member(space.as_object(attribute), "__func__")
    if kind is types.ClassMethodDescriptorType:
        return Bound(attribute, cls)
    if kind is classmethod:
        function = space.member(space.as_object(attribute), "__func__")
        if not space.call(callable, (function,)):
            raise Unsupported("a class method is made of something that cannot be called")
        return Bound(function, cls)
    if owner is MISSING or kind is types.MethodType:
        return attribute
    if kind in kinds.FIELD_DESCRIPTORS:
        check_owner(space, space.concrete(attribute).__objclass__, owner)
        return _read_field(space, attribute, owner)
    if kind is kinds.TupleGetter:
        return Pending(tuple.__getitem__, (owner, attribute.__reduce__()[1][0]))
    if kind is property:
        getter = space.member(space.as_object(attribute), "fget")
        if space.type_of(getter) is types.NoneType:
            raise Unsupported("a property has no getter")
        return Pending(getter, (owner,))
    if kind is kinds.InstanceMethod:
        return Bound(space.member(space.as_object(attribute), "__func__"), owner)
    if kind in (types.FunctionType, *kinds.METHOD_DESCRIPTORS) or kind.__name__ in _BIND_AS_FUNCTIONS:
        return Bound(attribute, owner)
    raise Unsupported(f"a descriptor of the C type {kind.__qualname__} is read")


def _read_field(space: Space, descriptor: Any, owner: Value) -> Value | Pending:
    getter = rulebook.GETTERS.get(id(descriptor))
    if getter is not None and (got := getter(space, owner)) is not DECLINED:
        return Pending(_resume, (space.new(Frame, got),)) if isinstance(got, Frame) else got
    name = descriptor.__name__
    if name == "__class__" and not kinds.is_slot(descriptor):
        return space.visible_type(owner)
    if name == "__dict__":
        if is_class(owner):
            return space.new(types.MappingProxyType, (space.classes.namespace(owner),))
        return space.attrs(space.as_object(owner))
    if type(owner) is Bound:
        parts = {"__self__": owner.owner, "__func__": owner.function}
        return parts[name] if name in parts else Pending(getattr, (owner.function, name))
    if type(owner) is slice:
        part: Value = getattr(owner, name)
        return part
    if not isinstance(owner, Obj) and not kinds.is_pinned(type(owner)) and not callable(owner):
        return _read_constant_field(space, descriptor, space.concrete(owner))
    if name.startswith("__annotat"):
        space.classes.check_can_leave(owner)
        if is_class(owner) and not kinds.is_immutable(owner) and not any("__annotat" in key for key in vars(owner)):
            raise Unsupported("a class is asked for annotations that it lacks, which gives it some")
    owner = space.as_object(owner)
    if owner.source is not None and (name == "__annotations__" or descriptor.__objclass__.__module__ == "typing"):
        is_stale = name != "__annotations__" and space.journal.written  # Python code computes these on first use
        if is_stale or raised_by(bind_in_c, descriptor, space.gate.example(owner.source)) not in (None, AttributeError):
            raise Unsupported(f"`{name}` cannot be evaluated yet")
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
            held: Value = found  # a prototype holds values
            return held
        return space.pinned(found)


rulebook.GETTERS[id(vars(type)["__mro__"])] = lambda space, cls: space.classes.mro(cls)
rulebook.GETTERS[id(vars(type)["__flags__"])] = lambda _, cls: cls.__flags__
