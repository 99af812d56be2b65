"""Folds on structure: where no user code has to run, optree's C code works on a skeleton.

A skeleton is the tree rebuilt from real containers, with a `Hole` for each leaf. Dynamo would
spend milliseconds on each leaf to interpret the polyfill.
"""

import functools
import inspect
import itertools
from collections import OrderedDict, deque
from collections.abc import Callable
from types import GeneratorType
from typing import Any

import torch
from optree import _C
from torch._dynamo.exc import raise_observed_exception
from torch._dynamo.source import TypeSource
from torch._dynamo.utils import lazily_unpack
from torch._dynamo.variables import BaseListVariable, ConstDictVariable

from polyfills.dynamo import dict_order
from polyfills.dynamo.primitives import check_disguise, kind_of
from polyfills.dynamo.specs import SpecVariable
from polyfills.dynamo.values import (
    Hole,
    NotStatic,
    Shortcut,
    Translator,
    Variable,
    constant,
    is_plain_namedtuple_class,
    natively,
    refuse,
    type_of,
    wrap,
)
from polyfills.optree_c import containers, flattening, layout, matching, rebuilding

_MAX_DEPTH = 64  # a deeper tree, or a cycle, is left to the polyfills, which do not recurse
_FORGETS_STORED_ORDER = torch.__version__.startswith(("2.14", "2.15"))


class _Skeleton:
    def __init__(self, tx: Translator, tree: Variable, none_is_leaf: bool, namespace: str) -> None:
        self._tx = tx
        self._none_is_leaf = none_is_leaf
        self._namespace = namespace
        self._holes: dict[int, Hole] = {}
        self.root = self._copy(tree, 0)

    def hole_for(self, part: object) -> Hole:
        """The variable that a part of the skeleton was made from."""
        return self._holes[id(part)]

    def _copy(self, tree: Variable, depth: int) -> object:
        hole = Hole(tree)
        cls = type_of(tree)
        check_disguise(self._tx, cls, tree.source and TypeSource(tree.source), self._namespace)
        kind = kind_of(self._tx, cls, self._none_is_leaf, self._namespace)
        if kind == layout.CUSTOM or depth > _MAX_DEPTH:
            raise NotStatic
        part = hole if kind == layout.LEAF else self._copy_node(tree.realize(), cls, kind, depth + 1)
        self._holes[id(part)] = hole
        return part

    def _copy_node(self, node: Any, cls: Any, kind: int, depth: int) -> object:
        if kind == layout.NONE:
            return None
        if kind in layout.DICT_KINDS:
            entries = _stored_entries(self._tx, node)
            items = {constant(key): self._copy(value, depth) for key, value in entries}
            if kind != layout.DEFAULTDICT:
                return cls(items)
            return cls(_default_factory(self._tx, node), items)
        storage = _storage_of(node, BaseListVariable)
        children = [self._copy(child, depth) for child in storage.items]
        if kind == layout.DEQUE:
            return deque(children, constant(storage.maxlen))
        if kind == layout.NAMEDTUPLE:
            if len(children) != len(cls._fields):
                raise NotStatic
            return tuple.__new__(cls, children)
        return cls(children)


def _storage_of(container: Variable, expected: type) -> Any:
    """The variable with a container's items. Before torch 2.16, a subclass keeps it apart."""
    storage = vars(container.realize()).get("_base_vt") or container.realize()
    if not isinstance(storage, expected):
        raise NotStatic
    return storage


def _stored_entries(tx: Translator, mapping: Variable) -> list[tuple[Variable, Variable]]:
    """Keys and values in the order in which C sees them, which is then guarded."""
    storage = _storage_of(mapping, ConstDictVariable)
    if not isinstance(storage.items, dict):  # a view of an object's attributes
        raise NotStatic
    if storage.source:
        storage.install_dict_keys_match_guard()
        tx.output.guard_on_key_order.add(storage.source)
        if _FORGETS_STORED_ORDER and type_of(mapping) is OrderedDict:
            real = tx.output.resolve_source_value(storage.source)
            if list(real) != list(dict.keys(real)):
                refuse("this torch cannot see an OrderedDict as optree does after move_to_end")
    return [(key.vt, value) for key, value in dict.items(storage.items)]


def _stored_keys(tx: Translator, mapping: Variable) -> Variable:
    return wrap(tx, [Hole(key) for key, _ in _stored_entries(tx, mapping)])


def _default_factory(tx: Translator, mapping: Variable) -> object:
    factory = mapping.tp_getattro_impl(tx, "default_factory")
    try:
        return constant(factory)
    except NotStatic:
        return Hole(factory)


def _flatten(
    original: Callable[..., Any],
    tx: Translator,
    tree: Variable,
    predicate: Variable,
    none_is_leaf: Variable,
    namespace: Variable,
    /,
) -> Variable:
    flag, name = constant(none_is_leaf), constant(namespace)
    if constant(predicate) is not None or type(flag) is not bool or type(name) is not str:
        raise NotStatic
    if dict_order.is_overridden(tx):
        raise NotStatic
    for each in (name, ""):  # C is about to read both modes
        dict_order.mode_of(tx, each)
    return wrap(tx, natively(original, _Skeleton(tx, tree, flag, name).root, None, flag, name))


def _flatten_up_to(tx: Translator, self: Variable, tree: Variable, /) -> Variable:
    if not isinstance(self, SpecVariable) or self.holes:
        raise NotStatic
    skeleton = _Skeleton(tx, tree, self.spec.none_is_leaf, self.spec.namespace)
    subtrees = natively(self.spec.flatten_up_to, skeleton.root)
    return wrap(tx, [skeleton.hole_for(subtree) for subtree in subtrees])


def _unflatten(tx: Translator, self: Variable, leaves: Variable, /) -> Variable:
    if not isinstance(self, SpecVariable) or not _is_plain(layout.state_of(self.spec)[0]):
        raise NotStatic
    if type_of(leaves) not in (list, tuple, map, GeneratorType):
        raise NotStatic
    # Lazy leaves can all be drawn first, since no user code builds the nodes between them.
    count = self.spec.num_leaves
    holes = [Hole(leaf) for leaf in itertools.islice(lazily_unpack(tx, leaves), count + 1)]
    try:
        tree = self.spec.unflatten(holes)
    except ValueError as error:
        raise_observed_exception(ValueError, tx, args=[wrap(tx, str(error))])
    return wrap(tx, tree)


def _is_plain(nodes: tuple[layout.Node, ...]) -> bool:
    """Whether a spec is shallow, and no user code builds its nodes."""
    heights: list[int] = []
    for kind, arity, metadata, *_ in nodes:
        if kind == layout.CUSTOM:
            return False
        if kind == layout.NAMEDTUPLE and not is_plain_namedtuple_class(metadata):
            return False
        first_child = len(heights) - arity
        heights[first_child:] = [1 + max(heights[first_child:], default=0)]
    return heights[0] <= _MAX_DEPTH


# Keyed by the polyfills, so that none applies to an original whose polyfill a user has replaced.
SHORTCUTS: dict[Callable[..., Any], Shortcut] = {
    inspect.unwrap(flattening.flatten): functools.partial(_flatten, _C.flatten),
    inspect.unwrap(flattening.flatten_with_path): functools.partial(_flatten, _C.flatten_with_path),
    inspect.unwrap(matching.flatten_up_to): _flatten_up_to,
    inspect.unwrap(rebuilding.unflatten): _unflatten,
    containers.stored_keys: _stored_keys,
}
