"""Making instances, and taking them apart to copy them."""

import collections
import copyreg
import functools
import inspect
import types
from typing import Any

import optree

from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Obj, Value, is_class
from tracer.lowering import steps
from tracer.lowering.routine import ABSENT
from tracer.machine.frame import Frame
from tracer.rules.defining import method, rule, traced
from tracer.rules.python.attributes import SUPER_FIELDS
from tracer.rules.python.classes import is_subclass
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space

_EMPTY_AT_FIRST = (dict, list, set, collections.deque, types.SimpleNamespace)


def allocate(space: Space, cls: Value, base: type, data: Any = None) -> Obj:
    """A new instance of `cls`, made by the `__new__` of `base`."""
    cls = space.force(cls)
    if not is_class(cls) or not issubclass(cls, base):
        raise Unsupported(f"{base.__name__}.__new__ is not given a subclass")
    if not kinds.is_immutable(cls) and space.classes.lookup(cls, "__del__") is not MISSING:
        raise Unsupported(f"{cls.__name__} has a finalizer, which needs a real instance")
    return space.new(cls, data)


def remake(cls: type, *args: Any) -> Any:
    """A real instance that only its C base class has had a hand in."""
    base = kinds.native_base(cls)
    made = base.__new__(cls, *args)
    base.__init__(made, *args)
    return made


@method(type, "__call__")
def _instantiate(space: Space, cls: type, /, *args: Value, **kwargs: Value) -> Outcome:
    new = space.classes.lookup(cls, "__new__")
    if space.type_of(new) is staticmethod:
        new = space.member(space.as_object(new), "__func__")
    elif space.type_of(new) not in (types.BuiltinFunctionType, types.FunctionType):
        raise Unsupported(f"`__new__` of {cls.__name__} is a {space.type_name(new)}")
    made = space.call(new, (cls, *args), kwargs)
    if isinstance(made, Frame):
        return space.then(made, initialize, cls, args, space.new(dict, dict(kwargs)))
    return _initialize(space, cls, args, kwargs, made)


def initialize(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any], made: Any) -> Any:
    if not type.__subclasscheck__(cls, type(made)) or type(made).__init__ is object.__init__:
        return made
    return _initialized(made, type(made).__init__(made, *args, **kwargs))


def _initialize(space: Space, cls: type, args: Any, kwargs: dict[str, Value], made: Value) -> Outcome:
    actual = space.type_of(made)
    init = space.classes.lookup(actual, "__init__")
    if init is object.__init__ or not is_subclass(space, actual, cls):
        return made
    return space.then(space.call_unbound(init, made, args, kwargs), _initialized, made)


def _initialized(made: object, result: object) -> object:
    if result is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return made


@rule(object.__new__)
def _new_object(space: Space, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    made = allocate(space, cls, object)
    cls = made.cls
    if kinds.native_base(cls) is not object and not kinds.is_our_class(cls):
        raise Unsupported(f"{cls.__name__} has a C base class that cannot be made in a capture")
    if cls.__flags__ & inspect.TPFLAGS_IS_ABSTRACT:
        space.native(object.__new__, cls)
    if args or kwargs:
        if space.classes.lookup(cls, "__new__") is not object.__new__:
            space.native(object.__new__, cls, None)
        if space.classes.lookup(cls, "__init__") is object.__init__:
            raise space.error(TypeError, f"{cls.__name__}() takes no arguments")
    return made


@rule(object.__init__)
def _init_object(space: Space, made: Value, /, *args: Value, **kwargs: Value) -> None:
    cls, lookup = space.type_of(made), space.classes.lookup
    is_inherited = bool(args or kwargs) and lookup(cls, "__init__") is object.__init__
    if (args or kwargs) and (not is_inherited or lookup(cls, "__new__") is object.__new__):
        name = cls.__name__ if is_inherited else "object"
        raise space.error(TypeError, f"{name}.__init__() takes exactly one argument (the instance to initialize)")


def _new_empty(base: type, space: Space, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    made = allocate(space, cls, base)
    holder = kinds.container_base(made.cls)
    made.data = holder and holder()
    if issubclass(made.cls, collections.defaultdict):
        made.members = {"default_factory": None}
    return made


for _base in _EMPTY_AT_FIRST:
    rule(_base.__new__)(functools.partial(_new_empty, _base))


def _new_scalar(base: type, space: Space, cls: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    if space.force(cls) is bool or (kwargs and space.force(cls) is not base):
        return DECLINED
    value = space.call(base, args, kwargs)
    if space.force(cls) is base:
        return value
    if isinstance(value, Frame):
        return space.then(value, base.__new__, cls)
    return allocate(space, cls, base, space.concrete(value))


for _scalar in (int, float, str):
    rule(_scalar.__new__)(functools.partial(_new_scalar, _scalar))


@rule(super)
def _super(space: Space, start: Value, instance: Value) -> Value:
    start, instance = space.force(start), space.force(instance)
    if not is_class(start):
        return DECLINED
    actual = instance if is_class(instance) and is_subclass(space, instance, start) else space.type_of(instance)

    if not is_subclass(space, actual, start):
        raise Unsupported("super() is given an object that is not an instance of the class")
    return space.new(super, None, **dict(zip(SUPER_FIELDS, (start, instance, actual), strict=True)))


rule(steps.bare_super)(lambda space, it, *args: _super(space, *args) if space.force(it) is super else DECLINED)
RECIPES[super] = lambda _, made: (super, made.members["__thisclass__"], made.members["__self__"])


# What `copy` asks of `object`


@rule(object.__getstate__)
@traced
def _get_state(instance: object) -> Any:
    attributes = getattr(instance, "__dict__", None)
    state = dict(attributes) if attributes else None
    slots = {}
    listed = vars(type(instance)).get("__slotnames__")
    for cls in type(instance).__mro__[: 1 if listed else None]:
        declared = listed or vars(cls).get("__slots__", ())
        for name in (declared,) if isinstance(declared, str) else declared:
            if name.startswith("__") and not name.endswith("__"):
                name = f"_{cls.__name__.lstrip('_')}{name}"
            if name not in ("__dict__", "__weakref__") and (value := getattr(instance, name, ABSENT)) is not ABSENT:
                slots[name] = value
    return (state, slots) if slots else state


def _reduce(instance: Any, protocol: int) -> Any:
    cls: Any = type(instance)
    if cls.__reduce__ is not object.__reduce__:
        return instance.__reduce__()
    if protocol < 2 or hasattr(cls, "__getnewargs_ex__"):
        untraceable("this form of pickling")
    args = instance.__getnewargs__() if hasattr(cls, "__getnewargs__") else ()
    if not isinstance(args, tuple):
        untraceable("`__getnewargs__` gives no tuple")
    items = iter(instance) if isinstance(instance, list) else None
    pairs = iter(instance.items()) if isinstance(instance, dict) else None
    return vars(copyreg)["__newobj__"], (cls, *args), instance.__getstate__(), items, pairs


@rule(object.__reduce_ex__)
def _reduce_ex(space: Space, instance: Value, protocol: Value) -> Outcome:
    cls = space.type_of(instance)
    base = kinds.native_base(cls)
    is_known = base in (object, dict, list, tuple, int, float, str) and not kinds.is_our_class(cls)
    if not is_known and cls is not optree.PyTreeSpec and space.classes.lookup(cls, "__reduce__") is object.__reduce__:
        raise Unsupported(f"a {cls.__name__} is copied or pickled")
    return space.call(_reduce, (instance, protocol))
