"""Makes a spec directly: a leaf, `None`, or a container of other specs."""

import warnings
from typing import Any

from optree import _C, PyTreeSpec

from polyfills.optree_c.containers import checked_entries, open_built_in, open_custom
from polyfills.optree_c.conversions import as_bool, as_iterator, check_namespace
from polyfills.optree_c.kinds import CUSTOM, LEAF, NONE, SORTED_KINDS
from polyfills.optree_c.layout import State, build_spec, complete_state_of
from polyfills.optree_c.node import LEAF_NODE, NONE_NODE, NUM_LEAVES, Node
from polyfills.optree_c.node_types import check_namespace_change, kind_of, type_name_of
from polyfills.registry import substitute_in_graph

_ACTION = "composed into a collection"


@substitute_in_graph(_C.make_leaf, can_constant_fold_through=True)
def make_leaf(none_is_leaf: bool = False, namespace: str = "") -> PyTreeSpec:
    check_namespace(namespace)
    return build_spec(((LEAF_NODE,), as_bool(none_is_leaf), ""))


@substitute_in_graph(_C.make_none, can_constant_fold_through=True)
def make_none(none_is_leaf: bool = False, namespace: str = "") -> PyTreeSpec:
    check_namespace(namespace)
    none_is_leaf = as_bool(none_is_leaf)
    return build_spec(((LEAF_NODE if none_is_leaf else NONE_NODE,), none_is_leaf, ""))


@substitute_in_graph(_C.make_from_collection)
def make_from_collection(collection: Any, /, none_is_leaf: bool = False, namespace: str = "") -> PyTreeSpec:
    none_is_leaf = as_bool(none_is_leaf)
    check_namespace(namespace)
    kind = kind_of(type(collection), none_is_leaf, namespace)
    if kind in (LEAF, NONE):
        if kind == LEAF:  # level 1 is this frame, which the original does not have
            warnings.warn("PyTreeSpec::MakeFromCollection() is called on a leaf.", stacklevel=3)
        root = LEAF_NODE if kind == LEAF else NONE_NODE
        return build_spec(((root,), none_is_leaf, ""))

    cls: Any = None
    entries = original_keys = None
    if kind == CUSTOM:
        cls = type(collection)
        iterable, metadata, entries = open_custom(collection, namespace)
        children = list(as_iterator(iterable))
    else:
        sort_keys = not _C.is_dict_insertion_ordered(namespace)
        container, keys, metadata, original_keys = open_built_in(collection, kind, sort_keys)
        children = [container[key] for key in keys]
    arity = len(children)
    for child in children:
        if not isinstance(child, PyTreeSpec):
            name = type_name_of((kind, arity, metadata, None, cls))
            raise ValueError(f"Expected a(n) {name} of PyTreeSpec(s), got {collection!r}.")

    states = [complete_state_of(child) for child in children]
    result_namespace = _shared_namespace(states, none_is_leaf)
    if not result_namespace:
        result_namespace = namespace if _depends_on_namespace(kind, namespace) else ""
    elif namespace and namespace != result_namespace:
        raise ValueError(f"Expected treespec(s) with namespace {namespace!r}, got {result_namespace!r}.")
    entries = checked_entries(cls, entries, arity)

    nodes: list[Node] = []
    num_leaves = 0
    for child_nodes, _, child_namespace in states:
        check_namespace_change(child_nodes, child_namespace, result_namespace, _ACTION)
        nodes.extend(child_nodes)
        num_leaves += child_nodes[-1][NUM_LEAVES]
    root = (kind, arity, metadata, entries, cls, num_leaves, len(nodes) + 1, original_keys)
    check_namespace_change((root,), namespace, result_namespace, _ACTION)
    return build_spec(((*nodes, root), none_is_leaf, result_namespace))


def _shared_namespace(states: list[State], none_is_leaf: bool) -> str:
    shared = ""
    for _, child_none_is_leaf, namespace in states:
        if child_none_is_leaf != none_is_leaf:
            raise ValueError(f"Expected treespec(s) with `none_is_leaf={none_is_leaf}`.")
        if shared and namespace and namespace != shared:
            raise ValueError(f"Expected treespecs with the same namespace, got {shared!r} vs. {namespace!r}.")
        shared = shared or namespace
    return shared


def _depends_on_namespace(kind: int, namespace: str) -> bool:
    if kind in SORTED_KINDS:
        return _C.is_dict_insertion_ordered(namespace, False)
    return kind == CUSTOM
