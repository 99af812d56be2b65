"""Matches a tree against a spec, to find the subtree that lies at each of the spec's leaves."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from optree import _C, PyTreeSpec

from polyfills.optree_c.containers import has_exactly, key_mismatch, open_custom
from polyfills.optree_c.conversions import as_iterator, as_tuple, differ
from polyfills.optree_c.kinds import CUSTOM, DEQUE, DICT_KINDS, LEAF, LIST, NAMEDTUPLE, NONE, STRUCTSEQUENCE, TUPLE
from polyfills.optree_c.layout import complete_state_of
from polyfills.optree_c.node import ARITY, CUSTOM_TYPE, KIND, METADATA, Node, keys_of
from polyfills.optree_c.node_types import type_name_of, type_of
from polyfills.registry import substitute_in_graph

Matcher = Callable[[Node, Any, str], Iterable[Any]]
"""Takes a node, an object and the namespace, and gives the object's children or raises."""


@substitute_in_graph(PyTreeSpec.flatten_up_to)
def flatten_up_to(self: PyTreeSpec, tree: object, /) -> list[Any]:
    nodes, _, namespace = complete_state_of(self)
    return subtrees_at_leaves(nodes, tree, namespace, MATCHERS)


def subtrees_at_leaves(
    nodes: tuple[Node, ...], tree: object, namespace: str, matchers: dict[int, Matcher]
) -> list[Any]:
    """Only `matchers` look at the tree. With its own, a frontend can run this for real on its values."""
    subtrees = []
    pending = [tree]
    # From the last child to the first, as in C: that decides which mismatch is reported.
    for node in nodes[::-1]:
        obj = pending.pop()
        kind = node[KIND]
        if kind == LEAF:
            subtrees.append(obj)
        else:
            pending.extend(matchers[kind](node, obj, namespace))
    subtrees.reverse()
    return subtrees


def _match_none(node: Node, obj: Any, namespace: str) -> tuple[()]:
    if obj is not None:
        raise mismatch("Expected None, got", obj)
    return ()


def _match_sequence(node: Node, obj: Any, namespace: str) -> Sequence[Any]:
    cls = type_of(node)
    if type(obj) is not cls:
        raise _not_an_instance("collections.deque" if cls is deque else cls.__name__, obj)
    if len(obj) != node[ARITY]:
        raise _arity_mismatch(cls.__name__, node, len(obj), cls.__name__, obj)
    children: Sequence[Any] = list(obj) if node[KIND] == DEQUE else obj
    return children


def _match_dict(node: Node, obj: Any, namespace: str) -> list[Any]:
    cls = type(obj)
    if cls is not dict and cls is not OrderedDict and cls is not defaultdict and cls is not frozendict:
        raise _not_an_instance("dict, frozendict, collections.OrderedDict, or collections.defaultdict", obj)
    keys = keys_of(node)
    if not has_exactly(obj, keys):
        raise mismatch(f"{key_mismatch(keys, obj)}; {type_name_of(node)}:", obj)
    return [obj[key] for key in keys]


def _match_record(node: Node, obj: Any, namespace: str) -> tuple[Any, ...]:
    cls = type(obj)
    if node[KIND] == NAMEDTUPLE:
        family = "namedtuple"
        if not _C.is_namedtuple_class(cls):
            raise _not_an_instance("collections.namedtuple", obj)
    else:
        family = "PyStructSequence"
        if not _C.is_structseq_class(cls):
            raise _not_an_instance("PyStructSequence type", obj)
    children = as_tuple(obj)
    if len(children) != node[ARITY]:
        raise _arity_mismatch(family, node, len(children), "tuple", obj)
    if differ(cls, node[METADATA]):
        raise mismatch(f"{family} type mismatch; expected type: {node[METADATA]!r}, got type: {cls!r}; tuple:", obj)
    return children


def _match_custom(node: Node, obj: Any, namespace: str) -> list[Any]:
    if type(obj) is not node[CUSTOM_TYPE]:
        types = f"expected type: {node[CUSTOM_TYPE]!r}, got type: {type(obj)!r}"
        raise mismatch(f"Custom node type mismatch; {types}; value:", obj)
    iterable, metadata, _ = open_custom(obj, namespace)
    if differ(node[METADATA], metadata):
        raise mismatch(f"Mismatch custom node data; expected: {node[METADATA]!r}, got: {metadata!r}; value:", obj)
    children = list(as_iterator(iterable))
    if len(children) != node[ARITY]:
        raise _arity_mismatch("Custom type", node, len(children), "value", obj)
    return children


MATCHERS: dict[int, Matcher] = {
    NONE: _match_none,
    CUSTOM: _match_custom,
    **dict.fromkeys((LIST, TUPLE, DEQUE), _match_sequence),
    **dict.fromkeys(DICT_KINDS, _match_dict),
    **dict.fromkeys((NAMEDTUPLE, STRUCTSEQUENCE), _match_record),
}


def mismatch(complaint: str, subtree: object) -> ValueError:
    """The one place that prints a subtree, for a frontend that cannot print tensors to step in."""
    return ValueError(f"{complaint} {subtree!r}.")


def _not_an_instance(expected: str, obj: object) -> ValueError:
    return mismatch(f"Expected an instance of {expected}, got", obj)


def _arity_mismatch(family: str, node: Node, arity: int, label: str, obj: object) -> ValueError:
    return mismatch(f"{family} arity mismatch; expected: {node[ARITY]}, got: {arity}; {label}:", obj)
