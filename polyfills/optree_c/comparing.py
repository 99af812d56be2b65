"""Equality, hashing and the prefix order of specs."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from optree import PyTreeSpec

from polyfills.optree_c.containers import has_exactly
from polyfills.optree_c.conversions import as_bool, differ
from polyfills.optree_c.kinds import CUSTOM, DEQUE, DICT_KINDS, LEAF
from polyfills.optree_c.layout import build_spec, child_positions, complete_state_of
from polyfills.optree_c.node import ARITY, CUSTOM_TYPE, KIND, METADATA, NUM_LEAVES, NUM_NODES, Node, keys_of, objects_of
from polyfills.optree_c.node_types import registration_of
from polyfills.registry import substitute_in_graph, untraceable

_SELF_CONTAINED: tuple[Any, ...] = (object, type(None), str, int, float, complex, bytes, Enum)
_SELF_CONTAINED_HASHES = tuple(cls.__hash__ for cls in _SELF_CONTAINED)


def _register_comparison(original: Any, holds: Callable[[PyTreeSpec, PyTreeSpec], bool]) -> None:
    @substitute_in_graph(original, can_constant_fold_through=True)
    def compare(self: PyTreeSpec, other: object, /) -> Any:
        return holds(self, other) if isinstance(other, PyTreeSpec) else NotImplemented


_register_comparison(PyTreeSpec.__eq__, lambda left, right: _are_equal(left, right))
_register_comparison(PyTreeSpec.__ne__, lambda left, right: not _are_equal(left, right))
_register_comparison(PyTreeSpec.__lt__, lambda left, right: _is_prefix(left, right, strict=True))
_register_comparison(PyTreeSpec.__le__, lambda left, right: _is_prefix(left, right, strict=False))
_register_comparison(PyTreeSpec.__gt__, lambda left, right: _is_prefix(right, left, strict=True))
_register_comparison(PyTreeSpec.__ge__, lambda left, right: _is_prefix(right, left, strict=False))


@substitute_in_graph(PyTreeSpec.is_prefix, can_constant_fold_through=True)
def is_prefix(self: PyTreeSpec, other: PyTreeSpec, /, *, strict: bool = False) -> bool:
    return _is_prefix(self, other, as_bool(strict))


@substitute_in_graph(PyTreeSpec.is_suffix, can_constant_fold_through=True)
def is_suffix(self: PyTreeSpec, other: PyTreeSpec, /, *, strict: bool = False) -> bool:
    return _is_prefix(other, self, as_bool(strict))


@substitute_in_graph(PyTreeSpec.__hash__, can_constant_fold_through=True)
def spec_hash(self: PyTreeSpec, /) -> int:
    """Drop the custom metadata, which the hash ignores, to leave a spec whose hash can fold."""
    nodes, none_is_leaf, namespace = complete_state_of(self)
    stripped = list(nodes)
    changed = False
    for position, node in enumerate(nodes):
        if node[KIND] == CUSTOM and node[METADATA] is not None:
            stripped[position] = (*node[:METADATA], None, *node[METADATA + 1 :])
            changed = True
    if not changed:
        untraceable("the hash of a PyTreeSpec depends on the C++ library that optree is built with")
    pending = objects_of(stripped)
    while pending:
        obj = pending.pop()
        if type(obj) is tuple:
            pending.extend(obj)
        elif type(obj).__hash__ not in _SELF_CONTAINED_HASHES:
            # C gives 0 for a spec that is met inside its own hash, and would not know the copy for it.
            untraceable("the hash of a key in this PyTreeSpec could depend on the PyTreeSpec")
    return hash(build_spec((tuple(stripped), none_is_leaf, namespace)))


def are_compatible_namespaces(left: str, right: str) -> bool:
    return left == right or not left or not right


def _are_equal(left: PyTreeSpec, right: PyTreeSpec) -> bool:
    nodes, none_is_leaf, namespace = complete_state_of(left)
    others, other_none_is_leaf, other_namespace = complete_state_of(right)
    if (
        len(nodes) != len(others)
        or nodes[-1][NUM_LEAVES] != others[-1][NUM_LEAVES]
        or none_is_leaf != other_none_is_leaf
        or not are_compatible_namespaces(namespace, other_namespace)
    ):
        return False
    for node, other in zip(nodes, others, strict=True):
        if node[KIND] != other[KIND]:
            return False
        if node[KIND] != LEAF and (
            node[ARITY] != other[ARITY]
            or not _same_registration(node, namespace, other, other_namespace)
            or differ(node[METADATA], other[METADATA])
        ):
            return False
    return True


def _is_prefix(prefix: PyTreeSpec, full: PyTreeSpec, strict: bool) -> bool:
    nodes, none_is_leaf, namespace = complete_state_of(prefix)
    others, other_none_is_leaf, other_namespace = complete_state_of(full)
    if (
        len(nodes) > len(others)
        or none_is_leaf != other_none_is_leaf
        or not are_compatible_namespaces(namespace, other_namespace)
    ):
        return False
    goes_deeper = False
    pending = [len(others) - 1]  # for each node to come, where its counterpart is
    for node in nodes[::-1]:
        position = pending.pop()
        other = others[position]
        kind = node[KIND]
        if kind == LEAF:
            goes_deeper = goes_deeper or other[KIND] != LEAF
            continue
        if node[ARITY] != other[ARITY]:
            return False
        positions = child_positions(others, position)
        if kind in DICT_KINDS:
            if other[KIND] not in DICT_KINDS:
                return False
            keys, other_keys = keys_of(node), keys_of(other)
            position_of = dict(zip(other_keys, positions, strict=True))
            if not has_exactly(position_of, keys):
                return False
            positions = [position_of[key] for key in keys]
        elif (
            kind != other[KIND]
            or not _same_registration(node, namespace, other, other_namespace)
            or (kind != DEQUE and differ(node[METADATA], other[METADATA]))
        ):
            return False
        if node[NUM_NODES] > other[NUM_NODES]:
            return False
        pending += positions
    return goes_deeper or not strict


def _same_registration(node: Node, namespace: str, other: Node, other_namespace: str) -> bool:
    cls = node[CUSTOM_TYPE]
    if cls is not other[CUSTOM_TYPE]:
        return False
    if cls is None or namespace == other_namespace:
        return True
    return registration_of(cls, namespace) is registration_of(cls, other_namespace)
