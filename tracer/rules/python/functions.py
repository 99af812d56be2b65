"""Functions, cells, and the C objects that wrap a function."""

from __future__ import annotations

import functools
import operator
import types
import weakref
from typing import Any

from polyfills.registry import untraceable
from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import HOLE
from tracer.heap import kinds
from tracer.heap.values import MISSING, Bound, Obj, Value
from tracer.lowering import steps
from tracer.lowering.program import UNBOUND
from tracer.rules.python.classes import is_same
from tracer.rules.python.instances import allocate
from tracer.space import rulebook
from tracer.space.rulebook import RECIPES, method, rule
from tracer.space.space import Space

GETTER_TYPES = (operator.itemgetter, operator.attrgetter, operator.methodcaller)


@rule(steps.make_cell)
def _make_cell(space: Space, contents: Value) -> Value:
    return space.new(types.CellType, cell_contents=MISSING if contents is UNBOUND else contents)


@rule(steps.store_cell)
def _store_cell(space: Space, contents: Value, cell: Value) -> None:
    space.store_member(space.force(cell), "cell_contents", MISSING if contents is UNBOUND else contents)


rule(steps.load_cell)(Space.load_cell)
rule(steps.globals_of)(lambda space, scope: space.globals_of(space.force(scope)))


@rule(steps.make_function)
def _make_function(space: Space, code: types.CodeType, scope: steps.Scope) -> Value:
    code, scope = space.force(code), space.force(scope)
    cells = tuple([_make_cell(space, UNBOUND) for _ in code.co_freevars]) or None
    return space.new(
        types.FunctionType, scope, __code__=code, __defaults__=None, __kwdefaults__=None,
        __closure__=cells, __qualname__=code.co_qualname,
    )  # fmt: skip


@rule(steps.with_function_part)
def _with_function_part(space: Space, part: Value, function: Value, name: str) -> Value:
    function, name = space.force(function), space.force(name)
    if function.source is not None:
        return rulebook.DECLINED
    if name == "__annotations__":
        part = space.call(steps.make_dict, space.force(part))
    space.store_member(function, name, part)
    return function


def _function_prototype(space: Space, function: Obj, field: str) -> Any:
    if field == "__annotations__" and space.member(function, "__annotate__") not in (MISSING, None):
        raise Unsupported("the lazy annotations of a new function are read")
    return steps.make_function(space.member(function, "__code__"), function.data)


RECIPES[types.FunctionType] = lambda space, made: (
    types.FunctionType,
    made.members["__code__"],
    space.globals_of(made.data),
    None,
    None,
    made.members["__closure__"],
)
rulebook.PROTOTYPES[types.FunctionType] = _function_prototype
rulebook.GETTERS[id(vars(types.FunctionType)["__globals__"])] = lambda space, function: (
    space.globals_of(function.data) if type(function) is Obj and function.source is None else rulebook.DECLINED
)


@rule(types.MethodType)
def _make_method(space: Space, function: Value, owner: Value) -> Value:
    if space.type_of(function) is not types.FunctionType:
        raise Unsupported("a method is made of something that is not a Python function")
    return Bound(function, owner)


