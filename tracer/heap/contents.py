"""Reads all the items of an outside container."""

import collections
import gc
import operator
import types
from typing import Any, Protocol

from tracer.errors import Unsupported
from tracer.facts.gate import Gate
from tracer.facts.inputs import Input
from tracer.heap import kinds
from tracer.heap.keys import Keys
from tracer.heap.values import Obj, Value


class Reader(Protocol):
    gate: Gate
    keys: Keys

    def inherits(self, cls: type, base: type, *names: str) -> bool: ...
    def force(self, value: Value) -> Value: ...
    def concrete(self, value: Value) -> Any: ...
    def key(self, value: Value) -> Value: ...
    def member(self, owner: Obj, name: str) -> Value: ...


def referent(proxy: object) -> Any:
    """The mapping behind a view or a read-only proxy."""
    mapping = gc.get_referents(proxy)[0]
    is_frozen_view = isinstance(mapping, frozendict) and type(proxy) is not types.MappingProxyType
    return dict(frozendict.items(mapping)) if is_frozen_view else mapping


def read(heap: Reader, container: Obj, source: Input) -> Any:
    """What becomes the `data` of `container`."""
    base = kinds.container_base(container.cls)
    if base is None:
        return _read_other(heap, container, source)
    if issubclass(base, dict):
        return _read_mapping(heap, base, source)
    is_like_base = container.cls is not base and heap.inherits(container.cls, base, "__len__", "__iter__")
    items = heap.gate.items(source, base, is_like_base)
    if base is collections.deque:
        return base(items, heap.concrete(heap.member(container, "maxlen")))
    if base in (set, frozenset):
        return _read_set(heap, container, base, [heap.key(item) for item in items])
    return base(items)


def _read_set(heap: Reader, members: Obj, base: type[Any], keys: list[Value]) -> Any:
    """A set's order depends on its history, so a copy's can differ."""
    assert members.source is not None
    real = heap.gate.example(members.source)
    copy = base(real) if all(map(operator.is_, keys, base.__iter__(real))) else base(keys)
    if not all(map(operator.is_, copy, keys)):
        heap.keys.set_orders[members] = keys
    return copy


def _read_mapping(heap: Reader, base: type[Any], source: Input) -> Any:
    given, values = heap.gate.entries(source, base)
    keys = [key if type(key) is str else heap.key(key) for key in given]
    data = base(zip(keys, values, strict=True))
    if base is dict or len(data) < 2 or (positions := heap.gate.probe(stored_positions, source)) is None:
        return data
    items = list(data.items())
    reordered = collections.OrderedDict([items[position] for position in positions])
    for key in data:
        reordered.move_to_end(key)
    return reordered


def stored_positions(ordered: Any) -> list[int] | None:
    """Where the keys of the dict under an OrderedDict, which is what C code sees, stand in it. None if they agree."""
    if all(map(operator.is_, dict.keys(ordered), collections.OrderedDict.keys(ordered))):
        return None
    positions = {id(key): position for position, key in enumerate(collections.OrderedDict.keys(ordered))}
    return [positions[id(key)] for key in dict.keys(ordered)]


def _plain_scalar(scalar: object, base: Any) -> object:
    return base(*base.__getnewargs__(scalar))


def _read_other(heap: Reader, value: Obj, source: Input) -> Any:
    cls = value.cls
    if issubclass(cls, BaseException):
        return heap.force(heap.member(value, "args"))
    if (base := kinds.native_base(cls)) in kinds.SCALARS:
        return heap.concrete(heap.gate.load(source, _plain_scalar, base))
    if cls is frozendict:
        return (heap.force(heap.gate.load(source, dict)),)
    if cls is types.MappingProxyType or issubclass(cls, kinds.DICT_VIEWS):
        return (heap.force(heap.gate.load(source, referent)),)
    raise Unsupported(f"the contents of a {cls.__qualname__} cannot be read")
