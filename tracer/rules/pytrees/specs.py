"""`optree.PyTreeSpec` as a value.

Its `data` is the real spec when that holds only constants, and otherwise its pickled state, as a
tuple of values. The polyfills see a spec only through the three operations that have rules here.
"""

from __future__ import annotations

from typing import Any

from optree import PyTreeSpec

from polyfills.optree_c import layout
from polyfills.optree_c.guarding import SameSpec, holds_only_constants
from tracer.guards.gate import HOLE
from tracer.heap import kinds
from tracer.heap.values import Obj, Value
from tracer.space import folding
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED, RECIPES, rule
from tracer.space.space import Space


def _data(space: Any, spec: Obj) -> Any:
    if spec.data is None:
        source = spec.source
        assert source is not None
        state = source.real.__getstate__()
        if holds_only_constants(state, kinds.ATOMS):
            source.expect(f"{space.gate.constant(SameSpec(source.real))}({HOLE})")
            spec.data = source.real
        else:
            spec.data = space.force(space.gate.child(source, state, f"{HOLE}.__getstate__()"))
    return spec.data


def real_spec(folder: Folder, spec: Obj) -> PyTreeSpec:
    data = _data(folder.heap, spec)
    if type(data) is not PyTreeSpec:
        # A state is judged once. Its `known` is the real spec, or empty if there can be none.
        if spec.known is None:
            spec.known = {}
            state = folder.to_real(data) if spec.source is None else None
            if state is not None and holds_only_constants(state, kinds.ATOMS):
                spec.known[PyTreeSpec] = layout.build_spec(state)
        if not spec.known:
            raise NotStatic
        data = spec.known[PyTreeSpec]
    return data  # type: ignore[no-any-return]


folding.TO_REAL[PyTreeSpec] = real_spec
folding.FROM_REAL[PyTreeSpec] = lambda folder, real: folder.heap.new(PyTreeSpec, real)


@rule(vars(PyTreeSpec)["__getstate__"].__func__)
def _get_state(space: Space, spec: Value) -> Value:
    spec = space.force(spec)
    if space.type_of(spec) is not PyTreeSpec:
        return DECLINED
    data = _data(space, spec)
    if type(data) is not PyTreeSpec:
        return data
    key = (PyTreeSpec, spec)
    if key not in space.notes:
        space.notes[key] = Folder(space).from_real(data.__getstate__())
    return space.notes[key]


@rule(layout.build_spec)
def _build_spec(space: Space, state: Value) -> Value:
    return space.new(PyTreeSpec, space.force(state))


@rule(PyTreeSpec.__new__)
def _new_spec(space: Space, cls: Value) -> Value:
    return space.new(PyTreeSpec, ()) if space.force(cls) is PyTreeSpec else DECLINED


@rule(vars(PyTreeSpec)["__setstate__"].__func__)
def _set_state(space: Space, spec: Value, state: Value) -> Value:
    """What `copy` does to a blank spec."""
    spec = space.force(spec)
    if spec.source is not None or spec.data != ():
        return DECLINED
    space.fold(layout.build_spec, (state,), {})  # for its errors
    spec.data = space.force(state)
    return None


@rule(layout.is_rebuildable)
def _is_rebuildable(space: Space, spec: Value) -> bool:
    spec, gate = space.force(spec), space.gate
    data = _data(space, spec)
    if spec.source is None and type(data) is not PyTreeSpec:
        return True
    real = data if spec.source is None else spec.source.real
    if all(node[layout.KIND] != layout.CUSTOM for node in real.__getstate__()[0]):
        return True
    answer = layout.is_rebuildable(real)
    name = gate.constant(real) if spec.source is None else gate.name(spec.source)
    gate.expect(f"{gate.constant(layout.is_rebuildable)}({name})", "is", str(answer))
    return answer


def _recipe(space: Space, spec: Obj) -> tuple[Any, ...]:
    real = spec.data if type(spec.data) is PyTreeSpec else (spec.known or {}).get(PyTreeSpec)
    return (layout.build_spec, spec.data) if real is None else (_itself, space.pinned(real))


def _itself(spec: PyTreeSpec) -> PyTreeSpec:
    return spec


RECIPES[PyTreeSpec] = _recipe
