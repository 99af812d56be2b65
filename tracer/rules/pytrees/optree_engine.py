"""Folds optree's flatten and unflatten on structure, and keeps its switch for dict order."""

import functools
import types
from collections.abc import Iterable
from typing import Any

from optree import _C, PyTreeSpec
from optree.registry import _NODETYPE_REGISTRY

from polyfills.optree_c import layout
from polyfills.optree_c.kinds import CUSTOM, NAMEDTUPLE, STRUCTSEQUENCE
from polyfills.optree_c.node import KIND, METADATA
from polyfills.skeletons import BUILT_IN_NODES, Hole, skeleton_of
from tracer.heap.values import MISSING, Obj, Value
from tracer.rules.ambient.probes import probe
from tracer.rules.defining import function_rule, rule
from tracer.rules.pytrees.skeletons import TreeFolder, fold_on_structure
from tracer.rules.pytrees.specs import real_spec
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import RuleState, Space

_unflatten, _flatten_up_to = (vars(PyTreeSpec)[name].__func__ for name in ("unflatten", "flatten_up_to"))


class _Engine(RuleState):
    def start(self) -> None:
        self.dict_orders: dict[str, bool] = {}  # those that the capture has set, by namespace
        self.tuple_classes: dict[Obj, set[type] | None] = {}  # in each spec, or None if it has a custom node


def _folder(space: Space, none_is_leaf: bool, namespace: str, opens_custom: bool = True) -> TreeFolder:
    registry = space.as_object(space.gate.constant_input(_NODETYPE_REGISTRY, "optree's registry"))

    def is_node(cls: type) -> bool:
        if cls in BUILT_IN_NODES or cls is types.NoneType:
            return cls is not types.NoneType or not none_is_leaf
        keys: list[Value] = [cls, (namespace, cls)] if namespace else [cls]
        if any(space.get_key(registry, key) is not MISSING for key in keys):
            if opens_custom:
                raise NotStatic
            return False
        return _C.is_namedtuple_class(cls) or _C.is_structseq_class(cls)

    return TreeFolder(space, is_node)


def _fold_flatten(
    original: Any,
    space: Space,
    tree: Value,
    leaf_predicate: Value = None,
    none_is_leaf: Value = False,
    namespace: Value = "",
) -> Outcome:
    options: list[Any] = [space.force(each) for each in (leaf_predicate, none_is_leaf, namespace)]
    if [*map(type, options)] != [types.NoneType, bool, str] or space.state(_Engine).dict_orders:
        return DECLINED

    def run() -> Value:
        for inherit in (True, False):
            space.force(_is_insertion_ordered(space, options[2], inherit))
        folder = _folder(space, *options[1:])
        return folder.from_real(space.native(original, skeleton_of(folder, tree), *options))

    return fold_on_structure(space, original, run)


for _original in (_C.flatten, _C.flatten_with_path):
    rule(_original)(functools.partial(_fold_flatten, _original))


@rule(_C.is_leaf)
def _fold_is_leaf(
    space: Space, tree: Value, leaf_predicate: Value = None, none_is_leaf: Value = False, namespace: Value = ""
) -> Outcome:
    options: list[Any] = [space.force(each) for each in (leaf_predicate, none_is_leaf, namespace)]
    if [*map(type, options)] != [types.NoneType, bool, str]:
        return DECLINED
    cls = space.visible_type(tree)
    return fold_on_structure(space, _C.is_leaf, lambda: not _folder(space, *options[1:]).is_node(cls))


def _built_in_spec(space: Space, spec: Value) -> tuple[PyTreeSpec, set[type]]:
    """The real spec, if it has no custom node, and its namedtuple and structseq classes."""
    spec = space.force(spec)
    if type(spec) is not Obj or spec.cls is not PyTreeSpec:
        raise NotStatic
    real = real_spec(Folder(space), spec)
    known = space.state(_Engine).tuple_classes
    if spec not in known:
        nodes = layout.state_of(real)[0]
        has_custom = any(node[KIND] == CUSTOM for node in nodes)
        classes = {n[METADATA] for n in nodes if n[KIND] in (NAMEDTUPLE, STRUCTSEQUENCE)}
        known[spec] = None if has_custom else classes
    if (found := known[spec]) is None:
        raise NotStatic
    return real, found


@rule(_flatten_up_to)
def _fold_flatten_up_to(space: Space, spec: Value, tree: Value) -> Outcome:
    def run() -> Value:
        real, _ = _built_in_spec(space, spec)
        folder = _folder(space, real.none_is_leaf, real.namespace, opens_custom=False)
        return folder.from_real(space.native(real.flatten_up_to, skeleton_of(folder, tree)))

    return fold_on_structure(space, _flatten_up_to, run)


@rule(_unflatten)
def _fold_unflatten(space: Space, spec: Value, leaves: Value) -> Outcome:
    def run() -> Outcome:
        real, classes = _built_in_spec(space, spec)
        folder = TreeFolder(space, bool)
        for cls in classes:
            folder.check_constructor(cls)
        if space.type_of(leaves) not in (list, tuple):
            if space.classes.lookup(space.type_of(leaves), "__iter__") is MISSING:
                raise NotStatic
            return space.then(space.call(_take, (leaves, real.num_leaves + 1)), _unflatten, spec)
        items = space.contents(space.force(leaves))
        return folder.from_real(space.native(real.unflatten, map(Hole, items)))

    return fold_on_structure(space, _unflatten, run)


def _take(iterable: Iterable[Any], limit: int) -> list[Any]:
    """The leaves that C would read, which is at most one too many."""
    items = []
    for item in iterable:
        items.append(item)
        if len(items) == limit:
            break
    return items


@rule(_C.is_dict_insertion_ordered)
def _is_insertion_ordered(space: Space, namespace: Value = "", inherit_global_namespace: Value = True) -> Value:
    namespace, inherits = space.real_object((namespace, inherit_global_namespace))
    changed = space.state(_Engine).dict_orders
    names = dict.fromkeys((namespace, "") if inherits else (namespace,))
    return any(
        changed[name] if name in changed else space.force(probe(space, _C.is_dict_insertion_ordered, (name, False), {}))
        for name in names
    )


@rule(_C.set_dict_insertion_ordered)
def _set_insertion_ordered(space: Space, mode: Value, namespace: Value = "") -> None:
    mode, namespace = space.real_object((mode, namespace))
    space.journal.add_effect(_C.set_dict_insertion_ordered, mode, namespace)
    space.state(_Engine).dict_orders[namespace] = bool(mode)


class Deviation(RuleState):
    """Whether the capture has done what plain Python would refuse to, so that plain Python cannot stand in for it."""

    has_happened = False


@function_rule("polyfills.treespecs", "unflatten_in_either_order")
def _note_swapped_arguments(space: Space, function: Value, *args: Value) -> Value:
    space.state(Deviation).has_happened = True
    return DECLINED
