"""`functools.lru_cache`. The real cache is consulted in every call, so results keep their identity."""

import functools
import gc
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from tracer.errors import Retry, Unsupported
from tracer.facts.inputs import UNREAD, Input
from tracer.heap.values import Obj, Sym, Value
from tracer.rules.defining import indivisible, intrinsic, method, unsupported
from tracer.space.rulebook import Outcome
from tracer.space.space import RuleState, Space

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
        key += (_cache_of(wrapper)[1], *(*pair for pair in kwargs.items()))
    if wrapper.cache_parameters()["typed"]:
        return (*key, *map(type, args), *map(type, kwargs.values()))
    return key[0] if len(key) == 1 and type(key[0]) in (int, str) else key


class _Rehearsal(RuleState):
    """How things stood when the function of a cache was entered."""

    barrier = operations = random_operations = mode_reads = 0


@method(_Wrapper, "__call__")
def _call_cached(space: Space, function: Obj, /, *args: Value, **kwargs: Value) -> Outcome:
    wrapper, gate = space.real_object(function), space.gate
    wrapped = space.result_of(getattr, function, "__wrapped__")
    if wrapper.cache_parameters()["maxsize"] == 0:
        return space.call(wrapped, args, kwargs)
    if not kwargs and wrapper not in space.lessons.failed_speculations and _has_symbols(space, args):
        return space.call(_follow_symbols, (function, wrapped, args))
    reals = space.real_object(args)
    keywords = {name: space.real_object(value) for name, value in kwargs.items()}
    key = _key(wrapper, reals, keywords)
    call = functools.partial(wrapper, *reals, **keywords)
    if space.native(gate.probe, operator.contains, _cache_of(wrapper)[0], key):
        return gate.derive(operator.call, gate.constant(call, key=(_Wrapper, id(wrapper), key)))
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
        unsupported("a cached function raises")


@intrinsic
def _forbid_writes(space: Space) -> None:
    rehearsal, graph = space.state(_Rehearsal), space.graph
    rehearsal.barrier, space.journal.barrier = space.journal.barrier, space.step
    rehearsal.operations, rehearsal.random_operations = graph.operations, graph.random_operations
    rehearsal.mode_reads = graph.modes.reads
    space.open_scope()


def _end_rehearsal(space: Space) -> None:
    rehearsal, graph = space.state(_Rehearsal), space.graph
    space.journal.barrier = rehearsal.barrier
    owners = [read.owner for read in space.close_scope().reads]
    is_stale = any(owner.writes is not None or (owner.cls is ContextVar and owner.data) for owner in owners)
    may_read_writes = graph.writes.to_inputs and graph.operations > rehearsal.operations
    if is_stale or may_read_writes or graph.random_operations > rehearsal.random_operations:
        raise Unsupported("a cached function draws random numbers or reads what this graph writes")


@intrinsic
def _fill_cache(space: Space, call: Value) -> None:
    _end_rehearsal(space)
    space.real_object(call)()
    raise Retry


# With symbolic arguments, the guard calls the cache. A rehearsal tells which parts of the result they decide.


def _has_symbols(space: Space, value: Value) -> bool:
    value = space.force(value)
    if space.type_of(value) in (tuple, torch.Size):
        return any(_has_symbols(space, each) for each in space.contents(value))
    return type(value) is Sym


@indivisible
def _follow_symbols(wrapper: Any, function: Callable[..., Any], args: Any) -> Any:
    _speculate(wrapper)
    return _call_in_guard(wrapper, args, _call_without_writes(function, args, {}))


@intrinsic
def _speculate(space: Space, wrapper: Value) -> None:
    if space.speculation is not None:
        raise Unsupported("cached functions are nested")
    space.speculation = space.real_object(wrapper)


@intrinsic
def _call_in_guard(space: Space, wrapper: Value, args: tuple[Value, ...], rehearsed: Value) -> Value:
    _end_rehearsal(space)
    rehearsal, graph = space.state(_Rehearsal), space.graph
    is_modal = graph.modes.reads > rehearsal.mode_reads or graph.modes.device is not None  # the guard has the caller's
    if graph.operations > rehearsal.operations or is_modal or space.scope is not None:
        raise Unsupported("a cached function makes tensors or reads torch's modes")
    result = space.native(space.gate.derive, space.real_object(wrapper), *[_operand(space, arg) for arg in args])
    _tie(space, result, rehearsed)
    space.speculation = None
    return result


def _operand(space: Space, value: Value) -> object:
    """`value` in the form in which the guard gets it in any call."""
    value = space.force(value)
    if type(value) is Sym:
        return value.source
    if not _has_symbols(space, value):
        return space.real_object(value)
    return space.gate.derive(_sequence, space.type_of(value), *[_operand(space, it) for it in space.contents(value)])


def _sequence(cls: type[tuple[object, ...]], *items: object) -> tuple[object, ...]:
    return cls(items)


def _tie(space: Space, source: Input, rehearsed: Value) -> None:
    """Wherever the cached result holds a symbol's value, let it stand for that symbol."""
    cls = space.type_of(rehearsed)
    rehearsed = space.force(rehearsed)
    if source.value is not UNREAD or space.type_of(source) is not cls:
        return
    if type(rehearsed) is Sym and cls is int:
        if space.gate.probe(operator.eq, source, rehearsed.source):
            source.value = rehearsed
    elif cls in (tuple, list, torch.Size) and space.source_of(rehearsed) is None:
        for cached, made in zip(space.contents(space.force(source)), space.contents(rehearsed), strict=False):
            if type(cached) is Input:
                _tie(space, cached, made)
