"""Class statements, and the descriptors that their bodies make.

A new class is a real but hollow one, whose attributes the heap keeps as values. It cannot leave
the capture, so only classes that nothing else hears of are made: no hooks, and no metaclass but autograd's.
"""

import builtins
import functools
import types
from typing import Any

import torch

from tracer.errors import BreakEarlier, Unsupported
from tracer.heap.values import MISSING, Obj, Value
from tracer.machine.frame import Frame
from tracer.rules.defining import indivisible, intrinsic, method, rule
from tracer.rules.python.instances import allocate, remake
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space

_PROPERTY_PARTS = ("fget", "fset", "fdel")
_NAMED_PARTS = ("__name__", *_PROPERTY_PARTS)
_METACLASSES = (type, type(torch.autograd.Function))
_KEPT_REAL = ("__slots__", "__module__", "__qualname__", "__doc__")


@rule(builtins.__build_class__)
def _build_class(space: Space, body: Value, name: Value, /, *bases: Value, **keywords: Value) -> Outcome:
    classes = tuple(map(space.concrete, bases))
    default_hook = vars(object)["__init_subclass__"]
    if keywords or any(
        type(base) not in _METACLASSES or space.classes.lookup(base, "__init_subclass__") is not default_hook
        for base in classes
    ):
        raise Unsupported("a class with a metaclass or hooks is created", "Define it outside the compiled function.")
    return space.call(_define, (body, name, classes, space.step))


@indivisible
def _define(body: Any, name: str, bases: tuple[type, ...], step: int) -> Any:
    namespace: dict[str, Any] = {}
    _run_body(body, namespace)
    return _create(name, bases, namespace, step)


@intrinsic
def _run_body(space: Space, body: Value, namespace: Obj) -> Outcome:
    frame = space.call(body, ())
    assert isinstance(frame, Frame)
    frame.slots.append(namespace)
    return frame


def _placeholder(*args: object, **kwargs: object) -> None:
    """Stands in a hollow class for each attribute, for C code that asks whether it exists."""
    raise Unsupported("C code calls a method of a class that was made in the graph")


@intrinsic
def _create(space: Space, name: Value, bases: tuple[type, ...], namespace: Obj, step: int) -> Value:
    values = dict(namespace.data)
    cell = values.pop("__classcell__", None)
    if cell is not None and space.type_of(cell) is not types.CellType:
        raise BreakEarlier(step, Unsupported("`__classcell__` is not a cell"))
    scope_cell = values.pop("__classdictcell__", None)
    hollow = {key: space.real_object(values.pop(key)) for key in _KEPT_REAL if key in values}
    for key, value in values.items():
        kind = space.type_of(value)
        if key == "__del__" or (kind is not property and space.classes.lookup(kind, "__set_name__") is not MISSING):
            raise BreakEarlier(step, Unsupported(f"`{key}` of a new class needs a real class"))
        if kind is property:  # as its `__set_name__` does
            space.store_member(space.as_object(value), "__name__", key)
        hollow[key] = None if kind is types.NoneType else _placeholder
        if key in _IMPLICIT and kind is types.FunctionType:
            values[key] = space.new(_IMPLICIT[key], None, __func__=value)
    shell = space.native(type, space.force(name), bases, hollow)
    attributes = Obj(dict, step, {key: space.pinned(real) for key, real in vars(shell).items()} | values)
    space.classes.define(shell, attributes)
    if scope_cell is not None:
        space.store_member(scope_cell, "cell_contents", attributes)
    if cell is not None:
        space.store_member(cell, "cell_contents", shell)
    return shell


_IMPLICIT = {"__new__": staticmethod, "__init_subclass__": classmethod, "__class_getitem__": classmethod}


def _wrapper_rule(cls: type) -> None:
    @rule(cls)
    def wrap(space: Space, function: Value) -> Value:
        if space.type_of(function) is not types.FunctionType:
            return DECLINED
        made = space.new(cls, None, __func__=function, __wrapped__=function)
        names = ("__module__", "__name__", "__qualname__", "__doc__")
        space.contents(space.attrs(made)).update({name: space.result_of(getattr, function, name) for name in names})
        return made

    RECIPES[cls] = lambda _, made: (cls, made.members["__func__"])


_wrapper_rule(staticmethod)
_wrapper_rule(classmethod)


@rule(property.__new__)
def _new_property(space: Space, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    return allocate(space, cls, property)


@method(property, "__init__")
def _init_property(
    space: Space, made: Obj, fget: Value = None, fset: Value = None, fdel: Value = None, doc: Value = None
) -> Value:
    if made.source is not None or ((attrs := space.attrs(made)) is None and made.cls is not property):
        return DECLINED
    if attrs is not None:  # a subclass, whose own doc would hide it
        has_own = space.force(doc) is not None or space.force(fget) is None
        space.store_key(attrs, "__doc__", doc if has_own else space.result_of(getattr, fget, "__doc__", None))
    made.members, made.data = dict(zip(_PROPERTY_PARTS, (fget, fset, fdel), strict=True)), doc
    return None


def _make_property(cls: Any, doc: Any, name: str | None, *parts: Any) -> Any:
    made = remake(cls, *parts, doc)
    if name is not None:
        made.__name__ = name
    return made


def _replace_part(part: str, space: Space, original: Obj, function: Value) -> Outcome:
    if original.source is not None or original.cls is not property:  # where its doc came from is hidden
        return DECLINED
    kept = {name: value for name, value in (original.members or {}).items() if name in _NAMED_PARTS}
    return space.new(property, original.data, **(kept if space.force(function) is None else kept | {part: function}))


for _name, _part in zip(("getter", "setter", "deleter"), _PROPERTY_PARTS, strict=True):
    method(property, _name)(functools.partial(_replace_part, _part))

RECIPES[property] = lambda _, it: (_make_property, it.cls, it.data, *map((it.members or {}).get, _NAMED_PARTS))
