"""`functools.lru_cache`. The real cache is consulted in every call, so results keep their identity."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tracer.errors import Recapture, Unsupported
from tracer.heap.values import Obj, Value
from tracer.space.rulebook import indivisible, intrinsic, method
from tracer.space.space import Space

_Wrapper: Any = type(functools.cache(len))


def _cache_of(wrapper: Any) -> tuple[dict[Any, Any], object]:
    """The table of a wrapper, and what separates positional from keyword arguments in its keys."""
    parts = gc.get_referents(wrapper)
    tables = [part for part in parts if type(part) is dict and part is not vars(wrapper)]
    marks = [part for part in parts if type(part) is object]
    return tables[-1], marks[-1]


def _key(wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    key = args
    if kwargs:
        key += (_cache_of(wrapper)[1], *(part for pair in kwargs.items() for part in pair))
    if wrapper.cache_parameters()["typed"]:
        return (*key, *map(type, args), *map(type, kwargs.values()))
    return key[0] if len(key) == 1 and type(key[0]) in (int, str) else key


@method(_Wrapper, "__call__")
def _call_cached(space: Space, function: Obj, /, *args: Value, **kwargs: Value) -> Value:
    wrapper, gate = space.real_object(function), space.gate
    wrapped = space.get_key(space.attrs(function), "__wrapped__")  # type: ignore[arg-type]
    if wrapper.cache_parameters()["maxsize"] == 0:
        return space.call(wrapped, args, kwargs)
    reals = space.real_object(args)
    keywords = {name: space.real_object(value) for name, value in kwargs.items()}
    table, key = _cache_of(wrapper)[0], _key(wrapper, reals, keywords)
    is_cached = space.native(table.__contains__, key)
    gate.expect(gate.constant(key), "in" if is_cached else "not in", gate.constant(table))
    call = functools.partial(wrapper, *reals, **keywords)
    if is_cached:
        seen = (_Wrapper, id(wrapper), key)
        if seen not in space.notes:
            space.notes[seen] = gate.derive(call(), f"{gate.constant(call)}()")
        return space.notes[seen]
    return space.call(_rehearse, (space.pinned(call), wrapped, args, space.new(dict, kwargs)))


@indivisible
def _rehearse(call: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Trace a call that the cache lacks. If it changes nothing, it can be made ahead of its turn."""
    _forbid_writes()
    try:
        function(*args, **kwargs)
    except Exception:
        _give_up()
    _fill_cache(call)


@intrinsic
def _forbid_writes(space: Space) -> None:
    space.barrier = space.step
    space.reads = []
    space.forget_lookups()
    space.notes[_rehearse] = (space.graph.operations, space.graph.random_operations)


@intrinsic
def _give_up(space: Space) -> None:
    raise Unsupported("a cached function raises")


@intrinsic
def _fill_cache(space: Space, call: Value) -> None:
    graph, (operations, random_operations) = space.graph, space.notes[_rehearse]
    is_stale = any(
        owner.journal is not None or (owner.cls is ContextVar and owner.data) for owner, _ in space.reads or ()
    )
    if (
        is_stale
        or (graph.inputs.written and graph.operations > operations)
        or graph.random_operations > random_operations
    ):
        raise Unsupported("a cached function draws random numbers or reads what this graph writes")
    space.real_object(call)()
    raise Recapture
