"""Folding on structure: runs an engine for real on a copy of a tree, with opaque leaves."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable
from typing import Any

from tracer.errors import Unsupported
from tracer.heap import kinds
from tracer.heap.values import Value
from tracer.machine.interpreter import Raised
from tracer.settings import config
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED
from tracer.space.space import Space

BUILT_IN_NODES = (dict, list, tuple, collections.OrderedDict, collections.defaultdict, collections.deque)
_MAX_DEPTH = 100  # deeper trees, and cyclic ones, are left to the polyfills


class Leaf:
    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value


class TreeFolder(Folder):
    """`is_node` says whether an engine opens instances of a class. It raises for custom nodes."""

    def __init__(self, space: Space, is_node: Callable[[type], bool]) -> None:
        super().__init__(space)
        self.space = space
        self._is_node = is_node
        self._answers: dict[int, bool] = {}

    def is_node(self, cls: type) -> bool:
        if id(cls) not in self._answers:
            self._answers[id(cls)] = self._is_node(cls)
        return self._answers[id(cls)]

    def skeleton(self, tree: Value, depth: int = 0) -> Any:
        space = self.space
        cls: Any = space.visible_type(tree)
        if not self.is_node(cls):
            return Leaf(tree)
        if cls is types.NoneType:
            return None
        if depth > _MAX_DEPTH:
            raise NotStatic
        tree = space.force(tree)
        data = space.contents(tree)
        real: Any
        if issubclass(cls, dict):
            real = cls(self.to_real(space.member(tree, "default_factory"))) if cls is collections.defaultdict else cls()
            for key, item in dict.items(data):
                real[key if type(key) is str else self.to_real(key)] = self.skeleton(item, depth + 1)
            for key in data if cls is collections.OrderedDict else ():
                real.move_to_end(self.to_real(key))
        else:
            items = [self.skeleton(item, depth + 1) for item in data]
            if cls is collections.deque:
                real = cls(items, data.maxlen)
            elif cls is list or cls is tuple or kinds.is_struct_sequence(cls):
                real = cls(items)
            else:
                real = tuple.__new__(cls, items)
        return self.remember(real, tree)

    def from_real(self, real: Any) -> Value:
        kind = type(real)
        if kind is Leaf:
            return real.value
        if kind is not tuple and issubclass(kind, tuple) and not self.has_seen(real):
            return self.space.new_sequence(kind, map(self.from_real, real))
        return super().from_real(real)

    def check_constructor(self, cls: Any) -> None:
        """Raise unless making an instance of a tuple subclass only stores the items."""
        space = self.space
        if kinds.is_struct_sequence(cls):
            if cls.n_fields != cls.n_sequence_fields:
                raise NotStatic
            return
        new = space.force(space.lookup(cls, "__new__"))
        function = space.source_of(space.member(new, "__func__")) if space.type_of(new) is staticmethod else None
        is_generated = function is not None and function.real.__globals__.get("_tuple_new") is tuple.__new__
        is_plain = (
            space.lookup(cls, "__init__") is object.__init__
            and space.lookup(type(cls), "__call__") is vars(type)["__call__"]
        )
        if not is_generated or not is_plain:
            raise NotStatic
        space.real_object(function)


def fold_on_structure(space: Space, original: Any, run: Callable[[], Value]) -> Value:
    """The result of `run`, or DECLINED if the tree needs user code or the engine raises."""
    if not config.fold:
        return DECLINED
    try:
        result = run()
    except (NotStatic, Raised, Unsupported):
        return DECLINED
    space.folded[original] = None
    return result
