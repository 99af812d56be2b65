"""Reads and writes the parts of objects. A write to an outside object only enters its journal."""

from __future__ import annotations

import collections
import gc
import itertools
import operator
import threading
import types
from collections.abc import Callable
from typing import Any

from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import HOLE, Fact, Input
from tracer.guards.variation import Variation
from tracer.heap import kinds
from tracer.heap.outside import LOADED, Outside, index_steps
from tracer.heap.values import MISSING, OUTSIDE, Bound, Identity, Journal, Obj, TensorValue, Value

STORE_MEMBER = "store_member"
_PLAIN_MAPPINGS = (dict, collections.OrderedDict)
_FALSY = (Fact(f"not {HOLE}"),)
_FEW_KEYS = 6
_READ_ONLY_TYPES = (property, staticmethod, classmethod, kinds.InstanceMethod)


def read_field(descriptor: Any, owner: object) -> Any:
    try:
        return descriptor.__get__(owner, type(owner))
    except (AttributeError, ValueError):  # an unset slot, or an empty cell
        return MISSING


def has_keys(mapping: Any, keys: list[Any]) -> bool:
    return [*map(type, mapping)] == [*map(type, keys)] and [*mapping] == keys


def _stored_positions(ordered: Any) -> list[int] | None:
    if all(map(operator.is_, dict.keys(ordered), collections.OrderedDict.keys(ordered))):
        return None
    positions = {id(key): n for n, key in enumerate(collections.OrderedDict.keys(ordered))}
    return [positions[id(key)] for key in dict.keys(ordered)]


def _referent(proxy: object) -> Any:
    return gc.get_referents(proxy)[0]


