"""The properties and methods that read one spec."""

import copyreg
from typing import Any, SupportsIndex

from optree import _C, PyTreeKind, PyTreeSpec
from optree.accessors import MappingEntry, NamedTupleEntry, PyTreeAccessor, SequenceEntry, StructSequenceEntry

from polyfills.optree_c.conversions import as_bool, as_index
from polyfills.optree_c.kinds import CUSTOM, DICT_KINDS, LEAF, NAMEDTUPLE, STRUCTSEQUENCE
from polyfills.optree_c.layout import build_spec, child_positions, complete_state_of, one_level_of, state_of, subtree_at
from polyfills.optree_c.node import ARITY, CUSTOM_TYPE, KIND, NUM_LEAVES, NUM_NODES, Node, entries_of
from polyfills.optree_c.node_types import registration_of, type_of
from polyfills.registry import substitute_in_graph

# `compose` can make a spec deeper than any tree that flattens.
MAX_SPEC_DEPTH = _C.MAX_RECURSION_DEPTH

_TOO_DEEP = "Maximum recursion depth exceeded during walking the tree."
_KINDS = {int(kind): kind for kind in PyTreeKind.__members__.values()}


@substitute_in_graph(PyTreeSpec.num_leaves, can_constant_fold_through=True)
def num_leaves(self: PyTreeSpec, /) -> Any:
    return _root_of(self)[NUM_LEAVES]


@substitute_in_graph(PyTreeSpec.__len__, can_constant_fold_through=True)
def length(self: PyTreeSpec, /) -> Any:
    return _root_of(self)[NUM_LEAVES]


@substitute_in_graph(PyTreeSpec.num_nodes, can_constant_fold_through=True)
def num_nodes(self: PyTreeSpec, /) -> Any:
    return _root_of(self)[NUM_NODES]


@substitute_in_graph(PyTreeSpec.num_children, can_constant_fold_through=True)
def num_children(self: PyTreeSpec, /) -> Any:
    return _root_of(self)[ARITY]


@substitute_in_graph(PyTreeSpec.none_is_leaf, can_constant_fold_through=True)
def none_is_leaf(self: PyTreeSpec, /) -> bool:
    _, flag, _ = state_of(self)
    return flag


@substitute_in_graph(PyTreeSpec.namespace, can_constant_fold_through=True)
def namespace(self: PyTreeSpec, /) -> str:
    _, _, name = state_of(self)
    return name


@substitute_in_graph(PyTreeSpec.type, can_constant_fold_through=True)
def root_type(self: PyTreeSpec, /) -> Any:
    return type_of(_root_of(self))


@substitute_in_graph(PyTreeSpec.kind, can_constant_fold_through=True)
def root_kind(self: PyTreeSpec, /) -> PyTreeKind:
    return _KINDS[_root_of(self)[KIND]]


@substitute_in_graph(PyTreeSpec.is_leaf, can_constant_fold_through=True)
def is_leaf(self: PyTreeSpec, /, *, strict: bool = True) -> Any:
    root = _root_of(self)
    return root[KIND] == LEAF if as_bool(strict) else root[ARITY] == 0


@substitute_in_graph(PyTreeSpec.is_one_level, can_constant_fold_through=True)
def is_one_level(self: PyTreeSpec, /) -> Any:
    root = _root_of(self)
    return root[ARITY] == root[NUM_LEAVES] == root[NUM_NODES] - 1


@substitute_in_graph(PyTreeSpec.entries, can_constant_fold_through=True)
def entries(self: PyTreeSpec, /) -> list[Any]:
    return list(entries_of(_root_of(self)))


@substitute_in_graph(PyTreeSpec.entry, can_constant_fold_through=True)
def entry(self: PyTreeSpec, index: SupportsIndex, /) -> Any:
    root = _root_of(self)
    return entries_of(root)[_child_index(root, index, "Entry")]


