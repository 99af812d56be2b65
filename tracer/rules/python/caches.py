"""`functools.lru_cache`. The real cache is consulted in every call, so results keep their identity."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import UNREAD, Input
from tracer.heap.values import Obj, Sym, Value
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
    if not kwargs and wrapper not in space.variation.failed_attempts and _has_symbols(space, args):
        return space.call(_follow_symbols, (function, wrapped, args))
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
    _call_without_writes(function, args, kwargs)
    _fill_cache(call)


def _call_without_writes(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    _forbid_writes()
    try:
        return function(*args, **kwargs)
    except Exception:
        _give_up()


@intrinsic
def _forbid_writes(space: Space) -> None:
    space.barrier = space.step
    space.reads = []
    space.forget_lookups()
    space.notes[_rehearse] = (space.graph.operations, space.graph.random_operations)


@intrinsic
def _give_up(space: Space) -> None:
    raise Unsupported("a cached function raises")


def _check_rehearsal(space: Space) -> None:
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


@intrinsic
def _fill_cache(space: Space, call: Value) -> None:
    _check_rehearsal(space)
    space.real_object(call)()
    raise Recapture


# With symbolic arguments, the guard calls the cache. A rehearsal tells which parts of the result they decide.


def _has_symbols(space: Space, value: Value) -> bool:
    value = space.force(value)
    if space.type_of(value) in (tuple, torch.Size):
        return any(_has_symbols(space, each) for each in space.contents(value))
    return type(value) is Sym


@indivisible
def _follow_symbols(wrapper: Any, function: Callable[..., Any], args: Any) -> Any:
    _begin_attempt(wrapper)
    return _call_in_guard(wrapper, args, _call_without_writes(function, args, {}))


@intrinsic
def _begin_attempt(space: Space, wrapper: Value) -> None:
    if space.attempt is not None:
        raise Unsupported("cached functions are nested")
    space.attempt = space.real_object(wrapper)
    space.notes[_follow_symbols] = (space.barrier, space.reads, space.graph.modes.reads)


@intrinsic
def _call_in_guard(space: Space, wrapper: Value, args: Value, rehearsed: Value) -> Value:
    _check_rehearsal(space)
    barrier, outer_reads, mode_reads = space.notes[_follow_symbols]
    graph = space.graph
    is_modal = graph.modes.reads > mode_reads or graph.modes.device is not None  # the guard has the caller's modes
    if graph.operations > space.notes[_rehearse][0] or is_modal or outer_reads is not None:
        raise Unsupported("a cached function makes tensors or reads torch's modes")
    space.barrier, space.reads = barrier, None
    wrapper, (reals, text) = space.real_object(wrapper), _spelled(space, args)
    result = space.gate.derive(space.native(wrapper, *reals), f"{space.gate.constant(wrapper)}(*{text})")
    _tie(space, result, rehearsed)
    space.attempt = None
    return result


def _spelled(space: Space, value: Value) -> tuple[Any, str]:
    """What `value` is in this call, and how the guard gets it in any."""
    value = space.force(value)
    if type(value) is Sym:
        return value.source.real, space.gate.name(value.source)
    if not _has_symbols(space, value):
        real = space.real_object(value)
        return real, space.gate.constant(real)
    cls = space.type_of(value)
    reals, texts = zip(*[_spelled(space, each) for each in space.contents(value)], strict=True)
    return cls(reals), f"{space.gate.constant(cls)}([{', '.join(texts)}])"


def _tie(space: Space, source: Input, rehearsed: Value) -> None:
    """Wherever the cached result holds a symbol's value, let it stand for that symbol."""
    cls = space.type_of(rehearsed)
    rehearsed = space.force(rehearsed)
    if source.value is not UNREAD or space.type_of(source) is not cls:
        return
    if type(rehearsed) is Sym and source.real == rehearsed.source.real and cls is int:
        space.gate.expect(space.gate.name(source), "==", space.gate.name(rehearsed.source))
        source.value = rehearsed
    elif cls in (tuple, list, torch.Size) and space.source_of(rehearsed) is None:
        for pair in zip(space.contents(space.force(source)), space.contents(rehearsed), strict=False):
            if type(pair[0]) is Input:
                _tie(space, *pair)
