"""Reads one level of a container that is a variable of Dynamo's."""

from collections.abc import Iterator
from typing import Any

from torch._dynamo.utils import unpack_iterable
from torch._dynamo.variables import BaseListVariable, ConstDictVariable

from polyfills.dynamo.values import Translator, Variable, constant
from polyfills.skeletons import Hole, NotStatic


class VariableReader:
    """The bridge's `NodeReader`."""

    def __init__(self, tx: Translator) -> None:
        self.tx = tx

    def children(self, sequence: Variable) -> Iterator[Variable]:
        """Sees changes that are made on the way, as an iterator over a list does."""
        storage = storage_of(sequence, BaseListVariable)
        position = 0
        while position < len(storage.items):
            yield storage.items[position]
            position += 1

    def entries(self, mapping: Variable) -> list[tuple[object, Variable]]:
        return [(constant(key), value) for key, value in stored_entries(self.tx, mapping)]

    def key_order(self, ordered_dict: Variable) -> list[object]:
        return [constant(key) for key in unpack_iterable(self.tx, ordered_dict)]

    def setting(self, node: Variable, name: str) -> Any:
        if name == "maxlen":
            return constant(storage_of(node, BaseListVariable).maxlen)
        factory = node.realize().tp_getattro_impl(self.tx, name)
        try:
            return constant(factory)
        except NotStatic:
            return Hole(factory)


def storage_of(container: Variable, expected: type) -> Any:
    """The variable with a container's items. Before torch 2.16, a subclass keeps it apart."""
    storage = vars(container.realize()).get("_base_vt") or container.realize()
    if not isinstance(storage, expected):
        raise NotStatic
    return storage


def stored_entries(tx: Translator, mapping: Variable) -> list[tuple[Variable, Variable]]:
    """Keys and values in the order in which C sees them, which is then guarded."""
    storage = storage_of(mapping, ConstDictVariable)
    if not isinstance(storage.items, dict):  # a view of an object's attributes
        raise NotStatic
    if storage.source:
        storage.install_dict_keys_match_guard()
        tx.output.guard_on_key_order.add(storage.source)
    return [(key.vt, value) for key, value in dict.items(storage.items)]
