"""Reads and writes the parts of objects. A write to an outside object only enters its journal."""

from __future__ import annotations

import collections
import threading
import types
from collections.abc import Callable
from typing import Any

from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import FALSY, HOLE, LOADED, Fact, Input
from tracer.guards.variation import Variation
from tracer.heap import contents, kinds
from tracer.heap.outside import Outside
from tracer.heap.values import MISSING, OUTSIDE, Bound, Identity, Journal, Obj, TensorValue, Value

STORE_MEMBER = "store_member"
_PLAIN_MAPPINGS = (dict, collections.OrderedDict)
_LOWEST_ADDRESS = 1 << 22
_READ_ONLY_TYPES = (property, staticmethod, classmethod, kinds.InstanceMethod)


def read_field(descriptor: Any, owner: object) -> Any:
    try:
        return descriptor.__get__(owner, type(owner))
    except (AttributeError, ValueError):  # an unset slot, or an empty cell
        return MISSING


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
        self._kinds_of_address: set[type] = set()
        self.changed_at = OUTSIDE  # the last step that changed any value
        self._known_mros: set[int] = set()
        self._namespaces: dict[int, Obj] = {}
        self.measured: set[Obj] = set()  # containers whose length or keys were read
        self.unread_empties: list[Input] = []
        self.key_facts: dict[tuple[Any, ...], Fact] = {}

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
        if kinds.is_struct_sequence(cls):
            made.members = dict(zip(vars(cls)["__match_args__"], made.data, strict=False))
        return made

    # Classes

    def mro(self, cls: type) -> tuple[type, ...]:
        mro = cls.__mro__
        if id(cls) not in self._known_mros and not kinds.is_immutable(cls):
            self._known_mros.add(id(cls))
            self.gate.constant_input(cls).expect(f"{HOLE}.__mro__", "is", self.gate.constant(mro))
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
                namespace.born, Unsupported(f"the new class `{cls.__name__}` is needed outside the graph", hint)
            )

    def namespace(self, cls: type) -> Obj:
        """The `__dict__` of a class."""
        found = self._namespaces.get(id(cls))
        if found is None:
            real = contents.referent(vars(type)["__dict__"].__get__(cls))
            source = self.gate.constant_input(real, f"vars({cls.__name__})")
            found = self._namespaces[id(cls)] = self.force(source)
            found.owner = cls
        return found

    def forget_lookups(self) -> None:
        self._class_attributes.clear()
        self.ordinary_attributes.clear()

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
            real, step = read(source.real, "__dict__"), f"{self.gate.constant(read)}({HOLE}, '__dict__')"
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
        is_direct = type(hook) is types.WrapperDescriptorType and kinds.find_in_mro(cls, name) is descriptor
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
            source.expect(f"{constant(read_field)}({constant(descriptor)}, {HOLE})", "is", constant(MISSING))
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
            data = contents.read(self, container, container.source)
            for method, args in container.journal.entries.values() if container.journal else ():
                if method != STORE_MEMBER:
                    getattr(data, method)(*args)
            container.data = data
        return container.data

    def set_to_read(self, members: Value) -> Any:
        """As `contents`, for C to read. A copy of a set has another layout, which shows in the order of results."""
        data = self.contents(members)
        is_unchanged = isinstance(members, Obj) and members.source is not None and members.journal is None
        is_real = is_unchanged and members.cls in (set, frozenset) and kinds.ATOMS.issuperset(map(type, data))
        return members.source.real if is_real else data

    def length(self, container: Value) -> int:
        if isinstance(container, Obj) and container.data is None and container.journal is None:
            assert container.source is not None
            base = kinds.container_base(container.cls)
            assert base is not None
            size: int = base.__len__(container.source.real)
            contents.expect_length(self, container, base, size)
            return size
        return len(self.contents(container))

    def is_known_empty(self, source: Input) -> bool:
        """Whether an unread value is an empty container. Then its type need not be checked."""
        real = source.real
        if type(real) not in kinds.CONTAINERS or real or id(real) in self.objects:
            return False
        if not source.is_typed:
            source.facts = FALSY
        self.unread_empties.append(source)
        return not source.is_typed

    def is_filled(self, container: Obj) -> bool:
        """The truth of an instance of exactly a builtin container, with its length left free."""
        if container.data is not None or container.journal is not None:
            return bool(self.contents(container))
        assert container.source is not None
        self.measured.add(container)
        is_filled = bool(container.source.real)
        container.source.expect(f"len({HOLE})" if is_filled else f"not {HOLE}")
        return is_filled

    def key(self, value: Value) -> Value:
        """`value` in the form that a real dict or set can hold as a key."""
        value = self.concrete(value)
        if type(value) is Identity or type(value) is int:
            self.note_number_as_key(value)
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

    def note_number_as_key(self, number: Value) -> None:
        """If the `id` of an outside object and an int that could be one are both keys, it must be an int too."""
        if self.source_of(number.of) if type(number) is Identity else number > _LOWEST_ADDRESS:
            self._kinds_of_address.add(type(number))
            if len(self._kinds_of_address) > 1:
                self.variation.ids_are_ints = True
                raise Recapture

    def compares_by_identity(self, cls: type) -> bool:
        return all(self.lookup(cls, name) is vars(object)[name] for name in ("__eq__", "__hash__"))

    def get_key(self, mapping: Obj, key: Value) -> Value:
        """The item under `key`, or MISSING. With a simple key, the others stay unread."""
        if self.reads is not None:
            self.reads.append((mapping, key))
        if mapping.data is not None:
            return mapping.data.get(key, MISSING)
        if type(key) is not str and not _can_skip_reading(mapping, key):
            return self.contents(mapping).get(key, MISSING)
        known, source = mapping.known, mapping.source
        if known is None:
            known = mapping.known = {}
        elif key in known:
            return known[key]
        assert source is not None
        real_key = key
        if type(key) is Obj:
            assert key.source is not None
            self.expect_identity(key.source)
            real_key = key.source.real
        real = dict.get(source.real, real_key, MISSING)
        text = repr(key) if type(key) is str else self.gate.constant(real_key)
        if mapping.cls in _PLAIN_MAPPINGS:
            step = f"{HOLE}[{text}]"
            if real is MISSING:
                source.absent += (real_key,)
        else:
            step = f"dict.get({HOLE}, {text})"
            source.expect(f"dict.__contains__({HOLE}, {text})", "is", str(real is not MISSING))
        found = known[key] = MISSING if real is MISSING else self.gate.child(source, real, step)
        if found is not MISSING:
            found.facts = LOADED
        return found

    def store_key(self, mapping: Obj, key: Value, value: Value) -> None:
        if mapping.data is None and not _can_skip_reading(mapping, key):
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
            self.forget_lookups()

    def mutate(self, container: Obj, method: str, *args: Any, recorded: tuple[Value, ...] = ()) -> Value:
        """Apply a method that only moves items. If it raises, nothing has changed.

        The journal gets `recorded` for arguments, where the real ones are not values.
        """
        self.check_barrier(container)
        result = getattr(self.contents(container), method)(*args)
        self._record(container, method, recorded or args)
        return result

    def add_item(self, container: Obj, method: str, item: Value) -> None:
        """Add to a list, deque or set without reading it."""
        self._record(container, method, (item,))
        if container.data is not None:
            getattr(container.data, method)(item)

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

    def _record(self, target: Obj, method: str, args: tuple[Value, ...], key: Value = MISSING) -> None:
        if target.born < self.barrier:
            self.check_barrier(target)
        self.changed_at = self.step
        if target.source is not None:
            if target.journal is None:
                target.journal = Journal()
                self.written.append(target)
            target.journal.add(method, args, key)


def _can_skip_reading(mapping: Obj, key: Value) -> bool:
    """A tuple can equal a key of another class, which the journal would not know. Registries have none."""
    return is_simple_key(key) and (
        type(key) is not tuple or (mapping.source is not None and mapping.source.is_constant)
    )


def is_simple_key(key: Value) -> bool:
    """Whether generated code can name `key`, and a real dict can look it up."""
    kind = type(key)
    if kind is tuple:
        return Obj not in map(type, key) and all(map(is_simple_key, key))
    if kind is Obj:  # a function that is defined once
        return key.cls is types.FunctionType and key.source is not None and "<" not in key.source.real.__qualname__
    return kind in kinds.ATOMS or kinds.is_pinned(kind) or kind in (types.BuiltinFunctionType, types.FunctionType)


def _never_changes(real: object) -> bool:
    if isinstance(real, type):
        return kinds.is_immutable(real)
    return type(real) in _READ_ONLY_TYPES or type(real) is types.CellType or kinds.is_our_function(real)
