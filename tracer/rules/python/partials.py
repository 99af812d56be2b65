"""Callables that are no more than the arguments that they were made from: `partial` and `operator`'s getters."""

import functools
import operator
from typing import Any

from tracer.errors import Unsupported
from tracer.heap.values import Obj, Value
from tracer.rules.defining import method, rule
from tracer.rules.python.instances import allocate
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space

_GETTER_TYPES = (operator.itemgetter, operator.attrgetter, operator.methodcaller)


@rule(functools.partial.__new__)
def _new_partial(space: Space, cls: Value, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    made = allocate(space, cls, functools.partial)
    function = space.force(function)
    if not space.call(callable, (function,)):
        raise space.error(TypeError, "the first argument must be callable")
    if any(_is_placeholder(space, arg) for arg in (*args[-1:], *kwargs.values())):
        raise Unsupported("a placeholder stands where a partial takes none")
    if type(function) is Obj and function.cls is functools.partial and _is_mergeable(space, function):
        function, args, kwargs = _merged(space, function, args, kwargs)
    made.members = {"func": function, "args": args, "keywords": space.new(dict, dict(kwargs))}
    return made


def _is_mergeable(space: Space, partial: Obj) -> bool:
    """C merges one that has never had a `__dict__`, and to ask for that would give it one."""
    return partial.attrs is None and (partial.source is None or space.gate.probe(_lacks_dict, partial.source))


def _lacks_dict(partial: Any) -> bool:
    return partial.__reduce__()[2][3] is None


def _is_placeholder(space: Space, value: Value) -> bool:
    return space.type_of(value) is type(functools.Placeholder)


def _merged(
    space: Space, partial: Obj, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> tuple[Value, tuple[Value, ...], dict[str, Value]]:
    later, earlier = list(args), []
    for arg in space.contents(space.force(space.member(partial, "args"))):
        is_placeholder = _is_placeholder(space, arg)
        if is_placeholder and not later:
            raise Unsupported("a placeholder of a partial is left open")
        earlier.append(later.pop(0) if is_placeholder else arg)
    keywords = space.keywords(space.member(partial, "keywords"))
    return space.member(partial, "func"), (*earlier, *later), {**keywords, **kwargs}


@method(functools.partial, "__call__")
def _call_partial(space: Space, partial: Obj, /, *args: Value, **kwargs: Value) -> Outcome:
    return space.call(*_merged(space, partial, args, kwargs))


def _make_partial(cls: Any, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    made = functools.partial.__new__(cls, len)
    functools.partial.__setstate__(made, (function, args, keywords, None))  # type: ignore[attr-defined]
    return made


RECIPES[functools.partial] = lambda _, made: (_make_partial, made.cls, *made.members.values())


def _new_getter(cls: Any, space: Space, /, *args: Value, **kwargs: Value) -> Outcome:
    if kwargs:
        return space.call(_MethodCaller, args, kwargs) if cls is operator.methodcaller else DECLINED
    if cls is not operator.itemgetter or not args:
        space.native(cls, *map(space.concrete, args[: 1 if cls is operator.methodcaller else None]))
    return space.new(cls, args)


class _MethodCaller:
    def __init__(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self._call = name, args, kwargs

    def __call__(self, target: Any) -> Any:
        name, args, kwargs = self._call
        return getattr(target, name)(*args, **kwargs)


for _cls in _GETTER_TYPES:
    rule(_cls)(functools.partial(_new_getter, _cls))
    RECIPES[_cls] = lambda _, made: (made.cls, *made.data)


@method(_GETTER_TYPES, "__reduce__")
def _reduce_getter(space: Space, getter: Obj) -> Value:
    if getter.source is None:
        return getter.cls, getter.data
    return space.gate.load(getter.source, getter.cls.__reduce__)
