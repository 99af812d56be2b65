"""One node of a spec's state. It is a tuple of:

KIND           the value of a `PyTreeKind`, as a plain int from `kinds`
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
from typing import Any

from polyfills.optree_c.kinds import CUSTOM, DEFAULTDICT, DICT_KINDS, LEAF, LIST, NONE, TUPLE

Node = tuple[Any, ...]

KIND, ARITY, METADATA, ENTRIES, CUSTOM_TYPE, NUM_LEAVES, NUM_NODES, ORIGINAL_KEYS = range(8)

_BARE_KINDS = (LEAF, TUPLE, LIST, NONE)

LEAF_NODE: Node = (LEAF, 0, None, None, None, 1, 1, None)
NONE_NODE: Node = (NONE, 0, None, None, None, 0, 1, None)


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
