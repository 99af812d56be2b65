"""Reads all the items of an outside container, with facts that fix its length and keys."""

from __future__ import annotations

import collections
import gc
import operator
import types
from typing import TYPE_CHECKING, Any

from tracer.errors import Unsupported
from tracer.guards.gate import HOLE, LENGTH, Fact, Input
from tracer.heap import kinds
from tracer.heap.outside import index_steps
from tracer.heap.values import Obj, Value

if TYPE_CHECKING:
    from tracer.heap.heap import Heap

_FEW_KEYS = 6


def referent(proxy: object) -> Any:
    """The mapping behind a view or a read-only proxy."""
    return gc.get_referents(proxy)[0]


def has_keys(mapping: Any, keys: list[Any]) -> bool:
    return [*map(type, mapping)] == [*map(type, keys)] and [*mapping] == keys


def stored_positions(ordered: Any) -> list[int] | None:
    """Where the keys of the dict under an OrderedDict stand in it. None if the orders agree."""
    if all(map(operator.is_, dict.keys(ordered), collections.OrderedDict.keys(ordered))):
        return None
    positions = {id(key): position for position, key in enumerate(collections.OrderedDict.keys(ordered))}
    return [positions[id(key)] for key in dict.keys(ordered)]


def expect_length(heap: Heap, container: Obj, base: type[Any], size: int) -> None:
    assert container.source is not None
    heap.measured.add(container)
    if container.cls is not base:
        container.source.expect(f"{heap.gate.constant(base)}.__len__({HOLE})", "==", str(size))
    elif size:
        container.source.expect(LENGTH, "==", str(size))
    else:
        container.source.expect(f"not {HOLE}")


def read(heap: Heap, container: Obj, source: Input) -> Any:
    """What becomes the `data` of `container`."""
    cls, real = container.cls, source.real
    base = kinds.container_base(cls)
    if base is None:
        return _read_other(heap, container, source)
    size = base.__len__(real)
    if size and issubclass(base, dict):
        return _read_mapping(heap, container, base, source)
    expect_length(heap, container, base, size)
    if issubclass(base, dict):
        return base()
    steps = index_steps()
    iterable = HOLE if cls is base else f"{heap.gate.constant(base)}.__iter__({HOLE})"
    if cls not in (list, collections.deque):
        steps = (step.replace(HOLE, f"[*{iterable}]") for step in steps)
    items = heap.gate.spread(source, iterable, base.__iter__(real), steps)
    if base is collections.deque:
        return base(items, heap.concrete(heap.member(container, "maxlen")))
    if base in (set, frozenset):
        return _read_set(container, base, real, [heap.key(item) for item in items])
    return base(items)


def _read_set(members: Obj, base: type[Any], real: Any, keys: list[Value]) -> Any:
    """A set's order depends on its history. If a copy's differs, `known` has the true one."""
    copy = base(real) if all(map(operator.is_, keys, base.__iter__(real))) else base(keys)
    if not all(map(operator.is_, copy, keys)):
        members.known = dict.fromkeys(keys)
    return copy


def _read_mapping(heap: Heap, mapping: Obj, base: type[Any], source: Input) -> Any:
    real, gate = source.real, heap.gate
    heap.measured.add(mapping)
    is_exact = mapping.cls in (base, collections.defaultdict)
    all_keys = HOLE if is_exact else f"{gate.constant(base)}.keys({HOLE})"
    all_values = f"{HOLE}.values()" if is_exact else f"{gate.constant(base)}.values({HOLE})"
    keys = list(base.keys(real))
    are_literals = {str, int}.issuperset(map(type, keys))
    if are_literals:
        source.facts += (_has_keys(heap, all_keys, keys),)
        if int in map(type, keys):
            heap.note_number_as_key(max(key for key in keys if type(key) is int))
    else:
        keys = [heap.key(key) for key in heap.force(gate.child(source, tuple(keys), f"(*{all_keys},)"))]

    is_indexed = are_literals and is_exact
    steps = [f"{HOLE}[{key!r}]" if is_indexed else f"[*{all_values}][{index}]" for index, key in enumerate(keys)]
    if is_indexed and len(keys) <= _FEW_KEYS:
        values = [gate.child(source, item, step) for item, step in zip(base.values(real), steps, strict=True)]
    else:
        values = gate.spread(source, all_values, base.values(real), steps)
    data = base(zip(keys, values, strict=True))
    return _with_stored_order(heap, data, source) if base is not dict and len(data) > 1 else data


def _has_keys(heap: Heap, iterable: str, keys: list[Any]) -> Fact:
    """Keys are mostly the very same objects in every call, which is the quickest to check."""
    known = heap.key_facts.get((iterable, *keys))
    if known is None:
        gate = heap.gate
        listed = gate.constant(keys)
        if len(keys) <= _FEW_KEYS:
            names = [f"key{index}" for index in range(len(keys))]
            tests = [f"{name} is {gate.hold(key)}" for name, key in zip(names, keys, strict=True)]
            shortcut = (f"{', '.join(names)}, = {iterable}", " and ".join(tests))
        else:
            are_same = f"all(map({gate.constant(operator.is_)}, {iterable}, {listed}))"
            shortcut = ("", f"len({iterable}) == {len(keys)} and {are_same}")
        subject = f"{gate.constant(has_keys)}({iterable}, {listed})"
        known = heap.key_facts[iterable, *keys] = Fact(subject, shortcut=shortcut)
    return known


def _with_stored_order(heap: Heap, ordered: Any, source: Input) -> Any:
    """An OrderedDict also has the order of the dict under it, which is what C code sees."""
    positions = stored_positions(source.real)
    source.expect(f"{heap.gate.constant(stored_positions)}({HOLE})", "==", repr(positions))
    if positions is None:
        return ordered
    items = list(ordered.items())
    data = collections.OrderedDict([items[position] for position in positions])
    for key in ordered:
        data.move_to_end(key)
    return data


def _read_other(heap: Heap, value: Obj, source: Input) -> Any:
    cls, real, gate = value.cls, source.real, heap.gate
    base = kinds.native_base(cls)
    if issubclass(cls, BaseException):
        return heap.force(heap.member(value, "args"))
    if base in kinds.SCALARS:
        unwrap = base.__getnewargs__
        return heap.concrete(gate.child(source, unwrap(real)[0], f"{gate.constant(unwrap)}({HOLE})[0]"))
    if cls is types.MappingProxyType or issubclass(cls, kinds.DICT_VIEWS):
        return (heap.force(gate.child(source, referent(real), f"{gate.constant(referent)}({HOLE})")),)
    raise Unsupported(f"the contents of a {cls.__qualname__} cannot be read")
