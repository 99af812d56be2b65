"""Folds on structure: where no user code has to run, optree's C code works on a skeleton.

A skeleton is the tree rebuilt from real containers, with a `Hole` for each leaf. Dynamo would
spend milliseconds on each leaf to interpret the polyfill.
"""

import functools
import inspect
import itertools
from collections import OrderedDict
from collections.abc import Callable
from types import GeneratorType
from typing import Any

import torch
from optree import _C
from torch._dynamo.exc import raise_observed_exception
from torch._dynamo.source import TypeSource
from torch._dynamo.utils import lazily_unpack
from torch._dynamo.variables import ConstDictVariable

from polyfills.dynamo import dict_order
from polyfills.dynamo.nodes import VariableReader, storage_of, stored_entries
from polyfills.dynamo.primitives import check_disguise, kind_of
from polyfills.dynamo.specs import SpecVariable
from polyfills.dynamo.values import (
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
from polyfills.skeletons import MAX_DEPTH, Hole, NotStatic, skeleton_of

_FORGETS_STORED_ORDER = torch.__version__.startswith(("2.14", "2.15"))


class _OptreeReader(VariableReader):
    def __init__(self, tx: Translator, none_is_leaf: bool, namespace: str) -> None:
        super().__init__(tx)
        self._none_is_leaf = none_is_leaf
        self._namespace = namespace
        self.holes: dict[int, Hole] = {}

    def node_type(self, value: Variable) -> type | None:
        cls = type_of(value)
        check_disguise(self.tx, cls, value.source and TypeSource(value.source), self._namespace)
        kind = kind_of(self.tx, cls, self._none_is_leaf, self._namespace)
        if kind == layout.CUSTOM:
            raise NotStatic
        if kind == layout.NAMEDTUPLE and len([*self.children(value)]) != len(cls._fields):  # type: ignore[attr-defined]
            raise NotStatic
        _check_stored_order(self.tx, value)
        return None if kind == layout.LEAF else cls

    def remember(self, copy: object, node: Variable) -> None:
        self.holes[id(copy)] = Hole(node)


def _check_stored_order(tx: Translator, node: Variable) -> None:
    if (
        _FORGETS_STORED_ORDER
        and type_of(node) is OrderedDict
        and (source := storage_of(node, ConstDictVariable).source)
    ):
        real = tx.output.resolve_source_value(source)
        if list(real) != list(dict.keys(real)):
            refuse("this torch cannot see an OrderedDict as optree does after move_to_end")


def _stored_keys(tx: Translator, mapping: Variable) -> Variable:
    _check_stored_order(tx, mapping)
    return wrap(tx, [Hole(key) for key, _ in stored_entries(tx, mapping)])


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
    return wrap(tx, natively(original, skeleton_of(_OptreeReader(tx, flag, name), tree), None, flag, name))


def _flatten_up_to(tx: Translator, self: Variable, tree: Variable, /) -> Variable:
    if not isinstance(self, SpecVariable) or self.holes:
        raise NotStatic
    reader = _OptreeReader(tx, self.spec.none_is_leaf, self.spec.namespace)
    subtrees = natively(self.spec.flatten_up_to, skeleton_of(reader, tree))
    return wrap(tx, [reader.holes.get(id(subtree), subtree) for subtree in subtrees])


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
    return heights[0] <= MAX_DEPTH


# Keyed by the polyfills, so that none applies to an original whose polyfill a user has replaced.
SHORTCUTS: dict[Callable[..., Any], Shortcut] = {
    inspect.unwrap(flattening.flatten): functools.partial(_flatten, _C.flatten),
    inspect.unwrap(flattening.flatten_with_path): functools.partial(_flatten, _C.flatten_with_path),
    inspect.unwrap(matching.flatten_up_to): _flatten_up_to,
    inspect.unwrap(rebuilding.unflatten): _unflatten,
    containers.stored_keys: _stored_keys,
}
