"""Which classes are nodes, by optree's registry and its rules for tuple subclasses."""

from collections.abc import Iterable
from typing import Any

from optree import _C
from optree.registry import _NODETYPE_REGISTRY

from polyfills.optree_c.kinds import BUILT_IN_TYPES, CUSTOM, LEAF, NAMEDTUPLE, NONE, STRUCTSEQUENCE
from polyfills.optree_c.node import CUSTOM_TYPE, KIND, METADATA, Node
from polyfills.registry import untraceable

_BUILT_IN_KINDS = {cls: kind for kind, cls in BUILT_IN_TYPES.items()}


def registration_of(cls: type, namespace: str) -> Any:
    """The registry's entry for a class, or `None`. This is the only read of the registry."""
    if namespace:
        registration = _NODETYPE_REGISTRY.get((namespace, cls))
        if registration is not None:
            return registration
    return _NODETYPE_REGISTRY.get(cls)


def kind_of(cls: type, none_is_leaf: bool, namespace: str) -> int:
    """The kind of node that an instance of exactly this class is."""
    try:
        kind = _BUILT_IN_KINDS.get(cls)  # optree lets no one register these
    except TypeError:
        untraceable("the class of an object in this pytree cannot be hashed")
    if kind is not None:
        return LEAF if none_is_leaf and kind == NONE else kind
    if registration_of(cls, namespace) is not None:
        return CUSTOM
    if issubclass(cls, tuple):
        if _C.is_structseq_class(cls):
            return STRUCTSEQUENCE
        if _C.is_namedtuple_class(cls):
            return NAMEDTUPLE
    return LEAF


def type_of(node: Node) -> Any:
    """The class that a node stands for, or `None` for a leaf."""
    kind = node[KIND]
    if kind == CUSTOM:
        return node[CUSTOM_TYPE]
    if kind in (NAMEDTUPLE, STRUCTSEQUENCE):
        return node[METADATA]
    return BUILT_IN_TYPES.get(kind)


def type_name_of(node: Node) -> str:
    """How optree's errors name a node that is not a leaf."""
    cls = type_of(node)
    return cls.__name__ if node[KIND] in BUILT_IN_TYPES else repr(cls)


def check_namespace_change(nodes: Iterable[Node], old: str, new: str, action: str) -> None:
    """Refuse to move nodes to a namespace in which one of their types means something else."""
    if old == new:
        return
    for node in nodes:
        cls = node[CUSTOM_TYPE]
        if cls is not None and registration_of(cls, old) is not registration_of(cls, new):
            raise ValueError(
                f"PyTreeSpecs cannot be {action}: custom PyTree type {cls!r} no longer resolves "
                f"to its original registration in namespace {new!r}."
            )
