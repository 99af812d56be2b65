"""Prints the code that makes a capture real: new objects, writes to old ones, and the result."""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from torch import fx

from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import Input
from tracer.heap import kinds
from tracer.heap.heap import STORE_MEMBER
from tracer.heap.values import (
    MISSING,
    Bound,
    Cursor,
    Deferred,
    Identity,
    Obj,
    Sym,
    TensorValue,
    Value,
)
from tracer.machine.frame import State
from tracer.space.rulebook import RECIPES
from tracer.space.space import Space


def _advanced(iterator: Iterator[Any], count: int | None) -> Iterator[Any]:
    collections.deque(itertools.islice(iterator, count), maxlen=0)
    return iterator


def _finished_generator() -> Iterator[None]:
    return _advanced((item for item in (None,)), None)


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
            return self._call(
                type.__setattr__ if method == "__setitem__" else type.__delattr__,
                (target.owner, *args),
            )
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
        if (
            kind is TensorValue
            and value.source is None
            and value.attrs is None
            and value.members is None
        ):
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
        node = self._space.graph.node(tensor)
        if node not in self.outputs:
            self.outputs[node] = self._gate.variable()
        return self.outputs[node]

    def _method(self, method: Bound) -> str:
        kind = type(method.function)
        if kind in kinds.METHOD_DESCRIPTORS:
            return f"{self._constant(method.function)}.__get__({self.expression(method.owner)})"
        if kind is types.ClassMethodDescriptorType:
            return (
                f"{self._constant(method.function)}.__get__(None, {self.expression(method.owner)})"
            )
        return self._call(types.MethodType, (method.function, method.owner))

    def _define(self, value: Value, source: str) -> str:
        """Give `value` a variable, unless a cycle through its parts has just done so."""
        if id(value) not in self._made:
            self._made[id(value)] = (self._gate.variable(), value)
            self.lines.append(f"{self._made[id(value)][0]} = {source}")
        return self._made[id(value)][0]

    def _object(self, value: Obj) -> str:
        if isinstance(value.owner, Obj) and value.owner.attrs is value:
            return self._attrs_of(value.owner, self.expression(value.owner))
        if value.cls in (list, dict) and value not in self._unfinished:
            self._unfinished.add(value)
            display = (
                f"[{self.listed(value.data)}]"
                if value.cls is list
                else self._dict_display(value.data)
            )
            return self._define(value, display)

        source = self._allocation(value)
        if id(value) in self._made:
            return self._made[id(value)][0]
        name = self._define(value, source)
        self._fill(value, name)
        return name

    def _dict_display(self, data: dict[Value, Value]) -> str:
        expression = self.expression
        return (
            "{"
            + "".join(
                [f"{expression(key)}: {expression(item)}, " for key, item in dict.items(data)]
            )
            + "}"
        )

    def _attrs_of(self, owner: Obj, name: str) -> str:
        return f"{self._constant(object.__getattribute__)}({name}, '__dict__')"

    def _allocation(self, value: Obj) -> str:
        """An expression that makes the object. Its mutable parts are filled in afterwards."""
        cls, data = value.cls, value.data
        self._space.check_can_leave(cls)
        if type(value) is TensorValue:
            return self._output(value)
        if type(value) is Deferred:
            if TensorValue in map(type, value.args) and self._space.graph.last_write > value.born:
                self._space.concrete(value)
            return self._call(value.function, value.args)
        if type(value) is Cursor:
            iterator = self._call(value.maker, (value.origin,))
            self._check_rebuildable(value)
            return f"{self._constant(_advanced)}({iterator}, {None if value.is_exhausted else value.taken})"
        if cls is types.GeneratorType:
            return self._generator(value)
        if cls is types.FunctionType:
            assert value.members is not None
            code, closure = (
                self.expression(value.members[name]) for name in ("__code__", "__closure__")
            )
            return f"{self._constant(cls)}({code}, {self._constant(data.globals)}, None, None, {closure})"
        for each in cls.__mro__:
            if each in RECIPES:
                function, *args = RECIPES[each](self._space, value)
                return self._call(function, args)
        base = kinds.native_base(cls)
        if kinds.is_our_class(cls) or not (
            base in _ALLOCATED or issubclass(base, (tuple, *kinds.SCALARS))
        ):
            name = self._space.type_name(value)
            raise Recapture(
                value.born, Unsupported(f"a {name} that was made in the graph is needed outside it")
            )
        if base is collections.deque:
            return f"{self._constant(_new_deque)}({self._constant(cls)}, {data.maxlen})"
        if cls is frozenset or (cls is set and kinds.ATOMS.issuperset(map(type, data))):
            return self._set(value)
        immutable_parts = (
            (data,)
            if base in kinds.SCALARS
            else (tuple(data),)
            if issubclass(base, (tuple, frozenset))
            else ()
        )
        return self._call(base.__new__, (cls, *immutable_parts))

    def _check_rebuildable(self, cursor: Cursor) -> None:
        """A new iterator is only like the old if the container has kept its size, or a list grew."""
        container = self._space.contents(cursor.origin)
        if (
            type(container) is tuple
            and type(cursor.origin) is Obj
            and not issubclass(cursor.origin.cls, tuple)
        ):
            container = self._space.contents(container[0])  # of a dict's view
        if cursor.is_exhausted or type(container) is range:
            return
        has_grown = cursor.maker is list.__iter__ and len(container) > cursor.size
        if len(container) != cursor.size and not has_grown:
            raise Recapture(
                cursor.born, Unsupported("an iterator outlives a change to its container")
            )

    def _set(self, value: Obj) -> str:
        """Source for a set or frozenset with the members of `value`, and for numbers their order."""
        members = value.data
        cls = type(members)
        if not kinds.ATOMS.issuperset(map(type, members)):
            return f"{cls.__name__}(({self.listed(members)}))"
        for seed in (members, tuple(members)):
            if list(cls(seed)) == list(members):
                return f"{cls.__name__}({self._constant(seed)})"
        if str in map(type, members):  # whose order differs in each process anyway
            return f"set({self._constant(members)})"
        raise Recapture(
            value.born,
            Unsupported("a set whose order depends on its history is needed outside the graph"),
        )

    def _generator(self, generator: Obj) -> str:
        frame = generator.data
        if frame.state is State.FINISHED:
            return self._call(_finished_generator, ())
        if frame.state is not State.CREATED:
            name = frame.program.code.co_qualname
            raise Recapture(
                generator.born,
                Unsupported(
                    f"the generator `{name}` is needed outside the graph after it has started"
                ),
            )
        function, args, kwargs = frame.origin
        return f"{self.expression(function)}({self.listed(args)} **{self._dict_display(kwargs)})"

    def _fill(self, value: Obj, name: str) -> None:
        cls, data, lines = value.cls, value.data, self.lines
        base = kinds.container_base(cls)
        if base is collections.OrderedDict:
            store = self._constant(base.__setitem__)
            for key, item in dict.items(data):
                lines.append(f"{store}({name}, {self.listed((key, item))})")
            if list(data) != list(dict.keys(data)):
                for key in data:
                    lines.append(
                        f"{self._constant(base.move_to_end)}({name}, {self.expression(key)})"
                    )
        elif (
            base in (dict, list, set, collections.deque)
            and data
            and not (cls is set and kinds.ATOMS.issuperset(map(type, data)))
        ):
            items = (
                self._dict_display(data)
                if base is dict
                else self._set(value)
                if base is set
                else f"({self.listed(data)})"
            )
            lines.append(
                f"{self._constant(base)}.{'update' if base in (dict, set) else 'extend'}({name}, {items})"
            )
        for field, member in self._fields(value):
            lines.append(self._store_member(value, name, field, member))
        if value.attrs is not None and value.attrs.owner is not value:
            lines.append(self._store_member(value, name, "__dict__", value.attrs))
        elif value.attrs is not None and value.attrs.data:
            lines.append(
                f"{self._attrs_of(value, name)}.update({self._dict_display(value.attrs.data)})"
            )

    def _fields(self, value: Obj) -> Iterator[tuple[str, Value]]:
        """The fields that allocating `value` has not set."""
        fields = value.members or {}
        if issubclass(value.cls, BaseException) and "__cause__" in fields:
            fields = {"__cause__": None, **fields}  # first, since it sets `__suppress_context__`
        for field, member in fields.items():
            descriptor = kinds.find_in_mro(value.cls, field, kinds.FIELD_DESCRIPTORS)
            if member is not MISSING and kinds.is_writable(descriptor):
                is_default = (
                    value.cls is types.FunctionType
                    and (member is None or member is fields["__code__"].co_qualname)
                    and field in _FUNCTION_DEFAULTS
                )
                if not is_default:
                    yield field, member


_FUNCTION_DEFAULTS = ("__defaults__", "__kwdefaults__", "__qualname__")
_ALLOCATED = (
    object,
    *kinds.CONTAINERS,
    collections.defaultdict,
    types.SimpleNamespace,
    types.CellType,
)


def _new_deque(cls: Any, maxlen: int | None) -> Any:
    made = collections.deque.__new__(cls)
    collections.deque.__init__(made, (), maxlen)
    return made
