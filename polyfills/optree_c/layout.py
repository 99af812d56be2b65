"""The pickled state of a `PyTreeSpec`, which is the only view of one that the polyfills have.

A frontend must understand three operations on specs, and none has a polyfill:
`spec.__getstate__()`, `build_spec` and `is_rebuildable`.

A state is `(nodes, none_is_leaf, namespace)`. The nodes are in post-order, so the root is last
and a subtree is the `num_nodes` nodes that end at its root. A node is a tuple of:

    KIND           the value of a `PyTreeKind`, as a plain int
    ARITY          the number of children
    METADATA       dict, frozendict, OrderedDict: the list of keys, in the order of the children
                   defaultdict: (default_factory, that list)
                   namedtuple, structseq: the class
                   deque: maxlen
                   custom: what its flatten function gave
                   anything else: None
    ENTRIES        custom: the tuple of path entries, if its flatten function gave any; else None
    CUSTOM_TYPE    custom: the class; else None
    NUM_LEAVES     in the subtree
    NUM_NODES      in the subtree, itself included
    ORIGINAL_KEYS  dict, frozendict, defaultdict: the keys in insertion order, as a dict of Nones; else None.
                   `build_spec` takes a list too.
"""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from optree import PyTreeKind, PyTreeSpec

from polyfills.registry import untraceable

Node = tuple[Any, ...]
State = tuple[tuple[Node, ...], bool, str]

KIND, ARITY, METADATA, ENTRIES, CUSTOM_TYPE, NUM_LEAVES, NUM_NODES, ORIGINAL_KEYS = range(8)

CUSTOM = int(PyTreeKind.CUSTOM)
LEAF = int(PyTreeKind.LEAF)
NONE = int(PyTreeKind.NONE)
TUPLE = int(PyTreeKind.TUPLE)
LIST = int(PyTreeKind.LIST)
DICT = int(PyTreeKind.DICT)
NAMEDTUPLE = int(PyTreeKind.NAMEDTUPLE)
ORDEREDDICT = int(PyTreeKind.ORDEREDDICT)
DEFAULTDICT = int(PyTreeKind.DEFAULTDICT)
FROZENDICT = int(PyTreeKind.FROZENDICT)
DEQUE = int(PyTreeKind.DEQUE)
STRUCTSEQUENCE = int(PyTreeKind.STRUCTSEQUENCE)

SORTED_KINDS = (DICT, DEFAULTDICT, FROZENDICT)
DICT_KINDS = (*SORTED_KINDS, ORDEREDDICT)
_BARE_KINDS = (LEAF, TUPLE, LIST, NONE)

LEAF_NODE: Node = (LEAF, 0, None, None, None, 1, 1, None)
NONE_NODE: Node = (NONE, 0, None, None, None, 0, 1, None)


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


def keys_of(node: Node) -> list[Any]:
    """The keys of a node of any dict kind, in the order of its children."""
    keys: list[Any] = node[METADATA][1] if node[KIND] == DEFAULTDICT else node[METADATA]
    return keys


def entries_of(node: Node) -> Sequence[Any]:
    """The path entry of each child."""
    if node[KIND] in DICT_KINDS:
        return keys_of(node)
    entries: Sequence[Any] | None = node[ENTRIES]
    return range(node[ARITY]) if entries is None else entries


def objects_of(nodes: Iterable[Node]) -> list[Any]:
    """All that the nodes hold besides numbers: keys, factories, classes, metadata and path entries."""
    objects: list[Any] = []
    for node in nodes:
        kind = node[KIND]
        if kind in _BARE_KINDS:
            continue
        if kind in DICT_KINDS:
            objects.extend(keys_of(node))
            objects.extend(node[ORIGINAL_KEYS] or ())
            if kind == DEFAULTDICT:
                objects.append(node[METADATA][0])
            continue
        objects.append(node[METADATA])
        if kind == CUSTOM:
            entries = node[ENTRIES]
            objects.extend((node[CUSTOM_TYPE], type(entries)))
            objects.extend(entries if type(entries) is tuple else (entries,))
    return objects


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


def recounted(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """Correct the leaf and node counts of a post-order sequence whose subtrees have changed."""
    result: list[Node] = []
    leaves_seen = 0
    starts: list[tuple[int, int]] = []  # both counts, where each subtree without a parent began
    for node in nodes:
        if node[ARITY] == 0:
            starts.append((leaves_seen, len(result)))
            leaves_seen += node[NUM_LEAVES]
            result.append(node)
        else:
            kind, arity, metadata, entries, custom_type, _, _, original_keys = node
            del starts[len(starts) - arity + 1 :]
            leaves_before, nodes_before = starts[-1]
            num_leaves, num_nodes = leaves_seen - leaves_before, len(result) - nodes_before + 1
            result.append((kind, arity, metadata, entries, custom_type, num_leaves, num_nodes, original_keys))
    return tuple(result)
