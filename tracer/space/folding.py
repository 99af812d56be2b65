"""Folding: calls a pure function for real, on copies of arguments that are known in full."""

import collections
import enum
import re
import types
from collections.abc import Callable
from typing import Any

import torch

from polyfills.skeletons import NotStatic
from tracer.heap import kinds
from tracer.heap.heap import Heap
from tracer.heap.values import Deferred, Obj, Sym, Value

__all__ = ["FROM_REAL", "TO_REAL", "Folder", "NotStatic", "set_to_read"]

_COPYABLE = frozenset({*kinds.CONTAINERS, torch.Size})
_OBSERVED_METHODS = "__eq__ __hash__ __lt__ __gt__ __repr__ __str__ __format__ __bool__ __index__"

TO_REAL: dict[type, Callable[[Folder, Obj], Any]] = {}
FROM_REAL: dict[type, Callable[[Folder, Any], Value]] = {}
"""How instances of further types cross into and out of a fold."""


def set_to_read(heap: Heap, members: Value) -> Any:
    """The contents of a set, for C to read. A copy has another layout, which shows in the order of results."""
    data = heap.contents(members)
    if isinstance(members, Obj) and members.source and members.writes is None and members.cls in (set, frozenset):
        return heap.gate.example(members.source) if kinds.ATOMS.issuperset(map(type, data)) else data
    return data


class Folder:
    """Carries values to real objects and back. A copy that comes back is its original again."""

    def __init__(self, heap: Heap, fixes_numbers: bool = True, takes_classes: bool = True) -> None:
        self.heap = heap
        self._fixes_numbers = fixes_numbers
        self._takes_classes = takes_classes
        self._values: dict[int, tuple[Any, Value]] = {}  # by the id of the real object
        self._open: set[Obj] = set()

    def remember(self, real: Any, value: Value) -> Any:
        self._values[id(real)] = (real, value)
        return real

    def has_seen(self, real: Any) -> bool:
        return id(real) in self._values

    def to_real(self, value: Value) -> Any:
        value = self.heap.force(value)
        kind: type = type(value)
        if kind in kinds.ATOMS or kind is frozenset:
            return value
        if type(value) is tuple:
            return self.remember(tuple([self.to_real(item) for item in value]), value)
        if type(value) is slice:
            return slice(*[self.to_real(part) for part in (value.start, value.stop, value.step)])
        if kind in (Sym, Deferred) and self._fixes_numbers:
            return self.heap.concrete(value)
        if type(value) is Obj and value not in self._open:
            self._open.add(value)
            real = self._copy(value)
            self._open.remove(value)
            return self.remember(real, value)
        if kinds.is_foreign_scalar(kind):
            return value
        if issubclass(kind, type) and not self._takes_classes and value not in kinds.SCALARS:
            raise NotStatic
        if issubclass(kind, (type, enum.Enum)) and self.has_no_user_methods(kind):
            return value
        raise NotStatic

    def has_no_user_methods(self, cls: type) -> bool:
        own = tuple(each for each in self.heap.classes.mro(cls) if each.__module__ not in ("enum", "builtins"))
        return not any(name in vars(each) for each in own for name in _OBSERVED_METHODS.split())

    def _copy(self, value: Obj) -> Any:
        cls = value.cls
        if cls in TO_REAL:
            return TO_REAL[cls](self, value)
        if cls is re.Match and value.source is not None and value.source.is_constant:
            return self.heap.gate.pin(value.source)
        if cls not in _COPYABLE:
            raise NotStatic
        data = self.heap.contents(value)
        if isinstance(data, dict):
            return cls({self.to_real(key): self.to_real(item) for key, item in data.items()})
        items = [self.to_real(item) for item in data]
        if cls is collections.deque:
            return cls(items, data.maxlen)
        return set_to_read(self.heap, value) if cls in (set, frozenset) and set(items) == data else cls(items)

    def from_real(self, real: Any) -> Value:
        kind, heap = type(real), self.heap
        value: Value = real
        if kind in kinds.ATOMS:
            return value
        if id(real) in self._values:
            return self._values[id(real)][1]
        if kind is tuple:
            return tuple([self.from_real(item) for item in real])
        if kind is list or kind is torch.Size:
            value = heap.new_sequence(kind, map(self.from_real, real))
        elif kind is dict or kind is collections.OrderedDict:
            value = heap.new(kind, kind({heap.key(self.from_real(k)): self.from_real(v) for k, v in real.items()}))
        elif kind is collections.defaultdict:
            value = heap.as_object(self.from_real(dict(real)))
            value.cls, value.members = kind, {"default_factory": heap.pinned(real.default_factory)}
        elif kind is collections.deque:
            value = heap.new(kind, kind(map(self.from_real, real), real.maxlen), maxlen=real.maxlen)
        elif kind is set or kind is frozenset:
            value = heap.new(kind, real)
        elif kind in FROM_REAL:
            value = FROM_REAL[kind](self, real)
        elif kind is slice:
            return value
        elif kind in (re.Match, types.BuiltinFunctionType) or kinds.is_pinned(kind):
            return heap.pinned(real)
        elif kinds.is_foreign_scalar(kind):
            return value
        else:
            raise NotStatic
        self.remember(real, value)
        return value
