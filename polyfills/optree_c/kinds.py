"""The kinds of node, as the plain ints that a spec's state holds."""

from collections import OrderedDict, defaultdict, deque

from optree import PyTreeKind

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
BUILT_IN_TYPES: dict[int, type] = {
    NONE: type(None),
    TUPLE: tuple,
    LIST: list,
    DICT: dict,
    ORDEREDDICT: OrderedDict,
    DEFAULTDICT: defaultdict,
    FROZENDICT: frozendict,
    DEQUE: deque,
}
