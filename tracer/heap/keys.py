"""Values as the keys of the real dicts and sets that hold a capture's."""

import types

from tracer.errors import Retry
from tracer.heap import kinds
from tracer.heap.outside import Outside
from tracer.heap.values import Identity, Obj, Value

_CALLABLES = (types.BuiltinFunctionType, types.FunctionType, types.MethodWrapperType)
_LOWEST_ADDRESS = 1 << 22


class Keys:
    def __init__(self, outside: Outside) -> None:
        self._outside = outside
        self.compared_in_python: dict[Value, Value] = {}  # each with its hash, or None until that is needed
        self.set_orders: dict[Obj, list[Value]] = {}  # of sets from outside, where their copies have another
        self._kinds_of_address: set[type] = set()

    def note_number(self, number: Identity | int) -> None:
        """If the `id` of an outside object and an int that could be one are both keys, it must be an int too."""
        if self._outside.source_of(number.of) if isinstance(number, Identity) else number > _LOWEST_ADDRESS:
            self._kinds_of_address.add(type(number))
            if len(self._kinds_of_address) > 1:
                self._outside.lessons.ids_are_ints = True
                raise Retry

    def is_simple(self, key: Value) -> bool:
        """Whether generated code can name `key`, and a real dict can look it up."""
        if type(key) is tuple:
            return Obj not in map(type, key) and all(map(self.is_simple, key))
        if type(key) is Obj:
            is_function = key.cls is types.FunctionType
            return is_function and key.source is not None and self._outside.gate.recognize(key.source, _is_defined_once)
        kind = type(key)
        return kind in kinds.ATOMS or kinds.is_pinned(kind) or kind in _CALLABLES


def _is_defined_once(function: types.FunctionType) -> bool:
    return "<" not in function.__qualname__
