"""The pickled state of a `PyTreeSpec`, which is the only view of one that the polyfills have.

A frontend must understand three operations on specs, and none has a polyfill:
`spec.__getstate__()`, `build_spec` and `is_rebuildable`.

A state is `(nodes, none_is_leaf, namespace)`. The nodes are in post-order, so the root is last
and a subtree is the `num_nodes` nodes that end at its root. The module `node` describes each.
"""

from collections.abc import Sequence
from typing import cast

from optree import PyTreeSpec

from polyfills.optree_c.kinds import LEAF
from polyfills.optree_c.node import ARITY, LEAF_NODE, NUM_NODES, Node
from polyfills.registry import untraceable

State = tuple[tuple[Node, ...], bool, str]


def build_spec(state: State) -> PyTreeSpec:
    """Make the spec that has this state. Custom types are resolved in optree's registry."""
    spec = PyTreeSpec.__new__(PyTreeSpec)
    spec.__setstate__(state)  # type: ignore[attr-defined]
    return spec


def is_rebuildable(spec: PyTreeSpec) -> bool:
    """Whether a spec's state says all that there is to know about it.

    A spec holds on to the functions that its custom types were registered with, but its state
    names only the types. Once one is unregistered, registered anew or shadowed, those functions
    are out of Python's reach. The answer depends on the registry, and is true of a new spec.
    """
    try:
        # C compares registrations by address. Metadata is identical, so its __eq__ does not run.
        return build_spec(cast(State, spec.__getstate__())) == spec
    except RuntimeError:
        return False


def state_of(spec: PyTreeSpec) -> State:
    """Read a spec, for work that needs none of its registrations."""
    if not isinstance(spec, PyTreeSpec):
        untraceable("an argument that should be a PyTreeSpec is not one")
    return spec.__getstate__()  # type: ignore[return-value]


def complete_state_of(spec: PyTreeSpec) -> State:
    """Read a spec, for work that uses its registrations or builds another spec from it."""
    state = state_of(spec)
    if not is_rebuildable(spec):
        untraceable("a type in this PyTreeSpec is no longer registered as it was")
    return state


def child_positions(nodes: Sequence[Node], position: int) -> list[int]:
    """Where the children of the node at `position` are, from the first child to the last."""
    positions = []
    child = position - 1
    for _ in range(nodes[position][ARITY]):
        positions.append(child)
        child -= nodes[child][NUM_NODES]
    positions.reverse()
    return positions


def subtree_at(nodes: tuple[Node, ...], position: int) -> tuple[Node, ...]:
    size: int = nodes[position][NUM_NODES]
    return nodes[position + 1 - size : position + 1]


def one_level_of(node: Node) -> tuple[Node, ...]:
    """The nodes of a tree with this root and a leaf for each child."""
    kind, arity, metadata, entries, custom_type, _, _, original_keys = node
    if kind == LEAF:
        return (node,)
    root = (kind, arity, metadata, entries, custom_type, arity, arity + 1, original_keys)
    leaves: tuple[Node, ...] = (LEAF_NODE,) * arity
    return (*leaves, root)
