"""Folds `torch.utils._pytree` on structure. Whatever is declined here is traced as it is."""

import collections
import dataclasses
from typing import Any

import torch.utils._pytree as engine

from polyfills.skeletons import BUILT_IN_NODES, Hole, skeleton_of
from tracer.heap.values import MISSING, Value
from tracer.rules.defining import function_rule
from tracer.rules.pytrees.skeletons import TreeFolder, fold_on_structure
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space

_FIELDS = [field.name for field in dataclasses.fields(engine.TreeSpec)]
_KEY_ENTRIES = (engine.SequenceKey, engine.MappingKey, engine.GetAttrKey)
_MODULE = engine.__name__
_TORCHS_MODULES = (_MODULE, "torch.return_types")


class _EngineFolder(TreeFolder):
    def __init__(self, space: Space, opens_custom: bool = True) -> None:
        super().__init__(space, self._opens)
        self._opens_custom = opens_custom
        self._registry = space.as_object(space.gate.constant_input(engine.SUPPORTED_NODES, "torch's pytree registry"))
        self.remember(engine._LEAF_SPEC, space.pinned(engine._LEAF_SPEC))

    def _opens(self, cls: Any) -> bool:
        key: Any = collections.namedtuple if engine.is_namedtuple_class(cls) else cls
        entry = self.space.get_key(self._registry, self.space.key(self.space.pinned(key)))
        if entry is MISSING:
            return False
        is_built_in = key is not cls or cls in BUILT_IN_NODES or engine.is_structseq_class(cls)
        if is_built_in:
            source = self.space.source_of(entry)
            functions = self.space.gate.pin(source)[1:] if source else [type(self)]
            is_built_in = all(each is None or each.__module__ in _TORCHS_MODULES for each in functions)
        if not is_built_in and self._opens_custom:
            raise NotStatic
        return is_built_in

    def spec(self, value: Value, depth: int = 0) -> Any:
        """The real TreeSpec, if all its nodes are built in."""
        space = self.space
        value = space.force(value)
        cls: object = space.type_of(value)
        if cls is type(engine._LEAF_SPEC):
            return engine._LEAF_SPEC
        if cls is not engine.TreeSpec or depth > 100:
            raise NotStatic
        kind, context, children = (space.result_of(getattr, value, name) for name in _FIELDS[:3])
        if kind is None:
            return engine._LEAF_SPEC
        if not isinstance(kind, type):  # the function `namedtuple`, which stands for them all
            kind = space.real_object(kind)
        cls = context if kind is collections.namedtuple else kind
        if not isinstance(cls, type) or not self.is_node(cls):
            raise NotStatic
        if cls not in BUILT_IN_NODES:
            self.check_constructor(cls)
        real_context = Folder(space).to_real(context)
        return engine.TreeSpec(kind, real_context, [self.spec(child, depth + 1) for child in space.contents(children)])

    def from_real(self, real: Any) -> Value:
        kind = type(real)
        if real is collections.namedtuple:
            return self.space.pinned(real)
        if kind is not engine.TreeSpec and kind not in _KEY_ENTRIES:
            return super().from_real(real)
        fields = {name: self.from_real(getattr(real, name)) for name in kind.__dataclass_fields__}
        return self.space.new(kind, None, **fields)


@function_rule(_MODULE, "tree_flatten", "tree_leaves", "tree_flatten_with_path", "tree_leaves_with_path")
def _fold_flatten(space: Space, function: Value, tree: Value, is_leaf: Value = None) -> Outcome:
    if space.force(is_leaf) is not None:
        return DECLINED
    original = space.real_object(function)

    def run() -> Value:
        folder = _EngineFolder(space)
        return folder.from_real(space.native(original, skeleton_of(folder, tree)))

    return fold_on_structure(space, original, run)


@function_rule(_MODULE, "TreeSpec.flatten_up_to")
def _fold_flatten_up_to(space: Space, function: Value, spec: Value, tree: Value) -> Outcome:
    original = space.real_object(function)

    def run() -> Value:
        folder = _EngineFolder(space, opens_custom=False)
        return folder.from_real(space.native(original, folder.spec(spec), skeleton_of(folder, tree)))

    return fold_on_structure(space, original, run)


@function_rule(_MODULE, "TreeSpec.unflatten")
def _fold_unflatten(space: Space, function: Value, spec: Value, leaves: Value) -> Outcome:
    original = space.real_object(function)
    if not issubclass(space.type_of(leaves), (list, tuple)):
        return space.then(space.call(list, (leaves,)), function, spec)

    def run() -> Value:
        if space.type_of(leaves) not in (list, tuple):
            raise NotStatic
        folder = _EngineFolder(space)
        items = [*map(Hole, space.contents(space.force(leaves)))]
        return folder.from_real(space.native(original, folder.spec(spec), items))

    return fold_on_structure(space, original, run)
