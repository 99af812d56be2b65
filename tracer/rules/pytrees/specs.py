"""`optree.PyTreeSpec` as a value.

Its `data` is the real spec when that holds only constants, and otherwise its pickled state, as a
tuple of values. The polyfills see a spec only through the three operations that have rules here.
"""

from typing import Any, cast

from optree import PyTreeSpec

from polyfills.optree_c import layout
from polyfills.optree_c.guarding import SameSpec, holds_only_constants
from polyfills.optree_c.kinds import CUSTOM
from polyfills.optree_c.node import KIND
from tracer.heap import kinds
from tracer.heap.heap import Heap
from tracer.heap.values import Obj, Value
from tracer.rules.defining import itself, rule
from tracer.space import folding
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED, RECIPES
from tracer.space.space import RuleState, Space


class _Specs(RuleState):
    def start(self) -> None:
        self.states: dict[Obj, Value] = {}  # of those that are held as real specs


def _data(heap: Heap, spec: Obj) -> Any:
    if spec.data is None:
        source, gate = spec.source, heap.gate
        assert source is not None
        example = gate.example(source)
        if holds_only_constants(example.__getstate__(), kinds.ATOMS):
            gate.probe(SameSpec(example), source)
            spec.data = example
        else:
            spec.data = heap.force(gate.load(source, layout.state_of))
    return spec.data


def real_spec(folder: Folder, spec: Obj) -> PyTreeSpec:
    data = _data(folder.heap, spec)
    if type(data) is PyTreeSpec:
        return data
    if spec.members is None:  # a state is judged once
        spec.members = {}
        state = folder.to_real(data) if spec.source is None else None
        if state is not None and holds_only_constants(state, kinds.ATOMS):
            spec.data = real = layout.build_spec(state)
            return real
    raise NotStatic


folding.TO_REAL[PyTreeSpec] = real_spec
folding.FROM_REAL[PyTreeSpec] = lambda folder, real: folder.heap.new(PyTreeSpec, real)


@rule(vars(PyTreeSpec)["__getstate__"].__func__)
def _get_state(space: Space, spec: Value) -> Value:
    spec = space.force(spec)
    if type(spec) is not Obj or spec.cls is not PyTreeSpec:
        return DECLINED
    data = _data(space, spec)
    if type(data) is not PyTreeSpec:
        return cast(Value, data)
    states = space.state(_Specs).states
    if spec not in states:
        states[spec] = Folder(space).from_real(data.__getstate__())
    return states[spec]


@rule(layout.build_spec)
def _build_spec(space: Space, state: Value) -> Value:
    return space.new(PyTreeSpec, space.force(state))


@rule(PyTreeSpec.__new__)
def _new_spec(space: Space, cls: Value) -> Value:
    return space.new(PyTreeSpec, ()) if space.force(cls) is PyTreeSpec else DECLINED


@rule(vars(PyTreeSpec)["__setstate__"].__func__)
def _set_state(space: Space, spec: Value, state: Value) -> Value:
    """What `copy` does to a blank spec."""
    spec = space.as_object(spec)
    if spec.source is not None or spec.data != ():
        return DECLINED
    space.fold(layout.build_spec, (state,), {})  # for its errors
    spec.data, spec.members = space.force(state), None
    return None


@rule(layout.is_rebuildable)
def _is_rebuildable(space: Space, spec: Value) -> bool:
    spec = space.as_object(spec)
    data = _data(space, spec)
    if type(data) is not PyTreeSpec:
        return spec.source is None or space.gate.probe(layout.is_rebuildable, spec.source)
    has_custom_nodes = any(node[KIND] == CUSTOM for node in layout.state_of(data)[0])
    return not has_custom_nodes or space.gate.probe(layout.is_rebuildable, spec.source or data)


def _recipe(space: Space, spec: Obj) -> tuple[Any, ...]:
    return (itself, space.pinned(spec.data)) if type(spec.data) is PyTreeSpec else (layout.build_spec, spec.data)


RECIPES[PyTreeSpec] = _recipe