@method(
    (
        types.FunctionType,
        types.MethodType,
        types.BuiltinFunctionType,
        types.MethodWrapperType,
        *kinds.METHOD_DESCRIPTORS,
    ),
    "__call__",
)
def _call(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return space.call(function, args, kwargs)


@method((staticmethod, kinds.InstanceMethod), "__call__")
def _call_wrapped(space: Space, wrapper: Obj, /, *args: Value, **kwargs: Value) -> Value:
    return space.call(space.member(wrapper, "__func__"), args, kwargs)


@method((types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType), "__eq__")
def _methods_are_equal(space: Space, left: Value, right: Value) -> Value:
    right = space.force(right)
    if type(left) is not Bound or type(right) is not Bound:
        return left is right or NotImplemented
    return is_same(space, left.function, right.function) and is_same(space, left.owner, right.owner)


@method((types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType), "__ne__")
def _methods_differ(space: Space, left: Value, right: Value) -> Value:
    equal = _methods_are_equal(space, left, right)
    return equal if equal is NotImplemented else not equal


@rule(untraceable)
def _untraceable(space: Space, reason: Value) -> Value:
    cause = Unsupported(f"this cannot be captured exactly: {space.concrete(reason)}")
    for frame in reversed(space.frames):
        if frame.born in space.polyfill_calls or (frame.born is not None and frame is _first_of_ours(space)):
            raise Recapture(frame.born, cause)
    raise Recapture(0, cause)


def _first_of_ours(space: Space) -> Any:
    """The lowest of our frames that are on top of the user's."""
    first = None
    for frame in reversed(space.frames):
        if not frame.scope.is_ours:
            break
        first = frame
    return first


# functools.partial


@rule(functools.partial.__new__)
def _new_partial(space: Space, cls: Value, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    made = allocate(space, cls, functools.partial)
    function = space.force(function)
    if not space.call(callable, (function,)):
        raise space.error(TypeError, "the first argument must be callable")
    if any(space.type_of(arg).__name__ == "_PlaceholderType" for arg in args):
        raise Unsupported("a partial has a placeholder")
    if space.type_of(function) is functools.partial and not space.length(space.attrs(function)):
        function, earlier, keywords = _parts_of_partial(space, function)
        args, kwargs = (*earlier, *args), {**keywords, **kwargs}
    made.members = {"func": function, "args": args, "keywords": space.new(dict, dict(kwargs))}
    return made


def _parts_of_partial(space: Space, partial: Obj) -> tuple[Value, tuple[Value, ...], dict[str, Value]]:
    args = space.force(space.member(partial, "args"))
    if hasattr(functools, "Placeholder") and any(space.type_of(arg) is type(functools.Placeholder) for arg in args):
        raise Unsupported("a partial has a placeholder")
    return space.member(partial, "func"), args, space.keywords(space.member(partial, "keywords"))


@method(functools.partial, "__call__")
def _call_partial(space: Space, partial: Obj, /, *args: Value, **kwargs: Value) -> Value:
    function, earlier, keywords = _parts_of_partial(space, partial)
    return space.call(function, (*earlier, *args), {**keywords, **kwargs})


def _make_partial(cls: Any, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    made = functools.partial.__new__(cls, len)
    functools.partial.__setstate__(made, (function, args, keywords, None))  # type: ignore[attr-defined]
    return made


RECIPES[functools.partial] = lambda _, made: (_make_partial, made.cls, *made.members.values())


# Objects that are no more than the arguments that they were made from


def _new_getter(cls: Any) -> Any:
    def new(space: Space, /, *args: Value, **kwargs: Value) -> Value:
        if kwargs:
            return space.call(_method_caller, args, kwargs) if cls is operator.methodcaller else rulebook.DECLINED
        if cls is not operator.itemgetter or not args:
            space.native(cls, *map(space.concrete, args[: 1 if cls is operator.methodcaller else None]))
        return space.new(cls, args)

    return new


class _MethodCaller:
    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._call = name, args, kwargs

    def __call__(self, target: Any) -> Any:
        name, args, kwargs = self._call
        return getattr(target, name)(*args, **kwargs)


def _method_caller(name: str, /, *args: Any, **kwargs: Any) -> _MethodCaller:
    return _MethodCaller(name, args, kwargs)


for _cls in GETTER_TYPES:
    rule(_cls)(_new_getter(_cls))
    RECIPES[_cls] = lambda _, made: (made.cls, *made.data)


@method(GETTER_TYPES, "__reduce__")
def _reduce_getter(space: Space, getter: Obj) -> Value:
    if getter.source is None:
        return getter.cls, getter.data
    return space.gate.child(getter.source, getter.source.real.__reduce__(), f"{HOLE}.__reduce__()")


@rule(weakref.ref)
def _new_weak_reference(space: Space, target: Value, callback: Value = None) -> Value:
    if not space.type_of(target).__weakrefoffset__:
        raise space.type_error("cannot create weak reference to '{}' object", target)
    if isinstance(space.force(target), Obj) and space.source_of(target) is None:
        raise Unsupported("a weak reference to a new object is made")
    return space.new(weakref.ref, (target, callback))


@method(weakref.ref, "__call__")
def _dereference(space: Space, reference: Obj) -> Value:
    if reference.data is None:
        assert reference.source is not None
        call = weakref.ref.__call__
        step = f"{space.gate.constant(call)}({HOLE})"
        reference.data = (space.gate.child(reference.source, call(reference.source.real), step),)
    return reference.data[0]


def _hash_referent(reference: Any) -> int:
    referent = weakref.ref.__call__(reference)
    return untraceable("a dead weak reference is hashed") if referent is None else hash(referent)


def _referents_are_equal(reference: Any, other: Any) -> Any:
    if not isinstance(other, weakref.ref):
        return NotImplemented
    first, second = weakref.ref.__call__(reference), weakref.ref.__call__(other)
    return reference is other if first is None or second is None else first == second


rule(weakref.ref.__hash__)(rulebook.traced(_hash_referent))
rule(weakref.ref.__eq__)(rulebook.traced(_referents_are_equal))
RECIPES[weakref.ref] = lambda _, made: (weakref.ref, *made.data)
