"""Sets and frozensets."""

import functools
from collections.abc import Iterable
from typing import Any

from tracer.errors import BreakEarlier, Unsupported
from tracer.heap import kinds
from tracer.heap.values import Obj, Value
from tracer.machine.frame import Frame
from tracer.rules.defining import method, rule, traced
from tracer.rules.python.cursors import cursor
from tracer.rules.python.instances import allocate
from tracer.rules.python.iterators import drain
from tracer.rules.python.keys import keyed
from tracer.space.folding import set_to_read
from tracer.space.rulebook import DECLINED, RECIPES, Outcome
from tracer.space.space import Space

_SETS = (set, frozenset)


def _membership_test(space: Space, members: Value) -> Any:
    return vars(set if issubclass(space.type_of(members), set) else frozenset)["__contains__"]


def _is_unhashable_set(space: Space, item: Value) -> bool:
    return issubclass(kind := space.type_of(item), set) and space.classes.lookup(kind, "__hash__") is None


@method(_SETS, "__contains__")
def _contains(space: Space, members: Value, item: Value) -> Outcome:
    if _is_unhashable_set(space, item):
        return space.then(space.call(frozenset, (item,)), _membership_test(space, members), members)
    return _has(space, members, item)


@keyed
def _has(space: Space, members: Value, key: Value) -> bool:
    if type(members) is not Obj or members.data is not None or members.writes is not None:
        return key in space.contents(members)
    if members.source is not None and type(key) is not Obj and space.keys.is_simple(key):
        space.note_read(members)
        return bool(space.gate.probe(_membership_test(space, members), members.source, key))
    return key in space.contents(members)


@method(_SETS, "__iter__")
def _iterate(space: Space, members: Value) -> Value:
    data = space.contents(members)
    if not isinstance(members, Obj) or members not in space.keys.set_orders:
        is_ordered_by_hashes = len(data) > 1 and not space.keys.compared_in_python.keys().isdisjoint(data)
        if is_ordered_by_hashes and not space.frames[-1].scope.is_ours:
            raise Unsupported("a new set is iterated, in an order that the `__hash__` of its members decides")
        return cursor(space, type(data).__iter__, members)
    if members.writes is not None:
        raise Unsupported("a changed set is iterated, in an order that depends on its history")
    iterator = cursor(space, type(data).__iter__, members)
    iterator.data = iter(space.keys.set_orders[members])
    return iterator


@method(set, "add")
@keyed
def _add(space: Space, members: Obj, key: Value) -> None:
    if type(key) is not Obj and space.keys.is_simple(key):
        space.add_item(members, "add", key)
    else:
        space.mutate(members, "add", key)


def _removal_rule(name: str) -> None:
    @keyed
    def take_key(space: Space, members: Obj, key: Value) -> None:
        if name == "remove" and key not in space.contents(members):
            raise space.error(KeyError, key)
        space.mutate(members, name, key)

    @method(set, name)
    def take(space: Space, members: Obj, item: Value) -> Outcome:
        """A set that has no hash stands for the frozenset that equals it."""
        if not _is_unhashable_set(space, item):
            return take_key(space, members, item)
        return space.call(_take_frozen, (members, item, name == "remove"))


def _take_frozen(members: set[Any], item: Any, must_be_there: bool) -> None:
    if must_be_there and not set.__contains__(members, item):
        raise KeyError(item)
    set.discard(members, frozenset(item))


_removal_rule("discard")
_removal_rule("remove")


@method(set, "pop")
def _pop(space: Space, members: Obj) -> Value:
    # Where `pop` starts its search is hidden state, which only a new set is known to lack.
    return DECLINED if members.source else space.native(space.mutate, members, "pop")


method(set, "clear")(lambda space, members: space.mutate(members, "clear"))
method(set, "copy")(lambda space, members: space.new(set, set(set_to_read(space, members))))
method(frozenset, "copy")(lambda space, members: space.call(frozenset, (members,)))


