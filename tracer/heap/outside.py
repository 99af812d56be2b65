"""Turns outside objects into values."""

import types
from typing import Any

import torch

from polyfills.registry import original_of
from tracer.errors import BreakEarlier, Unsupported
from tracer.facts.gate import Gate, bind_in_c
from tracer.facts.inputs import UNREAD, Input, address
from tracer.facts.lessons import Lessons, Overrides
from tracer.heap import kinds
from tracer.heap.values import OUTSIDE, Bound, Deferred, Identity, Obj, Opaque, Reading, Sym, TensorValue, Value


class Outside:
    def __init__(self, lessons: Lessons) -> None:
        self.gate = Gate()
        self.lessons = lessons
        self.objects: list[Obj] = []
        self._tuples: dict[int, tuple[Value, Input]] = {}  # with their sources, for which they have no room
        self._pinned: dict[int, tuple[Value, object]] = {}
        self._object_types: set[type] = set()

    def force(self, value: Value) -> Value:
        """Look at a value: the result is not an Input, though it may hold some."""
        if type(value) is not Input:
            return value
        found: Value = value.value
        if found is UNREAD:
            found = value.value = self._read(value)
        return found

    def concrete(self, value: Value) -> Any:
        """As `force`, and a symbolic number or a deferred string is fixed at what it is now."""
        value = self.force(value)
        if type(value) is Sym:
            return self.gate.value(value.source)
        if type(value) is Reading:
            raise _needs_value()
        if type(value) is Deferred:
            if value.obstacle is not None:
                raise BreakEarlier(value.born, Unsupported(value.obstacle))
            return value.function(*map(self.concrete, value.args))
        return value

    def as_object(self, value: Value) -> Obj:
        """An Obj through which to reach the fields of a value, even of a constant."""
        value = self.force(value)
        return value if isinstance(value, Obj) else self._object(self.gate.constant_input(value))

    def type_of(self, value: Value) -> type:
        """The class that holds the methods of `value`. For a polyfilled type, the stand-in."""
        if type(value) is Input:
            return self.gate.type_of(value) if value.value is UNREAD else self.type_of(value.value)
        kind = type(value)
        if kind not in _KINDS:
            return kind
        if isinstance(value, Obj):
            if kind is Reading and issubclass(value.cls, Opaque):
                raise _needs_value()
            return value.cls
        if type(value) is Sym:
            return self.gate.type_of(value.source)
        return _type_of_method(value) if type(value) is Bound else int

    def visible_type(self, value: Value) -> type:
        """What `type(value)` gives."""
        cls = self.type_of(value)
        return original_of(cls) or cls

    def pinned(self, real: Any) -> Value:
        """The value of an object that is the same in every call, such as one of our globals."""
        if address(real) in self._pinned:
            return self._pinned[address(real)][0]
        value = self._pin(real)
        self._pinned[address(real)] = (value, real)
        return value

    def _pin(self, real: Any) -> Value:
        kind = type(real)
        if kind is tuple:
            return tuple(map(self.pinned, real))
        is_static = kind in kinds.ATOMS or kinds.is_pinned(kind) or kinds.is_our_function(real)
        if is_static or (kind is types.BuiltinFunctionType and _unbind(real) is None):
            static: Value = real
            return static
        return self.gate.constant_input(real)

    def source_of(self, value: Value) -> Input | None:
        """Where `value` came from, if it existed before the capture."""
        if type(value) is Input:
            return value
        if isinstance(value, (Obj, Bound)):
            return value.source
        origin = self._tuples.get(address(value))
        return origin and origin[1]

    def note_identity(self, value: Value) -> None:
        """Record that the capture relies on `value` being none of the others noted here."""
        if (source := self.source_of(value)) is not None:
            self.gate.keep_distinct(source)

    def _read(self, source: Input) -> Any:
        gate = self.gate
        cls = gate.type_of(source)
        if cls in self._object_types:
            return self._object(source)
        if cls is types.FunctionType:
            return gate.pin(source) if gate.recognize(source, kinds.is_fixed_for_good) else self._object(source)
        if cls in kinds.SINGLETONS or kinds.is_pinned(cls):
            return gate.pin(source)
        if cls in kinds.VARYING_NUMBERS and self.lessons.variation.is_symbolic(source):
            return Sym(source)
        if cls in kinds.ATOMS or kinds.is_foreign_scalar(cls):
            return gate.value(source)
        if cls is slice:
            return slice(*(gate.attribute(source, part) for part in ("start", "stop", "step")))
        if cls is tuple:
            if items := tuple(gate.items(source, tuple)):
                self._tuples[address(items)] = (items, source)
            return items
        if cls is types.MethodType:
            return Bound(gate.attribute(source, "__func__"), gate.attribute(source, "__self__"), source)
        if cls in kinds.BOUND_METHODS:
            if gate.recognize(source, _is_plain_c_function):
                return gate.pin(source)
            return Bound(gate.probe(_unbind, source), gate.attribute(source, "__self__"), source)
        self._object_types.add(cls)
        return self._object(source)

    def _object(self, source: Input) -> Obj:
        first = self.gate.first_path(source)
        made = first.value
        if not isinstance(made, Obj):
            cls = self.gate.type_of(source)
            is_tensor = cls is torch.Tensor or (issubclass(cls, torch.Tensor) and self._is_known_subclass(cls))
            made = first.value = TensorValue(cls, OUTSIDE, first) if is_tensor else Obj(cls, OUTSIDE, None, first)
            self.objects.append(made)
        return made

    def _is_known_subclass(self, cls: type) -> bool:
        kind = self.gate.probe(kinds.tensor_kind, cls)
        if kind is kinds.TensorKind.OVERRIDING:
            self.lessons.expect_overrides(Overrides.HIDDEN)
        return kind is not kinds.TensorKind.OTHER


_KINDS = frozenset({Obj, *Obj.__subclasses__(), Sym, Bound, Identity})


def _needs_value() -> Unsupported:
    return Unsupported(
        "Python needs to know a number that depends on the values in a tensor",
        "Keep the work in tensors, or pass the number in as an argument.",
    )


def _type_of_method(method: Bound) -> type:
    kind = type(method.function)
    if kind is types.WrapperDescriptorType:
        return types.MethodWrapperType
    if kind in (types.MethodDescriptorType, types.ClassMethodDescriptorType):
        return types.BuiltinMethodType
    return types.MethodType


def _is_plain_c_function(function: Any) -> bool:
    return _unbind(function) is None


def _unbind(method: Any) -> Any:
    """The descriptor that made a C method, or None if it is a plain C function."""
    owner, name = method.__self__, method.__name__
    if issubclass(type(owner), type):
        descriptor = kinds.find_in_mro(owner, name, {types.ClassMethodDescriptorType})
        if descriptor is not None:
            return descriptor
    for cls in type(owner).__mro__:
        descriptor = vars(cls).get(name)
        is_method = type(descriptor) in kinds.METHOD_DESCRIPTORS and owner is not None
        if is_method and bind_in_c(descriptor, owner) == method:
            return descriptor
    return None
