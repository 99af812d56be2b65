"""Reads and writes the parts of objects. A write to an outside object only enters the journal."""

import threading
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from tracer.errors import Unsupported
from tracer.facts.gate import bind_in_c
from tracer.facts.inputs import Input
from tracer.facts.lessons import Lessons
from tracer.heap import contents, kinds
from tracer.heap.aliasing import Aliasing
from tracer.heap.classes import Classes
from tracer.heap.journal import STORE_MEMBER, Journal, Store
from tracer.heap.keys import Keys
from tracer.heap.outside import Outside
from tracer.heap.values import MISSING, Bound, Identity, Obj, TensorValue, Value

_READ_ONLY_TYPES = (property, staticmethod, classmethod, kinds.InstanceMethod, types.CellType)


class Read(NamedTuple):
    owner: Obj
    key: Value  # the name of a field, the key of an item, or MISSING for the container as a whole


class ReadScope(NamedTuple):
    """What one call looked at, for those that are traced at one time and would really run at another."""

    reads: list[Read]
    first_probe: int  # how many probes of the process the gate had made before it
    outer: ReadScope | None


class Heap(Outside):
    def __init__(self, lessons: Lessons) -> None:
        super().__init__(lessons)
        self.step = 0
        self.journal = Journal()
        self.classes = Classes(self, self.get_key)
        self.keys = Keys(self)
        self.aliasing = Aliasing(self, self.journal)
        self.scope: ReadScope | None = None

    def new(self, cls: type, data: Any = None, **members: Value) -> Obj:
        made = Obj(cls, self.step, data)
        if members:
            made.members = members
        return made

    def new_sequence(self, cls: type, items: Iterable[Value]) -> Value:
        """A list, or a tuple of any class."""
        if cls is tuple:
            return tuple(items)
        made = Obj(cls, self.step, list(items) if cls is list else tuple(items))
        if kinds.is_struct_sequence(cls):
            made.members = dict(zip(vars(cls)["__match_args__"], made.data, strict=False))
        return made

    # Scopes of reads

    def open_scope(self) -> None:
        self.classes.forget_lookups()
        self.scope = ReadScope([], self.gate.probes, self.scope)

    def close_scope(self) -> ReadScope:
        scope = self.scope
        assert scope is not None
        self.scope = scope.outer
        if scope.outer is not None:
            scope.outer.reads.extend(scope.reads)
        return scope

    def note_read(self, owner: Obj, key: Value = MISSING) -> None:
        if self.scope is not None:
            self.scope.reads.append(Read(owner, key))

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
                owner.attrs = self.as_object(self._read_attrs(source, cls))
        return owner.attrs

    def module_namespace(self, real: dict[str, Any]) -> Obj:
        source = self.gate.constant_input(real, f"vars({real.get('__name__')})")
        source.is_volatile |= real.get("__name__") == "__main__"  # where a training loop keeps its variables
        return self.as_object(source)

    def _read_attrs(self, source: Input, cls: type) -> Value:
        gate = self.gate
        if issubclass(cls, types.ModuleType):
            return self.module_namespace(vars(types.ModuleType)["__dict__"].__get__(gate.pin(source)))
        if issubclass(cls, type):
            raise Unsupported("a class is read as if it were an instance")
        if issubclass(cls, threading.local):
            return gate.load(source, threading.local.__getattribute__, "__dict__")
        descriptor = kinds.find_in_mro(cls, "__dict__", kinds.FIELD_DESCRIPTORS)
        if descriptor is None:
            raise Unsupported(f"the attributes of a {cls.__qualname__} are out of reach")
        if self._is_plain_attribute(cls, descriptor):
            return gate.attribute(source, "__dict__", cls=dict)
        return gate.field(source, descriptor, False)

    def _is_plain_attribute(self, cls: type, descriptor: Any) -> bool:
        name, hook = descriptor.__name__, self.classes.lookup(cls, "__getattribute__")
        is_direct = type(hook) is types.WrapperDescriptorType and kinds.find_in_mro(cls, name) is descriptor
        return is_direct and name.isidentifier()

    def member(self, owner: Obj, name: str) -> Value:
        """A slot or a field that C holds, or MISSING."""
        if self.scope is not None:
            self.note_read(owner, name)
        members, source = owner.members, owner.source
        if members is not None and name in members:
            return members[name]
        if source is None:
            return MISSING
        descriptor = kinds.find_in_mro(owner.cls, name, kinds.FIELD_DESCRIPTORS)
        found: Value
        if source.is_constant and _never_changes(real := self.gate.pin(source)):
            try:
                found = self.pinned(bind_in_c(descriptor, real))
            except AttributeError, ValueError:  # an unset field, or an empty cell
                found = MISSING
        else:
            found = self.gate.field(source, descriptor, self._is_plain_attribute(owner.cls, descriptor)) or MISSING
            if type(found) is Input and kinds.is_slot(descriptor):
                self.gate.require(found)
        owner.members = {**(members or {}), name: found}
        return found

    def store_member(self, owner: Obj, name: str, value: Value) -> None:
        """Set a slot or a field. MISSING deletes it."""
        self.journal.add_write(self.step, owner, STORE_MEMBER, (name, value), name)
        if owner.members is None:
            owner.members = {}
        owner.members[name] = value

    # Containers

    def contents(self, container: Value) -> Any:
        """A real container with the items of a forced one. For a record, its arguments."""
        if not isinstance(container, Obj):
            return container
        if self.scope is not None:
            self.note_read(container)
        if container.data is None:
            if container.source is None:
                return self.concrete(container)
            self.aliasing.measured.add(container)
            data = contents.read(self, container, container.source)
            if container.writes and isinstance(data, dict) and not self.keys.compared_in_python.keys().isdisjoint(data):
                raise Unsupported("a dict is read after a write, and Python decides which of its keys are equal")
            for method, args in container.writes.entries.values() if container.writes else ():
                if method != STORE_MEMBER:
                    getattr(data, method)(*args)
            container.data = data
        return container.data

    def inherits(self, cls: type, base: type, *names: str) -> bool:
        return all(self.classes.lookup(cls, name) is vars(base)[name] for name in names) and not self.journal.written

    def items(self, sequence: Value) -> list[Value]:
        """All that a sequence holds, forced."""
        return [*map(self.force, self.contents(self.force(sequence)))]

    def length(self, container: Value) -> int:
        if isinstance(container, Obj) and (source := self._measure(container)) is not None:
            base = kinds.container_base(container.cls)
            assert base is not None
            return self.gate.length(source, base)
        return len(self.contents(container))

    def is_filled(self, container: Obj) -> bool:
        """The truth of an instance of exactly a builtin container, with its length left free."""
        source = self._measure(container)
        return bool(self.contents(container)) if source is None else self.gate.is_filled(source)

    def _measure(self, container: Obj) -> Input | None:
        """The source of a container that can be asked for its size, since it is unread and unchanged."""
        if container.data is not None or container.writes is not None:
            return None
        self.note_read(container)
        self.aliasing.measured.add(container)
        return container.source

    def is_unread_and_empty(self, source: Input) -> bool:
        """Whether a value is an empty container that nothing has looked at. Then its type need not be checked."""
        is_empty = self.scope is None and self.gate.is_empty_container(source, kinds.CONTAINERS)
        if is_empty:
            self.aliasing.unread_empties.append(source)
        return is_empty

    def key(self, value: Value) -> Value:
        """`value` in the form that a real dict or set can hold as a key."""
        key: Value = self.concrete(value)
        compared_in_python = self.keys.compared_in_python
        if type(key) is Identity or type(key) is int:
            self.keys.note_number(key)
        if type(key) in kinds.ATOMS:
            return key
        if type(key) is tuple:
            key = tuple(map(self.key, key))
            if compared_in_python and any(item in compared_in_python for item in key):
                compared_in_python.setdefault(key, None)
        elif isinstance(key, Obj):
            if key.cls is frozenset and all(type(each) in kinds.ATOMS for each in self.contents(key)):
                return key.data  # type: ignore[no-any-return]
            self.note_identity(key)
            if type(key) is not TensorValue and not self.classes.compare_by_identity(key.cls):
                compared_in_python.setdefault(key, None)
        elif type(key) is Identity:
            self.note_identity(key.of)
        elif type(key) is Bound and type(key.owner) is types.GetSetDescriptorType:  # as `Tensor.shape.__get__` is
            return bind_in_c(key.function, key.owner)  # type: ignore[no-any-return]
        elif type(key) is slice and kinds.ATOMS.issuperset(map(type, parts := self.items(key.__reduce__()[1]))):
            return slice(*parts)
        elif type(key) in (Bound, slice):
            raise Unsupported("a bound method, or a slice that is no constant, is used as a key")
        return key

    def get_key(self, mapping: Obj, key: Value) -> Value:
        """The item under `key`, or MISSING. With a simple key, the others stay unread."""
        if self.scope is not None:
            self.note_read(mapping, key)
        data: dict[Value, Value] | None = mapping.data
        if data is None and type(key) is not str and not self._can_skip_reading(mapping, key):
            data = self.contents(mapping)
        if data is not None:
            return data.get(key, MISSING)
        seen, source = mapping.items_seen, mapping.source
        if seen is None:
            seen = mapping.items_seen = {}
        elif key in seen:
            return seen[key]
        assert source is not None
        real_key = self.gate.pin(key.source) if type(key) is Obj and key.source else key
        found = seen[key] = self.gate.item(source, real_key) or MISSING
        return found

    def _can_skip_reading(self, mapping: Obj, key: Value) -> bool:
        """A tuple can equal a key of another class, which the journal would not know. Registries have none."""
        is_registry = mapping.source is not None and mapping.source.is_constant
        return (type(key) is not tuple or is_registry) and self.keys.is_simple(key)

    def store_key(self, mapping: Obj, key: Value, value: Value) -> None:
        if mapping.data is None and not self._can_skip_reading(mapping, key):
            self.contents(mapping)
        journal = self.journal
        if journal.tolerated is not None and mapping.born < journal.barrier:
            is_tensor = type(value) is TensorValue  # which may replace anything, so that need not be read
            replaced = (mapping.data or mapping.items_seen or {}).get(key) if is_tensor else self.get_key(mapping, key)
            journal.tolerated.append(Store(self.step, (mapping, key), value, replaced))
            journal.note_write(self.step, mapping, "__setitem__", (key, value), key)
        else:
            journal.add_write(self.step, mapping, "__setitem__", (key, value), key)
        self._update(mapping, key, value)

    def delete_key(self, mapping: Obj, key: Value) -> None:
        """Remove a key that `get_key` has found."""
        self.journal.add_write(self.step, mapping, "__delitem__", (key,), MISSING)
        self._update(mapping, key, MISSING)

    def _update(self, mapping: Obj, key: Value, value: Value) -> None:
        if mapping.data is None:
            mapping.items_seen = mapping.items_seen or {}
            mapping.items_seen[key] = value
        elif value is MISSING:
            del mapping.data[key]
        else:
            mapping.data[key] = value
        if isinstance(mapping.owner, type):
            self.classes.forget_lookups()

    def mutate(self, container: Obj, method: str, *args: Any, recorded: tuple[Value, ...] = ()) -> Value:
        """Apply a method that only moves items. If it raises, nothing has changed.

        The journal gets `recorded` for arguments, where the real ones are not values.
        """
        self.journal.check_barrier(container)
        result: Value = getattr(self.contents(container), method)(*args)
        self.journal.add_write(self.step, container, method, recorded or args, MISSING)
        return result

    def add_item(self, container: Obj, method: str, item: Value) -> None:
        """Add to a list, deque or set without reading it."""
        self.journal.add_write(self.step, container, method, (item,), MISSING)
        if container.data is not None:
            getattr(container.data, method)(item)


def _never_changes(real: object) -> bool:
    if isinstance(real, type):
        return kinds.is_immutable(real)
    return type(real) in _READ_ONLY_TYPES or kinds.is_our_function(real)
