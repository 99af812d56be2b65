"""Finds the user's objects in a spec's state: dict keys, factories, metadata and path entries."""

from collections.abc import Callable
from typing import Any

from polyfills.dynamo.values import ATOM_TYPES, is_atom
from polyfills.optree_c.guarding import is_constant
from polyfills.optree_c.kinds import CUSTOM, DEFAULTDICT, DICT_KINDS, LEAF
from polyfills.optree_c.layout import State
from polyfills.optree_c.node import ENTRIES, KIND, METADATA, ORIGINAL_KEYS, Node, keys_of

Path = tuple[int, ...]
"""The indices that lead from a state to an object in it."""


def replace_objects(state: State, replace: Callable[[Any, Path], object]) -> State:
    """Copy a state, with `replace(object, path)` for each object that is not a constant."""
    nodes, none_is_leaf, namespace = state
    copies = [it if it[KIND] == LEAF else _replace_in_node(it, (0, index), replace) for index, it in enumerate(nodes)]
    return tuple(copies), none_is_leaf, namespace


def _replace_in_node(node: Node, path: Path, replace: Callable[[Any, Path], object]) -> Node:
    def one(value: object, *indices: int) -> object:
        return value if is_atom(value) else replace(value, (*path, *indices))

    def each(keys: Any, *indices: int) -> list[Any]:
        return [key if is_constant(key, ATOM_TYPES) else one(key, *indices, i) for i, key in enumerate(keys)]

    kind, arity, metadata, entries, cls, num_leaves, num_nodes, original_keys = node
    if kind == CUSTOM:
        metadata = one(metadata, METADATA)
    elif kind == DEFAULTDICT:
        metadata = one(metadata[0], METADATA, 0), each(keys_of(node), METADATA, 1)
    elif kind in DICT_KINDS:
        metadata = each(metadata, METADATA)
    if entries is not None:
        entries = tuple(each(entries, ENTRIES))
    if original_keys is not None:
        original_keys = each(original_keys, ORIGINAL_KEYS)
    return kind, arity, metadata, entries, cls, num_leaves, num_nodes, original_keys
