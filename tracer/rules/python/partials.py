"""Callables that are no more than the arguments that they were made from: `partial` and `operator`'s getters."""

import functools
import operator
from typing import Any

from tracer.errors import Unsupported
from tracer.heap.values import Obj, Value
from tracer.rules.defining import method, rule
from tracer.rules.python.instances import allocate
from tracer.space import rulebook
from tracer.space.rulebook import RECIPES, Outcome
from tracer.space.space import Space

_GETTER_TYPES = (operator.itemgetter, operator.attrgetter, operator.methodcaller)


@rule(functools.partial.__new__)
def _new_partial(space: Space, cls: Value, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    made = allocate(space, cls, functools.partial)
    function = space.force(function)
    if not space.call(callable, (function,)):
        raise space.error(TypeError, "the first argument must be callable")
    if any(space.type_of(arg).__name__ == "_PlaceholderType" for arg in args):
        raise Unsupported("a partial has a placeholder")
    if type(function) is Obj and function.cls is functools.partial and not space.length(space.attrs(function)):
        function, earlier, keywords = _parts_of_partial(space, function)
        args, kwargs = (*earlier, *args), {**keywords, **kwargs}
    made.members = {"func": function, "args": args, "keywords": space.new(dict, dict(kwargs))}
    return made


def _parts_of_partial(space: Space, partial: Obj) -> tuple[Value, tuple[Value, ...], dict[str, Value]]:
    args = space.contents(space.force(space.member(partial, "args")))
    if hasattr(functools, "Placeholder") and any(space.type_of(arg) is type(functools.Placeholder) for arg in args):
        raise Unsupported("a partial has a placeholder")
    return space.member(partial, "func"), args, space.keywords(space.member(partial, "keywords"))


@method(functools.partial, "__call__")
def _call_partial(space: Space, partial: Obj, /, *args: Value, **kwargs: Value) -> Outcome:
    function, earlier, keywords = _parts_of_partial(space, partial)
    return space.call(function, (*earlier, *args), {**keywords, **kwargs})


def _make_partial(cls: Any, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    made = functools.partial.__new__(cls, len)
    functools.partial.__setstate__(made, (function, args, keywords, None))  # type: ignore[attr-defined]
    return made


RECIPES[functools.partial] = lambda _, made: (_make_partial, made.cls, *made.members.values())


def _new_getter(cls: Any) -> Any:
    def new(space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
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


for _cls in _GETTER_TYPES:
    rule(_cls)(_new_getter(_cls))
    RECIPES[_cls] = lambda _, made: (made.cls, *made.data)


@method(_GETTER_TYPES, "__reduce__")
def _reduce_getter(space: Space, getter: Obj) -> Value:
    if getter.source is None:
        return getter.cls, getter.data
    return space.gate.load(getter.source, getter.cls.__reduce__)
