"""Prints the code that makes a capture real: new objects, writes to old ones, and the result."""

from __future__ import annotations

import collections
import types
from collections.abc import Iterable, Sequence
from typing import Any

from torch import fx

from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import Input
from tracer.heap import kinds
from tracer.heap.heap import STORE_MEMBER
from tracer.heap.values import MISSING, Bound, Identity, Obj, Sym, TensorValue, Value
from tracer.space.rulebook import RECIPES
from tracer.space.space import Space

_ALLOCATED = (
    object,
    dict,
    list,
    collections.OrderedDict,
    collections.defaultdict,
    types.SimpleNamespace,
    types.CellType,
)
"""C types whose `__new__` makes an empty instance. Others are scalars, tuples, or have a recipe."""


class Writer:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._gate = space.gate
        self._constant = space.gate.constant
        self.lines: list[str] = []
        self.outputs: dict[fx.Node, str] = {}  # of the graph, with their variables
        self._made: dict[int, tuple[str, Value]] = {}
        self._unfinished: set[Obj] = set()

    def write_effects(self) -> None:
        for function, args in self._space.effects:
            self.lines.append(self._call(function, args))
        for target in self._space.written:
            assert target.journal is not None
            for method, args in target.journal.entries.values():
                self.lines.append(self._write(target, method, args))

    def _write(self, target: Obj, method: str, args: tuple[Value, ...]) -> str:
        name = self.expression(target)
        if method == STORE_MEMBER:
            return self._store_member(target, name, *args)
        if issubclass(type(target.owner), type):
            return self._call(type.__setattr__ if method == "__setitem__" else type.__delattr__, (target.owner, *args))
        base = kinds.container_base(target.cls)
        if target.cls is not base:
            return self._call(getattr(base, method), (target, *args))
        if method == "__setitem__":
            return f"{name}[{self.expression(args[0])}] = {self.expression(args[1])}"
        return f"{name}.{method}({self.listed(args)})"

    def _store_member(self, target: Obj, name: str, field: str, value: Value) -> str:
        descriptor = self._constant(kinds.find_in_mro(target.cls, field, kinds.FIELD_DESCRIPTORS))
        if value is not MISSING:
            return f"{descriptor}.__set__({name}, {self.expression(value)})"
        return f"{descriptor}.__set__({name}, None); {descriptor}.__delete__({name})"

    def listed(self, values: Iterable[Value]) -> str:
        return "".join([f"{self.expression(value)}, " for value in values])

    def _call(self, function: Any, args: Iterable[Value]) -> str:
        return f"{self._constant(function)}({self.listed(args)})"

    def expression(self, value: Value) -> str:
        """Source text for a value. The statements that it needs are added to `lines`."""
        kind = type(value)
        if kind is TensorValue and value.source is None and value.attrs is None and value.members is None:
            return self._output(value)
        if kind is Input:
            return self._gate.name(value)
        source = value.source if kind is Sym else self._space.source_of(value)
        if source is not None:
            return self._gate.name(source)
        if id(value) in self._made:
            return self._made[id(value)][0]
        if issubclass(kind, Obj):
            return self._object(value)
        if kind is tuple:
            return self._define(value, f"({self.listed(value)})")
        if kind is slice:
            return self._call(slice, (value.start, value.stop, value.step))
        if kind is Identity:
            return self._call(value.function, (value.of,))
        if kind is Bound:
            return self._define(value, self._method(value))
        self._space.check_can_leave(value)
        return self._constant(value)

    def _output(self, tensor: TensorValue) -> str:
        if (base := tensor.base or tensor) in self._space.graph.copies_of_views:
            cause = Unsupported("the view that a 0-d index gives is needed outside the graph", "Use `clone`.")
            raise Recapture(base.born, cause)
        node = self._space.graph.node(tensor)
        if node not in self.outputs:
            self.outputs[node] = self._gate.variable()
        return self.outputs[node]

    def _method(self, method: Bound) -> str:
        kind = type(method.function)
        if kind in kinds.METHOD_DESCRIPTORS:
            return self._call(kinds.bind_in_c, (method.function, method.owner))
        if kind is types.ClassMethodDescriptorType:
            return f"{self._constant(method.function)}.__get__(None, {self.expression(method.owner)})"
        return self._call(types.MethodType, (method.function, method.owner))

    def _define(self, value: Value, source: str) -> str:
        """Give `value` a variable, unless a cycle through its parts has just done so."""
        if id(value) not in self._made:
            self._made[id(value)] = (self._gate.variable(), value)
            self.lines.append(f"{self._made[id(value)][0]} = {source}")
        return self._made[id(value)][0]

    def _object(self, value: Obj) -> str:
        if isinstance(value.owner, Obj) and value.owner.attrs is value:
            return self._attrs_of(self.expression(value.owner))
        if self._space.hard_keys and issubclass(value.cls, (dict, set, frozenset)):
            for key in self._unfinished.intersection(value.data).intersection(self._space.hard_keys):
                raise Recapture(key.born, Unsupported("a new object is a key inside itself, so it cannot be rebuilt"))
        if value.cls in (list, dict) and value not in self._unfinished:
            self._unfinished.add(value)  # if a cycle leads back here, it is allocated and filled
            return self._define(value, self._display(value.data))
        source = self._output(value) if type(value) is TensorValue else self._call(*self._allocation(value))
        if id(value) in self._made:
            return self._made[id(value)][0]
        name = self._define(value, source)
        self._unfinished.add(value)
        self._fill(value, name)
        self._unfinished.discard(value)
        return name

    def _display(self, data: Any) -> str:
        if not isinstance(data, dict):
            return f"[{self.listed(data)}]"
        pairs = [f"{self.expression(key)}: {self.expression(item)}, " for key, item in dict.items(data)]
        return "{" + "".join(pairs) + "}"

    def _attrs_of(self, name: str) -> str:
        return f"{self._constant(object.__getattribute__)}({name}, '__dict__')"

    def _allocation(self, value: Obj) -> tuple[Any, Sequence[Value]]:
        """A call that makes the object. Its mutable parts are filled in afterwards."""
        cls = value.cls
        self._space.check_can_leave(cls)
        for each in (type(value), *cls.__mro__):
            if each in RECIPES:
                function, *args = RECIPES[each](self._space, value)
                return function, args
        base = kinds.native_base(cls)
        if base in kinds.SCALARS or issubclass(base, tuple):
            return base.__new__, (cls, value.data)
        if base in _ALLOCATED and not kinds.is_our_class(cls):
            return base.__new__, (cls,)
        name = self._space.type_name(value)
        raise Recapture(value.born, Unsupported(f"a {name} that was made in the graph is needed outside it"))

    def _fill(self, value: Obj, name: str) -> None:
        data, lines = value.data, self.lines
        base = kinds.container_base(value.cls)
        if base is collections.OrderedDict:
            for pair in dict.items(data):
                lines.append(self._call(base.__setitem__, (value, *pair)))
            for key in data if list(data) != list(dict.keys(data)) else ():
                lines.append(self._call(base.move_to_end, (value, key)))
        elif base in (dict, list, collections.deque) and data:
            add_all = vars(base)["update" if base is dict else "extend"]
            lines.append(f"{self._constant(add_all)}({name}, {self._display(data)})")

        # `__cause__` goes first, since setting it also sets `__suppress_context__`.
        for field, member in sorted((value.members or {}).items(), key=lambda item: item[0] != "__cause__"):
            if member is not MISSING and kinds.is_writable(
                kinds.find_in_mro(value.cls, field, kinds.FIELD_DESCRIPTORS)
            ):
                lines.append(self._store_member(value, name, field, member))
        if value.attrs is not None and value.attrs.owner is not value:
            lines.append(self._store_member(value, name, "__dict__", value.attrs))
        elif value.attrs is not None and value.attrs.data:
            lines.append(f"{self._attrs_of(name)}.update({self._display(value.attrs.data)})")