class Heap(Outside):
    def __init__(self, variation: Variation) -> None:
        super().__init__(variation)
        self.step = 0
        self.barrier = OUTSIDE  # objects born before this step may not be written to
        self.written: list[Obj] = []
        self.reads: list[tuple[Obj, Value]] | None = None  # of parts of objects, while wanted
        self.locks: dict[Obj, None] = {}  # to hold while the writes are made
        self.effects: list[tuple[Callable[..., Any], tuple[Value, ...]]] = []
        self.hard_keys: dict[Value, Value] = {}  # keys that Python code compares, and their hashes
        self.ordinary_attributes: dict[tuple[int, str], tuple[Value, Value]] = {}  # see `getattr`
        self._class_attributes: dict[tuple[int, str], Value] = {}
        self._namespaces: dict[int, Obj] = {}
        self._measured: set[Obj] = set()
        self._unread_empties: list[Input] = []
        self._key_facts: dict[tuple[Any, ...], Fact] = {}

    def new(self, cls: type, data: Any = None, **members: Value) -> Obj:
        made = Obj(cls, self.step, data)
        if members:
            made.members = members
        return made

    def new_sequence(self, cls: type, items: Any) -> Value:
        """A list, or a tuple of any class."""
        if cls is tuple:
            return tuple(items)
        made = Obj(cls, self.step, list(items) if cls is list else tuple(items))
        if "n_sequence_fields" in vars(cls):
            made.members = dict(zip(vars(cls)["__match_args__"], made.data, strict=False))
        return made

    # Classes

    def mro(self, cls: type) -> tuple[type, ...]:
        mro = cls.__mro__
        if not kinds.is_immutable(cls):
            source = self.gate.constant_input(cls)
            if not source.facts:
                source.expect(f"{HOLE}.__mro__", "is", self.gate.constant(mro))
        return mro

    def define_class(self, shell: type, namespace: dict[str, Value]) -> None:
        """Make a real class stand for a new one, whose attributes are values."""
        made = self._namespaces[id(shell)] = self.new(dict, namespace)
        made.owner = shell

    def check_can_leave(self, cls: Value) -> None:
        """Break where a class was defined, if it is about to be used outside the capture."""
        namespace = self._namespaces.get(id(cls))
        if namespace is not None and namespace.source is None:
            hint = "Define the class outside the compiled function."
            raise Recapture(
                namespace.born,
                Unsupported(f"the new class `{cls.__name__}` is needed outside the graph", hint),
            )

    def namespace(self, cls: type) -> Obj:
        """The `__dict__` of a class."""
        found = self._namespaces.get(id(cls))
        if found is None:
            real = _referent(vars(type)["__dict__"].__get__(cls))
            source = self.gate.constant_input(real, f"vars({cls.__name__})")
            found = self._namespaces[id(cls)] = self.force(source)
            found.owner = cls
        return found

    def lookup(self, cls: type, name: str) -> Value:
        """The attribute `name` in the MRO of `cls`, or MISSING."""
        key = (id(cls), name)
        found = self._class_attributes.get(key)
        if found is None:
            found = self._class_attributes[key] = self.lookup_in(self.mro(cls), name)
        return found

    def lookup_in(self, classes: tuple[type, ...], name: str) -> Value:
        for cls in classes:
            if kinds.is_immutable(cls):
                if name in cls.__dict__:
                    return self.pinned(cls.__dict__[name])
            elif (found := self.get_key(self.namespace(cls), name)) is not MISSING:
                is_number = type(found) is Input and type(found.real) in (int, float, str)
                return found if is_number else self.force(found)
        return MISSING

    # Attributes

    def attrs(self, owner: Obj) -> Obj | None:
        """The `__dict__` of an instance, if it has one."""
        if owner.attrs is None:
            cls, source = owner.cls, owner.source
            if not cls.__dictoffset__ and not issubclass(cls, threading.local):
                return None
            if source is None:
                owner.attrs = Obj(dict, owner.born, {})
                owner.attrs.owner = owner
            else:
                owner.attrs = self.force(self._read_attrs(source, cls))
        return owner.attrs

    def _read_attrs(self, source: Input, cls: type) -> Input:
        if issubclass(cls, types.ModuleType):
            real = vars(types.ModuleType)["__dict__"].__get__(source.real)
            return self.gate.constant_input(real, f"vars({real.get('__name__')})")
        descriptor = kinds.find_in_mro(cls, "__dict__", kinds.FIELD_DESCRIPTORS)
        if issubclass(cls, threading.local):
            read = threading.local.__getattribute__
            real, step = (
                read(source.real, "__dict__"),
                f"{self.gate.constant(read)}({HOLE}, '__dict__')",
            )
        elif descriptor is None:
            raise Unsupported(f"the attributes of a {cls.__qualname__} are out of reach")
        else:
            real, step = descriptor.__get__(source.real), self._field_step(cls, descriptor)
        child = self.gate.child(source, real, step)
        child.is_typed = type(real) is dict
        return child

    def _field_step(self, cls: type, descriptor: Any) -> str:
        name = descriptor.__name__
        hook = self.lookup(cls, "__getattribute__")
        is_direct = (
            type(hook) is types.WrapperDescriptorType and kinds.find_in_mro(cls, name) is descriptor
        )
        if is_direct and name.isidentifier():
            return f"{HOLE}.{name}"
        return f"{self.gate.constant(descriptor)}.__get__({HOLE})"

    def member(self, owner: Obj, name: str) -> Value:
        """A slot or a field that C holds, or MISSING."""
        if self.reads is not None:
            self.reads.append((owner, name))
        members = owner.members
        if members is not None and name in members:
            return members[name]
        source = owner.source
        if source is None:
            return MISSING
        descriptor = kinds.find_in_mro(owner.cls, name, kinds.FIELD_DESCRIPTORS)
        real = read_field(descriptor, source.real)
        if source.is_constant and _never_changes(source.real):
            found = self.pinned(real)
        elif real is MISSING:
            constant = self.gate.constant
            source.expect(
                f"{constant(read_field)}({constant(descriptor)}, {HOLE})", "is", constant(MISSING)
            )
            found = MISSING
        else:
            found = self.gate.child(source, real, self._field_step(owner.cls, descriptor))
            if type(descriptor) is types.MemberDescriptorType and not kinds.is_immutable(owner.cls):
                found.facts = LOADED
        owner.members = {**(members or {}), name: found}
        return found

    def store_member(self, owner: Obj, name: str, value: Value) -> None:
        """Set a slot or a field. MISSING deletes it."""
        self._record(owner, STORE_MEMBER, (name, value), name)
        if owner.members is None:
            owner.members = {}
        owner.members[name] = value

    # Containers

    def contents(self, container: Value) -> Any:
        """A real container with the items of a forced one. For a record, its arguments."""
        if not isinstance(container, Obj):
            return container
        if self.reads is not None:
            self.reads.append((container, MISSING))
        if container.data is None:
            if container.source is None:
                return self.concrete(container)
            data = self._read_contents(container, container.source)
            for method, args in container.journal.entries.values() if container.journal else ():
                if method != STORE_MEMBER:
                    getattr(data, method)(*args)
            container.data = data
        return container.data

    def length(self, container: Value) -> int:
        if isinstance(container, Obj) and container.data is None and container.journal is None:
            assert container.source is not None
            base = kinds.container_base(container.cls)
            assert base is not None
            size: int = base.__len__(container.source.real)
            self._expect_length(container, base, size)
            return size
        return len(self.contents(container))

    def is_known_empty(self, source: Input) -> bool:
        """Whether an unread value is an empty container. Then its type need not be checked."""
        real = source.real
        if type(real) not in kinds.CONTAINERS or real or id(real) in self.objects:
            return False
        if not source.is_typed:
            source.facts = _FALSY
        self._unread_empties.append(source)
        return not source.is_typed

    def is_filled(self, container: Obj) -> bool:
        """The truth of an instance of exactly a builtin container, with its length left free."""
        if container.data is not None or container.journal is not None:
            return bool(self.contents(container))
        assert container.source is not None
        self._measured.add(container)
        is_filled = bool(container.source.real)
        container.source.expect(f"len({HOLE})" if is_filled else f"not {HOLE}")
        return is_filled

    def _expect_length(self, container: Obj, base: type[Any], size: int) -> None:
        assert container.source is not None
        self._measured.add(container)
        if container.cls is not base:
            container.source.expect(f"{self.gate.constant(base)}.__len__({HOLE})", "==", str(size))
        elif size:
            container.source.expect(f"len({HOLE})", "==", str(size))
        else:
            container.source.expect(f"not {HOLE}")

    def _read_contents(self, container: Obj, source: Input) -> Any:
        cls, real = container.cls, source.real
        base = kinds.container_base(cls)
        if base is None:
            return self._read_record(container, source)
        size = base.__len__(real)
        if not size or base not in _PLAIN_MAPPINGS:
            self._expect_length(container, base, size)
        owner = self.gate.constant(base)
        if base in _PLAIN_MAPPINGS:
            return self._read_mapping(container, base, source) if size else base()
        steps = index_steps()
        iterable = HOLE if cls is base else f"{owner}.__iter__({HOLE})"
        if cls not in (list, collections.deque):
            steps = (step.replace(HOLE, f"[*{iterable}]") for step in steps)
        items = self.gate.spread(source, iterable, base.__iter__(real), steps)
        if base is collections.deque:
            return base(items, self.concrete(self.member(container, "maxlen")))
        if base in (set, frozenset):
            return self._read_set(container, base, [self.key(item) for item in items])
        return base(items)

    def _read_set(self, members: Obj, base: type[Any], keys: list[Value]) -> Any:
        """A set's order depends on its history. If a copy's differs, `known` has the true one."""
        assert members.source is not None
        real = members.source.real
        copy = base(real) if all(map(operator.is_, keys, base.__iter__(real))) else base(keys)
        if not all(map(operator.is_, copy, keys)):
            members.known = dict.fromkeys(keys)
        return copy

    def _read_mapping(self, mapping: Obj, base: type[Any], source: Input) -> Any:
        real, constant = source.real, self.gate.constant
        self._measured.add(mapping)
        is_exact = mapping.cls in (base, collections.defaultdict)
        all_keys = HOLE if is_exact else f"{constant(base)}.keys({HOLE})"
        all_values = f"{HOLE}.values()" if is_exact else f"{constant(base)}.values({HOLE})"
        keys = list(base.keys(real))
        are_literals = {str, int}.issuperset(map(type, keys))
        if are_literals:
            source.facts += (self._has_keys(all_keys, keys),)
        else:
            listed = self.gate.child(source, tuple(keys), f"(*{all_keys},)")
            keys = [self.key(key) for key in self.force(listed)]
        if are_literals and is_exact:
            steps = [f"{HOLE}[{key!r}]" for key in keys]
        else:
            steps = [f"[*{all_values}][{index}]" for index in range(len(keys))]
        if are_literals and is_exact and len(keys) <= _FEW_KEYS:
            values = [*map(self.gate.child, itertools.repeat(source), base.values(real), steps)]
        else:
            values = self.gate.spread(source, all_values, base.values(real), steps)
        data = base(zip(keys, values, strict=True))
        return self._with_stored_order(data, source) if base is not dict and len(data) > 1 else data

    def _has_keys(self, iterable: str, keys: list[Any]) -> Fact:
        """Keys are mostly the very same objects in every call, which is the quickest to check."""
        known = self._key_facts.get((iterable, *keys))
        if known is None:
            constant = self.gate.constant
            listed = constant(keys)
            if len(keys) <= _FEW_KEYS:
                names = [f"key{index}" for index in range(len(keys))]
                tests = [
                    f"{name} is {self.gate.hold(key)}"
                    for name, key in zip(names, keys, strict=True)
                ]
                shortcut = (f"{', '.join(names)}, = {iterable}", " and ".join(tests))
            else:
                are_same = f"all(map({constant(operator.is_)}, {iterable}, {listed}))"
                shortcut = ("", f"len({iterable}) == {len(keys)} and {are_same}")
            known = Fact(f"{constant(has_keys)}({iterable}, {listed})", shortcut=shortcut)
            self._key_facts[iterable, *keys] = known
        return known

    def _with_stored_order(self, ordered: Any, source: Input) -> Any:
        """An OrderedDict also has the order of the dict under it, which is what C code sees."""
        positions = _stored_positions(source.real)
        source.expect(f"{self.gate.constant(_stored_positions)}({HOLE})", "==", repr(positions))
        if positions is None:
            return ordered
        items = list(ordered.items())
        data = collections.OrderedDict([items[position] for position in positions])
        for key in ordered:
            data.move_to_end(key)
        return data

    def _read_record(self, record: Obj, source: Input) -> Any:
        cls, real = record.cls, source.real
        base = kinds.native_base(cls)
        if issubclass(cls, BaseException):
            return self.force(self.member(record, "args"))
        if base in kinds.SCALARS:
            read = base.__getnewargs__
            return self.concrete(
                self.gate.child(source, read(real)[0], f"{self.gate.constant(read)}({HOLE})[0]")
            )
        if cls is types.MappingProxyType or cls.__name__.endswith(
            ("dict_keys", "dict_values", "dict_items")
        ):
            step = f"{self.gate.constant(_referent)}({HOLE})"
            return (self.force(self.gate.child(source, _referent(real), step)),)
        raise Unsupported(f"the contents of a {cls.__qualname__} cannot be read")

    def key(self, value: Value) -> Value:
        """`value` in the form that a real dict or set can hold as a key."""
        value = self.concrete(value)
        if type(value) in kinds.ATOMS:
            return value
        if type(value) is tuple:
            value = tuple(map(self.key, value))
            if self.hard_keys and any(item in self.hard_keys for item in value):
                self.hard_keys.setdefault(value, None)
        elif isinstance(value, Obj):
            if value.cls is frozenset and all(type(k) in kinds.ATOMS for k in self.contents(value)):
                return value.data
            self.note_identity(value)
            if type(value) is not TensorValue and not self.compares_by_identity(value.cls):
                self.hard_keys.setdefault(value, None)
        elif type(value) is Identity:
            self.note_identity(value.of)
        elif type(value) in (Bound, slice):
            raise Unsupported("a bound method or a slice is used as a key")
        return value

    def compares_by_identity(self, cls: type) -> bool:
        return all(self.lookup(cls, name) is vars(object)[name] for name in ("__eq__", "__hash__"))

    def get_key(self, mapping: Obj, key: Value) -> Value:
        """The item under `key`, or MISSING. With a simple key, the others stay unread."""
        if self.reads is not None:
            self.reads.append((mapping, key))
        if mapping.data is not None:
            return mapping.data.get(key, MISSING)
        if type(key) is not str and not is_simple_key(key):
            return self.contents(mapping).get(key, MISSING)
        known, source = mapping.known, mapping.source
        if known is None:
            known = mapping.known = {}
        elif key in known:
            return known[key]
        assert source is not None
        real_key = key
        if type(key) is Obj:
            self.expect_identity(key.source)
            real_key = key.source.real
        real = dict.get(source.real, real_key, MISSING)
        text = repr(key) if type(key) is str else self.gate.constant(real_key)
        if mapping.cls in _PLAIN_MAPPINGS:
            step = f"{HOLE}[{text}]"
            if real is MISSING:
                source.absent += (text,)
        else:
            step = f"dict.get({HOLE}, {text})"
            source.expect(f"dict.__contains__({HOLE}, {text})", "is", str(real is not MISSING))
        found = known[key] = MISSING if real is MISSING else self.gate.child(source, real, step)
        if found is not MISSING:
            found.facts = LOADED
        return found

    def store_key(self, mapping: Obj, key: Value, value: Value) -> None:
        if mapping.data is None and not is_simple_key(key):
            self.contents(mapping)
        self._record(mapping, "__setitem__", (key, value), key)
        self._update(mapping, key, value)

    def delete_key(self, mapping: Obj, key: Value) -> None:
        """Remove a key that `get_key` has found."""
        self._record(mapping, "__delitem__", (key,))
        self._update(mapping, key, MISSING)

    def _update(self, mapping: Obj, key: Value, value: Value) -> None:
        if mapping.data is None:
            mapping.known = mapping.known or {}
            mapping.known[key] = value
        elif value is MISSING:
            del mapping.data[key]
        else:
            mapping.data[key] = value
        if mapping.owner is not None and not isinstance(mapping.owner, Obj):
            self._class_attributes.clear()
            self.ordinary_attributes.clear()

    def mutate(
        self, container: Obj, method: str, *args: Any, recorded: tuple[Value, ...] = ()
    ) -> Value:
        """Apply a method that only moves items. If it raises, nothing has changed.

        The journal gets `recorded` for arguments, where the real ones are not values.
        """
        self.check_barrier(container)
        result = getattr(self.contents(container), method)(*args)
        self._record(container, method, recorded or args)
        return result

    def append(self, container: Obj, value: Value) -> None:
        """Add to a list or deque without reading it."""
        self._record(container, "append", (value,))
        if container.data is not None:
            container.data.append(value)

    # The journal

    def check_barrier(self, target: Obj | None) -> None:
        if (OUTSIDE if target is None else target.born) < self.barrier:
            raise Unsupported(
                "a function that may run any number of times changes Python state outside itself",
                "Return the new state from the function.",
            )

    def add_effect(self, function: Callable[..., Any], *args: Value) -> None:
        """Have `function` called, once the graph has run."""
        self.check_barrier(None)
        self.effects.append((function, args))

    def _record(
        self, target: Obj, method: str, args: tuple[Value, ...], key: Value = MISSING
    ) -> None:
        if target.born < self.barrier:
            self.check_barrier(target)
        if target.source is not None:
            if target.journal is None:
                target.journal = Journal()
                self.written.append(target)
            target.journal.add(method, args, key)

    def expect_distinct(self) -> None:
        """Record that no write went to an object that was also reached by another way."""
        classes = {id(target.cls) for target in self.written}
        for source in self._unread_empties if classes else ():
            if isinstance(empty := self.force(source), Obj):
                self._measured.add(empty)
        stored = {
            args[0]
            for target in self.written
            for _, args in _entries(target)
            if args and type(args[0]) is str
        }
        has_other_writes = any(
            method != "__setitem__" or type(args[0]) is not str
            for target in self.written
            if issubclass(target.cls, dict)
            for method, args in _entries(target)
        )
        for each in self.objects.values() if classes else ():
            if id(each.cls) not in classes:
                continue
            sees_writes = (
                each.journal is not None
                or not issubclass(each.cls, dict)
                or each in self._measured
                or (
                    each.known is not None
                    and (has_other_writes or not stored.isdisjoint(each.known))
                )
            )
            if sees_writes:
                self.note_identity(each)
        super().expect_distinct()


def _entries(target: Obj) -> Any:
    assert target.journal is not None
    return target.journal.entries.values()


def is_simple_key(key: Value) -> bool:
    """Whether generated code can name `key`, and a real dict can look it up."""
    kind = type(key)
    if kind is tuple:
        return Obj not in map(type, key) and all(map(is_simple_key, key))
    if kind is Obj:  # a function that is defined once
        return (
            key.cls is types.FunctionType and key.source and "<" not in key.source.real.__qualname__
        )
    return (
        kind in kinds.ATOMS
        or kinds.is_pinned(kind)
        or kind in (types.BuiltinFunctionType, types.FunctionType)
    )


def _never_changes(real: object) -> bool:
    if isinstance(real, type):
        return kinds.is_immutable(real)
    return (
        type(real) in _READ_ONLY_TYPES
        or type(real) is types.CellType
        or kinds.is_our_function(real)
    )
