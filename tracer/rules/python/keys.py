"""Finds the key of a dict or set that equals a given one, when Python code decides equality."""

import collections
import functools
import operator
from collections.abc import Callable, Collection
from typing import Any, cast

from tracer.errors import Unsupported
from tracer.heap.values import Obj, Value
from tracer.rules.defining import indivisible, intrinsic
from tracer.space.rulebook import Outcome, Rule, offer
from tracer.space.space import Space


def keyed(handler: Rule) -> Rule:
    """Give a rule its second argument as a key that a real container can look up."""

    @intrinsic
    def settled(space: Space, container: Value, key: Value, args: tuple[Value, ...], kwargs: Value) -> Outcome:
        return offer(handler, space, container, key, *args, **space.keywords(kwargs))

    @functools.wraps(handler)
    def call(space: Space, container: Value, key: Value, *args: Value, **kwargs: Value) -> Outcome:
        if type(key) is not str:
            key = space.key(key)
            if type(key) is tuple and issubclass(space.type_of(container), dict):
                space.get_key(space.as_object(container), key)  # which reads the keys that might equal it
        if space.keys.compared_in_python and _needs_comparing(space, container, key):
            if isinstance(key, Obj) and key.cls in (list, dict, set):
                if issubclass(cls := space.type_of(container), collections.OrderedDict):
                    raise Unsupported("an OrderedDict is given a key that cannot be hashed")
                space.native(operator.contains, {} if issubclass(cls, dict) else set(), key.cls())  # for its TypeError
            return space.call(_with_equal_key, (settled, container, key, args, space.new(dict, kwargs)))
        return offer(handler, space, container, key, *args, **kwargs)

    return call


def _needs_comparing(space: Space, container: Value, key: Value) -> bool:
    compared = space.keys.compared_in_python
    if key in compared:
        return compared[key] is None or key not in space.contents(container)
    data: Collection[Value] | None = cast(Any, container).data if isinstance(container, Obj) else cast(Any, container)
    if data is None or key in data:
        return False
    fewer, more = sorted((compared, data), key=len)
    return any(each in more for each in fewer)


@indivisible
def _with_equal_key(function: Callable[..., Any], container: Any, key: Any, args: Any, kwargs: Any) -> Any:
    for each in _unhashed(container, key):
        _note_hash(each, hash(each))
    for other in _with_same_hash(container, key):
        if other is key or other == key:
            return function(container, other, args, kwargs)
    return function(container, key, args, kwargs)


@intrinsic
def _unhashed(space: Space, container: Value, key: Value) -> Value:
    compared = space.keys.compared_in_python
    return tuple([each for each in (key, *space.contents(container)) if compared.get(each, 0) is None])


@intrinsic
def _note_hash(space: Space, key: Value, hashed: Value) -> None:
    space.keys.compared_in_python[key] = space.concrete(hashed)


@intrinsic
def _with_same_hash(space: Space, container: Value, key: Value) -> Value:
    compared = space.keys.compared_in_python

    def hash_of(each: Value) -> Value:
        return compared[each] if each in compared else hash(each)

    wanted = hash_of(key)
    return tuple([each for each in space.contents(container) if hash_of(each) == wanted])
