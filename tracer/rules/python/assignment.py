"""Setting and deleting attributes."""

import threading
import types
from typing import Any

from tracer.errors import Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Obj, TensorValue, Value, is_class
from tracer.rules.defining import check_owner, family, method, rule
from tracer.rules.python.attributes import attribute_name, has_ordinary_attributes, no_such_attribute
from tracer.rules.python.descriptors import is_data_descriptor
from tracer.space import rulebook
from tracer.space.rulebook import DECLINED, Outcome, Rule
from tracer.space.space import Space

_ANNOTATIONS, _ANNOTATE = (vars(types.FunctionType)[name] for name in ("__annotations__", "__annotate__"))
_ALLOWED_IN_FIELDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("__cause__", "__context__"), (BaseException, types.NoneType)),
    **dict.fromkeys(("__name__", "__qualname__"), (str,)),
    "__kwdefaults__": (dict, types.NoneType),
    "__annotations__": (dict,),
    "__annotate__": (types.FunctionType, types.NoneType),
    **dict.fromkeys(("message", "exceptions"), ()),
    "__traceback__": (types.TracebackType, types.NoneType),
    "__defaults__": (tuple, types.NoneType),
    "__type_params__": (tuple,),
    "__suppress_context__": (bool,),
}


@rule(setattr)
def _setattr(space: Space, owner: Value, name: Value, value: Value) -> Outcome:
    return space.call_special(owner, "__setattr__", name, value)


@rule(delattr)
def _delattr(space: Space, owner: Value, name: Value) -> Outcome:
    return space.call_special(owner, "__delattr__", name)


def _store(space: Space, owner: Value, name: Value, value: Value = MISSING) -> Outcome:
    """What C's `__setattr__` does, or its `__delattr__` when there is no value."""
    owner, name = space.force(owner), attribute_name(space, name)
    attribute = space.classes.lookup(space.type_of(owner), name)
    if type(owner) is TensorValue and kinds.is_wrapper(owner.cls) and id(attribute) not in rulebook.SETTERS:
        raise Unsupported(f"an attribute of a {owner.cls.__name__} is changed")
    if attribute is not MISSING:
        hook, args = ("__delete__", ()) if value is MISSING else ("__set__", (value,))
        result = space.call_special(attribute, hook, owner, *args)
        if result is not MISSING:
            return result
        if is_data_descriptor(space, attribute):
            raise space.error(AttributeError, hook)
    attrs: Obj | None
    if is_class(owner):
        if kinds.is_immutable(owner):
            raise Unsupported(f"an attribute of the immutable class {owner.__name__} is changed")
        attrs = space.classes.namespace(owner)
    else:
        has_dict = isinstance(owner, Obj) or type(owner).__dictoffset__
        attrs = space.attrs(space.as_object(owner)) if has_dict else None
    if attrs is None:
        absence = f"has no attribute '{name}' and no __dict__ for setting new attributes"
        problem = absence if attribute is MISSING else f"attribute '{name}' is read-only"
        raise space.error(AttributeError, f"'{space.type_name(owner)}' object {problem}")
    if value is not MISSING:
        space.store_key(attrs, name, value)
    elif space.get_key(attrs, name) is MISSING:
        raise no_such_attribute(space, owner, name)
    else:
        space.delete_key(attrs, name)
    return None


@family
def _storing_slots(real: Any) -> Rule | None:
    if type(real) is not types.WrapperDescriptorType or real.__name__ not in ("__setattr__", "__delattr__"):
        return None

    def store(space: Space, owner: Value, name: Value, *value: Value) -> Outcome:
        is_bypassed = real.__objclass__ is not type and issubclass(space.type_of(owner), type)
        return DECLINED if is_bypassed else _store(space, owner, name, *value)

    return store if has_ordinary_attributes(real.__objclass__) or real.__objclass__ is threading.local else None


@method(property, "__set__ __delete__")
def _store_property(space: Space, descriptor: Obj, owner: Value, *value: Value) -> Outcome:
    function = space.force(space.member(descriptor, "fset" if value else "fdel"))
    if function is None and descriptor.source is not None:
        # The message names the property and the class, and nothing else of the owner is used.
        lookalike = type(space.type_of(owner).__name__, (), {"__qualname__": space.type_of(owner).__qualname__})()
        change = property.__set__ if value else property.__delete__
        space.native(change, space.gate.pin(descriptor.source), lookalike, *value)
    if function is None:
        raise Unsupported("a read-only property is changed")
    return space.call(function, (owner, *value))


@method(kinds.TupleGetter, "__set__ __delete__")
def _store_tuple_field(space: Space, descriptor: Any, owner: Value, *value: Value) -> Value:
    raise space.error(AttributeError, f"can't {'set' if value else 'delete'} attribute")


@method(tuple(kinds.FIELD_DESCRIPTORS), "__set__ __delete__")
def _store_field(space: Space, descriptor: Any, owner: Value, value: Value = MISSING) -> Outcome:
    owner, name = space.force(owner), descriptor.__name__
    check_owner(space, descriptor.__objclass__, owner)
    allowed = None if kinds.is_slot(descriptor) else _ALLOWED_IN_FIELDS.get(name)
    is_deleted_field = value is MISSING and issubclass(descriptor.__objclass__, (types.FunctionType, BaseException))
    is_unfit = allowed is not None and not issubclass(space.type_of(value), allowed)
    if is_unfit or (is_deleted_field and not kinds.is_slot(descriptor)):
        raise Unsupported(f"`{name}` of a {space.type_name(owner)} is deleted, or set to something that it cannot be")
    setter = rulebook.SETTERS.get(id(descriptor))
    if setter is not None and value is not MISSING:
        return setter(space, owner, value)
    if name == "__dict__" and type(owner) is Obj and owner.source is None and issubclass(space.type_of(value), dict):
        owner.attrs = space.as_object(value)
        return None
    if not isinstance(owner, Obj) or not kinds.is_writable(descriptor):
        raise Unsupported(f"`{name}` of a {space.type_name(owner)} is changed")
    if value is MISSING and space.member(owner, name) is MISSING:
        raise space.error(AttributeError, name)
    if descriptor is _ANNOTATIONS:
        space.store_member(owner, "__annotate__", None)
    elif descriptor is _ANNOTATE and (owner.source or "__annotations__" in (owner.members or ())):
        raise Unsupported("`__annotate__` is set on a function that may have annotations, which it would drop")
    space.store_member(owner, name, value)
    return None
