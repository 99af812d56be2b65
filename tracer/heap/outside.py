"""Turns outside objects into values. Nothing is learned here without recording it as a fact."""

from __future__ import annotations

import itertools
import math
import struct
import types
from typing import Any

import torch

from polyfills.registry import original_of
from tracer.errors import Recapture, Unsupported
from tracer.guards.gate import HOLE, LENGTH, LOADED, TYPE, UNREAD, Fact, Gate, Input
from tracer.guards.variation import Variation
from tracer.heap import kinds
from tracer.heap.values import OUTSIDE, Bound, Deferred, Identity, Obj, Sym, TensorValue, Value

_CACHED_INTS = {number: number for number in range(-5, 257)}
_float_bits = struct.Struct("d").pack


def index_steps() -> Any:
    return map(f"{HOLE}[{{}}]".format, itertools.count())


class Outside:
    def __init__(self, variation: Variation) -> None:
        self.gate = Gate()
        self.variation = variation
        self.objects: dict[int, Obj] = {}  # by the id of the real object
        self.origins: dict[int, tuple[Value, Input]] = {}  # of tuples, which have no room for one
        self._pinned: dict[int, tuple[Value, Any]] = {}
        self._object_types: set[type] = set()
        self._type_facts: dict[int, tuple[Fact]] = {}
        self.compared: dict[int, Input] = {}

    def force(self, value: Value) -> Value:
        """Look at a value: the result is not an Input, though it may hold some."""
        if type(value) is not Input:
            return value
        if value.value is UNREAD:
            value.value = self._read(value)
        return value.value

    def concrete(self, value: Value) -> Value:
        """As `force`, and a symbolic number or a deferred string is fixed at what it is now."""
        value = self.force(value)
        if type(value) is Sym:
            self._expect_value(value.source)
            return value.source.real
        if type(value) is Deferred:
            if value.obstacle is not None:
                raise Recapture(value.born, Unsupported(value.obstacle))
            return value.function(*map(self.concrete, value.args))
        return value

    def type_of(self, value: Value) -> type:
        """The class that holds the methods of `value`. For a polyfilled type, the stand-in."""
        kind = type(value)
        if kind is Obj or kind is TensorValue:
            return value.cls  # type: ignore[no-any-return]
        if kind is Input:
            if value.value is not UNREAD:
                return self.type_of(value.value)
            self._expect_type(value)
            return type(value.real)
        if kind is Sym:
            return type(value.source.real)
        if kind is Bound:
            return self._type_of_method(value)
        if kind is Identity:
            return int
        return value.cls if issubclass(kind, Obj) else kind

    def visible_type(self, value: Value) -> type:
        """What `type(value)` gives."""
        cls = self.type_of(value)
        return original_of(cls) or cls

    def _type_of_method(self, method: Bound) -> type:
        kind = type(method.function)
        if kind is types.WrapperDescriptorType:
            return types.MethodWrapperType
        if kind in (types.MethodDescriptorType, types.ClassMethodDescriptorType):
            return types.BuiltinMethodType
        return types.MethodType

    def pinned(self, real: Any) -> Value:
        """The value of an object that is the same in every call, such as one of our globals."""
        if id(real) in self._pinned:
            return self._pinned[id(real)][0]
        value = self._pin(real)
        self._pinned[id(real)] = (value, real)
        return value

    def _pin(self, real: Any) -> Value:
        kind = type(real)
        if kind in kinds.ATOMS or kinds.is_pinned(kind) or kinds.is_our_function(real):
            return real
        if kind is tuple:
            return tuple(map(self.pinned, real))
        if kind is types.BuiltinFunctionType and _unbind(real) is None:
            return real
        return self.gate.constant_input(real)

    def as_object(self, value: Value) -> Obj:
        """An Obj through which to reach the fields of a forced value, even of a constant."""
        if isinstance(value, Obj):
            return value
        known = self.objects.get(id(value))
        if known is not None and known.source is not None and known.source.is_constant:
            return known
        return self._object(self.gate.constant_input(value))

    def source_of(self, value: Value) -> Input | None:
        """Where `value` came from, if it existed before the capture."""
        if type(value) is Input:
            return value
        if isinstance(value, (Obj, Bound)):
            return value.source
        origin = self.origins.get(id(value))
        return origin and origin[1]

    def note_identity(self, value: Value) -> None:
        """Record that the capture relies on `value` being none of the others noted here."""
        if (source := self.source_of(value)) is not None:
            self.compared[id(source.real)] = source

    def _expect_type(self, source: Input) -> None:
        if not source.is_typed:
            source.is_typed = True
            cls = type(source.real)
            facts = self._type_facts.get(id(cls))
            if facts is None:
                facts = self._type_facts[id(cls)] = (Fact(TYPE, "is", self.gate.constant(cls)),)
            source.facts = facts if source.facts is LOADED else facts + source.facts

    def expect_identity(self, source: Input) -> None:
        if not source.is_constant:
            source.is_typed = True
            implied = (TYPE, HOLE)
            others = [f for f in source.facts if f.subject not in implied or f.relation == "=="]
            spell = self.gate.hold if type(source.real) is int else self.gate.constant
            source.facts = (Fact(HOLE, "is", spell(source.real)), *others)

    def _expect_value(self, source: Input) -> None:
        real, kind, constant = source.real, type(source.real), self.gate.constant
        if kind is int and _CACHED_INTS.get(real) is real:
            self.expect_identity(source)  # one quick test, in place of the type and the value
            return
        self._expect_type(source)
        if kind is float and (real == 0 or math.isnan(real)):
            source.expect(f"{constant(_float_bits)}({HOLE})", "==", repr(_float_bits(real)))
        elif kind is float:
            source.expect(HOLE, "==", constant(real, key=real.hex()))
        else:
            if real == real:  # NumPy has NaNs too
                source.expect(HOLE, "==", constant(real, key=(kind, real) if kind is torch.device else None))
            if kind not in kinds.EQUATABLE:
                source.expect(f"repr({HOLE})", "==", repr(repr(real)))

    def _read(self, source: Input) -> Value:
        real = source.real
        kind = type(real)
        if kind not in self._object_types:
            if (
                kind in kinds.SINGLETONS
                or kinds.is_pinned(kind)
                or (kinds.is_our_function(real) and not real.__closure__)
            ):
                self.expect_identity(source)
                return real
            if kind in kinds.VARYING_NUMBERS and self.variation.is_symbolic(source):
                self._expect_type(source)
                return Sym(source)
            if kind in kinds.ATOMS or kinds.is_foreign_scalar(kind):
                self._expect_value(source)
                return real
            if kind is tuple or kind is slice:
                return self._read_tuple(source)
            if kind in kinds.BOUND_METHODS:
                return self._read_method(source)
            if kind is not types.FunctionType:
                self._object_types.add(kind)
        return self._object(source)

    def _read_tuple(self, source: Input) -> Value:
        real = source.real
        self._expect_type(source)
        if type(real) is slice:
            parts = ("start", "stop", "step")
            return slice(*(self.gate.child(source, getattr(real, p), f"{HOLE}.{p}") for p in parts))
        source.expect(LENGTH, "==", str(len(real)))
        items = tuple(self.gate.spread(source, HOLE, real, index_steps()))
        if items:
            self.origins[id(items)] = (items, source)
        return items

    def _read_method(self, source: Input) -> Value:
        real, child = source.real, self.gate.child
        function: Any
        if type(real) is types.MethodType:
            function = child(source, real.__func__, f"{HOLE}.__func__")
        elif (function := _unbind(real)) is None:
            self.expect_identity(source)
            return real
        self._expect_type(source)
        owner = child(source, real.__self__, f"{HOLE}.__self__")
        if type(function) is not Input:
            descriptor, binder = self.gate.constant(function), self.gate.constant(kinds.bind_in_c)
            rebound = f"{binder}({descriptor}, {HOLE}.__self__)"
            if type(function) is types.ClassMethodDescriptorType:
                rebound = f"{descriptor}.__get__(None, {HOLE}.__self__)"
            source.expect(HOLE, "==", rebound)
        return Bound(function, owner, source)

    def _object(self, source: Input) -> Obj:
        real = source.real
        seen = self.objects.get(id(real))
        if seen is not None:
            first = seen.source
            assert first is not None
            if first.is_constant:
                self.expect_identity(source)
            elif source.is_constant:
                first.expect(HOLE, "is", self.gate.constant(real))
            elif first is not source:
                self.gate.expect(self.gate.name(source), "is", self.gate.name(first))
            return seen
        self._expect_type(source)
        cls = type(real)
        made = TensorValue(cls, OUTSIDE, source) if kinds.is_plain_tensor(cls) else Obj(cls, OUTSIDE, None, source)
        self.objects[id(real)] = made
        return made


def _unbind(method: Any) -> Any:
    """The descriptor that made a C method, or None if it is a plain C function."""
    owner, name = method.__self__, method.__name__
    if issubclass(type(owner), type):
        descriptor = kinds.find_in_mro(owner, name, {types.ClassMethodDescriptorType})
        if descriptor is not None:
            return descriptor
    for cls in type(owner).__mro__:
        descriptor = vars(cls).get(name)
        if (
            type(descriptor) in kinds.METHOD_DESCRIPTORS
            and owner is not None
            and kinds.bind_in_c(descriptor, owner) == method
        ):
            return descriptor
    return None
