"""Folding on structure: runs an engine for real on a copy of a tree, with opaque leaves."""

from collections.abc import Callable
from typing import Any

from polyfills.skeletons import Hole
from tracer.errors import Unsupported
from tracer.heap import kinds
from tracer.heap.values import Value
from tracer.machine.interpreter import Raised
from tracer.settings import config
from tracer.space.folding import Folder, NotStatic
from tracer.space.rulebook import DECLINED, Outcome
from tracer.space.space import Space


class TreeFolder(Folder):
    """`is_node` says whether an engine opens instances of a class. It raises for custom nodes."""

    def __init__(self, space: Space, is_node: Callable[[type], bool]) -> None:
        super().__init__(space)
        self.space = space
        self._is_node = is_node
        self._answers: dict[int, bool] = {}

    def is_node(self, cls: type) -> bool:
        if id(cls) not in self._answers:
            self._answers[id(cls)] = self._is_node(cls)
        return self._answers[id(cls)]

    def node_type(self, value: Value) -> type | None:
        cls = self.space.visible_type(value)
        answer = self._answers.get(id(cls))
        return cls if answer or (answer is None and self.is_node(cls)) else None

    def children(self, sequence: Value) -> Any:
        return self.space.contents(self.space.force(sequence))

    def entries(self, mapping: Value) -> list[tuple[object, Value]]:
        stored = dict.items(self.children(mapping))
        return [(key if type(key) is str else self.to_real(key), item) for key, item in stored]

    def key_order(self, ordered_dict: Value) -> list[object]:
        return [self.to_real(key) for key in self.children(ordered_dict)]

    def setting(self, node: Value, name: str) -> Any:
        if name == "maxlen":
            return self.children(node).maxlen
        return self.to_real(self.space.member(self.space.as_object(node), name))

    def from_real(self, real: Any) -> Value:
        kind = type(real)
        if kind is Hole:
            held: Value = real.value
            return held
        if kind is not tuple and issubclass(kind, tuple) and not self.has_seen(real):
            return self.space.new_sequence(kind, map(self.from_real, real))
        return super().from_real(real)

    def check_constructor(self, cls: Any) -> None:
        """Raise unless making an instance of a tuple subclass only stores the items."""
        space = self.space
        if kinds.is_struct_sequence(cls):
            if cls.n_fields != cls.n_sequence_fields:
                raise NotStatic
            return
        new = space.force(space.classes.lookup(cls, "__new__"))
        is_static = space.type_of(new) is staticmethod
        function = space.source_of(space.member(space.as_object(new), "__func__")) if is_static else None
        is_generated = function is not None and space.gate.recognize(function, _is_generated_constructor)
        is_plain = (
            space.classes.lookup(cls, "__init__") is object.__init__
            and space.classes.lookup(type(cls), "__call__") is vars(type)["__call__"]
        )
        if not is_generated or not is_plain:
            raise NotStatic


def _is_generated_constructor(function: Any) -> bool:
    return getattr(function, "__globals__", {}).get("_tuple_new") is tuple.__new__


def fold_on_structure(space: Space, original: Any, run: Callable[[], Outcome]) -> Outcome:
    """The result of `run`, or DECLINED if the tree needs user code or the engine raises."""
    if not config.fold:
        return DECLINED
    try:
        result = run()
    except NotStatic, Raised, Unsupported:
        return DECLINED
    space.polyfills.note_folded(original)
    return result