@method(frozenset, "__hash__")
def _hash(space: Space, members: Value) -> Value:
    return space.fold(hash, (members,), {})


def _collect(space: Space, cls: type, iterable: Value) -> Outcome:
    """A new set or frozenset, which is laid out as C would lay it out."""
    iterable = space.force(iterable)
    if issubclass(space.type_of(iterable), _SETS):
        return space.new(cls, cls(set_to_read(space, iterable)))
    if space.type_of(iterable) is dict and not space.keys.compared_in_python:
        return space.new(cls, cls(space.contents(iterable)))
    items = drain(space, iterable)
    if items is not None:
        keys = [space.key(item) for item in items]
        if not any(key in space.keys.compared_in_python for key in keys):
            return space.new(cls, cls(keys))
        iterable = tuple(keys)
    return space.call(_add_each, (cls, iterable))


def _add_each(cls: Any, iterable: Iterable[Any]) -> Any:
    members = set()
    for item in iterable:
        members.add(item)
    return members if cls is set else cls(members)


rule(set)(lambda space, iterable=(): _collect(space, set, iterable))


@rule(frozenset)
def _frozenset(space: Space, iterable: Value = ()) -> Outcome:
    return iterable if space.type_of(iterable) is frozenset else _collect(space, frozenset, iterable)


@rule(frozenset.__new__)
def _new_frozenset(space: Space, cls: Value, iterable: Value = ()) -> Outcome:
    members = _collect(space, frozenset, iterable)
    if isinstance(members, Frame):
        return space.then(members, frozenset.__new__, cls)
    return allocate(space, cls, frozenset, space.contents(members))


@method(set, "__init__")
@traced
def _init(members: set[Any], iterable: Iterable[Any] = ()) -> None:
    set.clear(members)
    set.update(members, iterable)


def _combine_in_place(name: str, space: Space, members: Obj, *others: Value) -> Value:
    """Let C combine two sets whose members it can compare, so that the order is its own."""
    kind = space.type_of(others[0]) if len(others) == 1 else object
    if not issubclass(kind, _SETS) and not (kind is dict and name == "update"):
        return DECLINED
    other = set_to_read(space, space.force(others[0]))
    if any(key in space.keys.compared_in_python for key in (*other, *space.contents(members))):
        return DECLINED
    operand = space.new(dict, dict.fromkeys(other)) if kind is dict else space.new(frozenset, frozenset(other))
    space.mutate(members, name, other, recorded=(operand,))
    return members if name.startswith("__") else None


for _name in (
    "update difference_update intersection_update symmetric_difference_update __ior__ __iand__ __isub__ __ixor__"
).split():
    method(set, _name)(functools.partial(_combine_in_place, _name))


def _make_set(cls: Any, members: Iterable[Any]) -> Any:
    if issubclass(cls, frozenset):
        return frozenset.__new__(cls, members)
    made = set.__new__(cls)
    set.update(made, members)
    return made


def _hashed_types(members: Iterable[Value]) -> set[type]:
    found = set(map(type, members))
    if tuple in found:
        found = found.union(*[_hashed_types(each) for each in members if type(each) is tuple]) - {tuple}
    return found


def _recipe(space: Space, value: Obj) -> tuple[Any, ...]:
    """Addresses and the hashes of strings differ in each process. Only other sets have one order."""
    members = value.data
    hashed = _hashed_types(members)
    if hashed <= kinds.ATOMS:
        for seed in (members, tuple(members)):
            if str in hashed or list(type(members)(seed)) == list(members):
                return _make_set, value.cls, space.pinned(seed)
    elif len(members) < 2 or space.keys.compared_in_python.keys().isdisjoint(members):
        return _make_set, value.cls, tuple(members)
    raise BreakEarlier(value.born, Unsupported("a set whose order depends on its history is needed outside the graph"))


RECIPES[set] = RECIPES[frozenset] = _recipe
