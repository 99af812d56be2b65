"""Finds the user's objects in a spec's state: dict keys, factories, metadata and path entries."""

from collections.abc import Callable
from typing import Any

from polyfills.dynamo.values import is_atom
from polyfills.optree_c.layout import (
    CUSTOM,
    DEFAULTDICT,
    DICT_KINDS,
    ENTRIES,
    KIND,
    LEAF,
    METADATA,
    ORIGINAL_KEYS,
    Node,
    State,
    keys_of,
)

Path = tuple[int, ...]
"""The indices that lead from a state to an object in it."""


def replace_objects(state: State, replace: Callable[[Any, Path], object]) -> State:
    """Copy a state, with `replace(object, path)` for each object that is not a constant."""
    nodes, none_is_leaf, namespace = state
    copies = [
        node if node[KIND] == LEAF else _replace_in_node(node, (0, position), replace)
        for position, node in enumerate(nodes)
    ]
    return tuple(copies), none_is_leaf, namespace


def _replace_in_node(node: Node, path: Path, replace: Callable[[Any, Path], object]) -> Node:
    def one(value: object, *indices: int) -> object:
        return value if is_atom(value) else replace(value, (*path, *indices))

    def each(keys: Any, *indices: int) -> list[Any]:
        return [key if _is_constant(key) else one(key, *indices, i) for i, key in enumerate(keys)]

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


def _is_constant(key: Any) -> bool:
    return all(map(_is_constant, key)) if type(key) is tuple else is_atom(key)


def outline_of(state: State) -> object:
    """What two states share if they differ only in objects that are not constants.

    Unlike `==` on specs, it tells `1` from `True` and from `1.0`, and one key order from another.
    """
    numbers: dict[int, int] = {}
    nodes, *options = replace_objects(state, lambda obj, _: [numbers.setdefault(id(obj), len(numbers))])
    return [None if node[KIND] == LEAF else _exact(node) for node in nodes], options


def _exact(value: Any) -> object:
    cls = type(value)
    if cls is int or cls is str or value is None:
        return value
    if cls is tuple or cls is list:
        return cls, [_exact(item) for item in value]
    return cls, repr(value) if cls in (float, complex, bytes) else id(value)
