"""Functions, methods and cells."""

import itertools
import types
from typing import Any, TypeVar

from polyfills.registry import untraceable
from tracer.errors import BreakEarlier, GiveUp, Unsupported
from tracer.heap import kinds
from tracer.heap.values import MISSING, Bound, Obj, Value
from tracer.lowering import steps
from tracer.lowering.routine import UNBOUND
from tracer.rules.defining import method, rule
from tracer.rules.python.classes import is_same
from tracer.space import rulebook
from tracer.space.rulebook import RECIPES, Outcome
from tracer.space.space import Space


@rule(steps.make_cell)
def _make_cell(space: Space, contents: Value) -> Value:
    return space.new(types.CellType, cell_contents=MISSING if contents is UNBOUND else contents)


@rule(steps.store_cell)
def _store_cell(space: Space, contents: Value, cell: Value) -> None:
    space.store_member(space.as_object(cell), "cell_contents", MISSING if contents is UNBOUND else contents)


rule(steps.load_cell)(Space.load_cell)
rule(steps.globals_of)(lambda space, scope: space.variables.globals_of(space.force(scope)))


@rule(steps.make_function)
def _make_function(space: Space, code: types.CodeType, scope: steps.Scope) -> Value:
    code, scope = space.concrete(code), space.concrete(scope)
    cells = tuple([_make_cell(space, UNBOUND) for _ in code.co_freevars]) or None
    return space.new(
        types.FunctionType, scope, __code__=code, __defaults__=None, __kwdefaults__=None,
        __closure__=cells, __qualname__=code.co_qualname,
    )  # fmt: skip


@rule(steps.with_function_part)
def _with_function_part(space: Space, part: Value, function: Value, name: str) -> Value:
    function, name = space.as_object(function), space.concrete(name)
    if function.source is not None:
        return rulebook.DECLINED
    space.store_member(function, name, part)
    return function


rule(steps.make_type_variable)(lambda space, name: space.new(TypeVar, (name,)))
RECIPES[TypeVar] = lambda _, made: (steps.make_type_variable, *made.data)


def _function_prototype(space: Space, function: Obj, field: str) -> Any:
    if field == "__annotations__" and space.member(function, "__annotate__") not in (MISSING, None):
        raise Unsupported("the lazy annotations of a new function are read")
    return steps.make_function(space.concrete(space.member(function, "__code__")), function.data)


def _recipe(space: Space, made: Obj) -> tuple[Any, ...]:
    code, closure = (space.member(made, name) for name in ("__code__", "__closure__"))
    return types.FunctionType, code, space.variables.globals_of(made.data), None, None, closure


RECIPES[types.FunctionType] = _recipe
rulebook.PROTOTYPES[types.FunctionType] = _function_prototype
rulebook.GETTERS[id(vars(types.FunctionType)["__globals__"])] = lambda space, it: (
    space.variables.globals_of(it.data) if type(it) is Obj and it.source is None else rulebook.DECLINED
)


@rule(types.MethodType)
def _make_method(space: Space, function: Value, owner: Value) -> Value:
    if space.type_of(function) is not types.FunctionType or space.type_of(owner) is types.NoneType:
        raise Unsupported("a method is made of something other than a Python function and an instance")
    return Bound(function, owner)


_BOUND = (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType)


@method((types.FunctionType, *_BOUND, *kinds.METHOD_DESCRIPTORS), "__call__")
def _call(space: Space, function: Value, /, *args: Value, **kwargs: Value) -> Outcome:
    return space.call(function, args, kwargs)


@method((staticmethod, kinds.InstanceMethod), "__call__")
def _call_wrapped(space: Space, wrapper: Obj, /, *args: Value, **kwargs: Value) -> Outcome:
    return space.call(space.member(wrapper, "__func__"), args, kwargs)


@method(_BOUND, "__eq__")
def _methods_are_equal(space: Space, left: Value, right: Value) -> Value:
    right = space.force(right)
    if type(left) is not Bound or type(right) is not Bound:
        return left is right or NotImplemented
    return is_same(space, left.function, right.function) and is_same(space, left.owner, right.owner)


@method(_BOUND, "__ne__")
def _methods_differ(space: Space, left: Value, right: Value) -> Value:
    equal = _methods_are_equal(space, left, right)
    return equal if equal is NotImplemented else not equal


@rule(untraceable)
def _untraceable(space: Space, reason: Value) -> Value:
    cause = Unsupported(f"this cannot be captured exactly: {space.concrete(reason)}")
    ours = [*itertools.takewhile(lambda frame: frame.scope.is_ours, reversed(space.frames))]
    for frame in reversed(space.frames):
        if frame.born is not None and (frame.born in space.polyfills.inlined_at or frame in ours[-1:]):
            raise BreakEarlier(frame.born, cause)
    raise GiveUp(cause.reason)
