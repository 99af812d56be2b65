"""What the polyfills leave to a frontend: making specs, reading optree's registry, giving up."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

import optree
from torch._dynamo.utils import unpack_iterable

from polyfills import registry
from polyfills.dynamo import dict_order
from polyfills.dynamo.facts import observe
from polyfills.dynamo.nodes import true_class
from polyfills.dynamo.specs import SpecVariable, from_state
from polyfills.dynamo.values import Shortcut, Translator, Variable, constant, is_atom, pinned, refuse, type_of, wrap
from polyfills.optree_c import containers, layout, node_types
from polyfills.optree_c.kinds import DEFAULTDICT, DICT_KINDS, LEAF
from polyfills.optree_c.node import Node
from polyfills.skeletons import Hole, NotStatic


def _untraceable(tx: Translator, reason: Variable) -> Variable:
    refuse(str(reason.as_python_constant()) if reason.is_python_constant() else "no reason given")


class Lowering:
    """Turns variables into what a real state can hold: constants, and one hole for each other variable."""

    def __init__(self, tx: Translator) -> None:
        self._tx = tx
        self._holes: dict[int, Hole] = {}

    def each(self, sequence: Variable) -> Any:
        if sequence.is_constant_none():
            return None
        return [self._one(item) for item in unpack_iterable(self._tx, sequence)]

    def metadata(self, kind: int, data: Variable) -> object:
        if kind == DEFAULTDICT:
            factory, keys = unpack_iterable(self._tx, data)
            return self._one(factory), self.each(keys)
        return self.each(data) if kind in DICT_KINDS else self._one(data, keep_tuple=True)

    def _one(self, variable: Variable, *, keep_tuple: bool = False) -> object:
        with contextlib.suppress(NotStatic):
            value = constant(variable)
            if is_atom(value) or not keep_tuple:
                return value
        return self._holes.setdefault(id(variable.realize()), Hole(variable))


def _build_spec(tx: Translator, state: Variable) -> Variable:
    lower = Lowering(tx)

    def lower_node(node: Variable) -> Node:
        kind, arity, data, entries, cls, *counts, original_keys = unpack_iterable(tx, node)
        path_entries = lower.each(entries)
        return (
            constant(kind),
            constant(arity),
            lower.metadata(constant(kind), data),
            None if path_entries is None else tuple(path_entries),
            *map(constant, (cls, *counts)),
            lower.each(original_keys),
        )

    nodes, none_is_leaf, namespace = unpack_iterable(tx, state)
    lowered = tuple(map(lower_node, unpack_iterable(tx, nodes)))
    return from_state(tx, (lowered, constant(none_is_leaf), constant(namespace)))


def _is_rebuildable(tx: Translator, spec: Variable) -> Variable:
    return wrap(tx, True)  # `wrap_input` admits no other kind, and registering breaks the graph


def _copy(tx: Translator, x: Variable) -> Variable:
    """Dynamo cannot follow pickle's protocol into `__setstate__`."""
    if not isinstance(x, SpecVariable):
        raise NotStatic
    return from_state(tx, layout.state_of(x.spec))


def _deepcopy(tx: Translator, x: Variable) -> Variable:
    if isinstance(x, SpecVariable) and x.holes:
        raise NotStatic
    return _copy(tx, x)


def kind_of(tx: Translator, cls: type, none_is_leaf: bool, namespace: str) -> int:
    if type(cls).__hash__ is None:
        raise NotStatic
    if cls in (tuple, list, dict):  # no one can register these, so spare the guard
        return node_types.kind_of(cls, none_is_leaf, namespace)
    return observe(tx.output, node_types.kind_of, cls, none_is_leaf, namespace)


def check_disguise(tx: Translator, believed: type, actual: type, namespace: str) -> None:
    """Only leaves can afford to be taken for instances of another class."""
    if actual is not believed:
        for cls in (actual, believed):
            if kind_of(tx, cls, False, namespace) != LEAF:
                refuse(f"Dynamo takes a {actual.__name__} in this pytree for a {believed.__name__}")


def _kind_of(tx: Translator, cls: Variable, none_is_leaf: Variable, namespace: Variable) -> Variable:
    check_disguise(tx, constant(cls), true_class(tx, constant(cls), cls.source), constant(namespace))
    return wrap(tx, kind_of(tx, constant(cls), constant(none_is_leaf), constant(namespace)))


def _registration(find: Callable[..., object], tx: Translator, cls: Variable, namespace: Variable) -> Variable:
    entry = observe(tx.output, find, constant(cls), constant(namespace))
    return wrap(tx, None) if entry is None else pinned(tx, entry)


def _registry_get(tx: Translator, cls: Variable, /, *, namespace: Variable | None = None) -> Variable:
    """Traced, this would copy the whole registry into variables."""
    name = wrap(tx, "") if namespace is None else namespace
    if not issubclass(type_of(cls), type) or type_of(name) is not str or dict_order.is_overridden(tx):
        raise NotStatic
    return _registration(registry_entry, tx, cls, name)


def registry_entry(cls: type, namespace: str) -> object:
    return _REGISTRY_GET(cls, namespace=namespace)


def _sorted_keys(tx: Translator, keys: Variable) -> Variable:
    """Dynamo cannot trace a sort that fails, which is how optree finds that keys are mixed."""
    variables = unpack_iterable(tx, keys)
    values = [constant(key) for key in variables]
    holes = {id(value): Hole(key) for value, key in zip(values, variables, strict=True)}
    return wrap(tx, [holes[id(value)] for value in containers.sorted_keys(values)])


_REGISTRY_GET = optree.register_pytree_node.get

SHORTCUTS: dict[Callable[..., Any], Shortcut] = {
    registry.untraceable: _untraceable,
    layout.build_spec: _build_spec,
    layout.is_rebuildable: _is_rebuildable,
    node_types.kind_of: _kind_of,
    node_types.registration_of: functools.partial(_registration, node_types.registration_of),
    containers.sorted_keys: _sorted_keys,
    _REGISTRY_GET: _registry_get,
    copy.copy: _copy,
    copy.deepcopy: _deepcopy,
}
