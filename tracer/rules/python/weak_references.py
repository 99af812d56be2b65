"""Weak references to objects from outside."""

import weakref
from typing import Any

from polyfills.registry import untraceable
from tracer.errors import Unsupported
from tracer.heap.values import Obj, Value
from tracer.rules.defining import method, rule, traced
from tracer.space.rulebook import RECIPES
from tracer.space.space import Space


@rule(weakref.ref)
def _new_weak_reference(space: Space, target: Value, callback: Value = None) -> Value:
    if not space.type_of(target).__weakrefoffset__:
        raise space.type_error("cannot create weak reference to '{}' object", target)
    if isinstance(space.force(target), Obj) and space.source_of(target) is None:
        raise Unsupported("a weak reference to a new object is made")
    return space.new(weakref.ref, (target, callback))


@method(weakref.ref, "__call__")
def _dereference(space: Space, reference: Obj) -> Value:
    if reference.data is None:
        assert reference.source is not None
        reference.data = (space.gate.load(reference.source, weakref.ref.__call__),)
    target: Value = reference.data[0]
    return target


def _hash_referent(reference: Any) -> int:
    referent = weakref.ref.__call__(reference)
    return untraceable("a dead weak reference is hashed") if referent is None else hash(referent)


def _referents_are_equal(reference: Any, other: Any) -> Any:
    if not isinstance(other, weakref.ref):
        return NotImplemented
    first, second = weakref.ref.__call__(reference), weakref.ref.__call__(other)
    return reference is other if first is None or second is None else first == second


rule(weakref.ref.__hash__)(traced(_hash_referent))
rule(weakref.ref.__eq__)(traced(_referents_are_equal))
RECIPES[weakref.ref] = lambda _, made: (weakref.ref, *made.data)
