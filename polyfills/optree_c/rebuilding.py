"""From a spec and its leaves to a tree, or to a value folded over one."""

from collections.abc import Callable, Iterable
from typing import Any

import optree
from optree import PyTreeSpec

from polyfills.optree_c.containers import assemble
from polyfills.optree_c.conversions import as_iterator, check_callback
from polyfills.optree_c.kinds import LEAF
from polyfills.optree_c.layout import complete_state_of
from polyfills.optree_c.node import ARITY, KIND, METADATA, NUM_LEAVES, Node
from polyfills.optree_c.node_types import type_of
from polyfills.registry import substitute_in_graph
from polyfills.treespecs import unflatten_in_either_order

_NOTHING = object()


@substitute_in_graph(optree.tree_unflatten)
def tree_unflatten(treespec: Any, leaves: Any) -> Any:
    """Deliberately more lenient than the original, which is why it must never be folded."""
    if isinstance(treespec, PyTreeSpec):
        return treespec.unflatten(leaves)
    return unflatten_in_either_order(treespec, leaves)


@substitute_in_graph(PyTreeSpec.unflatten)
def unflatten(self: PyTreeSpec, leaves: Iterable[Any], /) -> Any:
    return fold(self, leaves, None, assemble, report_counts=True)


@substitute_in_graph(PyTreeSpec.traverse)
def traverse(
    self: PyTreeSpec,
    leaves: Iterable[Any],
    /,
    f_node: Callable[[Any], Any] | None = None,
    f_leaf: Callable[[Any], Any] | None = None,
) -> Any:
    def visit(node: Node, children: list[Any], namespace: str) -> Any:
        container = assemble(node, children, namespace)
        return container if f_node is None else f_node(container)

    check_callback(f_node)
    check_callback(f_leaf)
    return fold(self, leaves, f_leaf, visit, report_counts=False)


@substitute_in_graph(PyTreeSpec.walk)
def walk(
    self: PyTreeSpec,
    leaves: Iterable[Any],
    /,
    f_node: Callable[[type, Any, tuple[Any, ...]], Any] | None = None,
    f_leaf: Callable[[Any], Any] | None = None,
) -> Any:
    def visit(node: Node, children: list[Any], namespace: str) -> Any:
        if f_node is None:
            return assemble(node, children, namespace)
        return f_node(type_of(node), node[METADATA], tuple(children))

    check_callback(f_node)
    check_callback(f_leaf)
    return fold(self, leaves, f_leaf, visit, report_counts=False)


def fold(
    spec: PyTreeSpec,
    leaves: Iterable[Any],
    visit_leaf: Callable[[Any], Any] | None,
    visit_node: Callable[[Node, list[Any], str], Any],
    report_counts: bool,
) -> Any:
    """Visit a spec from its leaves up. It never looks at a leaf, so a frontend can run it for real."""
    nodes, _, namespace = complete_state_of(spec)
    remaining = as_iterator(leaves)
    results: list[Any] = []
    # C reads one leaf ahead. It shows when the leaves are lazy, as those of `tree_map` are: the
    # function runs on the next leaf before the node that ended with this one is built.
    upcoming = _NOTHING
    num_taken = 0
    for node in nodes:
        if node[KIND] == LEAF:
            if upcoming is _NOTHING:
                upcoming = next(remaining, _NOTHING)
                if upcoming is _NOTHING:
                    counts = f"; expected: {nodes[-1][NUM_LEAVES]}, got: {num_taken}" if report_counts else ""
                    raise ValueError(f"Too few leaves for PyTreeSpec{counts}.")
            results.append(upcoming if visit_leaf is None else visit_leaf(upcoming))
            num_taken += 1
            upcoming = next(remaining, _NOTHING)
        else:
            first_child = len(results) - node[ARITY]
            children = results[first_child:]
            del results[first_child:]
            results.append(visit_node(node, children, namespace))
    if upcoming is not _NOTHING or next(remaining, _NOTHING) is not _NOTHING:
        counts = f"; expected: {num_taken}" if report_counts else ""
        raise ValueError(f"Too many leaves for PyTreeSpec{counts}.")
    return results[0]