@substitute_in_graph(PyTreeSpec.children, can_constant_fold_through=True)
def children(self: PyTreeSpec, /) -> list[PyTreeSpec]:
    nodes, flag, name = complete_state_of(self)
    positions = child_positions(nodes, len(nodes) - 1)
    return [build_spec((subtree_at(nodes, position), flag, name)) for position in positions]


@substitute_in_graph(PyTreeSpec.child, can_constant_fold_through=True)
def child(self: PyTreeSpec, index: SupportsIndex, /) -> PyTreeSpec:
    nodes, flag, name = complete_state_of(self)
    position = child_positions(nodes, len(nodes) - 1)[_child_index(nodes[-1], index, "Child")]
    return build_spec((subtree_at(nodes, position), flag, name))


@substitute_in_graph(PyTreeSpec.one_level, can_constant_fold_through=True)
def one_level(self: PyTreeSpec, /) -> PyTreeSpec | None:
    nodes, flag, name = complete_state_of(self)
    root = nodes[-1]
    return None if root[KIND] == LEAF else build_spec((one_level_of(root), flag, name))


@substitute_in_graph(PyTreeSpec.paths, can_constant_fold_through=True)
def paths(self: PyTreeSpec, /) -> list[tuple[Any, ...]]:
    nodes, _, _ = state_of(self)
    return leaf_paths(nodes)


@substitute_in_graph(PyTreeSpec.accessors)  # not foldable: an entry class can be the user's
def accessors(self: PyTreeSpec, /) -> list[PyTreeAccessor]:
    nodes, _, name = complete_state_of(self)
    if nodes[-1][NUM_LEAVES] == 0:
        return []
    result = []
    # For each node to come: the path to its parent, and what to make its own entry of.
    pending: list[tuple[Any, ...]] = [((), None, ())]
    for node in nodes[::-1]:
        path, entry_type, arguments = pending.pop()
        if entry_type is not None:
            path = (*path, entry_type(*arguments))
        if len(path) > MAX_SPEC_DEPTH:
            raise RecursionError(_TOO_DEEP)
        if node[KIND] == LEAF:
            result.append(PyTreeAccessor(path))
        else:
            entry_type, cls, kind = _entry_type_of(node, name), type_of(node), _KINDS[node[KIND]]
            for key in entries_of(node):
                pending.append((path, entry_type, (key, cls, kind)))
    result.reverse()
    return result


@substitute_in_graph(PyTreeSpec.__reduce__, can_constant_fold_through=True)
def reduce(self: PyTreeSpec, /) -> tuple[Any, ...]:
    return copyreg.__newobj__, (type(self),), state_of(self)  # type: ignore[attr-defined]


def leaf_paths(nodes: tuple[Node, ...]) -> list[tuple[Any, ...]]:
    """The path entries that lead to each leaf."""
    if nodes[-1][NUM_LEAVES] == 0:
        return []
    result = []
    pending: list[tuple[Any, ...]] = [()]
    for node in nodes[::-1]:
        path = pending.pop()
        if node[KIND] == LEAF:
            result.append(path)
        elif node[ARITY]:
            if len(path) >= MAX_SPEC_DEPTH:
                raise RecursionError(_TOO_DEEP)
            for key in entries_of(node):
                pending.append((*path, key))
    result.reverse()
    return result


def _root_of(spec: PyTreeSpec) -> Node:
    nodes, _, _ = state_of(spec)
    return nodes[-1]


def _child_index(node: Node, index: SupportsIndex, method: str) -> int:
    number = as_index(index)
    if not -node[ARITY] <= number < node[ARITY]:
        raise IndexError(f"PyTreeSpec::{method}() index out of range.")
    return number


def _entry_type_of(node: Node, namespace: str) -> Any:
    kind = node[KIND]
    if kind in DICT_KINDS:
        return MappingEntry
    if kind == CUSTOM:
        return registration_of(node[CUSTOM_TYPE], namespace).path_entry_type
    if kind == NAMEDTUPLE:
        return NamedTupleEntry
    return StructSequenceEntry if kind == STRUCTSEQUENCE else SequenceEntry
