"""From a tree to its leaves: all at once with a spec, or one at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from optree import _C, PyTreeSpec

from polyfills.optree_c.containers import bad_flatten_function, checked_entries, open_built_in, open_custom
from polyfills.optree_c.conversions import as_bool, as_iterator, as_tuple, check_callback, check_namespace
from polyfills.optree_c.inspecting import leaf_paths
from polyfills.optree_c.kinds import CUSTOM, LEAF
from polyfills.optree_c.layout import State, build_spec
from polyfills.optree_c.node import LEAF_NODE, Node
from polyfills.optree_c.node_types import kind_of
from polyfills.registry import substitute_in_graph

Predicate = Callable[[Any], object]

_MAX_DEPTH = _C.MAX_RECURSION_DEPTH
_TOO_DEEP = "Maximum recursion depth exceeded during flattening the tree."
_TOO_MANY_CHILDREN = "returned inconsistent number of children and number of entries"


Access = tuple[
    Callable[[Any], Any],
    Callable[[type, bool, str], int],
    Callable[[Any, int, bool], tuple[Any, Sequence[Any], Any, Any]],
    Callable[[Any, str], tuple[Any, Any, Any]],
    Callable[[str, bool], bool],
]
"""All that `walk` asks of a tree, as in `_DIRECT`. With its own answers, a frontend can run `walk` for real.

It is a plain tuple, since a tracer is slower to unpack a named one.
"""

_DIRECT: Access = (type, kind_of, open_built_in, open_custom, _C.is_dict_insertion_ordered)


@substitute_in_graph(_C.is_leaf)
def is_leaf(
    obj: object, /, leaf_predicate: Predicate | None = None, none_is_leaf: bool = False, namespace: str = ""
) -> bool:
    check_callback(leaf_predicate)
    none_is_leaf = as_bool(none_is_leaf)
    check_namespace(namespace)
    if leaf_predicate is not None and as_bool(leaf_predicate(obj)):
        return True
    return kind_of(type(obj), none_is_leaf, namespace) == LEAF


@substitute_in_graph(_C.flatten)
def flatten(
    tree: object, /, leaf_predicate: Predicate | None = None, none_is_leaf: bool = False, namespace: str = ""
) -> tuple[list[Any], PyTreeSpec]:
    leaves, state = walk(tree, leaf_predicate, none_is_leaf, namespace, entries_first=False)
    return leaves, build_spec(state)


@substitute_in_graph(_C.flatten_with_path)
def flatten_with_path(
    tree: object, /, leaf_predicate: Predicate | None = None, none_is_leaf: bool = False, namespace: str = ""
) -> tuple[list[tuple[Any, ...]], list[Any], PyTreeSpec]:
    leaves, state = walk(tree, leaf_predicate, none_is_leaf, namespace, entries_first=True)
    return leaf_paths(state[0]), leaves, build_spec(state)


def walk(
    tree: object,
    predicate: Predicate | None,
    none_is_leaf: bool,
    namespace: str,
    entries_first: bool,
    access: Access = _DIRECT,
) -> tuple[list[Any], State]:
    """Visit a tree depth first. `entries_first` counts a custom node's entries before its children.

    A child is fetched only when its turn comes, as in C, since a callback may have replaced it.
    """
    check_callback(predicate)
    none_is_leaf = as_bool(none_is_leaf)
    check_namespace(namespace)
    type_of, kind_of, open_built_in, open_custom, is_insertion_ordered = access
    sort_keys = not is_insertion_ordered(namespace, True)
    uses_namespace = is_insertion_ordered(namespace, False)
    leaves: list[Any] = []
    nodes: list[Node] = []
    ancestors: list[tuple[Any, ...]] = []

    # The node being read. `steps` yields keys into `container`, or children if there is none.
    container: Any = None
    steps: Iterator[Any] = iter((tree,))
    arity = 0
    max_arity = None
    while True:
        for child in steps:
            if container is not None:
                child = container[child]
            elif arity == max_arity:
                raise bad_flatten_function(ancestors[-1][1][3], _TOO_MANY_CHILDREN)
            arity += 1
            if len(ancestors) > _MAX_DEPTH:
                raise RecursionError(_TOO_DEEP)
            if predicate is None or not as_bool(predicate(child)):
                kind = kind_of(type_of(child), none_is_leaf, namespace)
                if kind != LEAF:
                    break
            leaves.append(child)
            nodes.append(LEAF_NODE)
        else:  # No child is left, so record the node and go back to its parent.
            if not ancestors:
                return leaves, (tuple(nodes), none_is_leaf, namespace if uses_namespace else "")
            parent, description, leaves_before, nodes_before = ancestors.pop()
            kind, metadata, entries, cls, original_keys = description
            if entries is not None:
                entries = checked_entries(cls, entries, arity)
            num_leaves, num_nodes = len(leaves) - leaves_before, len(nodes) - nodes_before + 1
            nodes.append((kind, arity, metadata, entries, cls, num_leaves, num_nodes, original_keys))
            container, steps, arity, max_arity = parent
            continue

        # The child is a node, so set its parent aside and read it.
        parent = (container, steps, arity, max_arity)
        arity, max_arity = 0, None
        if kind == CUSTOM:
            uses_namespace = True
            children, metadata, entries = open_custom(child, namespace)
            if entries_first and entries is not None:
                entries = entries if issubclass(type(entries), tuple) else tuple(entries)
                max_arity = len(as_tuple(entries))
            container, steps = None, as_iterator(children)
            description = (kind, metadata, entries, type_of(child), None)
        else:
            container, keys, metadata, original_keys = open_built_in(child, kind, sort_keys)
            steps = iter(keys)
            description = (kind, metadata, None, None, original_keys)
        ancestors.append((parent, description, len(leaves), len(nodes)))


@substitute_in_graph(_C.PyTreeIter)
class PyTreeIter:
    def __init__(
        self, tree: object, /, leaf_predicate: Predicate | None = None, none_is_leaf: bool = False, namespace: str = ""
    ) -> None:
        check_callback(leaf_predicate)
        self._predicate = leaf_predicate
        self._none_is_leaf = as_bool(none_is_leaf)
        check_namespace(namespace)
        self._namespace = namespace
        self._sort_keys = not _C.is_dict_insertion_ordered(namespace)
        self._pending = [(tree, 0)]  # each subtree with its depth; the next one is last
        self._running = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._running:
            raise RuntimeError("PyTreeIter is already iterating.")
        self._running = True
        try:
            return self._next_leaf()
        finally:
            self._running = False

    def _next_leaf(self) -> Any:
        pending, predicate = self._pending, self._predicate
        while pending:
            obj, depth = pending.pop()
            if depth > _MAX_DEPTH:
                raise RecursionError(_TOO_DEEP)
            if predicate is not None and as_bool(predicate(obj)):
                return obj
            kind = kind_of(type(obj), self._none_is_leaf, self._namespace)
            if kind == LEAF:
                return obj
            if kind == CUSTOM:
                children, _, entries = open_custom(obj, self._namespace)
                container = as_tuple(children)
                checked_entries(type(obj), entries, len(container))
                keys: Any = range(len(container))
            else:
                container, keys, _, _ = open_built_in(obj, kind, self._sort_keys)
            depth += 1
            for key in keys[::-1]:
                pending.append((container[key], depth))
        raise StopIteration
