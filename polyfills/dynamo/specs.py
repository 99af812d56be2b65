"""Dynamo's variable for a `PyTreeSpec`."""

import functools
from typing import Any

from optree import PyTreeSpec
from torch._dynamo.codegen import PyCodegen
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource, GetItemSource
from torch._dynamo.variables import ConstantVariable, GetAttrVariable
from torch._dynamo.variables.builder import VariableBuilder
from torch._guards import Source

from polyfills.dynamo.calls import call_substitution
from polyfills.dynamo.facts import observe, require
from polyfills.dynamo.states import Path, replace_objects
from polyfills.dynamo.values import Keywords, Translator, Variable, emit_call, refuse, wrap
from polyfills.optree_c import layout
from polyfills.optree_c.guarding import SameSpec
from polyfills.optree_c.kinds import CUSTOM
from polyfills.optree_c.node import CUSTOM_TYPE, KIND
from polyfills.optree_c.node_types import registration_of
from polyfills.registry import lookup
from polyfills.skeletons import Hole


class SpecVariable(Variable):
    """Holds a real spec, with a `Hole` for each key or piece of metadata that is not a constant."""

    _nonvar_fields = {"spec", *Variable._nonvar_fields}  # noqa: RUF012 - Dynamo's convention

    def __init__(self, spec: PyTreeSpec, holes: list[Variable], **options: Any) -> None:
        super().__init__(**options)
        self.spec = spec
        self.holes = holes  # where Dynamo will find them, and so keep them alive

    def python_type(self) -> type:
        return PyTreeSpec

    def as_python_constant(self) -> Any:
        return super().as_python_constant() if self.holes else self.spec

    def get_real_python_backed_value(self) -> object:
        return self.spec

    def reconstruct(self, codegen: PyCodegen) -> None:
        if self.holes:
            emit_call(codegen, functools.partial(_fill, _numbered(self.spec)), self.holes)
        else:
            codegen.append_output(codegen.create_load_const_unchecked(self.spec))

    def tp_getattro_impl(self, tx: Translator, name: str) -> Variable:
        member = vars(PyTreeSpec).get(name)
        if isinstance(member, property):
            return self.call_method(tx, name, [], {})
        if name == "__getstate__" or lookup(member):
            return GetAttrVariable(self, name, py_type=type(getattr(self.spec, name)))
        return super().tp_getattro_impl(tx, name)

    def call_obj_hasattr(self, tx: Translator, name: str) -> ConstantVariable:
        return ConstantVariable.create(hasattr(self.spec, name))

    def call_method(self, tx: Translator, name: str, args: list[Variable], kwargs: Keywords) -> Variable:
        if name == "__getstate__" and not args and not kwargs:
            return wrap(tx, layout.state_of(self.spec))
        if substitution := lookup(vars(PyTreeSpec).get(name)):
            return call_substitution(tx, substitution, [self, *args], kwargs)
        return super().call_method(tx, name, args, kwargs)

    def tp_richcompare_impl(self, tx: Translator, other: Variable, op: str) -> Variable:
        return self.call_method(tx, op, [other], {})

    def tp_repr_impl(self, tx: Translator) -> Variable:
        return self.call_method(tx, "__repr__", [], {})

    def sq_length_impl(self, tx: Translator) -> Variable:
        return self.call_method(tx, "__len__", [], {})

    def tp_hash_impl(self, tx: Translator) -> tuple[int, bool]:
        return self.call_method(tx, "__hash__", [], {}).as_python_constant(), False

    tp_str_impl = tp_repr_impl
    mp_length_impl = sq_length_impl


def wrap_new(tx: Translator, spec: PyTreeSpec) -> SpecVariable:
    """The variable for a spec that was made during the trace."""
    return SpecVariable(spec, [hole.value for hole in _holes_of(spec)])


def wrap_input(builder: VariableBuilder, spec: PyTreeSpec) -> Variable:
    """The variable for a spec from outside. What is not constant is read from it at each call."""
    tx, source = builder.tx, builder.source
    if not layout.is_rebuildable(spec):
        refuse("a type in this PyTreeSpec is no longer registered as it was")
    builder.install_guards(GuardBuilder.TYPE_MATCH)
    state_source: Source = CallFunctionNoArgsSource(AttrSource(source, "__getstate__"))
    holes: dict[int, Hole] = {}

    def hole_for(value: object, path: Path) -> Hole:
        if id(value) not in holes:
            value_source = functools.reduce(GetItemSource, path, state_source)
            holes[id(value)] = Hole(Variable.build(tx, value, value_source))
        return holes[id(value)]

    variable = from_state(tx, replace_objects(layout.state_of(spec), hole_for))
    is_same = SameSpec(_emptied(variable.spec))

    def is_alike(other: Any) -> bool:
        return other is spec or (type(other) is PyTreeSpec and is_same(other) and layout.is_rebuildable(other))

    require(tx.output, source, is_alike, f"{source.name} is a PyTreeSpec of the same structure")
    variable.source = source
    tracked: Variable = tx.output.side_effects.track_object_existing(spec, variable)
    return tracked


def from_state(tx: Translator, state: layout.State) -> SpecVariable:
    nodes, _, namespace = state
    for node in nodes:
        if node[KIND] == CUSTOM:  # the spec will hold on to this registration
            observe(tx.output, registration_of, node[CUSTOM_TYPE], namespace)
    return wrap_new(tx, layout.build_spec(state))


def _holes_of(spec: PyTreeSpec) -> list[Hole]:
    holes: dict[Hole, None] = {}
    replace_objects(layout.state_of(spec), lambda hole, _: holes.setdefault(hole))
    return list(holes)


def _emptied(spec: PyTreeSpec) -> PyTreeSpec:
    """The spec with an empty hole for each hole, so that a guard keeps no variable alive."""
    empties = {hole: Hole(None) for hole in _holes_of(spec)}
    return layout.build_spec(replace_objects(layout.state_of(spec), lambda hole, _: empties[hole]))


def _numbered(spec: PyTreeSpec) -> layout.State:
    """The state with `[index]` for each hole, so that compiled code keeps no variable alive."""
    indices = {hole: [index] for index, hole in enumerate(_holes_of(spec))}
    return replace_objects(layout.state_of(spec), lambda hole, _: indices[hole])


def _fill(numbered: layout.State, *values: object) -> PyTreeSpec:
    return layout.build_spec(replace_objects(numbered, lambda index, _: values[index[0]]))
