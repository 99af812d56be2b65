"""`tree_map_with_path` of torch's Python engine, run for real on skeletons in place of Dynamo's inexact fast path."""

import collections
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree as engine

from polyfills.dynamo.facts import observe
from polyfills.dynamo.nodes import VariableReader, classes_of
from polyfills.dynamo.values import Shortcut, Translator, Variable, natively, type_of, wrap
from polyfills.skeletons import BUILT_IN_NODES, Hole, NotStatic, is_plain_namedtuple_class, skeleton_of


def is_built_in_node(cls: type) -> bool | None:
    """True for a node that only torch's own functions handle, False for a leaf, and None for any other."""
    is_namedtuple = engine.is_namedtuple_class(cls)
    key: Any = collections.namedtuple if is_namedtuple else cls
    entry = engine.SUPPORTED_NODES.get(key)
    if entry is None:
        return False
    is_known = is_plain_namedtuple_class(cls) if is_namedtuple else cls in BUILT_IN_NODES
    is_torchs = all(getattr(function, "__module__", None) == engine.__name__ for function in entry[1:])
    return True if is_known and is_torchs else None


class _EngineReader(VariableReader):
    def __init__(self, tx: Translator) -> None:
        super().__init__(tx)
        self.holes: dict[int, tuple[object, Hole]] = {}  # holds each copy, to keep its id taken

    def node_type(self, value: Variable) -> type | None:
        cls, actual = classes_of(self.tx, value)
        if actual is not cls or type(cls).__hash__ is None:
            raise NotStatic
        is_node = observe(self.tx.output, is_built_in_node, cls)
        if is_node is None:
            raise NotStatic
        return cls if is_node else None

    def remember(self, copy: object, node: Variable) -> None:
        self.holes[id(copy)] = copy, Hole(node)

    def variable_for(self, part: object) -> Variable:
        return wrap(self.tx, part if type(part) is Hole else self.holes[id(part)][1])


def _tree_map_with_path(
    tx: Translator, func: Variable, tree: Variable, *rests: Variable, is_leaf: Variable | None = None
) -> Variable:
    if is_leaf is not None and type_of(is_leaf) is not type(None):
        raise NotStatic
    reader = _EngineReader(tx)
    pairs, spec = natively(engine.tree_flatten_with_path, skeleton_of(reader, tree))
    others = [natively(spec.flatten_up_to, skeleton_of(reader, rest)) for rest in rests]
    natively(spec.unflatten, pairs)  # so that nothing can fail once `func` has run
    distinct = {id(entry): entry for path, _ in pairs for entry in path}
    entries = {address: Hole(Variable.build(tx, entry)) for address, entry in distinct.items()}
    results = []
    with torch._dynamo.config.patch(nested_graph_breaks=False):  # this loop cannot be resumed
        for (path, leaf), *subtrees in zip(pairs, *others, strict=True):
            path_variable = wrap(tx, tuple(entries[id(entry)] for entry in path))
            arguments = [path_variable, *map(reader.variable_for, (leaf, *subtrees))]
            results.append(Hole(func.call_function(tx, arguments, {})))
    return wrap(tx, spec.unflatten(results))


SHORTCUTS: dict[Callable[..., Any], Shortcut] = {engine.tree_map_with_path: _tree_map_with_path}
